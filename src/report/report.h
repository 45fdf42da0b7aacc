/* Counts calls by route, for gpmpi.h, the debug log, NVTX and GPMPI_REPORT. */
#ifndef GPMPI_REPORT_REPORT_H
#define GPMPI_REPORT_REPORT_H

#include <stdbool.h>
#include <stdint.h>

#include <mpi.h>

#include "util/names.h"

/* One call being served, on its caller's stack. */
typedef struct gpmpi_report_call {
    gpmpi_kind kind;
    gpmpi_form form;
    uint64_t start_ns; /* 0 unless a report or a profiler wants times */
} gpmpi_report_call;

/* Call once the settings are loaded. */
void gpmpi_report_start(void);

/* Says that threads call MPI one at a time. Counting then needs no locked instruction, which would
 * wait for the stores that the MPI library has just made to other ranks' memory. */
void gpmpi_report_set_serial(bool one_at_a_time);

/* These bracket each counted call, on one thread. With no report, debug log or profiler, the pair
 * costs a few nanoseconds. `bytes` is the size that rules match. */
gpmpi_report_call gpmpi_report_begin(gpmpi_kind kind, gpmpi_form form);
void gpmpi_report_end(const gpmpi_report_call *span, gpmpi_route route, uint64_t bytes);

/* While this is 0 there is none of those, and gpmpi_report_count may stand for the pair. */
extern unsigned gpmpi_report_listeners;
void gpmpi_report_count(gpmpi_route route);

/* Collective over `comm`: merges the counts, and writes the report from the lowest rank that asked
 * for one. With MPI_COMM_NULL it writes this process's own. */
void gpmpi_report_finish(MPI_Comm comm);

#endif
