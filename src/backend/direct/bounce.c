/* The role of a bounce buffer's owner. In each round it copies in the inputs that the launcher
 * cannot map, waits for the launcher, and copies the results out. */
#include <stdlib.h>

#include "backend/direct/roles.h"
#include "cuda/scratch.h"
#include "shm/arena.h"

/* This is on the heap so that gpmpi_bounce_release can leak it, if a launcher may still write to
 * the buffer. */
typedef struct gpmpi_bounce_memory {
    gpmpi_scratch scratch;
    gpmpi_extent
        extent; /* the part of this rank's host bounce buffer in use, if `bytes` is not 0 */
} gpmpi_bounce_memory;

/* A request that would get less than this of a bounce buffer, and needs more, waits its turn. */
#define FAIR_DEVICE_BYTES (8 * GPMPI_MIB)
#define FAIR_HOST_BYTES (2 * GPMPI_MIB)

/* How many bounce buffers this process's requests have taken and given back so far. */
static _Atomic uint64_t requests_taken, requests_given;

static gpmpi_slot *own_slot(const gpmpi_transfer *transfer)
{
    return gpmpi_team_slot(transfer->team, transfer->team->rank);
}

/* Returns whether every block that goes through the bounce buffer is on this rank's GPU. One stream
 * then orders all the copies. */
static bool bounced_on_gpu(const gpmpi_transfer *transfer)
{
    const gpmpi_operands *operands = transfer->operands;
    for (gpmpi_direction dir = GPMPI_DIR_SEND; dir <= GPMPI_DIR_RECV; dir++) {
        for (uint32_t i = 0; transfer->owner.bounced[dir] && i < operands->side[dir].blocks; i++) {
            const gpmpi_block block = gpmpi_side_block(&operands->side[dir], i);
            if (block.bytes > 0 &&
                (block.memory.gpu != operands->gpu || block.memory.kind == GPMPI_MEMORY_MIXED))
                return false;
        }
    }
    return operands->gpu != NULL;
}

static bool wants_device_bounce(const gpmpi_transfer *transfer)
{
    const gpmpi_team *team = transfer->team;
    const uint32_t first = transfer->launcher[0];
    if (!transfer->owner.on_gpu || transfer->mode.on_host ||
        (transfer->launchers == 1 &&
         gpmpi_team_slot(team, first)->vote.gpu != own_slot(transfer)->vote.gpu))
        return false;
    return transfer->operands->gpu->mps ||
           transfer->bytes >= transfer->thresholds->device_bounce_bytes ||
           transfer->launch.role != GPMPI_ROLE_DONE;
}

/* Each of the next three functions allocates a bounce buffer and fills in `bounce`. It returns the
 * buffer's size, or 0 if it got none. */

static uint64_t take_device_bounce(gpmpi_transfer *transfer, gpmpi_bounce_desc *bounce,
                                   uint64_t least, uint64_t most)
{
    gpmpi_scratch *scratch = &transfer->owner.memory->scratch;
    /* An executor needs scratch memory too, so leave half for it. */
    const uint64_t limit = transfer->mode.executor ? GPMPI_SCRATCH_BYTES / 2 : GPMPI_SCRATCH_BYTES;
    if (!gpmpi_scratch_get(scratch, transfer->operands->gpu, least, gpmpi_min(most, limit)))
        return 0;
    const bool private = transfer->launchers == 1 && transfer->launch.role != GPMPI_ROLE_DONE;
    if (!private && !gpmpi_transfer_export_own(transfer, scratch->address, &bounce->ref)) {
        gpmpi_scratch_put(scratch);
        return 0;
    }
    bounce->address = scratch->address;
    transfer->owner.bounce = (gpmpi_packed_address){scratch->address, true};
    return scratch->extent.bytes;
}

static uint64_t take_host_bounce(gpmpi_transfer *transfer, gpmpi_bounce_desc *bounce,
                                 uint64_t least, uint64_t most)
{
    gpmpi_gpu *gpu = transfer->operands->gpu;
    bounce->offset = gpmpi_arena_take_bounce(&transfer->owner.memory->extent, least, most);
    if (bounce->offset == 0)
        return 0;
    transfer->owner.pinned = gpu && gpmpi_arena_pin_bounce(gpmpi_host.rank, gpu);
    transfer->owner.bounce = (gpmpi_packed_address){gpmpi_address(gpmpi_host.base + bounce->offset),
                                                    transfer->owner.pinned};
    return transfer->owner.memory->extent.bytes;
}

