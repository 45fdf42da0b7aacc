/* The first look at a call: all that a host call pays for. */
#ifndef GPMPI_CORE_GLANCE_H
#define GPMPI_CORE_GLANCE_H

#include "core/call.h"
#include "core/comm.h"

typedef struct gpmpi_glance {
    uint64_t bytes; /* the call's size, the same on all ranks, if its row is `sized`; else 0 */
    bool may_be_device;
    bool halves; /* it reduces 16-bit floats */
} gpmpi_glance;

/* False for arguments that the MPI library will reject. */
bool gpmpi_glance_at(const gpmpi_call *call, const gpmpi_comm *comm, gpmpi_glance *glance);

/* Whether a side's arguments mean anything on this rank, MPI_IN_PLACE aside. */
static inline bool gpmpi_side_counts(const gpmpi_call *call, const gpmpi_comm *comm, gpmpi_way way)
{
    const gpmpi_row *row = &gpmpi_rows[call->kind];
    if (comm->inter && gpmpi_row_rooted(row))
        return row->who[way] == GPMPI_ON_ROOT ? call->root == MPI_ROOT : call->root >= 0;
    switch (row->who[way]) {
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
