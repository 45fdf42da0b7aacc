/* gpmpi-run --bind: which GPU this rank gets. */
#ifndef GPMPI_TOOLS_RUN_BIND_H
#define GPMPI_TOOLS_RUN_BIND_H

#include <stdbool.h>

#include "util/text.h"

/* How long a rank waits for the others of its host. They start CUDA first, which can take seconds
 * on a host with many GPUs. */
#define GPMPI_BIND_TIMEOUT_MS 30000

/* Chooses a GPU for this rank, and writes to `visible` the value of CUDA_VISIBLE_DEVICES that shows
 * only that GPU. Returns false, with the reason in `why`, if none can be chosen. If it returns true
 * and `why` is not empty, that says why the choice ignores locality. The calling process does not
 * initialise CUDA. */
bool gpmpi_bind_choose(int timeout_ms, gpmpi_message *visible, gpmpi_message *why);

#endif
