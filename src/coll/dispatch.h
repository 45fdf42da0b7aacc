/* What the entry points of the collectives call. */
#ifndef GPMPI_COLL_DISPATCH_H
#define GPMPI_COLL_DISPATCH_H

#include "runtime/call.h"
#include "util/status.h"

/* Both return an MPI error code, having called the error handler for it. */
int gpmpi_dispatch(const gpmpi_call *call);
int gpmpi_dispatch_local(const gpmpi_call *call);

/* Collective over a communicator that a blocking constructor has just returned, which may be
 * MPI_COMM_NULL: makes its state and its team. The other arguments are gpmpi_comm_adopt's. */
gpmpi_status gpmpi_coll_adopt(MPI_Comm handle, bool outside, MPI_Info info);

#endif
