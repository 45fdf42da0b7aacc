/* MPI's predefined ops, with inputs for each whose result is exact in any order and any type. */
#ifndef BENCH_OPS_H
#define BENCH_OPS_H

#include "types.h"

typedef struct bench_op {
    const char *name;
    MPI_Op handle;
    unsigned groups; /* the bench_group bits that MPI allows it on */
    /* An input, from random bits. Each rank has a different `turn` for one element, from 0 up. */
    bench_value (*draw)(uint32_t random, int turn, bench_group group);
    bench_value (*fold)(bench_value left, bench_value right);
} bench_op;

extern const bench_op bench_ops[];
extern const size_t bench_op_count;

#endif
