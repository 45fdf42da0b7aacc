/* Turns the times of the backends into a rules file. Only rank 0 calls it. */
#ifndef BENCH_TUNE_H
#define BENCH_TUNE_H

#include "plan.h"

void bench_tune_write(const char *path, const bench_plan *plan);

#endif
