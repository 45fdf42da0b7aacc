/* Plans for reductions. Each leader first reduces the inputs of its own GPU group, and NCCL then
 * reduces between the leaders. If NCCL lacks the op, the data is cut into one slice for each GPU,
 * and each leader reduces one slice with gpmpi's kernels. So a leader's work does not grow with the
 * number of GPUs. */
#include "backend/nccl/plan.h"

#define MOST_INPUTS 128

/* A table in scratch memory, with `count` rows of `bytes` bytes each, `stride` bytes apart. */
typedef struct rows {
    gpmpi_piece all;
    uint64_t stride, bytes;
    uint32_t count;
} rows;

static rows take_rows(gpmpi_nccl_task *task, uint32_t count, uint64_t room, uint64_t bytes)
{
    const uint64_t stride = gpmpi_round_up(room, GPMPI_UNIT);
    return (rows){gpmpi_plan_scratch(task, count * stride), stride, bytes, count};
}

static gpmpi_piece row_at(const rows *table, uint32_t index)
{
    return gpmpi_piece_part(table->all, index * table->stride, table->bytes);
}

static uint64_t slice_bytes(const gpmpi_nccl_task *task, gpmpi_piece piece)
{
    return gpmpi_round_up(gpmpi_divide_up(piece.bytes, task->map->gpu_count), GPMPI_GRAIN);
}

static gpmpi_piece slice_of(const gpmpi_nccl_task *task, gpmpi_piece piece, uint32_t gpu_group)
{
    const uint64_t bytes = slice_bytes(task, piece);
    return gpmpi_piece_part(piece, gpu_group * bytes, bytes);
}

/* Reduces send block `block` of all members, and returns the result as a plain piece. The result
 * goes into `room`, or into scratch memory if `room` is empty. A single member's plain piece is
 * returned as it is. */
static gpmpi_piece reduce_gpu_group(gpmpi_nccl_task *task, uint32_t block, gpmpi_piece room)
{
    const uint32_t size = task->map->size;
    const gpmpi_piece first = gpmpi_plan_piece(task, 0, GPMPI_DIR_SEND, block);
    gpmpi_view views[GPMPI_DIRECT_RANKS + 1];
    if (size == 1 && first.plain)
        return first;
    if (room.bytes == 0)
        room = gpmpi_plan_scratch(task, first.bytes);
    if (!gpmpi_plan_now(task, GPMPI_PHASE_PREPARE))
        return room;
    for (uint32_t member = 0; member < size; member++)
        views[member] = gpmpi_plan_piece(task, member, GPMPI_DIR_SEND, block).view;
    views[size] = room.view;
    gpmpi_launch_reduce(task->launch, task->operands->kernel, false, room.bytes, views, size, 1);
    return room;
}

/* Receives a row from every other GPU group, and reduces those rows and `own` into `result`.
 * `result` may be the first row. */
static void reduce_rows(gpmpi_nccl_task *task, gpmpi_piece own, const rows *received,
                        gpmpi_piece result)
{
    gpmpi_view views[MOST_INPUTS + 1];
    for (uint32_t i = 0; i < received->count; i++)
        gpmpi_plan_receive(task, GPMPI_PHASE_EXCHANGE, row_at(received, i),
                           i + (i >= task->map->gpu_group));
    for (uint32_t next = 0; next < received->count && gpmpi_plan_now(task, GPMPI_PHASE_COMBINE);) {
        uint32_t inputs = 1;
        if (next > 0)
            gpmpi_launch_flush(task->launch);
        views[0] = next == 0 ? own.view : result.view;
        while (inputs < MOST_INPUTS && next < received->count)
            views[inputs++] = row_at(received, next++).view;
        views[inputs] = result.view;
        gpmpi_launch_reduce(task->launch, task->operands->kernel, false, own.bytes, views, inputs,
                            1);
    }
}

#define ALL_GROUPS UINT32_MAX

/* Has NCCL reduce every GPU group's `partial` into `result` on group `root`, which may be
 * ALL_GROUPS. */
