/* What a call moves, seen from this rank. Sizes, floors and expected results all follow from it. */
#ifndef BENCH_FLOW_H
#define BENCH_FLOW_H

#include <stdbool.h>
#include <stddef.h>

#define BENCH_ROOT 0

/* In the halo exchange every rank sends this many messages, and receives as many. */
#define BENCH_FACES 6

/* Which ranks hold a buffer, and how many equal blocks are in it. */
typedef enum bench_share {
    BENCH_ONE_BLOCK,
    BENCH_ONE_AT_ROOT,
    BENCH_ONE_OFF_ROOT,
    BENCH_ONE_OFF_LAST,
    BENCH_ONE_AT_PAIR, /* ranks 0 and 1 */
    BENCH_EACH_RANK,
    BENCH_EACH_AT_ROOT,
    BENCH_EACH_NEIGHBOR,
    BENCH_EACH_FACE
} bench_share;

/* Whose input makes a block of the output. */
typedef enum bench_source {
    BENCH_FROM_ROOT,
    BENCH_FROM_EACH,
    BENCH_FROM_NEIGHBOR,
    BENCH_FROM_PARTNER,
    BENCH_FROM_FACE,
    BENCH_FOLD_ALL,
    BENCH_FOLD_UP_TO_ME,
    BENCH_FOLD_BEFORE_ME,
    BENCH_FOLD_OUTPUT /* the output is an input too, and starts as the next rank's data */
} bench_source;

typedef struct bench_flow {
    bench_share send, recv;
    bench_source source;
} bench_flow;

/* A block of the output is the fold of block `block` of the inputs of ranks `first` to `last`. */
typedef struct bench_origin {
    int first, last;
    size_t block;
} bench_origin;

bool bench_flow_folds(const bench_flow *flow);

/* How many blocks this rank holds. */
size_t bench_flow_blocks(bench_share share);

/* How many blocks are in the largest buffer of any rank. */
size_t bench_flow_most_blocks(const bench_flow *flow);

bench_origin bench_flow_origin(const bench_flow *flow, size_t block);

/* The ranks form a ring; with fewer than three, each has one neighbour. Gives their number. */
int bench_flow_neighbors(int neighbors[2]);

/* The rank to which this rank sends `face` (direction 1), or from which it receives it (-1). The
 * faces go to the other ranks in turn, so there must be at least two ranks. */
int bench_flow_face_peer(int face, int direction);

#endif
