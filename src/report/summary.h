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
} gpmpi_summary;

/* These two write the report as a table and as JSON. The JSON also lists the GPMPI_* variables that
 * are set. The caller checks `out` for errors. */
void gpmpi_summary_text(const gpmpi_summary *summary, FILE *out);
void gpmpi_summary_json(const gpmpi_summary *summary, FILE *out);

/* Writes the report to `path`, as JSON if the name ends in ".json". If `path` is NULL or cannot be
 * written, the table goes to standard error. */
void gpmpi_summary_deliver(const gpmpi_summary *summary, const char *path);

#endif
