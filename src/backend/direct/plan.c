/* Lowering a round of each collective to copies and folds. */
#include "backend/direct/roles.h"

typedef struct plan {
    const gpmpi_transfer *transfer;
    gpmpi_launch *launch;
    uint64_t from;
    uint32_t ranks;
    uint32_t count; /* of `views` */
    uint64_t bytes; /* of each of them */
    gpmpi_view views[2 * GPMPI_DIRECT_RANKS];
} plan;

/* Adds this launcher's slice of a block's piece to the views, unless it is empty. */
static bool take(plan *work, uint32_t rank, gpmpi_direction dir, uint32_t block)
{
    const gpmpi_transfer *transfer = work->transfer;
    gpmpi_view *view = &work->views[work->count];
    uint64_t bytes = gpmpi_transfer_piece(transfer, rank, dir, block, work->from, view);
    if (transfer->launchers > 1) {
        const uint64_t slice =
            gpmpi_round_up(gpmpi_divide_up(bytes, transfer->launchers), GPMPI_COARSE_GRAIN);
        view->from += slice * transfer->slice;
        bytes = gpmpi_clip(bytes, slice * transfer->slice, slice);
    }
    if (bytes == 0)
        return false;
    work->bytes = bytes;
    work->count++;
    return true;
}

static void take_from_each(plan *work, uint32_t first, uint32_t end, gpmpi_direction dir,
                           uint32_t block)
{
    for (uint32_t rank = first; rank < end; rank++)
        (void)take(work, rank, dir, block);
}

/* One block of `sender` to block `block` of every rank that expects it: it is read once. */
static void spread(plan *work, uint32_t sender, uint32_t block)
{
    work->count = 0;
    if (!take(work, sender, GPMPI_DIR_SEND, 0))
        return;
    take_from_each(work, 0, work->ranks, GPMPI_DIR_RECV, block);
    gpmpi_launch_copy(work->launch, work->bytes, work->views, work->views + 1, work->count - 1);
}

static void deliver(plan *work, uint32_t receiver, uint32_t block)
{
    uint32_t sender = 0;
    const uint32_t source =
        gpmpi_peer_buffer_source(work->transfer->team, work->transfer->operands->coll->pattern,
                                 work->transfer->operands->root, receiver, block, &sender);
    work->count = 0;
    if (take(work, sender, GPMPI_DIR_SEND, source) && take(work, receiver, GPMPI_DIR_RECV, block))
        gpmpi_launch_copy(work->launch, work->bytes, work->views, work->views + 1, 1);
}

static bool is_in_place(const plan *work, uint32_t rank)
{
    return work->transfer->in_place &&
           (gpmpi_team_slot(work->transfer->team, rank)->vote.traits & GPMPI_HAS_IN_PLACE);
}

/* The common case: every side is a plain row of equal blocks, and all go in this round. */
static bool by_rows(const plan *work, gpmpi_kernel kernel, gpmpi_variant variant)
{
    const gpmpi_transfer *transfer = work->transfer;
    uint64_t rows[2 * GPMPI_DIRECT_RANKS];
    if (transfer->in_place || transfer->any_bounce || transfer->launchers > 1)
        return false;
    for (uint32_t i = 0; i < 2 * work->ranks; i++) {
        const gpmpi_peer_buffer *peer = i < work->ranks
                                            ? &transfer->peers[i][GPMPI_DIR_SEND]
                                            : &transfer->peers[i - work->ranks][GPMPI_DIR_RECV];
        if (!peer->side.regular || peer->side.blocks == 0 || peer->blocks[0].shaped ||
            peer->blocks[0].bytes != transfer->block ||
            (peer->side.blocks > 1 && peer->side.stride != (int64_t)transfer->block))
            return false;
        rows[i] = peer->addresses[0];
    }
    return gpmpi_launch_rows(work->launch, kernel, variant, transfer->block, rows, work->ranks);
}

