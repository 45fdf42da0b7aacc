/* A finished report, and the ways to write it. docs/report.md describes both formats. */
#ifndef GPMPI_REPORT_SUMMARY_H
#define GPMPI_REPORT_SUMMARY_H

#include <stdbool.h>
#include <stdio.h>

#include "report/stats.h"

/* Raised only if a field of the JSON form goes away or changes its meaning. */
#define GPMPI_SUMMARY_FORMAT 1

typedef struct gpmpi_summary {
    const char *version; /* of gpmpi */
    const char *program;
    int ranks;
    int ranks_counted; /* those that had GPMPI_REPORT set */
    uint64_t elapsed_ns;
    const gpmpi_stats_row *rows;
    size_t row_count;
    int ranks_without_mps; /* those that share a GPU with another, and have no MPS */
} gpmpi_summary;

/* The times of the rows on device memory, or of the others, summed over the ranks. */
gpmpi_report_time gpmpi_summary_time(const gpmpi_summary *summary, bool on_device);

/* A change that the user could make. `ns` is the time that it bears on, summed over the ranks. */
typedef struct gpmpi_advice {
    const char *name, *meaning, *cure;
    uint64_t ns;
} gpmpi_advice;

#define GPMPI_MOST_ADVICE 3

/* Fills `advice` with the changes that bear on the most time, in falling order, and returns their
 * number. One that bears on less than 1% of the run is left out. */
size_t gpmpi_summary_advise(const gpmpi_summary *summary, gpmpi_advice advice[GPMPI_MOST_ADVICE]);

/* These two write the report as a table and as JSON. The JSON also lists the GPMPI_* variables that
 * are set. The caller checks `out` for errors. */
void gpmpi_summary_text(const gpmpi_summary *summary, FILE *out);
void gpmpi_summary_json(const gpmpi_summary *summary, FILE *out);

/* Writes the report to `path`, as JSON if the name ends in ".json". If `path` is NULL or cannot be
 * written, the table goes to standard error. */
void gpmpi_summary_deliver(const gpmpi_summary *summary, const char *path);

#endif
