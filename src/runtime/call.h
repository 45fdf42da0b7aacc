/* gpmpi_call holds the arguments of any collective, in any form, with either width of counts.
 * gpmpi_collectives says what those arguments mean for each collective. */
#ifndef GPMPI_RUNTIME_CALL_H
#define GPMPI_RUNTIME_CALL_H

#include <stdbool.h>
#include <stdint.h>

#include <mpi.h>

#include "util/names.h"

/* A call has two "sides": its send buffer and its receive buffer, each with its counts and
 * types. */
typedef enum gpmpi_direction {
    GPMPI_DIR_SEND,
    GPMPI_DIR_RECV
} gpmpi_direction;

/* The arguments of one side. The collective's gpmpi_split says which of them are used. */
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
    bool wide; /* a large-count function, such as MPI_Allreduce_c */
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
    GPMPI_PATTERN_REDUCE, /* this and the following patterns are reductions */
    GPMPI_PATTERN_ALLREDUCE,
    GPMPI_PATTERN_REDUCE_SCATTER,
    GPMPI_PATTERN_SCAN,
    GPMPI_PATTERN_EXSCAN
} gpmpi_pattern;

/* How a side's arguments divide its buffer into blocks. */
typedef enum gpmpi_split {
    GPMPI_SPLIT_ONE,    /* one block of `count` */
    GPMPI_SPLIT_EACH,   /* a block of `count` for each peer, one after another */
    GPMPI_SPLIT_OWN,    /* one block of counts[rank] */
    GPMPI_SPLIT_LISTED, /* blocks of `counts`, one after another */
    GPMPI_SPLIT_VARIED, /* `counts` at `displs` */
    GPMPI_SPLIT_TYPED   /* `counts` of `types` at `displs` in bytes */
} gpmpi_split;

/* The ranks on which MPI uses a side's arguments. */
typedef enum gpmpi_who {
    GPMPI_ON_ALL,
    GPMPI_ON_ROOT,
    GPMPI_ON_OTHERS,  /* all but the root */
    GPMPI_AFTER_FIRST /* all but rank 0 */
} gpmpi_who;

typedef struct gpmpi_collective {
    gpmpi_pattern pattern;
    gpmpi_split split[2]; /* this and `who` are indexed by gpmpi_direction */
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

/* Returns whether all blocks of all ranks have one size. Otherwise only each sender and its
 * receiver know a block's size. */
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

/* Makes this call to the MPI library, with its arguments unchanged, and returns the error code. */
int gpmpi_call_issue(const gpmpi_call *call);

#endif
