/* The way of a collective call: agree, select, and hand it to a backend. */
#ifndef GPMPI_COLL_DISPATCH_H
#define GPMPI_COLL_DISPATCH_H

#include "runtime/call.h"

/* Both return an MPI error code, having called the error handler for it. */
int gpmpi_dispatch(const gpmpi_call *call);
int gpmpi_dispatch_local(const gpmpi_call *call);

#endif
