/* Records the route that each call took. It feeds the counters of gpmpi.h, and three optional
 * "listeners": the statistics for GPMPI_REPORT, an NVTX profiler, and the debug log. */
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
    bool unseen;       /* the program does not hear of this call's end, so its last route stays */
    uint64_t start_ns; /* 0 unless there is a listener */
} gpmpi_report_call;

/* Finds out which listeners there are. Call it after the settings are loaded, and before another
 * thread may call MPI. */
void gpmpi_report_start(void);

/* Says whether threads call MPI one at a time. If so, counting avoids an atomic increment, which
 * would wait for the stores that the MPI library has just made to other ranks' memory. */
void gpmpi_report_set_serial(bool one_at_a_time);

/* Call these before and after each counted call, on one thread. With no listener, the pair costs a
 * few nanoseconds. `bytes` is the size that tuning rules match. */
gpmpi_report_call gpmpi_report_begin(gpmpi_kind kind, gpmpi_form form);
void gpmpi_report_end(const gpmpi_report_call *span, gpmpi_route route, uint64_t bytes);

/* Nonzero if there is a listener. While it is 0, a caller may replace gpmpi_report_begin and
 * gpmpi_report_end with one gpmpi_report_count. */
extern unsigned gpmpi_report_listeners;
void gpmpi_report_count(gpmpi_route route);

/* Makes `route` the thread's last route again, as the request that took it completes. */
void gpmpi_report_recall(gpmpi_route route);

/* Merges the ranks' statistics, and writes the report from the lowest rank that has GPMPI_REPORT
 * set. It is collective over `comm`. With MPI_COMM_NULL it reports on this process alone. */
void gpmpi_report_finish(MPI_Comm comm);

#endif
