/* What the entry points of the collectives call. */
#ifndef GPMPI_COLL_DISPATCH_H
#define GPMPI_COLL_DISPATCH_H

#include "runtime/call.h"
#include "runtime/comm.h"
#include "util/status.h"

/* These carry out a collective and MPI_Reduce_local. Both return an MPI error code, for which the
 * error handler has already been called. */
int gpmpi_dispatch(const gpmpi_call *call);
int gpmpi_dispatch_local(const gpmpi_call *call);

/* Makes the state and the team of a communicator that a blocking constructor has just returned. It
 * is collective over `handle`, which may be MPI_COMM_NULL. */
gpmpi_status gpmpi_coll_adopt(MPI_Comm handle, const gpmpi_origin *origin);

#endif
