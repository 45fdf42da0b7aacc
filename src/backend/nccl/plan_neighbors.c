/* The plan for neighbourhood collectives. NCCL matches sends and receives by their order, but each
 * rank lists its neighbours in an order of its own. So all leaders sort their edges in the same
 * way. */
#include <stdlib.h>

#include "backend/nccl/plan.h"

static int compare(const void *left, const void *right)
{
    const gpmpi_edge *a = left, *b = right;
    const int64_t keys[][2] = {{a->dir, b->dir},
                               {a->sender, b->sender},
                               {a->gpu_group, b->gpu_group},
                               {a->receiver, b->receiver},
                               {a->tag, b->tag}};
    for (size_t i = 0; i < sizeof keys / sizeof *keys; i++)
        if (keys[i][0] != keys[i][1])
            return keys[i][0] < keys[i][1] ? -1 : 1;
    return 0;
}

static size_t list_edges(const gpmpi_nccl_task *task, gpmpi_direction dir, gpmpi_edge *edges)
{
    const gpmpi_gpu_map *map = task->map;
    size_t count = 0;
    for (uint32_t member = 0; member < map->size; member++) {
        for (uint32_t block = 0; block < gpmpi_plan_degree(task, member, dir); block++) {
            const gpmpi_neighbor link = gpmpi_plan_link(task, member, dir, block);
            const uint32_t own = map->members[member], peer = (uint32_t)link.peer;
            if (link.peer >= 0)
                edges[count++] = (gpmpi_edge){.dir = dir,
                                              .sender = dir == GPMPI_DIR_SEND ? own : peer,
                                              .receiver = dir == GPMPI_DIR_SEND ? peer : own,
                                              .gpu_group = map->gpu_group_of[peer],
                                              .tag = link.tag,
                                              .member = member,
                                              .block = block};
        }
    }
    return count;
}

/* Copies a block between two members of this GPU group. `in` is the receiving end of their edge. */
static void copy_along(gpmpi_nccl_task *task, const gpmpi_edge *in, size_t count)
{
    gpmpi_edge key = *in;
    key.dir = GPMPI_DIR_SEND;
    const gpmpi_edge *out = bsearch(&key, task->map->edges, count, sizeof key, compare);
    if (out)
        gpmpi_plan_copy(task, GPMPI_PHASE_PREPARE,
                        gpmpi_plan_piece(task, out->member, GPMPI_DIR_SEND, out->block),
                        gpmpi_plan_piece(task, in->member, GPMPI_DIR_RECV, in->block));
}

/* Returns whether `edge` carries the same block as the edge before it. In an allgather, all of a
 * sender's edges to one GPU do, and the block travels there only once. */
static bool repeats(const gpmpi_nccl_task *task, const gpmpi_edge *edge)
{
    return task->operands->coll->split[GPMPI_DIR_SEND] == GPMPI_SPLIT_ONE &&
           edge > task->map->edges && edge[-1].dir == edge->dir &&
           edge[-1].sender == edge->sender && edge[-1].gpu_group == edge->gpu_group;
}

void gpmpi_plan_neighbors(gpmpi_nccl_task *task)
{
    gpmpi_edge *edges = task->map->edges;
    gpmpi_piece received = {0};
    size_t count = list_edges(task, GPMPI_DIR_SEND, edges);
    count += list_edges(task, GPMPI_DIR_RECV, edges + count);
    qsort(edges, count, sizeof *edges, compare);
    for (const gpmpi_edge *edge = edges; edge < edges + count; edge++) {
        if (edge->gpu_group == task->map->gpu_group) {
            if (edge->dir == GPMPI_DIR_RECV)
                copy_along(task, edge, count);
            continue;
        }
        const gpmpi_piece piece = gpmpi_plan_piece(task, edge->member, edge->dir, edge->block);
        if (repeats(task, edge)) {
            if (edge->dir == GPMPI_DIR_RECV)
                gpmpi_plan_copy(task, GPMPI_PHASE_DELIVER, received, piece);
        } else if (edge->dir == GPMPI_DIR_SEND) {
            gpmpi_plan_send(task, GPMPI_PHASE_EXCHANGE, gpmpi_plan_outgoing(task, piece, false),
                            edge->gpu_group);
        } else {
            received = gpmpi_plan_incoming(task, piece, false);
            gpmpi_plan_receive(task, GPMPI_PHASE_EXCHANGE, received, edge->gpu_group);
        }
    }
}
