/* Records the route that each call took. It feeds the counters of gpmpi.h, and three optional
 * "listeners": the statistics for GPMPI_REPORT, an NVTX profiler, and the debug log. */
#ifndef GPMPI_REPORT_REPORT_H
#define GPMPI_REPORT_REPORT_H

#include <stdbool.h>
#include <stdint.h>

#include <mpi.h>

#include "util/clock.h"
#include "util/names.h"

/* Names a row of the report, so that a request can add to it later. 0 is none. */
typedef uint32_t gpmpi_report_row;

/* Time in MPI, and the part of it for which the application's GPU work was holding gpmpi up. */
typedef struct gpmpi_report_time {
    uint64_t ns, stream_ns;
} gpmpi_report_time;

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
 * few nanoseconds. `bytes` is the size that tuning rules match. The second returns the call's row,
 * or 0 without GPMPI_REPORT. */
gpmpi_report_call gpmpi_report_begin(gpmpi_kind kind, gpmpi_form form);
gpmpi_report_row gpmpi_report_end(const gpmpi_report_call *span, gpmpi_route route, uint64_t bytes);

/* Nonzero if there is a listener. While it is 0, a call on host buffers may replace
 * gpmpi_report_begin and gpmpi_report_end with one gpmpi_report_count_host. */
extern unsigned gpmpi_report_listeners;
void gpmpi_report_count_host(void);

/* Whether GPMPI_REPORT is counting this process's calls. */
#define GPMPI_REPORT_STATS 1U
static inline bool gpmpi_report_is_on(void)
{
    return __builtin_expect(gpmpi_report_listeners & GPMPI_REPORT_STATS, 0);
}

/* These time a part of an operation that lies outside its gpmpi_report_begin and gpmpi_report_end.
 * The first returns 0 without GPMPI_REPORT, and the others must then not be called. `is_wait` means
 * time in MPI_Wait* or MPI_Test*. A `row` of 0 counts nothing. */
static inline uint64_t gpmpi_report_clock(void)
{
    return gpmpi_report_is_on() ? gpmpi_now_ns() : 0;
}
gpmpi_report_time gpmpi_report_time_since(uint64_t start_ns);
void gpmpi_report_add_time(gpmpi_report_row row, gpmpi_report_time time, bool is_wait);

/* Call this on finding that the application's GPU work, which an operation must follow, is still
 * running. A thread launches nothing while it is in MPI, so its call has been held up since it
 * began. */
void gpmpi_report_stream_is_busy(void);

/* Says which GPU this process uses. `key` is not 0, and is equal in processes that share it. */
void gpmpi_report_set_gpu(uint64_t key, bool under_mps);

/* Makes `route` the thread's last route again, as the request that took it completes. */
void gpmpi_report_recall(gpmpi_route route);

/* Merges the ranks' statistics, and writes the report from the lowest rank that has GPMPI_REPORT
 * set. It is collective over `comm`. With MPI_COMM_NULL it reports on this process alone. */
void gpmpi_report_finish(MPI_Comm comm);

#endif
