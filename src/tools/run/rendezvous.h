/* Lets the ranks of a host choose their GPUs together, before MPI has started.
 *
 * A rank cannot choose alone. Whether it may take a near GPU depends on how many other ranks are
 * bound near that GPU, and no launcher says so. */
#ifndef GPMPI_TOOLS_RUN_RENDEZVOUS_H
#define GPMPI_TOOLS_RUN_RENDEZVOUS_H

#include "tools/run/assign.h"
#include "tools/run/launcher.h"

/* Waits for all `local->size` ranks to call this, and sets `gpu` to this rank's. If the ranks see
 * different GPUs, that is its rank modulo the number that it sees. Returns false if they have not
 * all come within `timeout_ms`, or if a system call has failed. */
bool gpmpi_rendezvous(const gpmpi_local_rank *local, const gpmpi_gpu_view *view, int timeout_ms,
                      uint32_t *gpu);

#endif
