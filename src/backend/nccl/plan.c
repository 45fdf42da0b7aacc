#include "backend/nccl/plan.h"

#include "cuda/table.h"

bool gpmpi_relay_reaches(const gpmpi_operands *operands, const gpmpi_gpu *gpu)
{
    if ((operands->traits & GPMPI_HAS_HOST) || operands->many_gpus ||
        (operands->gpu && operands->gpu != gpu))
        return false;
    if (!(operands->traits & GPMPI_HAS_UNMAPPABLE))
        return true;
    for (const gpmpi_side *side = operands->side; side < operands->side + 2; side++)
        for (uint32_t i = 0; i < (side->list ? side->blocks : 1); i++)
            if ((side->list ? &side->list[i] : &side->first)->memory.kind == GPMPI_MEMORY_MIXED)
                return false;
    return true;
}

static gpmpi_piece own_piece(gpmpi_relay *relay, gpmpi_way way, uint32_t index)
{
    const gpmpi_side *side = &relay->operands->side[way];
    gpmpi_shape *shape = &relay->shapes[way];
    if (index >= side->blocks)
        return (gpmpi_piece){0};
    const gpmpi_block block = gpmpi_side_block(side, index);
    gpmpi_piece piece = {.bytes = gpmpi_clip(block.bytes, relay->from, relay->chunk)};
    if (piece.bytes == 0)
        return piece;
    piece.view = (gpmpi_view){.address = gpmpi_block_start(&block), .from = relay->from};
    piece.plain = !gpmpi_block_shape(&block, shape);
    piece.view.shape = piece.plain ? NULL : shape;
    if (!piece.plain && shape->runs > 0 && relay->status == GPMPI_OK)
        relay->status =
            gpmpi_table_get(&block.layout->tables, relay->gpu, shape, &piece.view.table);
    return piece;
}

static gpmpi_piece posted_piece(gpmpi_relay *relay, uint32_t member, gpmpi_way way, uint32_t block)
{
    gpmpi_transfer *transfer = relay->transfer;
    const bool on_host = transfer->parties[member][way].window != 0 &&
                         gpmpi_lane_post(transfer->lane, member)->offer.address == 0;
    gpmpi_piece piece;
    transfer->chunk = relay->chunk;
    piece.bytes = gpmpi_transfer_piece(transfer, member, way, block, relay->from, &piece.view);
    piece.plain = !piece.view.shape && !on_host;
    return piece;
}

gpmpi_piece gpmpi_plan_piece(gpmpi_relay *relay, uint32_t member, gpmpi_way way, uint32_t block)
{
    const uint32_t width = gpmpi_nccl_reduction(relay->operands->kernel).width;
    gpmpi_piece piece =
        relay->transfer ? posted_piece(relay, member, way, block) : own_piece(relay, way, block);
    piece.plain &= width == 0 || (piece.view.address + piece.view.from) % width == 0;
    return piece;
}

uint32_t gpmpi_plan_degree(const gpmpi_relay *relay, uint32_t member, gpmpi_way way)
{
    return relay->transfer ? relay->transfer->parties[member][way].side.blocks
                           : relay->operands->side[way].blocks;
}

gpmpi_link gpmpi_plan_link(const gpmpi_relay *relay, uint32_t member, gpmpi_way way, uint32_t block)
{
    if (!relay->transfer)
        return relay->operands->side[way].links[block];
    const gpmpi_posted_block *posted = &relay->transfer->parties[member][way].blocks[block];
    return (gpmpi_link){posted->peer, posted->tag};
}

gpmpi_piece gpmpi_plan_spare(gpmpi_relay *relay, uint64_t bytes)
{
    const gpmpi_piece piece = {bytes, {.address = relay->scratch.address + relay->spent}, true};
    relay->spent += gpmpi_round_up(bytes, GPMPI_UNIT);
    if (relay->phase != GPMPI_PHASE_MEASURE && relay->spent > relay->scratch.extent.bytes)
        relay->status = GPMPI_ERR_MEMORY;
    return piece;
}

void gpmpi_plan_copy(gpmpi_relay *relay, gpmpi_phase phase, gpmpi_piece from, gpmpi_piece to)
{
    if (gpmpi_plan_now(relay, phase))
        gpmpi_launch_copy(relay->launch, gpmpi_min(from.bytes, to.bytes), &from.view, &to.view, 1);
}

void gpmpi_plan_spread(gpmpi_relay *relay, gpmpi_piece piece, uint32_t block)
{
    gpmpi_view views[GPMPI_DIRECT_RANKS];
    uint32_t count = 0;
    if (relay->phase != GPMPI_PHASE_DELIVER && relay->phase != GPMPI_PHASE_MEASURE)
        return;
    for (uint32_t member = 0; member < relay->team->size; member++) {
        const gpmpi_piece to = gpmpi_plan_piece(relay, member, GPMPI_IN, block);
        if (to.bytes > 0 && (!to.plain || gpmpi_piece_pointer(to) != gpmpi_piece_pointer(piece)))
            views[count++] = to.view;
    }
    if (count > 0 && gpmpi_plan_now(relay, GPMPI_PHASE_DELIVER))
        gpmpi_launch_copy(relay->launch, piece.bytes, &piece.view, views, count);
}

gpmpi_piece gpmpi_plan_landing(gpmpi_relay *relay, uint32_t block)
{
    uint64_t bytes = 0;
    for (uint32_t member = 0; member < relay->team->size; member++) {
        const gpmpi_piece piece = gpmpi_plan_piece(relay, member, GPMPI_IN, block);
        if (piece.bytes > 0 && piece.plain)
            return piece;
        bytes = gpmpi_max(bytes, piece.bytes);
    }
    return gpmpi_plan_spare(relay, bytes);
}

gpmpi_piece gpmpi_plan_outgoing(gpmpi_relay *relay, gpmpi_piece piece, bool apart)
{
    if (piece.plain && !apart)
        return piece;
    const gpmpi_piece packed = gpmpi_plan_spare(relay, piece.bytes);
    gpmpi_plan_copy(relay, GPMPI_PHASE_PREPARE, piece, packed);
    return packed;
}

gpmpi_piece gpmpi_plan_incoming(gpmpi_relay *relay, gpmpi_piece piece, bool apart)
{
    if (piece.plain && !apart)
        return piece;
    const gpmpi_piece packed = gpmpi_plan_spare(relay, piece.bytes);
    gpmpi_plan_copy(relay, GPMPI_PHASE_DELIVER, packed, piece);
    return packed;
}

void gpmpi_plan_order(gpmpi_relay *relay, gpmpi_phase phase, gpmpi_order order)
{
    if (order.bytes > 0 && gpmpi_plan_now(relay, phase) &&
        !gpmpi_nccl_group_add(relay->group, &order))
        relay->status = GPMPI_ERR_MEMORY;
}

void gpmpi_plan_send(gpmpi_relay *relay, gpmpi_phase phase, gpmpi_piece piece, uint32_t crew)
{
    gpmpi_plan_order(relay, phase,
                     (gpmpi_order){.verb = GPMPI_VERB_SEND,
                                   .peer = crew,
                                   .out = gpmpi_piece_pointer(piece),
                                   .bytes = piece.bytes});
}

void gpmpi_plan_receive(gpmpi_relay *relay, gpmpi_phase phase, gpmpi_piece piece, uint32_t crew)
{
    gpmpi_plan_order(relay, phase,
                     (gpmpi_order){.verb = GPMPI_VERB_RECEIVE,
                                   .peer = crew,
                                   .in = gpmpi_piece_pointer(piece),
                                   .bytes = piece.bytes});
}
