/* The owner of a window: it copies in what the launcher cannot reach, and copies the results
 * out. */
#include <stdlib.h>

#include "backend/direct/roles.h"
#include "core/arena.h"
#include "cuda/scratch.h"

/* A copy within the GPU costs its rank a context switch, and one to or from the host does not. From
 * this size the host link is the greater cost. */
#define DEVICE_WINDOW_BYTES (4 * GPMPI_MIB)

/* On the heap, so that it can be left behind for good. */
typedef struct gpmpi_lease {
    gpmpi_scratch scratch;
    gpmpi_extent extent; /* of the rank's window in the arena, if `bytes` is not 0 */
} gpmpi_lease;

static gpmpi_post *own_post(const gpmpi_transfer *transfer)
{
    return gpmpi_lane_post(transfer->lane, transfer->lane->rank);
}

/* Whether all that goes through the window is on the rank's GPU, where one stream orders it. */
static bool windowed_on_gpu(const gpmpi_transfer *transfer)
{
    const gpmpi_operands *operands = transfer->operands;
    for (gpmpi_way way = GPMPI_OUT; way <= GPMPI_IN; way++) {
        for (uint32_t i = 0; transfer->owner.windowed[way] && i < operands->side[way].blocks; i++) {
            const gpmpi_block block = gpmpi_side_block(&operands->side[way], i);
            if (block.bytes > 0 &&
                (block.memory.gpu != operands->gpu || block.memory.kind == GPMPI_MEMORY_MIXED))
                return false;
        }
    }
    return operands->gpu != NULL;
}

static bool wants_device_window(const gpmpi_transfer *transfer)
{
    const gpmpi_lane *lane = transfer->lane;
    const uint32_t first = transfer->launcher[0];
    if (!transfer->owner.on_gpu || transfer->mode.on_host ||
        (transfer->launchers == 1 &&
         gpmpi_lane_post(lane, first)->ballot.gpu != own_post(transfer)->ballot.gpu))
        return false;
    return transfer->operands->gpu->mps || transfer->bytes >= DEVICE_WINDOW_BYTES ||
           transfer->launch.role != GPMPI_ROLE_DONE;
}

/* Each returns the bytes that it got. */

static uint64_t take_device_window(gpmpi_transfer *transfer, gpmpi_offer *offer, uint64_t least,
                                   uint64_t most)
{
    gpmpi_scratch *scratch = &transfer->owner.lease->scratch;
    /* An executor needs scratch of its own. */
    const uint64_t limit = transfer->mode.executor ? GPMPI_SCRATCH_BYTES / 2 : GPMPI_SCRATCH_BYTES;
    if (!gpmpi_scratch_get(scratch, transfer->operands->gpu, least, gpmpi_min(most, limit)))
        return 0;
    const bool private = transfer->launchers == 1 && transfer->launch.role != GPMPI_ROLE_DONE;
    if (!private && !gpmpi_transfer_export_own(transfer, scratch->address, &offer->ref)) {
        gpmpi_scratch_put(scratch);
        return 0;
    }
    offer->address = scratch->address;
    transfer->owner.window = (gpmpi_place){scratch->address, true};
    return scratch->extent.bytes;
}

static uint64_t take_host_window(gpmpi_transfer *transfer, gpmpi_offer *offer, uint64_t least,
                                 uint64_t most)
{
    gpmpi_gpu *gpu = transfer->operands->gpu;
    offer->offset = gpmpi_arena_take_window(&transfer->owner.lease->extent, least, most);
    if (offer->offset == 0)
        return 0;
    transfer->owner.pinned = gpu && gpmpi_arena_pin_window(gpmpi_host.rank, gpu);
    transfer->owner.window =
        (gpmpi_place){gpmpi_address(gpmpi_host.base + offer->offset), transfer->owner.pinned};
    return transfer->owner.lease->extent.bytes;
}

static uint64_t take_spare_window(gpmpi_transfer *transfer, gpmpi_offer *offer)
{
    const gpmpi_lane *lane = transfer->lane;
    const char *spare = lane->spares + lane->rank * lane->spare_bytes;
    offer->offset = (uint64_t)(spare - gpmpi_host.base);
    transfer->owner.window = (gpmpi_place){gpmpi_address(spare), false};
    return lane->spare_bytes;
}

