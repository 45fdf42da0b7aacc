/* One description for every collective, in every form, with either width of counts. */
#ifndef GPMPI_RUNTIME_CALL_H
#define GPMPI_RUNTIME_CALL_H

#include <stdbool.h>
#include <stdint.h>

#include <mpi.h>

#include "util/names.h"

typedef enum gpmpi_direction {
    GPMPI_DIR_SEND,
    GPMPI_DIR_RECV
} gpmpi_direction; /* the send side and the receive side */

/* The arguments of one side. Which of them count is the row's business. */
typedef struct gpmpi_arguments {
    const void *buffer;
    int64_t count;
    MPI_Datatype type;
    const void *counts; /* int, or MPI_Count in a wide call */
    const void *displs; /* int, or MPI_Aint in a wide call and in MPI_Neighbor_alltoallw */
    const MPI_Datatype *types;
} gpmpi_arguments;

typedef struct gpmpi_call {
    gpmpi_kind kind;
    gpmpi_form form;
    bool wide; /* a _c function */
    int root;
    gpmpi_arguments side[2];
    MPI_Op op;
    MPI_Comm comm;
    MPI_Info info;
    MPI_Request *request;
} gpmpi_call;

/* Who sends what to whom. */
typedef enum gpmpi_pattern {
    GPMPI_PATTERN_BCAST,
    GPMPI_PATTERN_GATHER,
    GPMPI_PATTERN_SCATTER,
    GPMPI_PATTERN_ALLGATHER,
    GPMPI_PATTERN_ALLTOALL,
    GPMPI_PATTERN_NEIGHBORS,
    GPMPI_PATTERN_REDUCE, /* this and the rest fold */
    GPMPI_PATTERN_ALLREDUCE,
    GPMPI_PATTERN_REDUCE_SCATTER,
    GPMPI_PATTERN_SCAN,
    GPMPI_PATTERN_EXSCAN
} gpmpi_pattern;

/* How a side's arguments divide its buffer into blocks. */
typedef enum gpmpi_split {
    GPMPI_SPLIT_ONE,    /* one block of `count` */
    GPMPI_SPLIT_EACH,   /* `count` for each peer, in a row */
    GPMPI_SPLIT_OWN,    /* one block of counts[rank] */
    GPMPI_SPLIT_LISTED, /* `counts`, in a row */
    GPMPI_SPLIT_VARIED, /* `counts` at `displs` */
    GPMPI_SPLIT_TYPED   /* `counts` of `types` at `displs` in bytes */
} gpmpi_split;

/* The ranks on which a side counts. */
typedef enum gpmpi_who {
    GPMPI_ON_ALL,
    GPMPI_ON_ROOT,
    GPMPI_ON_OTHERS,
    GPMPI_AFTER_FIRST
} gpmpi_who;

typedef struct gpmpi_collective {
    gpmpi_pattern pattern;
    gpmpi_split split[2];
    gpmpi_who who[2];
    bool sized; /* every rank can tell the call's size from its own arguments */
    bool
        synchronises; /* no rank can return before all have called, so making it wait is harmless */
} gpmpi_collective;

extern const gpmpi_collective gpmpi_collectives[GPMPI_REDUCE_LOCAL];

static inline bool gpmpi_coll_reduces(const gpmpi_collective *coll)
{
    return coll->pattern >= GPMPI_PATTERN_REDUCE;
}

static inline bool gpmpi_coll_rooted(const gpmpi_collective *coll)
{
    return coll->who[GPMPI_DIR_SEND] == GPMPI_ON_ROOT || coll->who[GPMPI_DIR_RECV] == GPMPI_ON_ROOT;
}

/* Whether all blocks of all ranks have one size. Otherwise sizes agree only pair by pair. */
static inline bool gpmpi_coll_uniform(const gpmpi_collective *coll)
{
    return coll->pattern != GPMPI_PATTERN_NEIGHBORS &&
           coll->split[GPMPI_DIR_SEND] <= GPMPI_SPLIT_EACH &&
           coll->split[GPMPI_DIR_RECV] <= GPMPI_SPLIT_EACH;
}

static inline bool gpmpi_call_wide_displs(const gpmpi_call *call)
{
    return call->wide || call->kind == GPMPI_NEIGHBOR_ALLTOALLW;
}

static inline int64_t gpmpi_call_count_at(const gpmpi_call *call, gpmpi_direction dir,
                                          uint32_t index)
{
    const void *counts = call->side[dir].counts;
    return call->wide ? (int64_t)((const MPI_Count *)counts)[index] : ((const int *)counts)[index];
}

static inline int64_t gpmpi_call_displ_at(const gpmpi_call *call, gpmpi_direction dir,
                                          uint32_t index)
{
    const void *displs = call->side[dir].displs;
    return gpmpi_call_wide_displs(call) ? (int64_t)((const MPI_Aint *)displs)[index]
                                        : ((const int *)displs)[index];
}

/* Makes exactly this call to the MPI library, and returns its error code. */
int gpmpi_call_issue(const gpmpi_call *call);

#endif
