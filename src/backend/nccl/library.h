/* Loads libnccl.so.2 on first use. Only the holder of the backend's lock may load it. */
#ifndef GPMPI_BACKEND_NCCL_LIBRARY_H
#define GPMPI_BACKEND_NCCL_LIBRARY_H

#include <stdbool.h>
#include <stdint.h>

#include <nccl.h>

#include "cuda/kernel.h"

#define GPMPI_NCCL_LIST(X)                                                                         \
    X(ncclGetVersion)                                                                              \
    X(ncclGetErrorString)                                                                          \
    X(ncclGetLastError)                                                                            \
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
    /* These are NULL before NCCL 2.28. Older headers do not declare them, so they use the types of
     * older functions with the same parameters. */
    __typeof__(ncclAllGather) *ncclAlltoAll;
    __typeof__(ncclBroadcast) *ncclGather, *ncclScatter;
    int version;
} gpmpi_nccl_library;

extern gpmpi_nccl_library gpmpi_nccl;

/* Loads the library, unless that has been tried. Returns NULL on success, or else a static string
 * that says why it cannot be used. */
const char *gpmpi_nccl_load(void);

/* Returns whether an environment variable of CUDA or NCCL is on. NCCL adds the variables of its
 * configuration files to the environment when it first starts. */
bool gpmpi_nccl_variable_is_on(const char *name, bool by_default);

/* ncclInProgress is no failure. Any communicator may return it, because NCCL_COMM_BLOCKING=0 makes
 * them all nonblocking. */
static inline bool gpmpi_nccl_failed(ncclResult_t result)
{
    return result != ncclSuccess && result != ncclInProgress;
}

/* A reduction op and element type, in NCCL's terms. */
typedef struct gpmpi_reduction {
    ncclDataType_t type;
    ncclRedOp_t op;
    uint32_t width; /* the size of an element; 0 if NCCL has no equivalent of gpmpi's kernel */
} gpmpi_reduction;

/* Returns NCCL's equivalent of a reduction kernel. `kernel` may be GPMPI_NO_KERNEL. */
gpmpi_reduction gpmpi_nccl_reduction(gpmpi_kernel kernel);

#endif
