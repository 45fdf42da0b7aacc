/* Shows calls in a profiler, through NVTX's domain "gpmpi". */
#ifndef GPMPI_REPORT_TRACE_H
#define GPMPI_REPORT_TRACE_H

#include <stdbool.h>
#include <stdint.h>

#include "util/names.h"

/* Returns whether a profiler is attached; always false in a build without NVTX headers. Call the
 * other two functions only if it returned true. */
bool gpmpi_trace_start(void);

/* These open and close an NVTX range named after the call. The route is known only when the call
 * ends, so gpmpi_trace_end records it as a mark inside the range. */
void gpmpi_trace_begin(const char *call);
void gpmpi_trace_end(const char *call, gpmpi_route route, uint64_t bytes);

#endif
