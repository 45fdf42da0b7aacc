/* Records a group of NCCL calls, to be made later. An NCCL group belongs to the thread that starts
 * it, and the thread that will make these calls is chosen only once all of them are known. */
#ifndef GPMPI_BACKEND_NCCL_GROUP_H
#define GPMPI_BACKEND_NCCL_GROUP_H

#include "backend/nccl/library.h"

typedef enum gpmpi_nccl_function {
    GPMPI_NCCL_SEND,
    GPMPI_NCCL_RECEIVE,
    /* NCCL builds these three from sends and receives. */
    GPMPI_NCCL_ALLTOALL,
    GPMPI_NCCL_GATHER,
    GPMPI_NCCL_SCATTER,
    /* For the rest, NCCL picks an algorithm, which also depends on the size. */
    GPMPI_NCCL_BROADCAST,
    GPMPI_NCCL_ALLGATHER,
    GPMPI_NCCL_REDUCE,
    GPMPI_NCCL_ALLREDUCE,
    GPMPI_NCCL_REDUCE_SCATTER
} gpmpi_nccl_function;

/* One NCCL call. */
typedef struct gpmpi_nccl_call {
    gpmpi_nccl_function function;
    uint32_t peer; /* or the root */
    const void *sendbuf;
    void *recvbuf;
    uint64_t bytes;            /* of one block */
    gpmpi_reduction reduction; /* only for a reduction */
} gpmpi_nccl_call;

/* Zero it before use, and free `calls` afterwards. */
typedef struct gpmpi_nccl_group {
    gpmpi_nccl_call *calls;
    size_t count, capacity;
} gpmpi_nccl_group;

/* Appends a call. Returns false if memory is short. */
bool gpmpi_nccl_group_add(gpmpi_nccl_group *group, const gpmpi_nccl_call *call);

/* Returns the group's "pattern": a hash of everything that decides which connections NCCL needs for
 * it. It is never 0. */
uint64_t gpmpi_nccl_group_pattern(const gpmpi_nccl_group *group);

/* Returns an upper bound on the number of entries that the group adds to NCCL's work queue. */
uint64_t gpmpi_nccl_group_load(const gpmpi_nccl_group *group, uint32_t ranks);

/* Makes the calls, and stops at the first that fails. The caller must have called
 * ncclGroupStart. */
ncclResult_t gpmpi_nccl_group_issue(const gpmpi_nccl_group *group, ncclComm_t comm,
                                    cudaStream_t stream);

#endif