static uint64_t take_spare_bounce(gpmpi_transfer *transfer, gpmpi_bounce_desc *bounce)
{
    const gpmpi_team *team = transfer->team;
    const char *spare = team->spares + team->rank * team->spare_bytes;
    bounce->offset = (uint64_t)(spare - gpmpi_host.base);
    transfer->owner.bounce = (gpmpi_packed_address){gpmpi_address(spare), false};
    return team->spare_bytes;
}

/* Takes a bounce buffer and publishes its descriptor. With `or_wait`, it returns false and
 * publishes nothing unless it gets a fair amount of the memory that it prefers. */
static bool take_bounce(gpmpi_transfer *transfer, bool or_wait)
{
    const uint32_t rank = transfer->team->rank;
    const gpmpi_side *side = transfer->operands->side;
    gpmpi_bounce_desc bounce = {0};
    uint64_t slots = 1, bytes = 0;
    for (gpmpi_direction dir = GPMPI_DIR_SEND; dir <= GPMPI_DIR_RECV; dir++) {
        transfer->owner.bounced[dir] = gpmpi_transfer_bounced(transfer, rank, dir);
        if (transfer->owner.bounced[dir])
            slots = gpmpi_max(
                slots,
                side[dir].blocks +
                    (dir == GPMPI_DIR_RECV ? gpmpi_transfer_receive_offset(transfer, rank) : 0));
    }
    const uint64_t most = slots * transfer->block;
    uint64_t least = gpmpi_min(most, slots * 16 * GPMPI_COARSE_GRAIN);
    transfer->owner.on_gpu = bounced_on_gpu(transfer);
    transfer->owner.memory = calloc(1, sizeof(gpmpi_bounce_memory));
    const bool on_device = wants_device_bounce(transfer);
    if (or_wait)
        least = gpmpi_max(least, gpmpi_min(most, on_device ? FAIR_DEVICE_BYTES : FAIR_HOST_BYTES));
    if (transfer->owner.memory && on_device)
        bytes = take_device_bounce(transfer, &bounce, least, most);
    if (transfer->owner.memory && bytes == 0 && !(on_device && or_wait))
        bytes = take_host_bounce(transfer, &bounce, least, most);
    if (bytes == 0 && or_wait) {
        free(transfer->owner.memory);
        transfer->owner.memory = NULL;
        return false;
    }
    if (bytes == 0 && transfer->mode.on_host)
        bytes = take_spare_bounce(transfer, &bounce);
    const uint64_t grain = bytes / slots >= GPMPI_COARSE_GRAIN ? GPMPI_COARSE_GRAIN : GPMPI_GRAIN;
    bounce.chunk = bytes >= most ? transfer->block : bytes / slots / grain * grain;
    own_slot(transfer)->bounce = bounce;
    /* Start as if a drain had just finished, so that the first step fills the buffer. */
    transfer->owner.role = GPMPI_ROLE_DRAIN;
    gpmpi_stage_flag_set(transfer->team, &own_slot(transfer)->owner, GPMPI_STEP_READY);
    return true;
}

/* A blocking call can still go to another backend if memory is short. NCCL's requests run in an
 * order of their own, so none may wait for another. */
void gpmpi_bounce_begin(gpmpi_transfer *transfer)
{
    transfer->owner.waits = transfer->operands->form != GPMPI_BLOCKING && !transfer->mode.executor;
    if (!transfer->owner.waits)
        (void)take_bounce(transfer, false);
}

static bool earlier_owners_are_ready(const gpmpi_transfer *transfer)
{
    gpmpi_team *team = transfer->team;
    for (uint32_t rank = 0; rank < team->size; rank++) {
        if (team->host_rank[rank] < gpmpi_host.rank && gpmpi_transfer_has_bounce(transfer, rank) &&
            gpmpi_stage_flag_step(team, &gpmpi_team_slot(team, rank)->owner) < GPMPI_STEP_READY) {
            team->awaited = (int32_t)rank;
            return false;
        }
    }
    return true;
}

