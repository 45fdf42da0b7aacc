#include "backend/nccl/plan.h"

#include "cuda/table.h"

bool gpmpi_nccl_task_reaches(const gpmpi_operands *operands, const gpmpi_gpu *gpu)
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

static gpmpi_piece own_piece(gpmpi_nccl_task *task, gpmpi_direction dir, uint32_t index)
{
    const gpmpi_side *side = &task->operands->side[dir];
    gpmpi_shape *shape = &task->shapes[dir];
    if (index >= side->blocks)
        return (gpmpi_piece){0};
    const gpmpi_block block = gpmpi_side_block(side, index);
    gpmpi_piece piece = {.bytes = gpmpi_clip(block.bytes, task->from, task->chunk)};
    if (piece.bytes == 0)
        return piece;
    piece.view = (gpmpi_view){.address = gpmpi_block_start(&block), .from = task->from};
    piece.plain = !gpmpi_block_shape(&block, shape);
    piece.view.shape = piece.plain ? NULL : shape;
    if (!piece.plain && shape->runs > 0 && task->status == GPMPI_OK)
        task->status = gpmpi_table_get(&block.layout->tables, task->gpu, shape, &piece.view.table);
    return piece;
}

static gpmpi_piece transfer_piece(gpmpi_nccl_task *task, uint32_t member, gpmpi_direction dir,
                                  uint32_t block)
{
    gpmpi_transfer *transfer = task->transfer;
    const bool on_host = transfer->peers[member][dir].bounce != 0 &&
                         gpmpi_team_slot(transfer->team, member)->bounce.address == 0;
    gpmpi_piece piece;
    transfer->chunk = task->chunk;
    piece.bytes = gpmpi_transfer_piece(transfer, member, dir, block, task->from, &piece.view);
    piece.plain = !piece.view.shape && !on_host;
    return piece;
}

gpmpi_piece gpmpi_plan_piece(gpmpi_nccl_task *task, uint32_t member, gpmpi_direction dir,
                             uint32_t block)
{
    const uint32_t width = gpmpi_nccl_reduction(task->operands->kernel).width;
    gpmpi_piece piece =
        task->transfer ? transfer_piece(task, member, dir, block) : own_piece(task, dir, block);
    piece.plain &= width == 0 || (piece.view.address + piece.view.from) % width == 0;
    return piece;
}

uint32_t gpmpi_plan_degree(const gpmpi_nccl_task *task, uint32_t member, gpmpi_direction dir)
{
    return task->transfer ? task->transfer->peers[member][dir].side.blocks
                          : task->operands->side[dir].blocks;
}

gpmpi_neighbor gpmpi_plan_link(const gpmpi_nccl_task *task, uint32_t member, gpmpi_direction dir,
                               uint32_t block)
{
    if (!task->transfer)
        return task->operands->side[dir].links[block];
    const gpmpi_block_desc *desc = &task->transfer->peers[member][dir].blocks[block];
    return (gpmpi_neighbor){desc->peer, desc->tag};
}

gpmpi_piece gpmpi_plan_scratch(gpmpi_nccl_task *task, uint64_t bytes)
{
    const gpmpi_piece piece = {
        bytes, {.address = task->scratch.address + task->scratch_used}, true};
    task->scratch_used += gpmpi_round_up(bytes, GPMPI_UNIT);
    if (task->phase != GPMPI_PHASE_MEASURE && task->scratch_used > task->scratch.extent.bytes)
        task->status = GPMPI_ERR_MEMORY;
    return piece;
}

void gpmpi_plan_copy(gpmpi_nccl_task *task, gpmpi_phase phase, gpmpi_piece from, gpmpi_piece to)
{
    if (gpmpi_plan_now(task, phase))
        gpmpi_launch_copy(task->launch, gpmpi_min(from.bytes, to.bytes), &from.view, &to.view, 1);
}

void gpmpi_plan_deliver(gpmpi_nccl_task *task, gpmpi_piece piece, uint32_t block)
{
    gpmpi_view views[GPMPI_DIRECT_RANKS];
    uint32_t count = 0;
    if (task->phase != GPMPI_PHASE_DELIVER && task->phase != GPMPI_PHASE_MEASURE)
        return;
    for (uint32_t member = 0; member < task->map->size; member++) {
        const gpmpi_piece to = gpmpi_plan_piece(task, member, GPMPI_DIR_RECV, block);
        if (to.bytes > 0 && (!to.plain || gpmpi_piece_pointer(to) != gpmpi_piece_pointer(piece)))
            views[count++] = to.view;
    }
    if (count > 0 && gpmpi_plan_now(task, GPMPI_PHASE_DELIVER))
        gpmpi_launch_copy(task->launch, piece.bytes, &piece.view, views, count);
}

gpmpi_piece gpmpi_plan_receive_buffer(gpmpi_nccl_task *task, uint32_t block)
{
    uint64_t bytes = 0;
    for (uint32_t member = 0; member < task->map->size; member++) {
        const gpmpi_piece piece = gpmpi_plan_piece(task, member, GPMPI_DIR_RECV, block);
        if (piece.bytes > 0 && piece.plain)
            return piece;
        bytes = gpmpi_max(bytes, piece.bytes);
    }
    return gpmpi_plan_scratch(task, bytes);
}

gpmpi_piece gpmpi_plan_outgoing(gpmpi_nccl_task *task, gpmpi_piece piece, bool separate)
{
    if (piece.plain && !separate)
        return piece;
    const gpmpi_piece packed = gpmpi_plan_scratch(task, piece.bytes);
    gpmpi_plan_copy(task, GPMPI_PHASE_PREPARE, piece, packed);
    return packed;
}

gpmpi_piece gpmpi_plan_incoming(gpmpi_nccl_task *task, gpmpi_piece piece, bool separate)
{
    if (piece.plain && !separate)
        return piece;
    const gpmpi_piece packed = gpmpi_plan_scratch(task, piece.bytes);
    gpmpi_plan_copy(task, GPMPI_PHASE_DELIVER, packed, piece);
    return packed;
}

void gpmpi_plan_call(gpmpi_nccl_task *task, gpmpi_phase phase, gpmpi_nccl_call call)
{
    if (call.bytes > 0 && gpmpi_plan_now(task, phase) && !gpmpi_nccl_group_add(task->group, &call))
        task->status = GPMPI_ERR_MEMORY;
}

void gpmpi_plan_send(gpmpi_nccl_task *task, gpmpi_phase phase, gpmpi_piece piece,
                     uint32_t gpu_group)
{
    gpmpi_plan_call(task, phase,
                    (gpmpi_nccl_call){.function = GPMPI_NCCL_SEND,
                                      .peer = gpu_group,
                                      .sendbuf = gpmpi_piece_pointer(piece),
                                      .bytes = piece.bytes});
}

void gpmpi_plan_receive(gpmpi_nccl_task *task, gpmpi_phase phase, gpmpi_piece piece,
                        uint32_t gpu_group)
{
    gpmpi_plan_call(task, phase,
                    (gpmpi_nccl_call){.function = GPMPI_NCCL_RECEIVE,
                                      .peer = gpu_group,
                                      .recvbuf = gpmpi_piece_pointer(piece),
                                      .bytes = piece.bytes});
}
