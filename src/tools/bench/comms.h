/* The communicators that calls are measured on, each made at its first use. Both functions are
 * collective. */
#ifndef BENCH_COMMS_H
#define BENCH_COMMS_H

#include "row.h"

/* All ranks, in the order of MPI_COMM_WORLD, with gpmpi set to use `backend`. With `ring`, it has
 * the topology of bench_pattern_neighbors. */
MPI_Comm bench_comms_get(bench_backend backend, bool ring);

/* Frees them all, at the end of the run. */
void bench_comms_release(void);

#endif
