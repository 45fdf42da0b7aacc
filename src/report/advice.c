/* Picks the changes that would help the program most, from where its time in MPI has gone. */
#include "report/summary.h"

#define LEAST_PERCENT 1

static const gpmpi_advice mps = {
    .name = "mps",
    .meaning = "ranks take turns on a GPU, and each turn costs a context switch",
    .cure = "run under MPS, with gpmpi-run --mps"};

static const gpmpi_advice default_stream = {
    .name = "default-stream",
    .meaning = "calls waited for the program's own GPU work, as GPMPI_SYNC says",
    .cure = "launch kernels that do not touch MPI's buffers on a non-blocking stream; "
            "GPMPI_SYNC=none, if the program synchronises its buffers itself"};

gpmpi_report_time gpmpi_summary_time(const gpmpi_summary *summary, bool on_device)
{
    gpmpi_report_time sum = {0};
    for (size_t i = 0; i < summary->row_count; i++) {
        const gpmpi_stats_row *row = &summary->rows[i];
        if ((row->route.backend != GPMPI_BACKEND_HOST) == on_device) {
            sum.ns += row->ns + row->wait_ns;
            sum.stream_ns += row->stream_ns;
        }
    }
    return sum;
}

/* No route shortens the wait for the stream, so that part is left out. */
static gpmpi_advice advice_on(const gpmpi_summary *summary, gpmpi_reason reason)
{
    gpmpi_advice advice = {gpmpi_reason_name(reason), gpmpi_reason_meaning(reason),
                           gpmpi_reason_cure(reason), 0};
    for (size_t i = 0; advice.cure && i < summary->row_count; i++) {
        const gpmpi_stats_row *row = &summary->rows[i];
        if (row->route.reason == reason)
            advice.ns += row->ns + row->wait_ns - row->stream_ns;
    }
    return advice;
}

/* Inserts `next` into the sorted `advice`, after those of equal time. The last one drops out. */
static void insert(gpmpi_advice *advice, gpmpi_advice next, uint64_t ns)
{
    next.ns = ns;
    for (gpmpi_advice *place = advice; place < advice + GPMPI_MOST_ADVICE; place++) {
        if (next.ns > place->ns) {
            const gpmpi_advice displaced = *place;
            *place = next;
            next = displaced;
        }
    }
}

size_t gpmpi_summary_advise(const gpmpi_summary *summary, gpmpi_advice advice[GPMPI_MOST_ADVICE])
{
    const gpmpi_report_time device = gpmpi_summary_time(summary, true);
    const uint64_t least_ns =
        summary->elapsed_ns / 100 * LEAST_PERCENT * (uint64_t)summary->ranks_counted;
    size_t count = 0;
    for (size_t i = 0; i < GPMPI_MOST_ADVICE; i++)
        advice[i] = (gpmpi_advice){0};
    insert(advice, mps, summary->ranks_without_mps > 0 ? device.ns : 0);
    insert(advice, default_stream, device.stream_ns);
    for (gpmpi_reason reason = GPMPI_WHY_NONE; reason < GPMPI_REASONS; reason++) {
        const gpmpi_advice next = advice_on(summary, reason);
        insert(advice, next, next.ns);
    }
    while (count < GPMPI_MOST_ADVICE && advice[count].ns > 0 && advice[count].ns >= least_ns)
        count++;
    return count;
}
