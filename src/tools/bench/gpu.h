/* The CUDA driver, loaded only when a case needs it, and this rank's context and stream. */
#ifndef BENCH_GPU_H
#define BENCH_GPU_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include <cuda.h>

#define BENCH_DRIVER_LIST(X)                                                                       \
    X(cuInit)                                                                                      \
    X(cuDriverGetVersion)                                                                          \
    X(cuGetErrorName)                                                                              \
    X(cuDeviceGet)                                                                                 \
    X(cuDeviceGetCount)                                                                            \
    X(cuDeviceGetName)                                                                             \
    X(cuDeviceGetAttribute)                                                                        \
    X(cuDeviceGetUuid_v2)                                                                          \
    X(cuDevicePrimaryCtxRetain)                                                                    \
    X(cuCtxSynchronize)                                                                            \
    X(cuCtxSetCurrent)                                                                             \
    X(cuModuleLoadData)                                                                            \
    X(cuModuleGetFunction)                                                                         \
    X(cuLaunchKernel)                                                                              \
    X(cuStreamCreate)                                                                              \
    X(cuStreamSynchronize)                                                                         \
    X(cuPointerGetAttributes)                                                                      \
    X(cuMemGetInfo)                                                                                \
    X(cuMemAlloc)                                                                                  \
    X(cuMemFree)                                                                                   \
    X(cuMemAllocAsync)                                                                             \
    X(cuMemPoolCreate)                                                                             \
    X(cuMemAllocFromPoolAsync)                                                                     \
    X(cuMemFreeAsync)                                                                              \
    X(cuMemAllocManaged)                                                                           \
    X(cuMemHostAlloc)                                                                              \
    X(cuMemFreeHost)                                                                               \
    X(cuMemGetAllocationGranularity)                                                               \
    X(cuMemAddressReserve)                                                                         \
    X(cuMemAddressFree)                                                                            \
    X(cuMemCreate)                                                                                 \
    X(cuMemRelease)                                                                                \
    X(cuMemMap)                                                                                    \
    X(cuMemUnmap)                                                                                  \
    X(cuMemSetAccess)                                                                              \
    X(cuMemcpyAsync)                                                                               \
    X(cuMemcpy2DUnaligned)                                                                         \
    X(cuMemsetD8Async)

typedef struct bench_device {
#define X(name) __typeof__(name) *(name);
    BENCH_DRIVER_LIST(X)
#undef X
    bool started;
    CUdevice device;
    CUstream stream; /* non-blocking; all of the benchmark's GPU work is on it */
    char name[128];  /* "NVIDIA H100 80GB HBM3", with " (MPS)" under MPS */
    char driver[64]; /* "580.65.06 (CUDA 13.0)" */
} bench_device;

extern bench_device bench_gpu;

/* Calls the driver, and ends the job if the call fails. */
#define BENCH_CU(name, ...) bench_gpu_check(bench_gpu.name(__VA_ARGS__), #name)
void bench_gpu_check(CUresult result, const char *call);

/* Starts CUDA, once. A host's ranks take the visible GPUs in turn. */
void bench_gpu_start(int local_rank);

void bench_gpu_wait(void);

/* Copies between any two kinds of memory, and waits. */
void bench_gpu_copy(void *to, const void *from, size_t bytes);

size_t bench_gpu_free_bytes(void);

static inline CUdeviceptr bench_gpu_address(const void *pointer)
{
    return (CUdeviceptr)(uintptr_t)pointer;
}

#endif
