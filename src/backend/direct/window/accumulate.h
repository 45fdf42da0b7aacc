/* The accumulate family and compare-and-swap, on a target's device memory. */
#ifndef GPMPI_BACKEND_DIRECT_WINDOW_ACCUMULATE_H
#define GPMPI_BACKEND_DIRECT_WINDOW_ACCUMULATE_H

#include "backend/direct/window/access.h"
#include "backend/direct/window/batch.h"

/* Adds an atomic access to the batch, after all the batch's earlier work. The caller must hold the
 * target's `accumulating` lock until the batch's work is over. */
void gpmpi_window_accumulate(const gpmpi_access_context *context, gpmpi_window_batch *batch,
                             const gpmpi_access *access);

/* Carries out any access through host memory. The caller must hold that lock too. */
gpmpi_status gpmpi_window_run_on_host(const gpmpi_access_context *context,
                                      const gpmpi_access *access);

#endif
