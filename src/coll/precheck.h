/* The first look at a call: all that a host call pays for. */
#ifndef GPMPI_COLL_PRECHECK_H
#define GPMPI_COLL_PRECHECK_H

#include "runtime/call.h"
#include "runtime/comm.h"

typedef struct gpmpi_precheck {
    uint64_t bytes; /* the call's size, the same on all ranks, if its row is `sized`; else 0 */
    bool may_be_device;
    bool reduces_16_bit_floats; /* it reduces 16-bit floats */
} gpmpi_precheck;

/* False for arguments that the MPI library will reject. */
bool gpmpi_precheck_call(const gpmpi_call *call, const gpmpi_comm *comm, gpmpi_precheck *precheck);

/* Whether a side's arguments mean anything on this rank, MPI_IN_PLACE aside. */
static inline bool gpmpi_side_counts(const gpmpi_call *call, const gpmpi_comm *comm,
                                     gpmpi_direction dir)
{
    const gpmpi_collective *coll = &gpmpi_collectives[call->kind];
    if (comm->inter && gpmpi_coll_rooted(coll))
        return coll->who[dir] == GPMPI_ON_ROOT ? call->root == MPI_ROOT : call->root >= 0;
    switch (coll->who[dir]) {
    case GPMPI_ON_ROOT:
        return call->root == (int)comm->rank;
    case GPMPI_ON_OTHERS:
        return call->root != (int)comm->rank;
    case GPMPI_AFTER_FIRST:
        return comm->rank > 0;
    default:
        return true;
    }
}

#endif
