/* Sums up the rows of a run with --verify, for a bug report. Only rank 0 calls it. */
#ifndef BENCH_VERIFY_H
#define BENCH_VERIFY_H

#include "plan.h"

void bench_verify_print(const bench_plan *plan, const bench_options *options);

#endif