static void reduce_with_nccl(gpmpi_nccl_task *task, gpmpi_piece partial, gpmpi_piece result,
                             uint32_t root)
{
    gpmpi_plan_call(
        task, GPMPI_PHASE_EXCHANGE,
        (gpmpi_nccl_call){.function = root == ALL_GROUPS ? GPMPI_NCCL_ALLREDUCE : GPMPI_NCCL_REDUCE,
                          .peer = root,
                          .sendbuf = gpmpi_piece_pointer(partial),
                          .recvbuf = gpmpi_piece_pointer(result.bytes > 0 ? result : partial),
                          .bytes = partial.bytes,
                          .reduction = gpmpi_nccl_reduction(task->operands->kernel)});
}

static void reduce_in_slices(gpmpi_nccl_task *task, gpmpi_piece partial, gpmpi_piece result,
                             uint32_t root)
{
    const gpmpi_gpu_map *map = task->map;
    const gpmpi_piece own = slice_of(task, partial, map->gpu_group);
    const rows received =
        take_rows(task, map->gpu_count - 1, slice_bytes(task, partial), own.bytes);
    const gpmpi_piece reduced =
        result.bytes > 0 ? slice_of(task, result, map->gpu_group) : row_at(&received, 0);
    reduce_rows(task, own, &received, reduced);
    for (uint32_t gpu_group = 0; gpu_group < map->gpu_count; gpu_group++) {
        if (gpu_group == map->gpu_group)
            continue;
        gpmpi_plan_send(task, GPMPI_PHASE_EXCHANGE, slice_of(task, partial, gpu_group), gpu_group);
        if (root == ALL_GROUPS || root == gpu_group)
            gpmpi_plan_send(task, GPMPI_PHASE_RETURN, reduced, gpu_group);
        gpmpi_plan_receive(task, GPMPI_PHASE_RETURN, slice_of(task, result, gpu_group), gpu_group);
    }
}

static bool nccl_has_op(const gpmpi_nccl_task *task)
{
    return gpmpi_nccl_reduction(task->operands->kernel).width > 0;
}

static void reduce(gpmpi_nccl_task *task, uint32_t root)
{
    const gpmpi_piece result =
        gpmpi_plan_receive_buffer(task, 0); /* empty if no member expects it */
    const gpmpi_piece partial = reduce_gpu_group(task, 0, result);
    (nccl_has_op(task) ? reduce_with_nccl : reduce_in_slices)(task, partial, result, root);
    gpmpi_plan_deliver(task, result, 0);
}

/* Reduces the block of a reduce-scatter that goes to `rank`. With MPI_IN_PLACE, the result
 * overwrites inputs of this round or of earlier ones, so it is delivered last. */
static void reduce_for(gpmpi_nccl_task *task, uint32_t rank)
{
    const gpmpi_gpu_map *map = task->map;
    const uint32_t gpu_group = map->gpu_group_of[rank];
    const gpmpi_piece partial = reduce_gpu_group(task, rank, (gpmpi_piece){0});
    gpmpi_piece result = {0};
    if (gpu_group == map->gpu_group)
        result = gpmpi_plan_incoming(
            task, gpmpi_plan_piece(task, gpmpi_gpu_map_member(map, rank), GPMPI_DIR_RECV, 0),
            task->in_place);
    if (nccl_has_op(task)) {
        reduce_with_nccl(task, partial, result, gpu_group);
    } else if (gpu_group != map->gpu_group) {
        gpmpi_plan_send(task, GPMPI_PHASE_EXCHANGE, partial, gpu_group);
    } else {
        const rows received = take_rows(task, map->gpu_count - 1, partial.bytes, partial.bytes);
        reduce_rows(task, partial, &received, result);
    }
}

/* Replaces each row by the reduction of all rows up to it. A kernel takes at most MOST_INPUTS rows,
 * so each further kernel starts from the last row of the one before. */
