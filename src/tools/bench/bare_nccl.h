/* NCCL called directly, as the baseline for gpmpi's nccl backend. */
#ifndef BENCH_BARE_NCCL_H
#define BENCH_BARE_NCCL_H

#include "row.h"

/* Whether NCCL has the row's collective, type and op. */
bool bench_nccl_serves(const bench_row *row);

/* Loads NCCL and connects the ranks, once. Collective. */
void bench_nccl_start(void);

/* Runs the row's collective and waits for it. */
void bench_nccl_run(const bench_row *row, const bench_args *args);

void bench_nccl_stop(void);

/* The version of the NCCL that anyone has loaded into this process, such as 22809; or 0. */
int bench_nccl_loaded_version(void);

#endif
