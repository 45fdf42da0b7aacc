/* The collectives that only move data. Between two crews, blocks go in the order of their senders'
 * ranks, and then their receivers'. */
#include "backend/nccl/plan.h"

/* The one block of `sender` goes to `block` of every rank, and once to each GPU. */
static void broadcast(gpmpi_relay *relay, uint32_t sender, uint32_t block)
{
    const gpmpi_team *team = relay->team;
    const uint32_t crew = team->crew_of[sender];
    const gpmpi_piece piece =
        crew == team->crew
            ? gpmpi_plan_outgoing(
                  relay, gpmpi_plan_piece(relay, gpmpi_team_member(team, sender), GPMPI_OUT, 0),
                  false)
            : gpmpi_plan_landing(relay, block);
    void *buffer = gpmpi_piece_pointer(piece);
    gpmpi_plan_order(relay, GPMPI_PHASE_EXCHANGE,
                     (gpmpi_order){.verb = GPMPI_VERB_BROADCAST,
                                   .peer = crew,
                                   .out = buffer,
                                   .in = buffer,
                                   .bytes = piece.bytes});
    gpmpi_plan_spread(relay, piece, block);
}

/* A side has a block for each rank, or just one, for the root. */
static gpmpi_piece piece_for(gpmpi_relay *relay, uint32_t member, gpmpi_way way, uint32_t peer)
{
    const gpmpi_operands *operands = relay->operands;
    if (operands->row->split[way] != GPMPI_SPLIT_ONE)
        return gpmpi_plan_piece(relay, member, way, peer);
    return peer == (uint32_t)operands->root ? gpmpi_plan_piece(relay, member, way, 0)
                                            : (gpmpi_piece){0};
}

static bool overwrites_inputs(const gpmpi_relay *relay)
{
    return relay->in_place && relay->operands->row->flow == GPMPI_FLOW_ALLTOALL;
}

/* Both ways between two members. In place, the two blocks have one size and trade places. */
static void trade(gpmpi_relay *relay, uint32_t a, uint32_t b)
{
    const uint32_t *rank = relay->team->members;
    const gpmpi_piece from_a = piece_for(relay, a, GPMPI_OUT, rank[b]),
                      from_b = piece_for(relay, b, GPMPI_OUT, rank[a]),
                      to_a = piece_for(relay, a, GPMPI_IN, rank[b]),
                      to_b = piece_for(relay, b, GPMPI_IN, rank[a]);
    if (a != b && overwrites_inputs(relay) && from_a.bytes == from_b.bytes) {
        if (gpmpi_plan_now(relay, GPMPI_PHASE_PREPARE))
            gpmpi_launch_swap(relay->launch, from_a.bytes,
                              (const gpmpi_view[]){from_a.view, from_b.view, to_b.view, to_a.view});
        return;
    }
    gpmpi_plan_copy(relay, GPMPI_PHASE_PREPARE, from_a, to_b);
    if (a != b)
        gpmpi_plan_copy(relay, GPMPI_PHASE_PREPARE, from_b, to_a);
}

/* The ranks, first and one past the last, for which this crew may have blocks on a side. */
static void find_peers(const gpmpi_relay *relay, gpmpi_way way, uint32_t *first, uint32_t *end)
{
    const gpmpi_operands *operands = relay->operands;
    const gpmpi_team *team = relay->team;
    const bool to_root = operands->row->split[way] == GPMPI_SPLIT_ONE;
    *first = to_root ? (uint32_t)operands->root : 0;
    *end = to_root ? *first + 1 : team->ranks;
    if (operands->row->who[way] == GPMPI_ON_ROOT && team->crew_of[operands->root] != team->crew)
        *end = 0;
}

static void pair_by_pair(gpmpi_relay *relay)
{
    const gpmpi_team *team = relay->team;
    uint32_t first = 0, end = 0;
    for (uint32_t a = 0; a < team->size; a++)
        for (uint32_t b = a; b < team->size; b++)
            trade(relay, a, b);
    find_peers(relay, GPMPI_OUT, &first, &end);
    for (uint32_t member = 0; member < team->size; member++)
        for (uint32_t peer = first; peer < end; peer++)
            if (team->crew_of[peer] != team->crew)
                gpmpi_plan_send(relay, GPMPI_PHASE_EXCHANGE,
                                gpmpi_plan_outgoing(relay,
                                                    piece_for(relay, member, GPMPI_OUT, peer),
                                                    overwrites_inputs(relay)),
                                team->crew_of[peer]);
    find_peers(relay, GPMPI_IN, &first, &end);
    for (uint32_t peer = first; peer < end; peer++)
        for (uint32_t member = 0; team->crew_of[peer] != team->crew && member < team->size;
             member++)
            gpmpi_plan_receive(
                relay, GPMPI_PHASE_EXCHANGE,
                gpmpi_plan_incoming(relay, piece_for(relay, member, GPMPI_IN, peer), false),
                team->crew_of[peer]);
}

void gpmpi_plan_moves(gpmpi_relay *relay)
{
    switch (relay->operands->row->flow) {
    case GPMPI_FLOW_BCAST:
        broadcast(relay, (uint32_t)relay->operands->root, 0);
        break;
    case GPMPI_FLOW_ALLGATHER:
        for (uint32_t rank = 0; rank < relay->team->ranks; rank++)
            broadcast(relay, rank, rank);
        break;
    case GPMPI_FLOW_NEIGHBORS:
        gpmpi_plan_neighbors(relay);
        break;
    default:
        pair_by_pair(relay);
    }
}
