/* The reductions. Each crew first folds its own inputs. Where NCCL cannot fold the rest, each
 * leader folds one slice of everyone's data, so that none handles more as the GPUs grow in
 * number. */
#include "backend/nccl/plan.h"

#define MOST_INPUTS 128

/* `count` pieces of scratch, a stride apart. */
typedef struct rows {
    gpmpi_piece all;
    uint64_t stride, bytes;
    uint32_t count;
} rows;

static rows take_rows(gpmpi_nccl_task *task, uint32_t count, uint64_t room, uint64_t bytes)
{
    const uint64_t stride = gpmpi_round_up(room, GPMPI_UNIT);
    return (rows){gpmpi_plan_spare(task, count * stride), stride, bytes, count};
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

/* The crew's fold of `block`, as a plain piece. It is made in `room`, if that has any bytes. */
static gpmpi_piece reduce_gpu_group(gpmpi_nccl_task *task, uint32_t block, gpmpi_piece room)
{
    const uint32_t size = task->map->size;
    const gpmpi_piece first = gpmpi_plan_piece(task, 0, GPMPI_DIR_SEND, block);
    gpmpi_view views[GPMPI_DIRECT_RANKS + 1];
    if (size == 1 && first.plain)
        return first;
    if (room.bytes == 0)
        room = gpmpi_plan_spare(task, first.bytes);
    if (!gpmpi_plan_now(task, GPMPI_PHASE_PREPARE))
        return room;
    for (uint32_t member = 0; member < size; member++)
        views[member] = gpmpi_plan_piece(task, member, GPMPI_DIR_SEND, block).view;
    views[size] = room.view;
    gpmpi_launch_reduce(task->launch, task->operands->kernel, false, room.bytes, views, size, 1);
    return room;
}

/* Receives a row from each other crew, and folds them with `own` into `result`, which may be the
 * first row. */
static void fold_rows(gpmpi_nccl_task *task, gpmpi_piece own, const rows *inbox, gpmpi_piece result)
{
    gpmpi_view views[MOST_INPUTS + 1];
    for (uint32_t i = 0; i < inbox->count; i++)
        gpmpi_plan_receive(task, GPMPI_PHASE_EXCHANGE, row_at(inbox, i),
                           i + (i >= task->map->gpu_group));
    for (uint32_t next = 0; next < inbox->count && gpmpi_plan_now(task, GPMPI_PHASE_COMBINE);) {
        uint32_t inputs = 1;
        if (next > 0)
            gpmpi_launch_flush(task->launch);
        views[0] = next == 0 ? own.view : result.view;
        while (inputs < MOST_INPUTS && next < inbox->count)
            views[inputs++] = row_at(inbox, next++).view;
        views[inputs] = result.view;
        gpmpi_launch_reduce(task->launch, task->operands->kernel, false, own.bytes, views, inputs,
                            1);
    }
}

#define EVERY_CREW UINT32_MAX

/* Of every crew's `partial`, into `result` on crew `root`. */
static void reduce_natively(gpmpi_nccl_task *task, gpmpi_piece partial, gpmpi_piece result,
                            uint32_t root)
{
    gpmpi_plan_call(
        task, GPMPI_PHASE_EXCHANGE,
        (gpmpi_nccl_call){.function = root == EVERY_CREW ? GPMPI_NCCL_ALLREDUCE : GPMPI_NCCL_REDUCE,
                          .peer = root,
                          .out = gpmpi_piece_pointer(partial),
                          .in = gpmpi_piece_pointer(result.bytes > 0 ? result : partial),
                          .bytes = partial.bytes,
                          .how = gpmpi_nccl_reduction(task->operands->kernel)});
}

static void reduce_in_slices(gpmpi_nccl_task *task, gpmpi_piece partial, gpmpi_piece result,
                             uint32_t root)
{
    const gpmpi_gpu_map *map = task->map;
    const gpmpi_piece own = slice_of(task, partial, map->gpu_group);
    const rows inbox = take_rows(task, map->gpu_count - 1, slice_bytes(task, partial), own.bytes);
    const gpmpi_piece reduced_type =
        result.bytes > 0 ? slice_of(task, result, map->gpu_group) : row_at(&inbox, 0);
    fold_rows(task, own, &inbox, reduced_type);
    for (uint32_t gpu_group = 0; gpu_group < map->gpu_count; gpu_group++) {
        if (gpu_group == map->gpu_group)
            continue;
        gpmpi_plan_send(task, GPMPI_PHASE_EXCHANGE, slice_of(task, partial, gpu_group), gpu_group);
        if (root == EVERY_CREW || root == gpu_group)
            gpmpi_plan_send(task, GPMPI_PHASE_RETURN, reduced_type, gpu_group);
        gpmpi_plan_receive(task, GPMPI_PHASE_RETURN, slice_of(task, result, gpu_group), gpu_group);
    }
}

static bool is_native(const gpmpi_nccl_task *task)
{
    return gpmpi_nccl_reduction(task->operands->kernel).width > 0;
}

static void reduce(gpmpi_nccl_task *task, uint32_t root)
{
    const gpmpi_piece result = gpmpi_plan_landing(task, 0); /* empty where nobody expects it */
    const gpmpi_piece partial = reduce_gpu_group(task, 0, result);
    (is_native(task) ? reduce_natively : reduce_in_slices)(task, partial, result, root);
    gpmpi_plan_spread(task, result, 0);
}

/* One block of a reduce-scatter. In place, a result overwrites inputs of this round or earlier
 * ones, so it is delivered last. */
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
    if (is_native(task)) {
        reduce_natively(task, partial, result, gpu_group);
    } else if (gpu_group != map->gpu_group) {
        gpmpi_plan_send(task, GPMPI_PHASE_EXCHANGE, partial, gpu_group);
    } else {
        const rows inbox = take_rows(task, map->gpu_count - 1, partial.bytes, partial.bytes);
        fold_rows(task, partial, &inbox, result);
    }
}

/* Each row becomes the fold of the rows up to it. A stage starts from the last one's last row. */
static void fold_prefixes(gpmpi_nccl_task *task, const rows *table)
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

/* Moves a member's input to, or its result from, row `index` of every leader's table. */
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

/* Crews may interleave, so a leader takes its slice of every rank's input. Prefix k goes to rank
 * k + `shift`. */
static void scan(gpmpi_nccl_task *task, uint32_t shift)
{
    const gpmpi_gpu_map *map = task->map;
    const gpmpi_piece any = gpmpi_plan_piece(task, 0, GPMPI_DIR_SEND, 0);
    const rows table = take_rows(task, map->ranks - shift, slice_bytes(task, any),
                                 slice_of(task, any, map->gpu_group).bytes);
    fold_prefixes(task, &table);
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
        reduce(task, EVERY_CREW);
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
