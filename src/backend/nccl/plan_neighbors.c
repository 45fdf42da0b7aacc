/* The neighbourhood collectives. The two ends of an edge list their neighbours in orders of their
 * own, so both leaders sort the edges alike. */
#include <stdlib.h>

#include "backend/nccl/plan.h"

static int compare(const void *left, const void *right)
{
    const gpmpi_edge *a = left, *b = right;
    const int64_t keys[][2] = {{a->way, b->way},
                               {a->sender, b->sender},
                               {a->crew, b->crew},
                               {a->receiver, b->receiver},
                               {a->tag, b->tag}};
    for (size_t i = 0; i < sizeof keys / sizeof *keys; i++)
        if (keys[i][0] != keys[i][1])
            return keys[i][0] < keys[i][1] ? -1 : 1;
    return 0;
}

static size_t list_edges(const gpmpi_relay *relay, gpmpi_way way, gpmpi_edge *edges)
{
    const gpmpi_team *team = relay->team;
    size_t count = 0;
    for (uint32_t member = 0; member < team->size; member++) {
        for (uint32_t block = 0; block < gpmpi_plan_degree(relay, member, way); block++) {
            const gpmpi_link link = gpmpi_plan_link(relay, member, way, block);
            const uint32_t own = team->members[member], peer = (uint32_t)link.peer;
            if (link.peer >= 0)
                edges[count++] = (gpmpi_edge){.way = way,
                                              .sender = way == GPMPI_OUT ? own : peer,
                                              .receiver = way == GPMPI_OUT ? peer : own,
                                              .crew = team->crew_of[peer],
                                              .tag = link.tag,
                                              .member = member,
                                              .block = block};
        }
    }
    return count;
}

/* `in` is the receiving end of an edge within the crew. */
static void copy_along(gpmpi_relay *relay, const gpmpi_edge *in, size_t count)
{
    gpmpi_edge key = *in;
    key.way = GPMPI_OUT;
    const gpmpi_edge *out = bsearch(&key, relay->team->edges, count, sizeof key, compare);
    if (out)
        gpmpi_plan_copy(relay, GPMPI_PHASE_PREPARE,
                        gpmpi_plan_piece(relay, out->member, GPMPI_OUT, out->block),
                        gpmpi_plan_piece(relay, in->member, GPMPI_IN, in->block));
}

/* In an allgather a sender's edges to one GPU all carry the same block, which goes there once. */
static bool repeats(const gpmpi_relay *relay, const gpmpi_edge *edge)
{
    return relay->operands->row->split[GPMPI_OUT] == GPMPI_SPLIT_ONE && edge > relay->team->edges &&
           edge[-1].way == edge->way && edge[-1].sender == edge->sender &&
           edge[-1].crew == edge->crew;
}

void gpmpi_plan_neighbors(gpmpi_relay *relay)
{
    gpmpi_edge *edges = relay->team->edges;
    gpmpi_piece landed = {0};
    size_t count = list_edges(relay, GPMPI_OUT, edges);
    count += list_edges(relay, GPMPI_IN, edges + count);
    qsort(edges, count, sizeof *edges, compare);
    for (const gpmpi_edge *edge = edges; edge < edges + count; edge++) {
        if (edge->crew == relay->team->crew) {
            if (edge->way == GPMPI_IN)
                copy_along(relay, edge, count);
            continue;
        }
        const gpmpi_piece piece = gpmpi_plan_piece(relay, edge->member, edge->way, edge->block);
        if (repeats(relay, edge)) {
            if (edge->way == GPMPI_IN)
                gpmpi_plan_copy(relay, GPMPI_PHASE_DELIVER, landed, piece);
        } else if (edge->way == GPMPI_OUT) {
            gpmpi_plan_send(relay, GPMPI_PHASE_EXCHANGE, gpmpi_plan_outgoing(relay, piece, false),
                            edge->crew);
        } else {
            landed = gpmpi_plan_incoming(relay, piece, false);
            gpmpi_plan_receive(relay, GPMPI_PHASE_EXCHANGE, landed, edge->crew);
        }
    }
}
