/* The report's numbers: counted without locks in each process, and merged over ranks at the end. */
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

/* False if there is no memory to count in. Until it succeeds, nothing may be added. */
bool gpmpi_stats_start(void);

void gpmpi_stats_add(gpmpi_kind kind, gpmpi_form form, gpmpi_route route, uint64_t bytes,
                     uint64_t ns);

/* Collective over `comm`, ranks that never started a statistics included; MPI_COMM_NULL stands for
 * this process alone. On `root` it returns the rows, in the order of their fields, for the caller
 * to free. It returns NULL on other ranks, and if memory or MPI fails. */
gpmpi_stats_row *gpmpi_stats_merge(MPI_Comm comm, int root, size_t *count);

#endif
