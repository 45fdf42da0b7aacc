#include "flow.h"

#include "team.h"

bool bench_flow_folds(const bench_flow *flow)
{
    return flow->source >= BENCH_FOLD_ALL;
}

int bench_flow_neighbors(int neighbors[2])
{
    neighbors[0] = (bench_team.rank + bench_team.ranks - 1) % bench_team.ranks;
    neighbors[1] = (bench_team.rank + 1) % bench_team.ranks;
    return bench_team.ranks < 3 ? 1 : 2;
}

int bench_flow_face_peer(int face, int direction)
{
    const int distance = 1 + face % (bench_team.ranks - 1);
    return (bench_team.rank + bench_team.ranks + direction * distance) % bench_team.ranks;
}

static size_t blocks_where_held(bench_share share)
{
    int neighbors[2];
    if (share == BENCH_EACH_FACE)
        return BENCH_FACES;
    if (share == BENCH_EACH_NEIGHBOR)
        return (size_t)bench_flow_neighbors(neighbors);
    return share == BENCH_EACH_RANK || share == BENCH_EACH_AT_ROOT ? (size_t)bench_team.ranks : 1;
}

static bool held_here(bench_share share)
{
    switch (share) {
    case BENCH_ONE_AT_ROOT:
    case BENCH_EACH_AT_ROOT:
        return bench_team.rank == BENCH_ROOT;
    case BENCH_ONE_OFF_ROOT:
        return bench_team.rank != BENCH_ROOT;
    case BENCH_ONE_OFF_LAST:
        return bench_team.rank != bench_team.ranks - 1;
    case BENCH_ONE_AT_PAIR:
        return bench_team.rank < 2;
    default:
        return true;
    }
}

size_t bench_flow_blocks(bench_share share)
{
    return held_here(share) ? blocks_where_held(share) : 0;
}

size_t bench_flow_most_blocks(const bench_flow *flow)
{
    const size_t send = blocks_where_held(flow->send), recv = blocks_where_held(flow->recv);
    return send > recv ? send : recv;
}

/* Which of a sender's blocks is meant for this rank. */
static size_t my_block(const bench_flow *flow, size_t block)
{
    /* This rank is the right neighbour of its left neighbour. */
    if (flow->send == BENCH_EACH_NEIGHBOR)
        return blocks_where_held(flow->send) - 1 - block;
    return blocks_where_held(flow->send) > 1 ? (size_t)bench_team.rank : 0;
}

bench_origin bench_flow_origin(const bench_flow *flow, size_t block)
{
    const int me = bench_team.rank;
    const size_t from = my_block(flow, block);
    int neighbors[2];
    switch (flow->source) {
    case BENCH_FROM_ROOT:
        return (bench_origin){BENCH_ROOT, BENCH_ROOT, from};
    case BENCH_FROM_EACH:
        return (bench_origin){(int)block, (int)block, from};
    case BENCH_FROM_NEIGHBOR:
        bench_flow_neighbors(neighbors);
        return (bench_origin){neighbors[block], neighbors[block], from};
    case BENCH_FROM_PARTNER:
        return (bench_origin){1 - me, 1 - me, from};
    case BENCH_FROM_FACE: {
        const int peer = bench_flow_face_peer((int)block, -1);
        return (bench_origin){peer, peer, block};
    }
    case BENCH_FOLD_UP_TO_ME:
        return (bench_origin){0, me, from};
    case BENCH_FOLD_BEFORE_ME:
        return (bench_origin){0, me - 1, from};
    case BENCH_FOLD_OUTPUT:
        return (bench_origin){me, me + 1, from};
    default:
        return (bench_origin){0, bench_team.ranks - 1, from};
    }
}
