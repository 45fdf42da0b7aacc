/* Plans for the collectives that only move data. Between two GPU groups, blocks are ordered by the
 * sender's rank, and then by the receiver's. */
#include "backend/nccl/plan.h"

/* Sends the one block of `sender` to receive block `block` of every rank. It travels to each GPU
 * only once. */
static void broadcast(gpmpi_nccl_task *task, uint32_t sender, uint32_t block)
{
    const gpmpi_gpu_map *map = task->map;
    const uint32_t gpu_group = map->gpu_group_of[sender];
    const gpmpi_piece piece =
        gpu_group == map->gpu_group
            ? gpmpi_plan_outgoing(
                  task,
                  gpmpi_plan_piece(task, gpmpi_gpu_map_member(map, sender), GPMPI_DIR_SEND, 0),
                  false)
            : gpmpi_plan_receive_buffer(task, block);
    void *buffer = gpmpi_piece_pointer(piece);
    gpmpi_plan_call(task, GPMPI_PHASE_EXCHANGE,
                    (gpmpi_nccl_call){.function = GPMPI_NCCL_BROADCAST,
                                      .peer = gpu_group,
                                      .sendbuf = buffer,
                                      .recvbuf = buffer,
                                      .bytes = piece.bytes});
    gpmpi_plan_deliver(task, piece, block);
}

/* Returns the piece that `member` sends to, or receives from, rank `peer`. A side has either a
 * block for each rank, or a single block for the root. */
static gpmpi_piece piece_for(gpmpi_nccl_task *task, uint32_t member, gpmpi_direction dir,
                             uint32_t peer)
{
    const gpmpi_operands *operands = task->operands;
    if (operands->coll->split[dir] != GPMPI_SPLIT_ONE)
        return gpmpi_plan_piece(task, member, dir, peer);
    return peer == (uint32_t)operands->root ? gpmpi_plan_piece(task, member, dir, 0)
                                            : (gpmpi_piece){0};
}

static bool overwrites_inputs(const gpmpi_nccl_task *task)
{
    return task->in_place && task->operands->coll->pattern == GPMPI_PATTERN_ALLTOALL;
}

/* Copies the blocks that two members of this GPU group send each other. With MPI_IN_PLACE, the two
 * have the same size, and are swapped. */
static void exchange_in_group(gpmpi_nccl_task *task, uint32_t a, uint32_t b)
{
    const uint32_t *rank = task->map->members;
    const gpmpi_piece from_a = piece_for(task, a, GPMPI_DIR_SEND, rank[b]),
                      from_b = piece_for(task, b, GPMPI_DIR_SEND, rank[a]),
                      to_a = piece_for(task, a, GPMPI_DIR_RECV, rank[b]),
                      to_b = piece_for(task, b, GPMPI_DIR_RECV, rank[a]);
    if (a != b && overwrites_inputs(task) && from_a.bytes == from_b.bytes) {
        if (gpmpi_plan_now(task, GPMPI_PHASE_PREPARE))
            gpmpi_launch_swap(task->launch, from_a.bytes,
                              (const gpmpi_view[]){from_a.view, from_b.view, to_b.view, to_a.view});
        return;
    }
    gpmpi_plan_copy(task, GPMPI_PHASE_PREPARE, from_a, to_b);
    if (a != b)
        gpmpi_plan_copy(task, GPMPI_PHASE_PREPARE, from_b, to_a);
}

/* Sets [first, end) to the ranks that this GPU group may send to, or receive from. */
static void find_peers(const gpmpi_nccl_task *task, gpmpi_direction dir, uint32_t *first,
                       uint32_t *end)
{
    const gpmpi_operands *operands = task->operands;
    const gpmpi_gpu_map *map = task->map;
    const bool to_root = operands->coll->split[dir] == GPMPI_SPLIT_ONE;
    *first = to_root ? (uint32_t)operands->root : 0;
    *end = to_root ? *first + 1 : map->ranks;
    if (operands->coll->who[dir] == GPMPI_ON_ROOT &&
        map->gpu_group_of[operands->root] != map->gpu_group)
        *end = 0;
}

static void pair_by_pair(gpmpi_nccl_task *task)
{
    const gpmpi_gpu_map *map = task->map;
    uint32_t first = 0, end = 0;
    for (uint32_t a = 0; a < map->size; a++)
        for (uint32_t b = a; b < map->size; b++)
            exchange_in_group(task, a, b);
    find_peers(task, GPMPI_DIR_SEND, &first, &end);
    for (uint32_t member = 0; member < map->size; member++)
        for (uint32_t peer = first; peer < end; peer++)
            if (map->gpu_group_of[peer] != map->gpu_group)
                gpmpi_plan_send(task, GPMPI_PHASE_EXCHANGE,
                                gpmpi_plan_outgoing(task,
                                                    piece_for(task, member, GPMPI_DIR_SEND, peer),
                                                    overwrites_inputs(task)),
                                map->gpu_group_of[peer]);
    find_peers(task, GPMPI_DIR_RECV, &first, &end);
    for (uint32_t peer = first; peer < end; peer++)
        for (uint32_t member = 0; map->gpu_group_of[peer] != map->gpu_group && member < map->size;
             member++)
            gpmpi_plan_receive(
                task, GPMPI_PHASE_EXCHANGE,
                gpmpi_plan_incoming(task, piece_for(task, member, GPMPI_DIR_RECV, peer), false),
                map->gpu_group_of[peer]);
}

void gpmpi_plan_moves(gpmpi_nccl_task *task)
{
    switch (task->operands->coll->pattern) {
    case GPMPI_PATTERN_BCAST:
        broadcast(task, (uint32_t)task->operands->root, 0);
        break;
    case GPMPI_PATTERN_ALLGATHER:
        for (uint32_t rank = 0; rank < task->map->ranks; rank++)
            broadcast(task, rank, rank);
        break;
    case GPMPI_PATTERN_NEIGHBORS:
        gpmpi_plan_neighbors(task);
        break;
    default:
        pair_by_pair(task);
    }
}
