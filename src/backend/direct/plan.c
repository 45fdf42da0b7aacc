/* Turns one round of a collective into the copies and reductions of a kernel launch.
 *
 * Between GPUs, the work is divided so that a byte crosses only the link between the GPU that has
 * it and a GPU that needs it. A block with one receiver is moved by that receiver's GPU. Work whose
 * result goes to many GPUs is cut into slices, one for each. */
#include "backend/direct/roles.h"

typedef struct plan {
    const gpmpi_transfer *transfer;
    gpmpi_launch *launch;
    uint64_t from;
    uint32_t ranks;
    /* This launcher takes slice `slice` of `slices` equal parts of the blocks that are added. */
    uint32_t slice, slices;
    uint32_t count; /* the number of `views` in use */
    uint64_t bytes; /* the size of each view */
    gpmpi_view views[2 * GPMPI_DIRECT_RANKS];
} plan;

/* Adds a view of the part of a block that this launcher handles in this round. Returns false, and
 * adds nothing, if that part is empty. */
static bool add_view(plan *work, uint32_t rank, gpmpi_direction dir, uint32_t block)
{
    const gpmpi_transfer *transfer = work->transfer;
    gpmpi_view *view = &work->views[work->count];
    uint64_t bytes = gpmpi_transfer_piece(transfer, rank, dir, block, work->from, view);
    if (work->slices > 1) {
        const uint64_t slice =
            gpmpi_round_up(gpmpi_divide_up(bytes, work->slices), GPMPI_COARSE_GRAIN);
        view->from += slice * work->slice;
        bytes = gpmpi_clip(bytes, slice * work->slice, slice);
    }
    if (bytes == 0)
        return false;
    work->bytes = bytes;
    work->count++;
    return true;
}

static void add_views(plan *work, uint32_t first, uint32_t end, gpmpi_direction dir, uint32_t block)
{
    for (uint32_t rank = first; rank < end; rank++)
        (void)add_view(work, rank, dir, block);
}

/* Returns whether a rank is on this launcher's GPU. */
static bool is_local(const plan *work, uint32_t rank)
{
    return gpmpi_transfer_launcher_of(work->transfer, rank) == work->transfer->slice;
}

/* Copies the one send block of `sender` to receive block `block` of every rank that expects it, or
 * only of those on this launcher's GPU. The kernel reads the input only once. */
static void broadcast(plan *work, uint32_t sender, uint32_t block, bool local_only)
{
    work->count = 0;
    if (!add_view(work, sender, GPMPI_DIR_SEND, 0))
        return;
    for (uint32_t rank = 0; rank < work->ranks; rank++)
        if (!local_only || is_local(work, rank))
            (void)add_view(work, rank, GPMPI_DIR_RECV, block);
    gpmpi_launch_copy(work->launch, work->bytes, work->views, work->views + 1, work->count - 1);
}

/* With several ranks on a GPU, that GPU fetches a block once for all of them. Otherwise each of the
 * other GPUs fetches one slice and passes it on, so that the block leaves the root only once. */
static void broadcast_from_root(plan *work, uint32_t root)
{
    const gpmpi_transfer *transfer = work->transfer;
    const bool sliced = transfer->launchers == work->ranks && work->ranks > 1;
    if (sliced) {
        if (transfer->slice == root)
            return;
        work->slices = work->ranks - 1;
        work->slice = transfer->slice - (transfer->slice > root);
    }
    broadcast(work, root, 0, !sliced);
}

/* With one rank on each GPU, a sender's own GPU reads its block, once, and writes it to all. */
static void all_gather(plan *work)
{
    const bool senders_write = work->transfer->launchers == work->ranks;
    for (uint32_t rank = 0; rank < work->ranks; rank++)
        if (!senders_write || is_local(work, rank))
            broadcast(work, rank, rank, !senders_write);
}

/* Fills receive block `block` of `receiver` from the send block that matches it. */
static void copy_block(plan *work, uint32_t receiver, uint32_t block)
{
    uint32_t sender = 0;
    if (!is_local(work, receiver))
        return;
    const uint32_t source =
        gpmpi_peer_buffer_source(work->transfer->team, work->transfer->operands->coll->pattern,
                                 work->transfer->operands->root, receiver, block, &sender);
    work->count = 0;
    if (add_view(work, sender, GPMPI_DIR_SEND, source) &&
        add_view(work, receiver, GPMPI_DIR_RECV, block))
        gpmpi_launch_copy(work->launch, work->bytes, work->views, work->views + 1, 1);
}

