/* gpmpi-run --bind: which GPU this rank gets. */
#ifndef GPMPI_TOOLS_RUN_BIND_H
#define GPMPI_TOOLS_RUN_BIND_H

#include <stdbool.h>

#include "util/text.h"

/* Writes the value of CUDA_VISIBLE_DEVICES that leaves this rank its GPU alone. Returns false, with
 * the reason in `why`, if none can be chosen. This process does not initialise CUDA. */
bool gpmpi_bind_choose(gpmpi_message *visible, gpmpi_message *why);

#endif
