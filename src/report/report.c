/* Counts each call, passes it to the listeners, and produces the report at the end. */
#include "report/report.h"

#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "report/summary.h"
#include "report/trace.h"
#include "util/clock.h"
#include "util/settings.h"
#include "util/units.h"

/* The bits of gpmpi_report_listeners. */
enum {
    STATS = GPMPI_REPORT_STATS,
    TRACE = 2,
    LOG = 4
};

/* gpmpi_report_start writes these, before any other thread may call MPI. */
unsigned gpmpi_report_listeners;
static atomic_bool serial;
static uint64_t started_ns;
static char *report_path;

static _Atomic uint64_t call_counts[GPMPI_BACKENDS];

/* When the application's GPU work was last seen running. It is not thread-local, since the progress
 * thread may do the polling for a call. */
static _Atomic uint64_t stream_busy_ns;

static _Atomic uint64_t gpu_without_mps; /* its key, or 0 */

static _Thread_local struct {
    bool valid;
    uint8_t backend, reason;
} last_route;

/* Makes a relative path absolute, because the program may change its working directory before
 * MPI_Finalize. Returns NULL if `path` must be used as it is. */
static char *absolute_path(const char *path)
{
    char *whole = NULL;
    char *folder = path && path[0] != '/' ? getcwd(NULL, 0) : NULL;
    if (folder && asprintf(&whole, "%s/%s", folder, path) < 0)
        whole = NULL;
    free(folder);
    return whole;
}

void gpmpi_report_start(void)
{
    gpmpi_report_listeners = 0;
    started_ns = gpmpi_now_ns();
    free(report_path);
    report_path = absolute_path(gpmpi_config.report_file);

    if (gpmpi_config.report && gpmpi_stats_start())
        gpmpi_report_listeners |= STATS;
    else if (gpmpi_config.report)
        GPMPI_WARN("out of memory: the report will not count this rank's calls");
    if (gpmpi_trace_start())
        gpmpi_report_listeners |= TRACE;
    if (gpmpi_log_threshold >= GPMPI_LOG_DEBUG)
        gpmpi_report_listeners |= LOG;
}

void gpmpi_report_set_serial(bool one_at_a_time)
{
    atomic_store(&serial, one_at_a_time);
}

gpmpi_report_call gpmpi_report_begin(gpmpi_kind kind, gpmpi_form form)
{
    if (__builtin_expect(gpmpi_report_listeners == 0, 1))
        return (gpmpi_report_call){kind, form, false, 0};
    if (gpmpi_report_listeners & TRACE)
        gpmpi_trace_begin(gpmpi_kind_mpi_name(kind, form));
    return (gpmpi_report_call){kind, form, false, gpmpi_now_ns()};
}

void gpmpi_report_stream_is_busy(void)
{
    if (gpmpi_report_is_on())
        atomic_store_explicit(&stream_busy_ns, gpmpi_now_ns(), memory_order_relaxed);
}

gpmpi_report_time gpmpi_report_time_since(uint64_t start_ns)
{
    const uint64_t busy_ns = atomic_load_explicit(&stream_busy_ns, memory_order_relaxed);
    return (gpmpi_report_time){gpmpi_now_ns() - start_ns,
                               busy_ns > start_ns ? busy_ns - start_ns : 0};
}

void gpmpi_report_add_time(gpmpi_report_row row, gpmpi_report_time time, bool is_wait)
{
    if (row != 0)
        gpmpi_stats_add_time(row, time, is_wait);
}

__attribute__((noinline)) static gpmpi_report_row tell_listeners(const gpmpi_report_call *span,
                                                                 gpmpi_route route, uint64_t bytes)
{
    const gpmpi_report_time time = gpmpi_report_time_since(span->start_ns);
    const char *call = gpmpi_kind_mpi_name(span->kind, span->form);
    const gpmpi_report_row row =
        gpmpi_report_is_on() ? gpmpi_stats_add(span->kind, span->form, route, bytes) : 0;
    gpmpi_report_add_time(row, time, false);
    if (gpmpi_report_listeners & TRACE)
        gpmpi_trace_end(call, route, bytes);
    if (gpmpi_report_listeners & LOG)
        GPMPI_DEBUG("%s, %" PRIu64 " bytes, %s: %s (%s: %s)", call, bytes,
                    gpmpi_units_time(time.ns).text, gpmpi_backend_name(route.backend),
                    gpmpi_reason_name(route.reason), gpmpi_reason_meaning(route.reason));
    return row;
}

