/* The statistics behind GPMPI_REPORT. Each process counts without locks, and the ranks' counts are
 * merged at the end. */
#ifndef GPMPI_REPORT_STATS_H
#define GPMPI_REPORT_STATS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include <mpi.h>

#include "util/names.h"

/* The calls of one kind, form and size range that took one route. */
typedef struct gpmpi_stats_row {
    gpmpi_kind kind;
    gpmpi_form form;
    uint64_t from, to; /* from <= size < to */
    gpmpi_route route;
    uint64_t ranks;            /* how many made such calls */
    uint64_t calls, bytes, ns; /* summed over ranks */
    uint64_t max_rank_ns;      /* of the rank that spent the longest in them */
} gpmpi_stats_row;

/* Allocates the counters. Returns false if memory runs out; gpmpi_stats_add must not be called
 * then. */
bool gpmpi_stats_start(void);

/* Counts one call of `bytes` bytes that took `ns` nanoseconds. Thread-safe. */
void gpmpi_stats_add(gpmpi_kind kind, gpmpi_form form, gpmpi_route route, uint64_t bytes,
                     uint64_t ns);

/* Merges the counts of all ranks. It is collective over `comm`, including ranks that never called
 * gpmpi_stats_start. MPI_COMM_NULL stands for this process alone. On `root` it returns `count`
 * rows, sorted by kind, form, size and route, which the caller frees. It returns NULL on other
 * ranks, and if memory runs out or MPI fails. */
gpmpi_stats_row *gpmpi_stats_merge(MPI_Comm comm, int root, size_t *count);

#endif
