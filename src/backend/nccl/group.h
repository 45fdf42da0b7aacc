/* A group of NCCL calls, written down. NCCL's groups belong to a thread, and which thread is to
 * make these calls is known only once all of them are. */
#ifndef GPMPI_BACKEND_NCCL_GROUP_H
#define GPMPI_BACKEND_NCCL_GROUP_H

#include "backend/nccl/library.h"

typedef enum gpmpi_nccl_function {
    GPMPI_NCCL_SEND,
    GPMPI_NCCL_RECEIVE,
    GPMPI_NCCL_ALLTOALL, /* NCCL makes these three of sends and receives */
    GPMPI_NCCL_GATHER,
    GPMPI_NCCL_SCATTER,
    GPMPI_NCCL_BROADCAST, /* for the rest it picks an algorithm, by their size too */
    GPMPI_NCCL_ALLGATHER,
    GPMPI_NCCL_REDUCE,
    GPMPI_NCCL_ALLREDUCE,
    GPMPI_NCCL_REDUCE_SCATTER
} gpmpi_nccl_function;

/* One NCCL call. */
typedef struct gpmpi_nccl_call {
    gpmpi_nccl_function function;
    uint32_t peer; /* or the root */
    const void *out;
    void *in;
    uint64_t bytes;      /* of one block */
    gpmpi_reduction how; /* for a verb that folds */
} gpmpi_nccl_call;

/* Zero it first, and free `orders` last. */
typedef struct gpmpi_nccl_group {
    gpmpi_nccl_call *calls;
    size_t count, room;
} gpmpi_nccl_group;

/* False if there is no memory for it. */
bool gpmpi_nccl_group_add(gpmpi_nccl_group *group, const gpmpi_nccl_call *order);

/* A hash, never 0, of all that decides which connections NCCL needs for the group. */
uint64_t gpmpi_nccl_group_pattern(const gpmpi_nccl_group *group);

/* At most how many entries the group makes in NCCL's queue of work. */
uint64_t gpmpi_nccl_group_load(const gpmpi_nccl_group *group, uint32_t ranks);

/* Makes the calls, up to the first that fails, inside a group that the caller has started. */
ncclResult_t gpmpi_nccl_group_issue(const gpmpi_nccl_group *group, ncclComm_t comm,
                                    cudaStream_t stream);

#endif