static bool is_in_place(const plan *work, uint32_t rank)
{
    return work->transfer->in_place &&
           (gpmpi_team_slot(work->transfer->team, rank)->vote.traits & GPMPI_HAS_IN_PLACE);
}

/* Adds the whole call as one segment with rows (see gpmpi_variant), and returns whether it could.
 * That needs the common case: every side is an array of equal, contiguous blocks, and one round
 * moves them all. */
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

/* With MPI_IN_PLACE, the blocks that two ranks send each other have the same size, and are
 * swapped. Each of the two GPUs takes half of such pairs. */
static void all_to_all(plan *work)
{
    for (uint32_t a = 0; a < work->ranks; a++) {
        for (uint32_t b = 0; b < work->ranks; b++) {
            work->count = 0;
            if (a == b || !(is_in_place(work, a) || is_in_place(work, b)))
                copy_block(work, b, a);
            else if (a < b && is_local(work, (a + b) % 2 ? a : b) &&
                     add_view(work, a, GPMPI_DIR_SEND, b) && add_view(work, b, GPMPI_DIR_SEND, a) &&
                     add_view(work, b, GPMPI_DIR_RECV, a) && add_view(work, a, GPMPI_DIR_RECV, b))
                gpmpi_launch_swap(work->launch, work->bytes, work->views);
        }
    }
}

/* Reduces send block `block` of the first `inputs` ranks into the receive buffers of ranks `first`
 * to `end` - 1. */
static void reduce(plan *work, uint32_t inputs, uint32_t block, uint32_t first, uint32_t end,
                   bool prefix)
{
    work->count = 0;
    add_views(work, 0, inputs, GPMPI_DIR_SEND, block);
    if (work->count != inputs)
        return;
    add_views(work, first, end, GPMPI_DIR_RECV, 0);
    gpmpi_launch_reduce(work->launch, work->transfer->operands->kernel, prefix, work->bytes,
                        work->views, inputs, work->count - inputs);
}

/* With MPI_IN_PLACE, a rank's result overwrites inputs that lower ranks' results need. A flush
 * makes those reductions finish first. */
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
        if (is_local(work, rank))
            reduce(work, work->ranks, rank, rank, rank + 1, false);
        offset += bytes;
    }
}

void gpmpi_plan_round(const gpmpi_transfer *transfer, uint64_t from, gpmpi_launch *launch)
{
    const uint32_t ranks = transfer->team->size, root = (uint32_t)transfer->operands->root;
    const gpmpi_collective *coll = transfer->operands->coll;
    plan work; /* not zeroed: `views` is large, and is written before it is read */
    work.transfer = transfer;
    work.launch = launch;
    work.from = from;
    work.ranks = ranks;
    work.bytes = 0;
    work.slice = transfer->slice;
    work.slices = gpmpi_coll_reduces(coll) && coll->pattern != GPMPI_PATTERN_REDUCE_SCATTER
                      ? transfer->launchers
                      : 1;
    switch (coll->pattern) {
    case GPMPI_PATTERN_BCAST:
        broadcast_from_root(&work, root);
        break;
    case GPMPI_PATTERN_ALLGATHER:
        if (!by_rows(&work, GPMPI_KERNEL_copy, GPMPI_VARIANT_GATHER))
            all_gather(&work);
        break;
    case GPMPI_PATTERN_GATHER:
    case GPMPI_PATTERN_SCATTER:
    case GPMPI_PATTERN_NEIGHBORS:
        for (uint32_t rank = 0; rank < ranks; rank++)
            for (uint32_t block = 0; block < transfer->peers[rank][GPMPI_DIR_RECV].side.blocks;
                 block++)
                copy_block(&work, rank, block);
        break;
    case GPMPI_PATTERN_ALLTOALL:
        if (!by_rows(&work, GPMPI_KERNEL_copy, GPMPI_VARIANT_TRANSPOSE))
            all_to_all(&work);
        break;
    case GPMPI_PATTERN_REDUCE:
        reduce(&work, ranks, 0, root, root + 1, false);
        break;
    case GPMPI_PATTERN_ALLREDUCE:
        reduce(&work, ranks, 0, 0, ranks, false);
        break;
    case GPMPI_PATTERN_REDUCE_SCATTER:
        if (!by_rows(&work, transfer->operands->kernel, GPMPI_VARIANT_SCATTER))
            reduce_scatter(&work);
        break;
    case GPMPI_PATTERN_SCAN:
        reduce(&work, ranks, 0, 0, ranks, true);
        break;
    case GPMPI_PATTERN_EXSCAN:
        reduce(&work, ranks - 1, 0, 1, ranks, true);
        break;
    }
}
