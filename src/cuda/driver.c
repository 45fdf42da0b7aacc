#include "cuda/driver.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>

#include "util/arith.h"
#include "util/log.h"
#include "util/ulimit.h"

#define QUOTE(name) #name

/* cuInit reserves several times this much address space, so with less a program cannot start CUDA.
 * Loading the driver would then only take 100 MiB of what the program has left. */
#define LEAST_ADDRESS_SPACE (1024 * GPMPI_MIB)

gpmpi_driver gpmpi_cu;

static atomic_bool loaded, started;
static _Thread_local const char *last_call;
static _Thread_local CUresult last_result;

static void *find(void *library, const char *name, bool *complete)
{
    void *symbol = dlsym(library, name);
    if (!symbol && *complete) {
        GPMPI_WARN("libcuda.so.1 has no %s, so device buffers cannot be served; install a driver "
                   "for CUDA 12 or later",
                   name);
        *complete = false;
    }
    return symbol;
}

/* The library stays loaded: the application shares it. */
static void load(void)
{
    const bool has_room = gpmpi_ulimit_address_space() >= LEAST_ADDRESS_SPACE;
    void *library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL | (has_room ? 0 : RTLD_NOLOAD));
    if (!library) {
        GPMPI_INFO("no CUDA driver: %s", has_room ? dlerror() : "`ulimit -v` leaves it no room");
        return;
    }
    bool complete = true;
#define X(name) gpmpi_cu.name = (__typeof__(name) *)find(library, QUOTE(name), &complete);
    GPMPI_DRIVER_LIST(X)
#undef X
    gpmpi_cu.cuCtxRecordEvent =
        (__typeof__(gpmpi_cu.cuCtxRecordEvent))dlsym(library, "cuCtxRecordEvent");
#if GPMPI_HAVE_MEMCPY_BATCH
    gpmpi_cu.cuMemcpyBatchAsync =
        (__typeof__(cuMemcpyBatchAsync) *)dlsym(library, "cuMemcpyBatchAsync_v2");
#endif
    atomic_store(&loaded, complete);
}

bool gpmpi_driver_load(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load);
    return atomic_load(&loaded);
}

/* Of the calls that fail until cuInit, this one fails fastest: 10 ns. */
static CUresult probe(void)
{
    CUpointer_attribute attribute = CU_POINTER_ATTRIBUTE_MEMORY_TYPE;
    unsigned type = 0;
    void *data = &type;
    return gpmpi_cu.cuPointerGetAttributes(1, &attribute, &data, (CUdeviceptr)(uintptr_t)data);
}

bool gpmpi_driver_in_host_function(void)
{
    static _Thread_local bool asked, refused;
    if (!asked && atomic_load_explicit(&started, memory_order_acquire)) {
        asked = true;
        refused = probe() == CUDA_ERROR_NOT_PERMITTED;
    }
    return refused;
}

bool gpmpi_driver_started(void)
{
    if (atomic_load_explicit(&started, memory_order_acquire))
        return true;
    if (!atomic_load_explicit(&loaded, memory_order_acquire))
        return false;
    const CUresult result = probe();
    if (result == CUDA_SUCCESS || result == CUDA_ERROR_NOT_PERMITTED)
        atomic_store(&started, true);
    return result != CUDA_ERROR_NOT_INITIALIZED && result != CUDA_ERROR_STUB_LIBRARY &&
           result != CUDA_ERROR_NO_DEVICE && result != CUDA_ERROR_DEINITIALIZED;
}

gpmpi_status gpmpi_driver_check(CUresult result, const char *call)
{
    if (result == CUDA_SUCCESS)
        return GPMPI_OK;
    last_call = call;
    last_result = result;
    GPMPI_INFO("%s", gpmpi_driver_last_error());
    return GPMPI_ERR_CUDA;
}

const char *gpmpi_driver_last_error(void)
{
    static _Thread_local char text[96];
    const char *name = NULL;
    if (!last_call)
        return "GPMPI_LOG=info shows the error";
    if (gpmpi_cu.cuGetErrorName(last_result, &name) != CUDA_SUCCESS || !name)
        name = "unknown error";
    (void)snprintf(text, sizeof text, "%s: %s", last_call, name);
    return text;
}
