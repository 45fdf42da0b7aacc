#include "gpu.h"

#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "fail.h"

/* FIND expands the name before QUOTE makes it a string, so it looks up the version that cuda.h has
 * chosen, such as cuMemAlloc_v2. */
#define QUOTE(name) #name
#define FIND(library, name) bench_dlsym(library, QUOTE(name), "CUDA 12 or later is needed")

bench_device bench_gpu;

void bench_gpu_check(CUresult result, const char *call)
{
    if (result == CUDA_SUCCESS)
        return;
    const char *name = NULL;
    bench_gpu.cuGetErrorName(result, &name);
    bench_fail("%s failed with %s (%d)", call, name != NULL ? name : "an unknown error",
               (int)result);
}

static void *load_driver(void)
{
    void *library = dlopen("libcuda.so.1", RTLD_NOW);
    if (library == NULL)
        bench_fail("cannot load the CUDA driver (%s); --memory host needs none", dlerror());
#define X(name) bench_gpu.name = (__typeof__(bench_gpu.name))FIND(library, name);
    BENCH_DRIVER_LIST(X)
#undef X
    return library;
}

/* The API gives only the CUDA version. The driver's own is in the name of its file. */
static void name_driver(void *library)
{
    Dl_info info;
    char path[PATH_MAX];
    const char *number = NULL;
    if (dladdr(FIND(library, cuInit), &info) != 0 && realpath(info.dli_fname, path) != NULL)
        number = strstr(path, "/libcuda.so.");
    number = number != NULL ? number + strlen("/libcuda.so.") : "";

    int cuda = 0;
    BENCH_CU(cuDriverGetVersion, &cuda);
    (void)snprintf(bench_gpu.driver, sizeof bench_gpu.driver, "%.20s (CUDA %d.%d)",
                   strlen(number) > strlen("1.0.0") ? number : "unknown", cuda / 1000,
                   cuda % 1000 / 10);
}

static void name_device(void)
{
    char name[100];
    int mps = 0;
    BENCH_CU(cuDeviceGetName, name, (int)sizeof name, bench_gpu.device);
#if CUDA_VERSION >= 12030
    if (bench_gpu.cuDeviceGetAttribute(&mps, CU_DEVICE_ATTRIBUTE_MPS_ENABLED, bench_gpu.device) !=
        CUDA_SUCCESS)
        mps = 0;
#endif
    (void)snprintf(bench_gpu.name, sizeof bench_gpu.name, "%s%s", name, mps ? " (MPS)" : "");
}

void bench_gpu_start(int local_rank)
{
    if (bench_gpu.started)
        return;
    void *library = load_driver();
    const CUresult result = bench_gpu.cuInit(0);
    if (result == CUDA_ERROR_NO_DEVICE)
        bench_fail("CUDA finds no GPU; --memory host needs none");
    bench_gpu_check(result, "cuInit");

    int devices = 0;
    CUcontext context = NULL;
    BENCH_CU(cuDeviceGetCount, &devices);
    BENCH_CU(cuDeviceGet, &bench_gpu.device, devices > 0 ? local_rank % devices : 0);
    BENCH_CU(cuDevicePrimaryCtxRetain, &context, bench_gpu.device);
    BENCH_CU(cuCtxSetCurrent, context);
    BENCH_CU(cuStreamCreate, &bench_gpu.stream, CU_STREAM_NON_BLOCKING);
    name_driver(library);
    name_device();
    bench_gpu.started = true;
}

void bench_gpu_wait(void)
{
    BENCH_CU(cuStreamSynchronize, bench_gpu.stream);
}

void bench_gpu_copy(void *to, const void *from, size_t bytes)
{
    if (bytes == 0)
        return;
    BENCH_CU(cuMemcpyAsync, bench_gpu_address(to), bench_gpu_address(from), bytes,
             bench_gpu.stream);
    bench_gpu_wait();
}

size_t bench_gpu_free_bytes(void)
{
    size_t free_bytes = 0, total = 0;
    BENCH_CU(cuMemGetInfo, &free_bytes, &total);
    return free_bytes;
}
