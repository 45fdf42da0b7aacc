/* Shows calls in a profiler, through NVTX's domain "gpmpi". */
#ifndef GPMPI_REPORT_TRACE_H
#define GPMPI_REPORT_TRACE_H

#include <stdbool.h>
#include <stdint.h>

#include "util/names.h"

/* Whether a profiler listens; never, if the build had no NVTX headers. Only then call the rest. */
bool gpmpi_trace_start(void);

/* A range named for the call. Its route is known only at its end, so a mark in it gives that. */
void gpmpi_trace_begin(const char *call);
void gpmpi_trace_end(const char *call, gpmpi_route route, uint64_t bytes);

#endif
