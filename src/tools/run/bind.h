/* gpmpi-run --bind: which GPU this rank gets. */
#ifndef GPMPI_TOOLS_RUN_BIND_H
#define GPMPI_TOOLS_RUN_BIND_H

#include <stdbool.h>

#include "util/text.h"

/* Chooses a GPU for this rank, and writes to `visible` the value of CUDA_VISIBLE_DEVICES that shows
 * only that GPU. Returns false, with the reason in `why`, if none can be chosen. The calling
 * process does not initialise CUDA. */
bool gpmpi_bind_choose(gpmpi_message *visible, gpmpi_message *why);

#endif
