/* The statistics behind GPMPI_REPORT. Each process counts without locks, and the ranks' counts are
 * merged at the end. */
#ifndef GPMPI_REPORT_STATS_H
#define GPMPI_REPORT_STATS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include <mpi.h>

#include "report/report.h"
#include "util/names.h"

/* The calls of one kind, form and size range that took one route. */
typedef struct gpmpi_stats_row {
    gpmpi_kind kind;
    gpmpi_form form;
    uint64_t from, to; /* from <= size < to */
    gpmpi_route route;
    uint64_t ranks;             /* how many made such calls */
    uint64_t calls, bytes, ns;  /* summed over ranks */
    uint64_t max_rank_ns;       /* of the rank that spent the longest in them */
    uint64_t wait_ns;           /* in the calls that completed their requests; summed over ranks */
    uint64_t stream_ns;         /* the part of `ns` and `wait_ns` that waited for the application */
    uint64_t max_rank_total_ns; /* as `max_rank_ns`, with the waits */
} gpmpi_stats_row;

/* Allocates the counters. Returns false if memory runs out; gpmpi_stats_add must not be called
 * then. */
bool gpmpi_stats_start(void);

/* Counts one call of `bytes` bytes, and returns its row. The second adds time to a row, as `ns` or
 * as `wait_ns`. Both are thread-safe. */
gpmpi_report_row gpmpi_stats_add(gpmpi_kind kind, gpmpi_form form, gpmpi_route route,
                                 uint64_t bytes);
void gpmpi_stats_add_time(gpmpi_report_row row, gpmpi_report_time time, bool is_wait);

/* Merges the counts of all ranks. It is collective over `comm`, including ranks that never called
 * gpmpi_stats_start. MPI_COMM_NULL stands for this process alone. On `root` it returns `count`
 * rows, which the caller frees: those on device memory first, and each group by falling
 * `max_rank_total_ns`. It returns NULL on other ranks, and if memory runs out or MPI fails. */
gpmpi_stats_row *gpmpi_stats_merge(MPI_Comm comm, int root, size_t *count);

#endif
