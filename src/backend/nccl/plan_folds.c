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

static rows take_rows(gpmpi_relay *relay, uint32_t count, uint64_t room, uint64_t bytes)
{
    const uint64_t stride = gpmpi_round_up(room, GPMPI_UNIT);
    return (rows){gpmpi_plan_spare(relay, count * stride), stride, bytes, count};
}

static gpmpi_piece row_at(const rows *table, uint32_t index)
{
    return gpmpi_piece_part(table->all, index * table->stride, table->bytes);
}

static uint64_t slice_bytes(const gpmpi_relay *relay, gpmpi_piece piece)
{
    return gpmpi_round_up(gpmpi_divide_up(piece.bytes, relay->team->crews), GPMPI_GRAIN);
}

static gpmpi_piece slice_of(const gpmpi_relay *relay, gpmpi_piece piece, uint32_t crew)
{
    const uint64_t bytes = slice_bytes(relay, piece);
    return gpmpi_piece_part(piece, crew * bytes, bytes);
}

/* The crew's fold of `block`, as a plain piece. It is made in `room`, if that has any bytes. */
static gpmpi_piece fold_crew(gpmpi_relay *relay, uint32_t block, gpmpi_piece room)
{
    const uint32_t size = relay->team->size;
    const gpmpi_piece first = gpmpi_plan_piece(relay, 0, GPMPI_OUT, block);
    gpmpi_view views[GPMPI_DIRECT_RANKS + 1];
    if (size == 1 && first.plain)
        return first;
    if (room.bytes == 0)
        room = gpmpi_plan_spare(relay, first.bytes);
    if (!gpmpi_plan_now(relay, GPMPI_PHASE_PREPARE))
        return room;
    for (uint32_t member = 0; member < size; member++)
        views[member] = gpmpi_plan_piece(relay, member, GPMPI_OUT, block).view;
    views[size] = room.view;
    gpmpi_launch_fold(relay->launch, relay->operands->kernel, false, room.bytes, views, size, 1);
    return room;
}

/* Receives a row from each other crew, and folds them with `own` into `result`, which may be the
 * first row. */
static void fold_rows(gpmpi_relay *relay, gpmpi_piece own, const rows *inbox, gpmpi_piece result)
{
    gpmpi_view views[MOST_INPUTS + 1];
    for (uint32_t i = 0; i < inbox->count; i++)
        gpmpi_plan_receive(relay, GPMPI_PHASE_EXCHANGE, row_at(inbox, i),
                           i + (i >= relay->team->crew));
    for (uint32_t next = 0; next < inbox->count && gpmpi_plan_now(relay, GPMPI_PHASE_COMBINE);) {
        uint32_t inputs = 1;
        if (next > 0)
            gpmpi_launch_flush(relay->launch);
        views[0] = next == 0 ? own.view : result.view;
        while (inputs < MOST_INPUTS && next < inbox->count)
            views[inputs++] = row_at(inbox, next++).view;
        views[inputs] = result.view;
        gpmpi_launch_fold(relay->launch, relay->operands->kernel, false, own.bytes, views, inputs,
                          1);
    }
}

#define EVERY_CREW UINT32_MAX

/* Of every crew's `partial`, into `result` on crew `root`. */
static void reduce_natively(gpmpi_relay *relay, gpmpi_piece partial, gpmpi_piece result,
                            uint32_t root)
{
    gpmpi_plan_order(
        relay, GPMPI_PHASE_EXCHANGE,
        (gpmpi_order){.verb = root == EVERY_CREW ? GPMPI_VERB_ALLREDUCE : GPMPI_VERB_REDUCE,
                      .peer = root,
                      .out = gpmpi_piece_pointer(partial),
                      .in = gpmpi_piece_pointer(result.bytes > 0 ? result : partial),
                      .bytes = partial.bytes,
                      .how = gpmpi_nccl_reduction(relay->operands->kernel)});
}

static void reduce_in_slices(gpmpi_relay *relay, gpmpi_piece partial, gpmpi_piece result,
                             uint32_t root)
{
    const gpmpi_team *team = relay->team;
    const gpmpi_piece own = slice_of(relay, partial, team->crew);
    const rows inbox = take_rows(relay, team->crews - 1, slice_bytes(relay, partial), own.bytes);
    const gpmpi_piece folded =
        result.bytes > 0 ? slice_of(relay, result, team->crew) : row_at(&inbox, 0);
    fold_rows(relay, own, &inbox, folded);
    for (uint32_t crew = 0; crew < team->crews; crew++) {
        if (crew == team->crew)
            continue;
        gpmpi_plan_send(relay, GPMPI_PHASE_EXCHANGE, slice_of(relay, partial, crew), crew);
        if (root == EVERY_CREW || root == crew)
            gpmpi_plan_send(relay, GPMPI_PHASE_RETURN, folded, crew);
        gpmpi_plan_receive(relay, GPMPI_PHASE_RETURN, slice_of(relay, result, crew), crew);
    }
}

static bool is_native(const gpmpi_relay *relay)
{
    return gpmpi_nccl_reduction(relay->operands->kernel).width > 0;
}

