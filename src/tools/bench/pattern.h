/* A call's communication pattern: which ranks have which buffers, and whose data ends up where.
 * Sizes, floors and expected results all follow from it. */
#ifndef BENCH_PATTERN_H
#define BENCH_PATTERN_H

#include <stdbool.h>
#include <stddef.h>

#define BENCH_ROOT 0

/* In the halo exchange every rank sends this many messages, and receives as many. */
#define BENCH_FACES 6

/* Which ranks hold a buffer, and how many equal blocks are in it. */
typedef enum bench_blocks {
    BENCH_ONE_BLOCK,
    BENCH_ONE_AT_ROOT,
    BENCH_ONE_OFF_ROOT,
    BENCH_ONE_OFF_LAST,
    BENCH_ONE_AT_PAIR, /* ranks 0 and 1 */
    BENCH_EACH_RANK,
    BENCH_EACH_AT_ROOT,
    BENCH_EACH_NEIGHBOR,
    BENCH_EACH_FACE
} bench_blocks;

/* Whose input makes a block of the output. */
typedef enum bench_source {
    BENCH_FROM_ROOT,
    BENCH_FROM_EACH,
    BENCH_FROM_NEIGHBOR,
    BENCH_FROM_PARTNER,
    BENCH_FROM_FACE,
    BENCH_REDUCE_ALL, /* this and the rest are reductions */
    BENCH_INCLUSIVE_SCAN,
    BENCH_EXCLUSIVE_SCAN,
    BENCH_REDUCE_LOCAL /* the output is an input too, and starts as the next rank's data */
} bench_source;

typedef struct bench_pattern {
    bench_blocks send, recv;
    bench_source source;
} bench_pattern;

/* A block of the output is the reduction of input block `block` of ranks `first` to `last`. */
typedef struct bench_origin {
    int first, last;
    size_t block;
} bench_origin;

/* How many blocks this rank holds. */
size_t bench_pattern_blocks(bench_blocks held);

/* How many blocks are in the largest buffer of any rank. */
size_t bench_pattern_most_blocks(const bench_pattern *pattern);

bench_origin bench_pattern_origin(const bench_pattern *pattern, size_t block);

/* Finds this rank's neighbours on a ring, and gives their number: 1 below three ranks, else 2. */
int bench_pattern_neighbors(int neighbors[2]);

/* The rank to which this rank sends `face` (direction 1), or from which it receives it (-1). The
 * faces go to the other ranks in turn, so there must be at least two ranks. */
int bench_pattern_face_peer(int face, int direction);

#endif
