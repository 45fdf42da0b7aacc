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

/* The caller checks `out` for errors. The JSON form also records the settings that are set. */
void gpmpi_summary_text(const gpmpi_summary *summary, FILE *out);
void gpmpi_summary_json(const gpmpi_summary *summary, FILE *out);

/* Writes to `path`, as JSON if that ends in ".json". If it is NULL, or cannot be written, the text
 * goes to standard error. */
void gpmpi_summary_deliver(const gpmpi_summary *summary, const char *path);

#endif