/* Requests wait only for requests, which all ranks have started and which end without the program.
 * Their owners take bounce buffers in the order of their ranks on the host. So no two requests can
 * each hold what the other waits for. */
bool gpmpi_bounce_await_memory(gpmpi_transfer *transfer)
{
    const uint64_t given = atomic_load(&requests_given);
    if (transfer->owner.tried_at == given + 1 || !earlier_owners_are_ready(transfer))
        return false;
    if (!take_bounce(transfer, atomic_load(&requests_taken) != given)) {
        transfer->owner.tried_at = given + 1;
        return false;
    }
    atomic_fetch_add(&requests_taken, 1);
    transfer->owner.waits = false;
    transfer->owner.counted = true;
    return true;
}

static void copy_side(gpmpi_transfer *transfer, gpmpi_direction dir, uint64_t round)
{
    const gpmpi_side *side = &transfer->operands->side[dir];
    const uint64_t chunk = transfer->chunk, from = round * chunk;
    gpmpi_packed_address place = transfer->owner.bounce;
    if (!transfer->owner.bounced[dir])
        return;
    if (dir == GPMPI_DIR_RECV)
        place.address += gpmpi_transfer_receive_offset(transfer, transfer->team->rank) * chunk;
    for (uint32_t i = 0; i < side->blocks; i++, place.address += chunk) {
        const gpmpi_block block = gpmpi_side_block(side, i);
        (dir == GPMPI_DIR_SEND ? gpmpi_copier_pack : gpmpi_copier_unpack)(
            &transfer->owner.copier, &block, from, gpmpi_clip(block.bytes, from, chunk), place);
    }
    gpmpi_copier_flush(&transfer->owner.copier);
}

static void stop(gpmpi_transfer *transfer)
{
    transfer->owner.role = GPMPI_ROLE_DONE;
    gpmpi_stage_flag_finish(transfer->team, &own_slot(transfer)->owner, transfer->status,
                            transfer->refusal);
}

static void fill(gpmpi_transfer *transfer)
{
    copy_side(transfer, GPMPI_DIR_SEND, transfer->owner.round);
    transfer->owner.role = GPMPI_ROLE_FILL;
}

/* If one stream orders all the copies, the next fill can be queued right behind the drain. Both
 * then run in one time slice of the GPU. */
static void drain(gpmpi_transfer *transfer)
{
    copy_side(transfer, GPMPI_DIR_RECV, transfer->owner.round++);
    transfer->owner.role = GPMPI_ROLE_DRAIN;
    if (transfer->owner.on_gpu && !gpmpi_transfer_last_round(transfer, transfer->owner.round - 1))
        fill(transfer);
}

void gpmpi_bounce_step(gpmpi_transfer *transfer)
{
    const uint64_t round = transfer->owner.round;
    const gpmpi_status copied = gpmpi_copier_test(&transfer->owner.copier);
    if (copied == GPMPI_PENDING)
        return;
    if (copied != GPMPI_OK)
        transfer->status = copied;
    if (transfer->status != GPMPI_OK || transfer->refusal != GPMPI_WHY_NONE) {
        stop(transfer);
    } else if (transfer->owner.role == GPMPI_ROLE_FILL) {
        gpmpi_stage_flag_set(transfer->team, &own_slot(transfer)->owner, gpmpi_round_step(round));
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

static void give_back(gpmpi_transfer *transfer)
{
    gpmpi_bounce_memory *memory = transfer->owner.memory;
    transfer->owner.memory = NULL;
    if (transfer->owner.pinned)
        gpmpi_arena_release_bounce(gpmpi_host.rank);
    transfer->owner.pinned = false;
    /* If the team has been abandoned, a launcher may still write to the bounce buffer, so it must
     * never be reused. */
    if (!memory || gpmpi_team_status(transfer->team) != GPMPI_OK)
        return; /* NOLINT(clang-analyzer-unix.Malloc): the allocators' lists still hold it */
    gpmpi_scratch_put(&memory->scratch);
    if (memory->extent.bytes > 0)
        gpmpi_arena_give_bounce(&memory->extent);
    free(memory);
}

void gpmpi_bounce_release(gpmpi_transfer *transfer)
{
    give_back(transfer);
    if (transfer->owner.counted)
        atomic_fetch_add(&requests_given, 1);
    transfer->owner.counted = false;
}
