/* The communicators that calls are measured on, made on first need. Both functions are
 * collective. */
#ifndef BENCH_COMMS_H
#define BENCH_COMMS_H

#include "row.h"

/* All ranks, in the order of MPI_COMM_WORLD, with gpmpi held to `backend`. With `ring`, it has the
 * topology of bench_flow_neighbors. */
MPI_Comm bench_comms_get(bench_backend backend, bool ring);

void bench_comms_release(void);

#endif
