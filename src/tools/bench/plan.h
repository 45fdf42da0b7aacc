/* The rows that the command line asks for. */
#ifndef BENCH_PLAN_H
#define BENCH_PLAN_H

#include "options.h"
#include "row.h"

typedef struct bench_plan {
    bench_row *rows; /* in the order in which they run; the caller frees them */
    size_t count;
} bench_plan;

/* Every combination of the lists that exists here. Gives NULL, or why the run cannot be made. */
const char *bench_plan_make(bench_plan *plan, const bench_options *options);

/* Whether a chosen scenario has any of `traits`. This function and the next work before MPI_Init.
 */
bool bench_plan_has(const bench_options *options, unsigned traits);

bool bench_plan_needs_cuda(const bench_options *options);

#endif
