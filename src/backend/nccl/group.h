/* A group of NCCL calls, written down. NCCL's groups belong to a thread, and which thread is to
 * make these calls is known only once all of them are. */
#ifndef GPMPI_BACKEND_NCCL_GROUP_H
#define GPMPI_BACKEND_NCCL_GROUP_H

#include "backend/nccl/library.h"

typedef enum gpmpi_verb {
    GPMPI_VERB_SEND,
    GPMPI_VERB_RECEIVE,
    GPMPI_VERB_ALLTOALL, /* NCCL makes these three of sends and receives */
    GPMPI_VERB_GATHER,
    GPMPI_VERB_SCATTER,
    GPMPI_VERB_BROADCAST, /* for the rest it picks an algorithm, by their size too */
    GPMPI_VERB_ALLGATHER,
    GPMPI_VERB_REDUCE,
    GPMPI_VERB_ALLREDUCE,
    GPMPI_VERB_REDUCE_SCATTER
} gpmpi_verb;

/* One NCCL call. */
typedef struct gpmpi_order {
    gpmpi_verb verb;
    uint32_t peer; /* or the root */
    const void *out;
    void *in;
    uint64_t bytes;      /* of one block */
    gpmpi_reduction how; /* for a verb that folds */
} gpmpi_order;

/* Zero it first, and free `orders` last. */
typedef struct gpmpi_nccl_group {
    gpmpi_order *orders;
    size_t count, room;
} gpmpi_nccl_group;

/* False if there is no memory for it. */
bool gpmpi_nccl_group_add(gpmpi_nccl_group *group, const gpmpi_order *order);

/* A hash, never 0, of all that decides which connections NCCL needs for the group. */
uint64_t gpmpi_nccl_group_pattern(const gpmpi_nccl_group *group);

/* At most how many entries the group makes in NCCL's queue of work. */
uint64_t gpmpi_nccl_group_load(const gpmpi_nccl_group *group, uint32_t ranks);

/* Makes the calls, up to the first that fails, inside a group that the caller has started. */
ncclResult_t gpmpi_nccl_group_issue(const gpmpi_nccl_group *group, ncclComm_t comm,
                                    cudaStream_t stream);

#endif
