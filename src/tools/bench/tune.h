/* Turns the times of the backends into a rules file. Only rank 0 calls these. */
#ifndef BENCH_TUNE_H
#define BENCH_TUNE_H

#include "plan.h"

/* Fails now, not after the run, if `path` cannot be written. It leaves the contents alone. */
void bench_tune_probe(const char *path);

void bench_tune_write(const char *path, const bench_plan *plan);

#endif
