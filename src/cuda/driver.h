/* libcuda.so.1, loaded at run time. gpmpi never calls cuInit. */
#ifndef GPMPI_CUDA_DRIVER_H
#define GPMPI_CUDA_DRIVER_H

#include <stdbool.h>

#include <cuda.h>

#include "util/status.h"

/* cuda.h renames some of these to their current version, here and at every use alike. */
#define GPMPI_DRIVER_LIST(X)                                                                       \
    X(cuGetErrorName)                                                                              \
    X(cuPointerGetAttribute)                                                                       \
    X(cuPointerGetAttributes)                                                                      \
    X(cuCtxGetCurrent)                                                                             \
    X(cuCtxPushCurrent)                                                                            \
    X(cuCtxPopCurrent)                                                                             \
    X(cuCtxGetDevice)                                                                              \
    X(cuCtxGetId)                                                                                  \
    X(cuCtxSynchronize)                                                                            \
    X(cuCtxGetStreamPriorityRange)                                                                 \
    X(cuThreadExchangeStreamCaptureMode)                                                           \
    X(cuDeviceGet)                                                                                 \
    X(cuDeviceGetCount)                                                                            \
    X(cuDeviceGetAttribute)                                                                        \
    X(cuDeviceGetPCIBusId)                                                                         \
    X(cuDeviceGetUuid_v2)                                                                          \
    X(cuDeviceCanAccessPeer)                                                                       \
    X(cuDevicePrimaryCtxGetState)                                                                  \
    X(cuDevicePrimaryCtxRetain)                                                                    \
    X(cuDevicePrimaryCtxRelease)                                                                   \
    X(cuModuleLoadData)                                                                            \
    X(cuModuleUnload)                                                                              \
    X(cuModuleGetFunction)                                                                         \
    X(cuLaunchKernel)                                                                              \
    X(cuGraphCreate)                                                                               \
    X(cuGraphDestroy)                                                                              \
    X(cuGraphAddKernelNode)                                                                        \
    X(cuGraphInstantiateWithFlags)                                                                 \
    X(cuGraphExecKernelNodeSetParams)                                                              \
    X(cuGraphLaunch)                                                                               \
    X(cuGraphExecDestroy)                                                                          \
    X(cuStreamCreateWithPriority)                                                                  \
    X(cuStreamDestroy)                                                                             \
    X(cuStreamQuery)                                                                               \
    X(cuStreamSynchronize)                                                                         \
    X(cuStreamIsCapturing)                                                                         \
    X(cuStreamWaitEvent)                                                                           \
    X(cuEventCreate)                                                                               \
    X(cuEventDestroy)                                                                              \
    X(cuEventRecord)                                                                               \
    X(cuEventQuery)                                                                                \
    X(cuMemAlloc)                                                                                  \
    X(cuMemFree)                                                                                   \
    X(cuMemGetInfo)                                                                                \
    X(cuMemHostAlloc)                                                                              \
    X(cuMemFreeHost)                                                                               \
    X(cuMemHostRegister)                                                                           \
    X(cuMemHostUnregister)                                                                         \
    X(cuMemHostGetDevicePointer)                                                                   \
    X(cuMemcpyAsync)                                                                               \
    X(cuMemcpy2DAsync)                                                                             \
    X(cuMemsetD32Async)                                                                            \
    X(cuMemRangeGetAttribute)                                                                      \
    X(cuMemAddressReserve)                                                                         \
    X(cuMemAddressFree)                                                                            \
    X(cuMemRetainAllocationHandle)                                                                 \
    X(cuMemExportToShareableHandle)                                                                \
    X(cuMemImportFromShareableHandle)                                                              \
    X(cuMemRelease)                                                                                \
    X(cuMemMap)                                                                                    \
    X(cuMemUnmap)                                                                                  \
    X(cuMemSetAccess)                                                                              \
    X(cuMemPoolExportToShareableHandle)                                                            \
    X(cuMemPoolImportFromShareableHandle)                                                          \
    X(cuMemPoolExportPointer)                                                                      \
    X(cuMemPoolImportPointer)                                                                      \
    X(cuMemPoolSetAccess)                                                                          \
    X(cuMemPoolDestroy)                                                                            \
    X(cuIpcGetMemHandle)                                                                           \
    X(cuIpcOpenMemHandle)                                                                          \
    X(cuIpcCloseMemHandle)

#define GPMPI_HAVE_MEMCPY_BATCH (CUDA_VERSION >= 13000)

typedef struct gpmpi_driver {
#define X(name) __typeof__(name) *(name);
    GPMPI_DRIVER_LIST(X)
#undef X
    CUresult (*cuCtxRecordEvent)(CUcontext context, CUevent event); /* NULL before CUDA 12.5 */
#if GPMPI_HAVE_MEMCPY_BATCH
    __typeof__(cuMemcpyBatchAsync) *cuMemcpyBatchAsync; /* NULL before CUDA 13 */
#endif
} gpmpi_driver;

/* Valid once gpmpi_driver_load has returned true. */
extern gpmpi_driver gpmpi_cu;

/* Loads the driver once; false if there is none, or it is older than CUDA 12. Thread-safe. */
bool gpmpi_driver_load(void);

/* Whether the application has initialised CUDA. Until it has, every pointer is a host pointer. */
bool gpmpi_driver_started(void);

/* Whether the calling thread is one on which the driver runs the functions of cuLaunchHostFunc.
 * CUDA may not be called there, so such a thread leaves pending GPU work to the progress thread.
 * Only a thread's first call asks the driver. */
bool gpmpi_driver_in_host_function(void);

/* GPMPI_OK for CUDA_SUCCESS; otherwise logs `call` and the error, and gives GPMPI_ERR_CUDA. */
gpmpi_status gpmpi_driver_check(CUresult result, const char *call);

/* The calling thread's last failure, as "cuMemAlloc: CUDA_ERROR_OUT_OF_MEMORY". */
const char *gpmpi_driver_last_error(void);

#define GPMPI_CU(name, ...) gpmpi_driver_check(gpmpi_cu.name(__VA_ARGS__), #name)

#endif