void gpmpi_report_recall(gpmpi_route route)
{
    last_route = (__typeof__(last_route)){true, (uint8_t)route.backend, (uint8_t)route.reason};
}

static inline void count_call(gpmpi_route route)
{
    _Atomic uint64_t *count = &call_counts[route.backend];
    if (atomic_load_explicit(&serial, memory_order_relaxed))
        atomic_store_explicit(count, atomic_load_explicit(count, memory_order_relaxed) + 1,
                              memory_order_relaxed);
    else
        atomic_fetch_add_explicit(count, 1, memory_order_relaxed);
}

void gpmpi_report_count_host(void)
{
    const gpmpi_route route = {GPMPI_BACKEND_HOST, GPMPI_WHY_HOST_MEMORY};
    gpmpi_report_recall(route);
    count_call(route);
}

gpmpi_report_row gpmpi_report_end(const gpmpi_report_call *span, gpmpi_route route, uint64_t bytes)
{
    if (!span->unseen)
        gpmpi_report_recall(route);
    count_call(route);
    return __builtin_expect(span->start_ns != 0, 0) ? tell_listeners(span, route, bytes) : 0;
}

uint64_t gpmpi_call_count(gpmpi_backend backend)
{
    if ((unsigned)backend >= GPMPI_BACKENDS)
        return 0;
    return atomic_load_explicit(&call_counts[backend], memory_order_relaxed);
}

int gpmpi_last_route(gpmpi_backend *backend, const char **reason)
{
    if (!last_route.valid)
        return 0;
    if (backend)
        *backend = (gpmpi_backend)last_route.backend;
    if (reason)
        *reason = gpmpi_reason_name((gpmpi_reason)last_route.reason);
    return 1;
}

static bool agree(int *value, MPI_Op op, MPI_Comm comm)
{
    return comm == MPI_COMM_NULL ||
           PMPI_Allreduce(MPI_IN_PLACE, value, 1, MPI_INT, op, comm) == MPI_SUCCESS;
}

void gpmpi_report_set_gpu(uint64_t key, bool under_mps)
{
    atomic_store(&gpu_without_mps, under_mps ? 0 : key);
}

/* Collective. Returns whether this rank shares its GPU with another, without MPS. The ranks are
 * split by host first, because a colour has too few bits to tell all of a job's GPUs apart. */
static bool takes_turns_on_gpu(MPI_Comm comm)
{
    const uint64_t key = atomic_load(&gpu_without_mps);
    const int colour = key != 0 ? (int)(key & INT_MAX) : MPI_UNDEFINED;
    MPI_Comm host = MPI_COMM_NULL, gpu = MPI_COMM_NULL;
    int ranks = 1;
    if (comm == MPI_COMM_NULL ||
        PMPI_Comm_split_type(comm, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &host) != MPI_SUCCESS)
        return false;
    if (PMPI_Comm_split(host, colour, 0, &gpu) == MPI_SUCCESS && gpu != MPI_COMM_NULL) {
        PMPI_Comm_size(gpu, &ranks);
        PMPI_Comm_free(&gpu);
    }
    PMPI_Comm_free(&host);
    return ranks > 1;
}

void gpmpi_report_finish(MPI_Comm comm)
{
    gpmpi_summary summary = {.version = gpmpi_version(),
                             .program = program_invocation_name,
                             .ranks = 1,
                             .ranks_counted = (gpmpi_report_listeners & STATS) != 0,
                             .elapsed_ns = gpmpi_now_ns() - started_ns};
    int rank = 0;
    if (comm != MPI_COMM_NULL) {
        PMPI_Comm_rank(comm, &rank);
        PMPI_Comm_size(comm, &summary.ranks);
    }
    int writer = gpmpi_config.report ? rank : INT_MAX;
    if (!agree(&writer, MPI_MIN, comm) || writer == INT_MAX ||
        !agree(&summary.ranks_counted, MPI_SUM, comm))
        return;
    summary.ranks_without_mps = takes_turns_on_gpu(comm);
    if (!agree(&summary.ranks_without_mps, MPI_SUM, comm))
        return;

    gpmpi_stats_row *rows = gpmpi_stats_merge(comm, writer, &summary.row_count);
    summary.rows = rows;
    if (rows)
        gpmpi_summary_deliver(&summary, report_path ? report_path : gpmpi_config.report_file);
    else if (rank == writer)
        GPMPI_WARN("no report: memory ran out, or MPI failed, while merging the ranks' counts");
    free(rows);
}
