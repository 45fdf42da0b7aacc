/* MPI's predefined ops, with inputs for each whose result is exact in any order and any type. */
#ifndef BENCH_OPS_H
#define BENCH_OPS_H

#include "types.h"

typedef struct bench_op {
    const char *name;
    MPI_Op handle;
    unsigned groups; /* the bench_group bits that MPI allows it on */
} bench_op;

extern const bench_op bench_ops[];
extern const size_t bench_op_count;

/* One rank's operand for one element, made from random bits. For that element each rank has a
 * different `position`, from 0 up. */
bench_value bench_ops_operand(MPI_Op op, bench_group group, uint32_t random, uint32_t position);

/* The op on two such operands, computed on the host. */
bench_value bench_ops_apply(MPI_Op op, bench_value a, bench_value b);

#endif
