/* The "outline" of a layout is a few of its bytes, such that a buffer is all host memory if they
 * are. It lets gpmpi classify a host buffer with an indexed type without visiting every run. */
#ifndef GPMPI_DATATYPE_OUTLINE_H
#define GPMPI_DATATYPE_OUTLINE_H

#include "datatype/layout.h"
#include "util/arith.h"

/* The driver reserves address space in pieces at least this large. So no device memory lies between
 * two host addresses that are closer than this. */
#define GPMPI_HOST_SPAN (2 * GPMPI_MIB)

/* Returns true only if `count` > 0 elements at `buffer` lie wholly in host memory. The first call
 * for a layout visits the runs of one element. After that it asks the driver about twice for each
 * GPMPI_HOST_SPAN that holds data. The layout must not be empty. Thread-safe. */
bool gpmpi_outline_is_on_host(gpmpi_layout *layout, uint64_t buffer, uint64_t count);

#endif
