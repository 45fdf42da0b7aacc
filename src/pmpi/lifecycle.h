/* The order in which the layers start and finish. */
#ifndef GPMPI_PMPI_LIFECYCLE_H
#define GPMPI_PMPI_LIFECYCLE_H

#include "runtime/runtime.h"

extern const gpmpi_lifecycle gpmpi_layers;

#endif
