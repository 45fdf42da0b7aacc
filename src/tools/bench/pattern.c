#include "pattern.h"

#include "world.h"

int bench_pattern_neighbors(int neighbors[2])
{
    neighbors[0] = (bench_world.rank + bench_world.ranks - 1) % bench_world.ranks;
    neighbors[1] = (bench_world.rank + 1) % bench_world.ranks;
    return bench_world.ranks < 3 ? 1 : 2;
}

int bench_pattern_face_peer(int face, int direction)
{
    const int distance = 1 + face % (bench_world.ranks - 1);
    return (bench_world.rank + bench_world.ranks + direction * distance) % bench_world.ranks;
}

static size_t blocks_where_held(bench_blocks held)
{
    int neighbors[2];
    if (held == BENCH_EACH_FACE)
        return BENCH_FACES;
    if (held == BENCH_EACH_NEIGHBOR)
        return (size_t)bench_pattern_neighbors(neighbors);
    return held == BENCH_EACH_RANK || held == BENCH_EACH_AT_ROOT ? (size_t)bench_world.ranks : 1;
}

static bool held_here(bench_blocks held)
{
    switch (held) {
    case BENCH_ONE_AT_ROOT:
    case BENCH_EACH_AT_ROOT:
        return bench_world.rank == BENCH_ROOT;
    case BENCH_ONE_OFF_ROOT:
        return bench_world.rank != BENCH_ROOT;
    case BENCH_ONE_OFF_LAST:
        return bench_world.rank != bench_world.ranks - 1;
    case BENCH_ONE_AT_PAIR:
        return bench_world.rank < 2;
    default:
        return true;
    }
}

size_t bench_pattern_blocks(bench_blocks held)
{
    return held_here(held) ? blocks_where_held(held) : 0;
}

size_t bench_pattern_most_blocks(const bench_pattern *pattern)
{
    const size_t send = blocks_where_held(pattern->send), recv = blocks_where_held(pattern->recv);
    return send > recv ? send : recv;
}

/* Which of a sender's blocks is meant for this rank. */
static size_t my_block(const bench_pattern *pattern, size_t block)
{
    /* This rank is the right neighbour of its left neighbour. */
    if (pattern->send == BENCH_EACH_NEIGHBOR)
        return blocks_where_held(pattern->send) - 1 - block;
    return blocks_where_held(pattern->send) > 1 ? (size_t)bench_world.rank : 0;
}

bench_origin bench_pattern_origin(const bench_pattern *pattern, size_t block)
{
    const int me = bench_world.rank;
    const size_t from = my_block(pattern, block);
    int neighbors[2];
    switch (pattern->source) {
    case BENCH_FROM_ROOT:
        return (bench_origin){BENCH_ROOT, BENCH_ROOT, from};
    case BENCH_FROM_EACH:
        return (bench_origin){(int)block, (int)block, from};
    case BENCH_FROM_NEIGHBOR:
        bench_pattern_neighbors(neighbors);
        return (bench_origin){neighbors[block], neighbors[block], from};
    case BENCH_FROM_PARTNER:
        return (bench_origin){1 - me, 1 - me, from};
    case BENCH_FROM_FACE: {
        const int peer = bench_pattern_face_peer((int)block, -1);
        return (bench_origin){peer, peer, block};
    }
    case BENCH_INCLUSIVE_SCAN:
        return (bench_origin){0, me, from};
    case BENCH_EXCLUSIVE_SCAN:
        return (bench_origin){0, me - 1, from};
    case BENCH_REDUCE_LOCAL:
        return (bench_origin){me, me + 1, from};
    default:
        return (bench_origin){0, bench_world.ranks - 1, from};
    }
}