void gpmpi_owner_offer(gpmpi_transfer *transfer)
{
    const uint32_t rank = transfer->lane->rank;
    const gpmpi_side *side = transfer->operands->side;
    gpmpi_offer offer = {0};
    uint64_t slots = 1, bytes = 0;
    for (gpmpi_way way = GPMPI_OUT; way <= GPMPI_IN; way++) {
        transfer->owner.windowed[way] = gpmpi_transfer_windowed(transfer, rank, way);
        if (transfer->owner.windowed[way])
            slots =
                gpmpi_max(slots, side[way].blocks +
                                     (way == GPMPI_IN ? gpmpi_transfer_inbox(transfer, rank) : 0));
    }
    const uint64_t most = slots * transfer->block,
                   least = gpmpi_min(most, slots * 16 * GPMPI_COARSE_GRAIN);
    transfer->owner.on_gpu = windowed_on_gpu(transfer);
    transfer->owner.lease = calloc(1, sizeof(gpmpi_lease));
    if (transfer->owner.lease && wants_device_window(transfer))
        bytes = take_device_window(transfer, &offer, least, most);
    if (transfer->owner.lease && bytes == 0)
        bytes = take_host_window(transfer, &offer, least, most);
    if (bytes == 0 && transfer->mode.on_host)
        bytes = take_spare_window(transfer, &offer);
    const uint64_t grain = bytes / slots >= GPMPI_COARSE_GRAIN ? GPMPI_COARSE_GRAIN : GPMPI_GRAIN;
    offer.chunk = bytes >= most ? transfer->block : bytes / slots / grain * grain;
    own_post(transfer)->offer = offer;
    transfer->owner.role = GPMPI_ROLE_DRAIN; /* of nothing, before the first fill */
    gpmpi_progress_mark(transfer->lane, &own_post(transfer)->owner, GPMPI_STEP_READY);
}

static void move_side(gpmpi_transfer *transfer, gpmpi_way way, uint64_t round)
{
    const gpmpi_side *side = &transfer->operands->side[way];
    const uint64_t chunk = transfer->chunk, from = round * chunk;
    gpmpi_place place = transfer->owner.window;
    if (!transfer->owner.windowed[way])
        return;
    if (way == GPMPI_IN)
        place.address += gpmpi_transfer_inbox(transfer, transfer->lane->rank) * chunk;
    for (uint32_t i = 0; i < side->blocks; i++, place.address += chunk) {
        const gpmpi_block block = gpmpi_side_block(side, i);
        (way == GPMPI_OUT ? gpmpi_mover_pack : gpmpi_mover_unpack)(
            &transfer->owner.mover, &block, from, gpmpi_clip(block.bytes, from, chunk), place);
    }
    gpmpi_mover_flush(&transfer->owner.mover);
}

static void stop(gpmpi_transfer *transfer)
{
    transfer->owner.role = GPMPI_ROLE_DONE;
    gpmpi_progress_finish(transfer->lane, &own_post(transfer)->owner, transfer->status,
                          transfer->refusal);
}

static void fill(gpmpi_transfer *transfer)
{
    move_side(transfer, GPMPI_OUT, transfer->owner.round);
    transfer->owner.role = GPMPI_ROLE_FILL;
}

/* On one stream the next fill can follow at once, and share the drain's turn on the GPU. */
static void drain(gpmpi_transfer *transfer)
{
    move_side(transfer, GPMPI_IN, transfer->owner.round++);
    transfer->owner.role = GPMPI_ROLE_DRAIN;
    if (transfer->owner.on_gpu && !gpmpi_transfer_last_round(transfer, transfer->owner.round - 1))
        fill(transfer);
}

void gpmpi_owner_step(gpmpi_transfer *transfer)
{
    const uint64_t round = transfer->owner.round;
    const gpmpi_status moved = gpmpi_mover_test(&transfer->owner.mover);
    if (moved == GPMPI_PENDING)
        return;
    if (moved != GPMPI_OK)
        transfer->status = moved;
    if (transfer->status != GPMPI_OK || transfer->refusal != GPMPI_WHY_NONE) {
        stop(transfer);
    } else if (transfer->owner.role == GPMPI_ROLE_FILL) {
        gpmpi_progress_mark(transfer->lane, &own_post(transfer)->owner, gpmpi_round_step(round));
        transfer->owner.role = GPMPI_ROLE_AWAIT;
    } else if (transfer->owner.role == GPMPI_ROLE_AWAIT) {
        if (gpmpi_transfer_await(transfer, true, gpmpi_round_step(round)) == GPMPI_OK)
            drain(transfer);
    } else if (round > 0 && gpmpi_transfer_last_round(transfer, round - 1)) {
        transfer->owner.role = GPMPI_ROLE_DONE;
    } else {
        fill(transfer);
    }
}

void gpmpi_owner_release(gpmpi_transfer *transfer)
{
    gpmpi_lease *lease = transfer->owner.lease;
    transfer->owner.lease = NULL;
    if (transfer->owner.pinned)
        gpmpi_arena_release_window(gpmpi_host.rank);
    transfer->owner.pinned = false;
    /* On a lane that has been given up, a launcher may yet write to the window. */
    if (!lease || gpmpi_lane_health(transfer->lane) != GPMPI_OK)
        return; /* NOLINT(clang-analyzer-unix.Malloc): the allocators' lists still hold it */
    gpmpi_scratch_put(&lease->scratch);
    if (lease->extent.bytes > 0)
        gpmpi_arena_give_window(&lease->extent);
    free(lease);
}
