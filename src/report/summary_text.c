/* The report as a table for people. */
#include <inttypes.h>
#include <string.h>

#include "report/summary.h"
#include "util/units.h"

static void write_heading(const gpmpi_summary *summary, FILE *out)
{
    fprintf(out, "gpmpi %s report: %s, %d rank%s, %s\n", summary->version,
            gpmpi_text_quote(gpmpi_text_of(summary->program)).text, summary->ranks,
            summary->ranks == 1 ? "" : "s", gpmpi_units_time(summary->elapsed_ns).text);
    if (summary->ranks_counted < summary->ranks)
        fprintf(out, "Only %d of them had GPMPI_REPORT set: the others' calls are not counted.\n",
                summary->ranks_counted);
}

static int name_width(const gpmpi_summary *summary)
{
    size_t width = 0;
    for (size_t i = 0; i < summary->row_count; i++) {
        const gpmpi_stats_row *row = &summary->rows[i];
        const size_t length = strlen(gpmpi_kind_mpi_name(row->kind, row->form));
        width = length > width ? length : width;
    }
    return (int)width;
}

static unsigned percent(uint64_t part, uint64_t whole)
{
    return whole > 0 ? (unsigned)((double)part * 100 / (double)whole + 0.5) : 0;
}

static void write_rows(const gpmpi_summary *summary, FILE *out)
{
    const int width = name_width(summary);
    fprintf(out, "\n%-*s  %-9s %9s %10s %9s %9s %5s %6s  %-7s %s\n", width, "call", "size", "calls",
            "bytes", "per call", "max rank", "wait", "stream", "backend", "reason");
    for (size_t i = 0; i < summary->row_count; i++) {
        const gpmpi_stats_row *row = &summary->rows[i];
        const uint64_t total_ns = row->ns + row->wait_ns;
        gpmpi_message range = {0};
        gpmpi_message_add(&range, "%s-%s", gpmpi_units_size(row->from).text,
                          gpmpi_units_size(row->to).text);
        fprintf(out, "%-*s  %-9s %9" PRIu64 " %10s %9s %9s %4u%% %5u%%  %-7s %s\n", width,
                gpmpi_kind_mpi_name(row->kind, row->form), range.text, row->calls,
                gpmpi_units_volume(row->bytes).text, gpmpi_units_time(total_ns / row->calls).text,
                gpmpi_units_time(row->max_rank_total_ns).text, percent(row->wait_ns, total_ns),
                percent(row->stream_ns, total_ns), gpmpi_backend_name(row->route.backend),
                gpmpi_reason_name(row->route.reason));
    }
}

static void write_totals(const gpmpi_summary *summary, FILE *out)
{
    uint64_t calls[GPMPI_BACKENDS] = {0};
    for (size_t i = 0; i < summary->row_count; i++)
        calls[summary->rows[i].route.backend] += summary->rows[i].calls;
    fputs("\nCalls of all ranks:", out);
    for (gpmpi_backend backend = GPMPI_BACKEND_HOST; backend < GPMPI_BACKENDS; backend++)
        fprintf(out, " %" PRIu64 " %s%s", calls[backend], gpmpi_backend_name(backend),
                backend + 1 < GPMPI_BACKENDS ? "," : "\n");
}

static void write_reasons(const gpmpi_summary *summary, FILE *out)
{
    bool seen[GPMPI_REASONS] = {false};
    for (size_t i = 0; i < summary->row_count; i++)
        seen[summary->rows[i].route.reason] = true;
    for (gpmpi_reason reason = GPMPI_WHY_NONE; reason < GPMPI_REASONS; reason++) {
        if (!seen[reason])
            continue;
        fprintf(out, "  %-18s %s\n", gpmpi_reason_name(reason), gpmpi_reason_meaning(reason));
        if (gpmpi_reason_cure(reason))
            fprintf(out, "  %-18s cure: %s\n", "", gpmpi_reason_cure(reason));
    }
}

/* Turns a sum over the ranks into the mean of a rank, and its share of the run. */
static gpmpi_message share_of_run(const gpmpi_summary *summary, uint64_t ns)
{
    gpmpi_message share = {0};
    const uint64_t mean_ns = summary->ranks_counted > 0 ? ns / (uint64_t)summary->ranks_counted : 0;
    gpmpi_message_add(&share, "%9s %3u%%", gpmpi_units_time(mean_ns).text,
                      percent(mean_ns, summary->elapsed_ns));
    return share;
}

static void write_times(const gpmpi_summary *summary, FILE *out)
{
    const gpmpi_report_time device = gpmpi_summary_time(summary, true);
    fprintf(out,
            "\nTime of a mean rank, and its share of the run:\n"
            "  %s  in calls on device memory\n"
            "  %s  of that, waiting for the default stream\n"
            "  %s  in collectives on host memory\n",
            share_of_run(summary, device.ns).text, share_of_run(summary, device.stream_ns).text,
            share_of_run(summary, gpmpi_summary_time(summary, false).ns).text);
}

static void write_advice(const gpmpi_summary *summary, FILE *out)
{
    gpmpi_advice advice[GPMPI_MOST_ADVICE];
    const size_t count = gpmpi_summary_advise(summary, advice);
    fputs(count > 0 ? "\nWhat would help most, and the time that each bears on:\n"
                    : "\ngpmpi knows of no change that bears on 1% of the run.\n",
          out);
    for (size_t i = 0; i < count; i++)
        fprintf(out, "  %s  %s: %s\n%18scure: %s\n", share_of_run(summary, advice[i].ns).text,
                advice[i].name, advice[i].meaning, "", advice[i].cure);
}

void gpmpi_summary_text(const gpmpi_summary *summary, FILE *out)
{
    write_heading(summary, out);
    if (summary->row_count == 0) {
        fputs("No collective was called, and no other call had a device buffer.\n", out);
        return;
    }
    write_rows(summary, out);
    write_totals(summary, out);
    write_reasons(summary, out);
    write_times(summary, out);
    write_advice(summary, out);
}
