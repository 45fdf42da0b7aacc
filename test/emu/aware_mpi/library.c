/* What the library claims, the calls that it cannot do, and the counts that tests ask for. */
#include <dlfcn.h>
#include <pthread.h>
#include <string.h>

#include "../emu.h"
#include "../env.h"
#include "aware.h"

#define MOST_FUNCTIONS 256

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct {
    const char *name;
    long count;
} calls[MOST_FUNCTIONS];

int MPIX_Query_cuda_support(void);

int MPIX_Query_cuda_support(void)
{
    return 1;
}

/* gpmpi-bench takes the file that defines this function for the MPI library. */
AWARE_ENTRY(Get_processor_name, char *name, int *resultlen)
{
    return AWARE_REAL(Get_processor_name)(name, resultlen);
}

static aware_mode mode;

static void read_mode(void)
{
    const char *text = emu_env_text("EMU_AWARE_MPI");
    if (!text || strcmp(text, "works") == 0)
        mode = AWARE_WORKS;
    else if (strcmp(text, "ucc") == 0)
        mode = AWARE_UCC;
    else if (strcmp(text, "lies") == 0)
        mode = AWARE_LIES;
    else
        emu_die("EMU_AWARE_MPI=%s is not works, ucc or lies", text);
}

aware_mode aware_get_mode(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, read_mode);
    return mode;
}

void *aware_find_real(void *_Atomic *known, const char *name)
{
    void *function = atomic_load(known);
    if (!function) {
        function = dlsym(RTLD_NEXT, name);
        if (!function)
            emu_die("no library after the CUDA-aware stand-in defines %s", name);
        atomic_store(known, function);
    }
    return function;
}

static void count(const char *name)
{
    pthread_mutex_lock(&lock);
    size_t slot = 0;
    while (calls[slot].name && strcmp(calls[slot].name, name) != 0)
        slot++;
    calls[slot].name = name;
    calls[slot].count++;
    pthread_mutex_unlock(&lock);
}

long emu_aware_mpi_calls(const char *function)
{
    long total = 0;
    pthread_mutex_lock(&lock);
    for (size_t slot = 0; calls[slot].name; slot++)
        if (!function || strcmp(calls[slot].name, function) == 0)
            total += calls[slot].count;
    pthread_mutex_unlock(&lock);
    return total;
}

void aware_admit(const aware_call *call)
{
    if (!(call->kinds & AWARE_DEVICE))
        return;
    count(call->name);
    if (call->reduces && call->returns_early && aware_get_mode() != AWARE_LIES)
        emu_die("%s got device memory: CUDA-aware MPI libraries crash in nonblocking and "
                "persistent reductions",
                call->name);
    const uint64_t delay = emu_env_number("EMU_AWARE_MPI_DELAY_US", 0);
    if (delay)
        emu_sleep(1000 * delay);
}
