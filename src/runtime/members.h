/* Where a communicator's ranks are: whether all are in MPI_COMM_WORLD, and which are on this host.
 *
 * MPI's groups can answer both, but slowly. Open MPI searches the whole second group for each rank
 * that it translates or compares, and so does recent MPICH unless that group is a strided range. So
 * gpmpi takes what it can from the parent communicator, and translates only a few ranks. */
#ifndef GPMPI_RUNTIME_MEMBERS_H
#define GPMPI_RUNTIME_MEMBERS_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#include <mpi.h>

#include "util/status.h"

/* A rank of a communicator that is on this host. */
typedef struct gpmpi_host_rank {
    int32_t rank, on_host;
} gpmpi_host_rank;

typedef enum gpmpi_scope {
    GPMPI_SCOPE_UNKNOWN,
    GPMPI_SCOPE_WORLD,   /* an intracommunicator of ranks of MPI_COMM_WORLD */
    GPMPI_SCOPE_SESSION, /* it comes from a session, whatever its ranks are */
    GPMPI_SCOPE_OTHER    /* an intercommunicator, or one with ranks of another job */
} gpmpi_scope;

/* It never changes, and a communicator shares it with its duplicates. */
typedef struct gpmpi_members {
    atomic_uint references;
    gpmpi_scope scope;            /* equal on all ranks that are in MPI_COMM_WORLD */
    uint32_t host_rank_count;     /* 0 unless the scope is GPMPI_SCOPE_WORLD */
    gpmpi_host_rank host_ranks[]; /* by rising rank */
} gpmpi_members;

gpmpi_status gpmpi_members_start(void);
void gpmpi_members_finish(void);

/* Returns the scope of `made`, which a blocking constructor has just made from a communicator of
 * scope `parent`. It is collective over those ranks of `made` that are in MPI_COMM_WORLD. */
gpmpi_scope gpmpi_members_scope(gpmpi_scope parent, MPI_Comm made);

/* Returns a reference to the members of a communicator, or NULL if memory is short. It does not
 * communicate. `scope` may be GPMPI_SCOPE_UNKNOWN. */
gpmpi_members *gpmpi_members_find(MPI_Comm handle, gpmpi_scope scope);

/* Returns a new reference. */
gpmpi_members *gpmpi_members_hold(gpmpi_members *members);
void gpmpi_members_release(gpmpi_members *members); /* it may be NULL */

/* These go around MPI_Comm_idup. Its new communicator cannot be used yet, so the parent's `members`
 * reach it as a copied attribute. */
void gpmpi_members_begin_idup(MPI_Comm parent, gpmpi_members *members);
void gpmpi_members_end_idup(void);

#endif