static void reduce(gpmpi_relay *relay, uint32_t root)
{
    const gpmpi_piece result = gpmpi_plan_landing(relay, 0); /* empty where nobody expects it */
    const gpmpi_piece partial = fold_crew(relay, 0, result);
    (is_native(relay) ? reduce_natively : reduce_in_slices)(relay, partial, result, root);
    gpmpi_plan_spread(relay, result, 0);
}

/* One block of a reduce-scatter. In place, a result overwrites inputs of this round or earlier
 * ones, so it is delivered last. */
static void reduce_for(gpmpi_relay *relay, uint32_t rank)
{
    const gpmpi_team *team = relay->team;
    const uint32_t crew = team->crew_of[rank];
    const gpmpi_piece partial = fold_crew(relay, rank, (gpmpi_piece){0});
    gpmpi_piece result = {0};
    if (crew == team->crew)
        result = gpmpi_plan_incoming(
            relay, gpmpi_plan_piece(relay, gpmpi_team_member(team, rank), GPMPI_IN, 0),
            relay->in_place);
    if (is_native(relay)) {
        reduce_natively(relay, partial, result, crew);
    } else if (crew != team->crew) {
        gpmpi_plan_send(relay, GPMPI_PHASE_EXCHANGE, partial, crew);
    } else {
        const rows inbox = take_rows(relay, team->crews - 1, partial.bytes, partial.bytes);
        fold_rows(relay, partial, &inbox, result);
    }
}

/* Each row becomes the fold of the rows up to it. A stage starts from the last one's last row. */
static void fold_prefixes(gpmpi_relay *relay, const rows *table)
{
    gpmpi_view views[2 * MOST_INPUTS];
    for (uint32_t first = 0; first + 1 < table->count && gpmpi_plan_now(relay, GPMPI_PHASE_COMBINE);
         first += MOST_INPUTS - 1) {
        const uint32_t count = (uint32_t)gpmpi_min(table->count - first, MOST_INPUTS);
        for (uint32_t i = 0; i < count; i++)
            views[i] = views[count + i] = row_at(table, first + i).view;
        gpmpi_launch_fold(relay->launch, relay->operands->kernel, true, table->bytes, views, count,
                          count);
        gpmpi_launch_flush(relay->launch);
    }
}

/* Moves a member's input to, or its result from, row `index` of every leader's table. */
static void scan_member(gpmpi_relay *relay, const rows *table, uint32_t member, gpmpi_way way,
                        uint32_t index)
{
    const gpmpi_team *team = relay->team;
    const gpmpi_piece piece = gpmpi_plan_piece(relay, member, way, 0);
    const gpmpi_piece plain = way == GPMPI_OUT ? gpmpi_plan_outgoing(relay, piece, false)
                                               : gpmpi_plan_incoming(relay, piece, false);
    for (uint32_t crew = 0; crew < team->crews; crew++) {
        if (crew != team->crew && way == GPMPI_OUT)
            gpmpi_plan_send(relay, GPMPI_PHASE_EXCHANGE, slice_of(relay, plain, crew), crew);
        else if (crew != team->crew)
            gpmpi_plan_receive(relay, GPMPI_PHASE_RETURN, slice_of(relay, plain, crew), crew);
        else if (way == GPMPI_OUT)
            gpmpi_plan_copy(relay, GPMPI_PHASE_PREPARE, slice_of(relay, piece, crew),
                            row_at(table, index));
        else
            gpmpi_plan_copy(relay, GPMPI_PHASE_COMBINE, row_at(table, index),
                            slice_of(relay, plain, crew));
    }
}

/* Crews may interleave, so a leader takes its slice of every rank's input. Prefix k goes to rank
 * k + `shift`. */
static void scan(gpmpi_relay *relay, uint32_t shift)
{
    const gpmpi_team *team = relay->team;
    const gpmpi_piece any = gpmpi_plan_piece(relay, 0, GPMPI_OUT, 0);
    const rows table = take_rows(relay, team->ranks - shift, slice_bytes(relay, any),
                                 slice_of(relay, any, team->crew).bytes);
    fold_prefixes(relay, &table);
    for (uint32_t i = 0; i < table.count; i++) {
        const uint32_t source = team->crew_of[i], target = team->crew_of[i + shift];
        if (source == team->crew)
            scan_member(relay, &table, gpmpi_team_member(team, i), GPMPI_OUT, i);
        else
            gpmpi_plan_receive(relay, GPMPI_PHASE_EXCHANGE, row_at(&table, i), source);
        if (target == team->crew)
            scan_member(relay, &table, gpmpi_team_member(team, i + shift), GPMPI_IN, i);
        else
            gpmpi_plan_send(relay, GPMPI_PHASE_RETURN, row_at(&table, i), target);
    }
}

void gpmpi_plan_folds(gpmpi_relay *relay)
{
    const gpmpi_flow flow = relay->operands->row->flow;
    switch (flow) {
    case GPMPI_FLOW_ALLREDUCE:
        reduce(relay, EVERY_CREW);
        break;
    case GPMPI_FLOW_REDUCE:
        reduce(relay, relay->team->crew_of[relay->operands->root]);
        break;
    case GPMPI_FLOW_REDUCE_SCATTER:
        for (uint32_t rank = 0; rank < relay->team->ranks; rank++)
            reduce_for(relay, rank);
        break;
    default:
        scan(relay, flow == GPMPI_FLOW_EXSCAN);
    }
}
