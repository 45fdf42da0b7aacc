/* Running the rows of a plan. */
#ifndef BENCH_RUN_H
#define BENCH_RUN_H

#include "plan.h"

/* Measures each row and prints it, after the header. It starts CUDA if a row needs that. It is
 * collective. */
void bench_run_plan(const bench_plan *plan, const bench_options *options);

#endif
