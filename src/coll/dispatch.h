/* What the entry points of the collectives call. */
#ifndef GPMPI_COLL_DISPATCH_H
#define GPMPI_COLL_DISPATCH_H

#include "runtime/call.h"
#include "runtime/comm.h"
#include "runtime/idup_team.h"
#include "util/status.h"

/* These carry out a collective and MPI_Reduce_local. Both return an MPI error code, for which the
 * error handler has already been called. */
int gpmpi_dispatch(const gpmpi_call *call);
int gpmpi_dispatch_local(const gpmpi_call *call);

/* Makes the state and the team of a communicator that a blocking constructor has just returned. It
 * is collective over `handle`, which may be MPI_COMM_NULL. */
gpmpi_status gpmpi_coll_adopt(MPI_Comm handle, const gpmpi_origin *origin);

/* The team of a communicator that MPI_Comm_idup is making. */
typedef struct gpmpi_idup {
    struct gpmpi_team *parent; /* NULL if the new communicator gets no team in this call */
    struct gpmpi_team *team;
    gpmpi_idup_team *attribute;
} gpmpi_idup;

/* These go around the MPI library's MPI_Comm_idup. If the first fails, nothing is left to end. */
gpmpi_status gpmpi_coll_begin_idup(MPI_Comm parent, gpmpi_idup *idup);
void gpmpi_coll_end_idup(const gpmpi_idup *idup, bool succeeded);

#endif
