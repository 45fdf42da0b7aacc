#include "ops.h"

#include "fail.h"

#define INTEGERS (BENCH_C_INTEGER | BENCH_FORTRAN_INTEGER)

const bench_op bench_ops[] = {
    {"sum", MPI_SUM, INTEGERS | BENCH_FLOATING | BENCH_COMPLEX},
    {"prod", MPI_PROD, INTEGERS | BENCH_FLOATING | BENCH_COMPLEX},
    {"min", MPI_MIN, INTEGERS | BENCH_FLOATING},
    {"max", MPI_MAX, INTEGERS | BENCH_FLOATING},
    {"land", MPI_LAND, BENCH_C_INTEGER | BENCH_LOGICAL},
    {"lor", MPI_LOR, BENCH_C_INTEGER | BENCH_LOGICAL},
    {"lxor", MPI_LXOR, BENCH_C_INTEGER | BENCH_LOGICAL},
    {"band", MPI_BAND, INTEGERS | BENCH_BYTE},
    {"bor", MPI_BOR, INTEGERS | BENCH_BYTE},
    {"bxor", MPI_BXOR, INTEGERS | BENCH_BYTE},
    {"minloc", MPI_MINLOC, BENCH_PAIR},
    {"maxloc", MPI_MAXLOC, BENCH_PAIR},
};

const size_t bench_op_count = BENCH_COUNT(bench_ops);

/* Most ops get their identity from all but the first few positions. Sums and products then stay
 * below 128 for any number of ranks, and an `and` or an `or` does not always give the same bits. */
bench_value bench_ops_operand(MPI_Op op, bench_group group, uint32_t random, uint32_t position)
{
    const uint32_t mask = op == MPI_LAND || op == MPI_LOR || op == MPI_LXOR ? 1 : 127;
    if (op == MPI_SUM)
        return position < 8 ? (bench_value){1 + random % 15, 1 + random / 15 % 15}
                            : (bench_value){0, 0};
    /* No part of a complex product comes to zero, whose sign would depend on the order. */
    if (op == MPI_PROD && group == BENCH_COMPLEX)
        return position < 2 ? (bench_value){3 + random % 3, 1 + random / 3 % 2}
                            : (bench_value){1, 0};
    if (op == MPI_PROD)
        return (bench_value){position < 4 ? 2 + random % 2 : 1, 0};
    if (op == MPI_LAND || op == MPI_BAND)
        return (bench_value){position < 2 ? random & mask : mask, 0};
    if (op == MPI_LOR || op == MPI_LXOR || op == MPI_BOR)
        return (bench_value){position < 2 ? random & mask : 0, 0};
    /* There are few values, so that there are ties. */
    if (op == MPI_MINLOC || op == MPI_MAXLOC)
        return (bench_value){1 + random % 4, position};
    return (bench_value){random & mask, 0};
}

bench_value bench_ops_apply(MPI_Op op, bench_value a, bench_value b)
{
    if (op == MPI_SUM)
        return (bench_value){a.first + b.first, a.second + b.second};
    if (op == MPI_PROD)
        return (bench_value){a.first * b.first - a.second * b.second,
                             a.first * b.second + a.second * b.first};
    if (op == MPI_LAND || op == MPI_BAND)
        return (bench_value){a.first & b.first, 0};
    if (op == MPI_LOR || op == MPI_BOR)
        return (bench_value){a.first | b.first, 0};
    if (op == MPI_LXOR || op == MPI_BXOR)
        return (bench_value){a.first ^ b.first, 0};
    /* The rest are minima and maxima. The lower index wins a tie. */
    if (a.first == b.first)
        return a.second < b.second ? a : b;
    return (a.first < b.first) == (op == MPI_MIN || op == MPI_MINLOC) ? a : b;
}
