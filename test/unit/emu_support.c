#include "emu_support.h"

#include <pthread.h>
#include <semaphore.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#define TIMEOUT_SECONDS 60

static sem_t released;
static int own_rank;
static struct {
    char mailbox[4096];
    pthread_barrier_t barrier;
} * shared;

CUcontext use_device(int device)
{
    CUcontext context;
    OK(cuInit(0));
    OK(cuDevicePrimaryCtxRetain(&context, device));
    OK(cuCtxSetCurrent(context));
    return context;
}

CUdeviceptr filled(size_t words, uint32_t value)
{
    CUdeviceptr address;
    OK(cuMemAlloc(&address, words * sizeof value));
    OK(cuMemsetD32(address, value, words));
    OK(cuStreamSynchronize(NULL));
    return address;
}

uint32_t word_at(CUdeviceptr address)
{
    uint32_t word;
    OK(cuMemcpyDtoH(&word, address, sizeof word));
    return word;
}

CUstream new_stream(unsigned flags)
{
    CUstream stream;
    OK(cuStreamCreate(&stream, flags));
    return stream;
}

CUresult launch_fill(CUstream stream, CUdeviceptr address, uint64_t words, uint32_t value)
{
    static CUfunction function;
    if (!function) {
        CUmodule module;
        OK(cuModuleLoadData(&module, ".version 7.0 .entry slow_fill"));
        OK(cuModuleGetFunction(&function, module, "slow_fill"));
    }
    uint64_t wait = 0;
    void *parameters[] = {&address, &words, &value, &wait};
    return cuLaunchKernel(function, 1, 1, 1, 1, 1, 1, 0, stream, parameters, NULL);
}

static void wait_for_release(void *unused)
{
    (void)unused;
    sem_wait(&released);
}

void hold_stream(CUstream stream)
{
    OK(cuLaunchHostFunc(stream, wait_for_release, NULL));
}

void release_stream(void)
{
    sem_post(&released);
}

int fork_ranks(int ranks)
{
    shared = mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    ck_assert(shared != MAP_FAILED);
    pthread_barrierattr_t attributes;
    pthread_barrierattr_init(&attributes);
    pthread_barrierattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
    pthread_barrier_init(&shared->barrier, &attributes, (unsigned)ranks);
    for (int rank = 1; rank < ranks && own_rank == 0; rank++)
        if (fork() == 0)
            own_rank = rank;
    return own_rank;
}

void meet(void)
{
    pthread_barrier_wait(&shared->barrier);
}

void *mailbox(void)
{
    return shared->mailbox;
}

void join_ranks(void)
{
    if (own_rank != 0)
        _exit(EXIT_SUCCESS);
    for (int status; wait(&status) > 0;)
        ck_assert_int_eq(status, 0);
}

static void clear_switches(void)
{
    for (char **entry = environ; *entry;) {
        char *name = strndup(*entry, strcspn(*entry, "="));
        if (strncmp(name, "EMU_", 4) == 0)
            unsetenv(name);
        else
            entry++;
        free(name);
    }
    unsetenv("CUDA_VISIBLE_DEVICES");
    unsetenv("NCCL_HOSTID");
}

int run_cases(const char *name, TCase *cases)
{
    clear_switches();
    sem_init(&released, 0, 0);
    tcase_set_timeout(cases, TIMEOUT_SECONDS);
    Suite *suite = suite_create(name);
    suite_add_tcase(suite, cases);
    SRunner *runner = srunner_create(suite);
    srunner_set_fork_status(runner, CK_FORK);
    srunner_run_all(runner, CK_ENV);
    int failed = srunner_ntests_failed(runner);
    srunner_free(runner);
    return failed ? EXIT_FAILURE : EXIT_SUCCESS;
}
