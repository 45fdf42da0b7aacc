#include "ops.h"

#include "fail.h"

#define INTEGERS (BENCH_C_INTEGER | BENCH_FORTRAN_INTEGER)

/* Only the first few turns add or multiply, so that results stay below 128 for any ranks. */
static bench_value draw_term(uint32_t random, int turn, bench_group group)
{
    (void)group;
    return turn < 8 ? (bench_value){1 + random % 15, 1 + random / 15 % 15} : (bench_value){0, 0};
}

/* No part of a complex product comes to zero, whose sign would depend on the order. */
static bench_value draw_factor(uint32_t random, int turn, bench_group group)
{
    if (group == BENCH_COMPLEX)
        return turn < 2 ? (bench_value){3 + random % 3, 1 + random / 3 % 2} : (bench_value){1, 0};
    return (bench_value){turn < 4 ? 2 + random % 2 : 1, 0};
}

static bench_value draw_any(uint32_t random, int turn, bench_group group)
{
    (void)turn, (void)group;
    return (bench_value){random % 128, 0};
}

/* With many ranks, an `and` of random inputs would always be zero, and an `or` never. */
static bench_value draw_many_bits(uint32_t random, int turn, bench_group group)
{
    (void)group;
    return (bench_value){turn < 2 ? random % 128 : 127, 0};
}

static bench_value draw_few_bits(uint32_t random, int turn, bench_group group)
{
    (void)group;
    return (bench_value){turn < 2 ? random % 128 : 0, 0};
}

static bench_value draw_mostly_true(uint32_t random, int turn, bench_group group)
{
    return (bench_value){draw_many_bits(random, turn, group).first & 1, 0};
}

static bench_value draw_mostly_false(uint32_t random, int turn, bench_group group)
{
    return (bench_value){draw_few_bits(random, turn, group).first & 1, 0};
}

/* Few values, so that there are ties. */
static bench_value draw_pair(uint32_t random, int turn, bench_group group)
{
    (void)group;
    return (bench_value){1 + random % 4, (uint32_t)turn};
}

static bench_value fold_sum(bench_value a, bench_value b)
{
    return (bench_value){a.first + b.first, a.second + b.second};
}

static bench_value fold_product(bench_value a, bench_value b)
{
    return (bench_value){a.first * b.first - a.second * b.second,
                         a.first * b.second + a.second * b.first};
}

static bench_value fold_min(bench_value a, bench_value b)
{
    return a.first < b.first || (a.first == b.first && a.second < b.second) ? a : b;
}

static bench_value fold_max(bench_value a, bench_value b)
{
    return a.first > b.first || (a.first == b.first && a.second < b.second) ? a : b;
}

static bench_value fold_and(bench_value a, bench_value b)
{
    return (bench_value){a.first & b.first, 0};
}

static bench_value fold_or(bench_value a, bench_value b)
{
    return (bench_value){a.first | b.first, 0};
}

static bench_value fold_xor(bench_value a, bench_value b)
{
    return (bench_value){a.first ^ b.first, 0};
}

const bench_op bench_ops[] = {
    {"sum", MPI_SUM, INTEGERS | BENCH_FLOATING | BENCH_COMPLEX, draw_term, fold_sum},
    {"prod", MPI_PROD, INTEGERS | BENCH_FLOATING | BENCH_COMPLEX, draw_factor, fold_product},
    {"min", MPI_MIN, INTEGERS | BENCH_FLOATING, draw_any, fold_min},
    {"max", MPI_MAX, INTEGERS | BENCH_FLOATING, draw_any, fold_max},
    {"land", MPI_LAND, BENCH_C_INTEGER | BENCH_LOGICAL, draw_mostly_true, fold_and},
    {"lor", MPI_LOR, BENCH_C_INTEGER | BENCH_LOGICAL, draw_mostly_false, fold_or},
    {"lxor", MPI_LXOR, BENCH_C_INTEGER | BENCH_LOGICAL, draw_mostly_false, fold_xor},
    {"band", MPI_BAND, INTEGERS | BENCH_BYTE, draw_many_bits, fold_and},
    {"bor", MPI_BOR, INTEGERS | BENCH_BYTE, draw_few_bits, fold_or},
    {"bxor", MPI_BXOR, INTEGERS | BENCH_BYTE, draw_any, fold_xor},
    {"minloc", MPI_MINLOC, BENCH_PAIR, draw_pair, fold_min},
    {"maxloc", MPI_MAXLOC, BENCH_PAIR, draw_pair, fold_max},
};

const size_t bench_op_count = BENCH_COUNT(bench_ops);