static void scan_rows(gpmpi_nccl_task *task, const rows *table)
{
    gpmpi_view views[2 * MOST_INPUTS];
    for (uint32_t first = 0; first + 1 < table->count && gpmpi_plan_now(task, GPMPI_PHASE_COMBINE);
         first += MOST_INPUTS - 1) {
        const uint32_t count = (uint32_t)gpmpi_min(table->count - first, MOST_INPUTS);
        for (uint32_t i = 0; i < count; i++)
            views[i] = views[count + i] = row_at(table, first + i).view;
        gpmpi_launch_reduce(task->launch, task->operands->kernel, true, table->bytes, views, count,
                            count);
        gpmpi_launch_flush(task->launch);
    }
}

/* Sends the slices of a member's input to row `index` of every leader's table, or receives the
 * slices of its result from there. */
static void scan_member(gpmpi_nccl_task *task, const rows *table, uint32_t member,
                        gpmpi_direction dir, uint32_t index)
{
    const gpmpi_gpu_map *map = task->map;
    const gpmpi_piece piece = gpmpi_plan_piece(task, member, dir, 0);
    const gpmpi_piece plain = dir == GPMPI_DIR_SEND ? gpmpi_plan_outgoing(task, piece, false)
                                                    : gpmpi_plan_incoming(task, piece, false);
    for (uint32_t gpu_group = 0; gpu_group < map->gpu_count; gpu_group++) {
        if (gpu_group != map->gpu_group && dir == GPMPI_DIR_SEND)
            gpmpi_plan_send(task, GPMPI_PHASE_EXCHANGE, slice_of(task, plain, gpu_group),
                            gpu_group);
        else if (gpu_group != map->gpu_group)
            gpmpi_plan_receive(task, GPMPI_PHASE_RETURN, slice_of(task, plain, gpu_group),
                               gpu_group);
        else if (dir == GPMPI_DIR_SEND)
            gpmpi_plan_copy(task, GPMPI_PHASE_PREPARE, slice_of(task, piece, gpu_group),
                            row_at(table, index));
        else
            gpmpi_plan_copy(task, GPMPI_PHASE_COMBINE, row_at(table, index),
                            slice_of(task, plain, gpu_group));
    }
}

/* The ranks of different GPU groups may interleave, so a group cannot reduce its own inputs first.
 * Instead, each leader gets its slice of every rank's input. The reduction of inputs 0 to k goes to
 * rank k + `shift`. */
static void scan(gpmpi_nccl_task *task, uint32_t shift)
{
    const gpmpi_gpu_map *map = task->map;
    const gpmpi_piece any = gpmpi_plan_piece(task, 0, GPMPI_DIR_SEND, 0);
    const rows table = take_rows(task, map->ranks - shift, slice_bytes(task, any),
                                 slice_of(task, any, map->gpu_group).bytes);
    scan_rows(task, &table);
    for (uint32_t i = 0; i < table.count; i++) {
        const uint32_t source = map->gpu_group_of[i], target = map->gpu_group_of[i + shift];
        if (source == map->gpu_group)
            scan_member(task, &table, gpmpi_gpu_map_member(map, i), GPMPI_DIR_SEND, i);
        else
            gpmpi_plan_receive(task, GPMPI_PHASE_EXCHANGE, row_at(&table, i), source);
        if (target == map->gpu_group)
            scan_member(task, &table, gpmpi_gpu_map_member(map, i + shift), GPMPI_DIR_RECV, i);
        else
            gpmpi_plan_send(task, GPMPI_PHASE_RETURN, row_at(&table, i), target);
    }
}

void gpmpi_plan_reductions(gpmpi_nccl_task *task)
{
    const gpmpi_pattern pattern = task->operands->coll->pattern;
    switch (pattern) {
    case GPMPI_PATTERN_ALLREDUCE:
        reduce(task, ALL_GROUPS);
        break;
    case GPMPI_PATTERN_REDUCE:
        reduce(task, task->map->gpu_group_of[task->operands->root]);
        break;
    case GPMPI_PATTERN_REDUCE_SCATTER:
        for (uint32_t rank = 0; rank < task->map->ranks; rank++)
            reduce_for(task, rank);
        break;
    default:
        scan(task, pattern == GPMPI_PATTERN_EXSCAN);
    }
}
