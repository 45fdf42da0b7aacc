/* libnccl.so.2, loaded at first need. Only the holder of the backend's lock loads it. */
#ifndef GPMPI_BACKEND_NCCL_LIBRARY_H
#define GPMPI_BACKEND_NCCL_LIBRARY_H

#include <stdbool.h>
#include <stdint.h>

#include <nccl.h>

#include "cuda/kernel.h"

#define GPMPI_NCCL_LIST(X)                                                                         \
    X(ncclGetVersion)                                                                              \
    X(ncclGetErrorString)                                                                          \
    X(ncclGetUniqueId)                                                                             \
    X(ncclCommInitRankConfig)                                                                      \
    X(ncclCommGetAsyncError)                                                                       \
    X(ncclCommDestroy)                                                                             \
    X(ncclCommAbort)                                                                               \
    X(ncclGroupStart)                                                                              \
    X(ncclGroupEnd)                                                                                \
    X(ncclSend)                                                                                    \
    X(ncclRecv)                                                                                    \
    X(ncclBroadcast)                                                                               \
    X(ncclReduce)                                                                                  \
    X(ncclAllReduce)                                                                               \
    X(ncclAllGather)                                                                               \
    X(ncclReduceScatter)

typedef struct gpmpi_nccl_library {
#define X(name) __typeof__(name) *(name);
    GPMPI_NCCL_LIST(X)
#undef X
    /* NULL before NCCL 2.28. Older headers lack them, so they borrow their elders' prototypes. */
    __typeof__(ncclAllGather) *ncclAlltoAll;
    __typeof__(ncclBroadcast) *ncclGather, *ncclScatter;
    int version;
} gpmpi_nccl_library;

extern gpmpi_nccl_library gpmpi_nccl;

/* NULL once it is loaded; otherwise why it cannot be, as a static string. */
const char *gpmpi_nccl_load(void);

/* NCCL_COMM_BLOCKING=0 makes any communicator a nonblocking one. */
static inline bool gpmpi_nccl_failed(ncclResult_t result)
{
    return result != ncclSuccess && result != ncclInProgress;
}

/* A fold in NCCL's terms. */
typedef struct gpmpi_reduction {
    ncclDataType_t type;
    ncclRedOp_t op;
    uint32_t width; /* of an element; 0 if NCCL has nothing that folds as the kernel does */
} gpmpi_reduction;

/* Accepts GPMPI_NO_KERNEL. */
gpmpi_reduction gpmpi_nccl_reduction(gpmpi_kernel kernel);

#endif