/* In place, what two ranks send each other has one size, and trades places. */
static void all_to_all(plan *work)
{
    for (uint32_t a = 0; a < work->ranks; a++) {
        for (uint32_t b = 0; b < work->ranks; b++) {
            work->count = 0;
            if (a == b || !(is_in_place(work, a) || is_in_place(work, b)))
                deliver(work, b, a);
            else if (a < b && take(work, a, GPMPI_DIR_SEND, b) &&
                     take(work, b, GPMPI_DIR_SEND, a) && take(work, b, GPMPI_DIR_RECV, a) &&
                     take(work, a, GPMPI_DIR_RECV, b))
                gpmpi_launch_swap(work->launch, work->bytes, work->views);
        }
    }
}

/* Block `block` of the first `inputs` ranks, into the result of ranks `first` to `end` - 1. */
static void fold(plan *work, uint32_t inputs, uint32_t block, uint32_t first, uint32_t end,
                 bool prefix)
{
    work->count = 0;
    take_from_each(work, 0, inputs, GPMPI_DIR_SEND, block);
    if (work->count != inputs)
        return;
    take_from_each(work, first, end, GPMPI_DIR_RECV, 0);
    gpmpi_launch_reduce(work->launch, work->transfer->operands->kernel, prefix, work->bytes,
                        work->views, inputs, work->count - inputs);
}

/* In place, a rank's result overwrites the inputs of lower ranks' results, which must be done
 * first. */
static void reduce_scatter(plan *work)
{
    const gpmpi_peer_buffer *blocks = &work->transfer->peers[0][GPMPI_DIR_SEND];
    uint64_t offset = 0, unread = 0;
    for (uint32_t rank = 0; rank < work->ranks; rank++) {
        const uint64_t bytes = gpmpi_peer_buffer_bytes(blocks, rank);
        if (work->transfer->in_place && bytes > unread) {
            gpmpi_launch_flush(work->launch);
            unread = offset;
        }
        fold(work, work->ranks, rank, rank, rank + 1, false);
        offset += bytes;
    }
}

void gpmpi_plan_round(const gpmpi_transfer *transfer, uint64_t from, gpmpi_launch *launch)
{
    const uint32_t ranks = transfer->team->size, root = (uint32_t)transfer->operands->root;
    plan work; /* the views are written before they are read, and are too many to clear */
    work.transfer = transfer;
    work.launch = launch;
    work.from = from;
    work.ranks = ranks;
    work.bytes = 0;
    switch (transfer->operands->coll->pattern) {
    case GPMPI_PATTERN_BCAST:
        spread(&work, root, 0);
        break;
    case GPMPI_PATTERN_ALLGATHER:
        if (!by_rows(&work, GPMPI_KERNEL_copy, GPMPI_VARIANT_GATHER))
            for (uint32_t rank = 0; rank < ranks; rank++)
                spread(&work, rank, rank);
        break;
    case GPMPI_PATTERN_GATHER:
    case GPMPI_PATTERN_SCATTER:
    case GPMPI_PATTERN_NEIGHBORS:
        for (uint32_t rank = 0; rank < ranks; rank++)
            for (uint32_t block = 0; block < transfer->peers[rank][GPMPI_DIR_RECV].side.blocks;
                 block++)
                deliver(&work, rank, block);
        break;
    case GPMPI_PATTERN_ALLTOALL:
        if (!by_rows(&work, GPMPI_KERNEL_copy, GPMPI_VARIANT_TRANSPOSE))
            all_to_all(&work);
        break;
    case GPMPI_PATTERN_REDUCE:
        fold(&work, ranks, 0, root, root + 1, false);
        break;
    case GPMPI_PATTERN_ALLREDUCE:
        fold(&work, ranks, 0, 0, ranks, false);
        break;
    case GPMPI_PATTERN_REDUCE_SCATTER:
        if (!by_rows(&work, transfer->operands->kernel, GPMPI_VARIANT_SCATTER))
            reduce_scatter(&work);
        break;
    case GPMPI_PATTERN_SCAN:
        fold(&work, ranks, 0, 0, ranks, true);
        break;
    case GPMPI_PATTERN_EXSCAN:
        fold(&work, ranks - 1, 0, 1, ranks, true);
        break;
    }
}
