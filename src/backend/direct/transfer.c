/* Runs a transfer: picks the launchers, decides which sides need bounce buffers, and detects the
 * end. */
#include <stdlib.h>

#include "backend/direct/roles.h"
#include "shm/arena.h"
#include "util/clock.h"

static void destroy_part(gpmpi_comm_part *part)
{
    gpmpi_transfer_destroy((gpmpi_transfer *)part);
}

gpmpi_transfer *gpmpi_transfer_create(gpmpi_team *team)
{
    gpmpi_transfer *transfer = calloc(1, sizeof *transfer);
    /* One export for each block of both sides, one for each block's table of runs, and one for the
     * bounce buffer. */
    uint16_t *exports = calloc(4 * (size_t)team->capacity + 1, sizeof *exports);
    if (!transfer || !exports) {
        free(transfer);
        free(exports);
        return NULL;
    }
    transfer->part.destroy = destroy_part;
    transfer->team = team;
    transfer->exports = exports;
    return transfer;
}

void gpmpi_transfer_destroy(gpmpi_transfer *transfer)
{
    if (!transfer)
        return;
    free(transfer->exports);
    free(transfer->peers);
    free(transfer->addresses);
    free(transfer->imports);
    free(transfer->pinned);
    free(transfer);
}

static const gpmpi_vote *vote_of(const gpmpi_transfer *transfer, uint32_t rank)
{
    return &gpmpi_team_slot(transfer->team, rank)->vote;
}

static bool can_launch(const gpmpi_transfer *transfer, uint32_t rank)
{
    return (vote_of(transfer, rank)->traits & (GPMPI_HAS_DEVICE | GPMPI_HAS_BUSY_GPU)) ==
           GPMPI_HAS_DEVICE;
}

/* Returns whether the votes show a GPU on which every rank is too busy to load the kernels. */
static bool lacks_launcher(const gpmpi_transfer *transfer, const gpmpi_vote_result *result)
{
    const uint32_t ranks = result->traits & GPMPI_HAS_BUSY_GPU ? transfer->team->size : 0;
    for (uint32_t rank = 0; rank < ranks; rank++) {
        bool served = !(vote_of(transfer, rank)->traits & GPMPI_HAS_BUSY_GPU);
        for (uint32_t other = 0; other < ranks && !served; other++)
            served = can_launch(transfer, other) &&
                     vote_of(transfer, other)->gpu == vote_of(transfer, rank)->gpu;
        if (!served)
            return true;
    }
    return false;
}

static bool is_late(const gpmpi_transfer *transfer, uint32_t rank, uint32_t after)
{
    return vote_of(transfer, rank)->arrived_ns >=
           vote_of(transfer, after)->arrived_ns + transfer->thresholds->late_ns;
}

/* Returns the rank that last launched on the GPU, for any team. Under MPS there are no context
 * switches, so it returns this team's last launcher, which already has the mappings. */
static uint32_t find_previous(const gpmpi_transfer *transfer)
{
    const gpmpi_vote *last = vote_of(transfer, transfer->team->last_launcher);
    if (!last->launched_last && !(last->traits & GPMPI_HAS_MPS))
        for (uint32_t rank = 0; rank < transfer->team->size; rank++)
            if (vote_of(transfer, rank)->launched_last)
                return rank;
    return transfer->team->last_launcher;
}

/* Picks the rank whose context probably ran last on the GPU, since it can launch without a context
 * switch. That is the previous launcher, unless another rank has arrived late (see
 * GPMPI_LATE_NS). */
static uint32_t pick_launcher(gpmpi_transfer *transfer)
{
    const uint32_t previous = find_previous(transfer);
    const bool able = can_launch(transfer, previous);
    uint32_t latest = previous, late = 0, early = 0;
    for (uint32_t rank = 0; rank < transfer->team->size; rank++) {
        if (!can_launch(transfer, rank))
            continue;
        if (!can_launch(transfer, latest) ||
            vote_of(transfer, rank)->arrived_ns > vote_of(transfer, latest)->arrived_ns)
            latest = rank;
        late += is_late(transfer, rank, previous);
        early += is_late(transfer, previous, rank);
    }
    if ((vote_of(transfer, previous)->traits & GPMPI_HAS_MPS) &&
        transfer->operands->form == GPMPI_BLOCKING)
        late = early = 0;
    const bool stays =
        able && late <= (transfer->team->streak >= transfer->thresholds->steady_calls ? 1U : 0U);
    transfer->team->last_launcher = stays ? previous : latest;
    transfer->team->streak =
        able && late + early == 0
            ? (uint32_t)gpmpi_min(transfer->team->streak + 1, transfer->thresholds->steady_calls)
            : 0;
    return transfer->team->last_launcher;
}

/* Picks the lowest rank that can launch on each GPU. */
static void pick_launchers(gpmpi_transfer *transfer)
{
    for (uint32_t rank = 0; rank < transfer->team->size; rank++) {
        bool known = !can_launch(transfer, rank);
        for (uint32_t i = 0; i < transfer->launchers; i++)
            known |= vote_of(transfer, transfer->launcher[i])->gpu == vote_of(transfer, rank)->gpu;
        if (!known)
            transfer->launcher[transfer->launchers++] = (uint8_t)rank;
    }
}

uint32_t gpmpi_transfer_launcher_of(const gpmpi_transfer *transfer, uint32_t rank)
{
    for (uint32_t i = 1; i < transfer->launchers; i++)
        if (vote_of(transfer, transfer->launcher[i])->gpu == vote_of(transfer, rank)->gpu)
            return i;
    return 0;
}

bool gpmpi_transfer_bounced(const gpmpi_transfer *transfer, uint32_t rank, gpmpi_direction dir)
{
    const gpmpi_vote *vote = vote_of(transfer, rank);
    const bool alone = transfer->launchers == 1;
    if (transfer->mode.on_host || vote->reach[dir] == GPMPI_REACH_NONE)
        return true;
    /* The result of an in-place reduce-scatter overlaps its inputs. Only the kernels of a single
     * launcher can be ordered so that this is safe. */
    if (dir == GPMPI_DIR_RECV &&
        transfer->operands->coll->pattern == GPMPI_PATTERN_REDUCE_SCATTER &&
        (vote->traits & GPMPI_HAS_IN_PLACE) && (!alone || transfer->mode.executor))
        return true;
    if (alone && rank == transfer->launcher[0])
        return false;
    return vote->reach[dir] == GPMPI_REACH_OWNER;
}

bool gpmpi_transfer_has_bounce(const gpmpi_transfer *transfer, uint32_t rank)
{
    return gpmpi_transfer_bounced(transfer, rank, GPMPI_DIR_SEND) ||
           gpmpi_transfer_bounced(transfer, rank, GPMPI_DIR_RECV);
}

bool gpmpi_transfer_launches_alone(const gpmpi_transfer *transfer, uint32_t rank)
{
    return transfer->launchers == 1 && transfer->launcher[0] == rank &&
           !gpmpi_transfer_has_bounce(transfer, rank);
}

/* A reduction with one block on each side can work in place, so its two sides share one chunk of
 * the bounce buffer. */
uint64_t gpmpi_transfer_receive_offset(const gpmpi_transfer *transfer, uint32_t rank)
{
    const gpmpi_collective *coll = transfer->operands->coll;
    if (!gpmpi_transfer_bounced(transfer, rank, GPMPI_DIR_SEND) ||
        (gpmpi_coll_reduces(coll) && coll->pattern != GPMPI_PATTERN_REDUCE_SCATTER))
        return 0;
    return gpmpi_team_buffers(transfer->team, rank)->side[GPMPI_DIR_SEND].blocks;
}

void gpmpi_transfer_begin(gpmpi_transfer *transfer, const gpmpi_vote_result *result,
                          gpmpi_mode mode)
{
    gpmpi_team *team = transfer->team;
    transfer->mode = mode;
    transfer->in_place = (result->traits & GPMPI_HAS_IN_PLACE) != 0;
    transfer->bytes = result->bytes;
    transfer->chunk = transfer->block = gpmpi_max(result->block, 1);
    const bool by_kernels = !mode.executor && !mode.on_host;
    if (by_kernels && lacks_launcher(transfer, result))
        transfer->refusal = GPMPI_WHY_GPU_BUSY;
    transfer->many_gpus = by_kernels && result->least_gpu < result->greatest_gpu;
    if (transfer->many_gpus && transfer->refusal == GPMPI_WHY_NONE &&
        result->bytes > transfer->thresholds->one_launcher_bytes / team->size)
        pick_launchers(transfer);
    else
        transfer->launcher[transfer->launchers++] =
            (uint8_t)(mode.executor ? mode.leader : pick_launcher(transfer));
    for (uint32_t i = 0; i < transfer->launchers; i++) {
        if (transfer->launcher[i] == team->rank) {
            transfer->slice = i;
            transfer->launch.role = GPMPI_ROLE_AWAIT;
        }
    }
    team->has_launched = transfer->launch.role != GPMPI_ROLE_DONE;
    for (uint32_t rank = 0; rank < team->size && !transfer->any_bounce; rank++)
        transfer->any_bounce = gpmpi_transfer_has_bounce(transfer, rank);
    if (transfer->any_bounce && gpmpi_transfer_has_bounce(transfer, team->rank))
        gpmpi_bounce_begin(transfer);
}

gpmpi_status gpmpi_transfer_await(gpmpi_transfer *transfer, bool launchers, uint64_t step)
{
    gpmpi_team *team = transfer->team;
    const uint32_t count =
        launchers ? transfer->launchers : (transfer->any_bounce ? team->size : 0);
    gpmpi_status outcome = GPMPI_OK;
    for (uint32_t i = 0; i < count; i++) {
        const uint32_t rank = launchers ? transfer->launcher[i] : i;
        if (!launchers && !gpmpi_transfer_has_bounce(transfer, rank))
            continue;
        const gpmpi_slot *slot = gpmpi_team_slot(team, rank);
        const gpmpi_stage_flag *progress = launchers ? &slot->launcher : &slot->owner;
        const uint32_t reached = gpmpi_stage_flag_step(team, progress);
        if (reached < step) {
            team->awaited = rank == team->rank ? team->awaited : (int32_t)rank;
            return GPMPI_PENDING;
        }
        if (reached != GPMPI_STEP_LAST ||
            (progress->status == GPMPI_OK && progress->refusal == GPMPI_WHY_NONE))
            continue;
        if (progress->status != GPMPI_OK && transfer->status == GPMPI_OK)
            transfer->status = GPMPI_ERR_PEER;
        if (progress->refusal != GPMPI_WHY_NONE)
            transfer->refusal = (gpmpi_reason)progress->refusal;
        outcome = GPMPI_ERR_PEER;
        /* At the last step, check every rank: all must have stopped, and every rank must see the
         * same outcome. */
        if (step != GPMPI_STEP_LAST)
            break;
    }
    return outcome;
}

/* Lowers `chunk` to what every owner's bounce buffer holds. Returns false until all owners have
 * published their descriptors. A descriptor stays valid after its owner has stopped. */
static bool read_bounce_descs(gpmpi_transfer *transfer)
{
    gpmpi_team *team = transfer->team;
    for (uint32_t rank = 0; transfer->any_bounce && rank < team->size; rank++) {
        const gpmpi_slot *slot = gpmpi_team_slot(team, rank);
        if (!gpmpi_transfer_has_bounce(transfer, rank))
            continue;
        if (gpmpi_stage_flag_step(team, &slot->owner) < GPMPI_STEP_READY) {
            team->awaited = (int32_t)rank;
            return false;
        }
        if (slot->bounce.chunk == 0)
            transfer->refusal = GPMPI_WHY_NO_RESOURCES;
        else
            transfer->chunk = gpmpi_min(transfer->chunk, slot->bounce.chunk);
    }
    return true;
}

bool gpmpi_transfer_set_up(gpmpi_transfer *transfer)
{
    const bool launches = transfer->launch.role != GPMPI_ROLE_DONE;
    if (transfer->set_up)
        return true;
    if (transfer->owner.waits && !gpmpi_bounce_await_memory(transfer))
        return false;
    if ((launches || transfer->owner.role != GPMPI_ROLE_DONE) && !read_bounce_descs(transfer))
        return false;
    if (launches && transfer->refusal == GPMPI_WHY_NONE)
        transfer->refusal = gpmpi_launcher_map(transfer, true);
    transfer->set_up = true;
    return true;
}

bool gpmpi_transfer_launch_after(gpmpi_transfer *transfer, CUevent event)
{
    if (transfer->refusal != GPMPI_WHY_NONE ||
        gpmpi_launcher_map(transfer, false) != GPMPI_WHY_NONE) {
        gpmpi_launcher_unmap(transfer);
        return false;
    }
    transfer->set_up = true;
    transfer->stream_kind = GPMPI_STREAM_EVENT;
    transfer->after = event;
    return true;
}

static bool has_succeeded(const gpmpi_transfer *transfer, uint32_t launcher)
{
    const gpmpi_team *team = transfer->team;
    const gpmpi_slot *slot = gpmpi_team_slot(team, launcher);
    const uint32_t step = gpmpi_stage_flag_step(team, &slot->launcher);
    if (step == GPMPI_STEP_LAST)
        return slot->launcher.status == GPMPI_OK && slot->launcher.refusal == GPMPI_WHY_NONE;
    return step == GPMPI_STEP_READY &&
           gpmpi_launch_test(
               gpmpi_launch_flag(gpmpi_arena_completion_flag(team->host_rank[launcher]),
                                 (gpmpi_stream_kind)slot->stream_kind),
               slot->launch_id);
}

static uint32_t count_unfinished(const gpmpi_transfer *transfer)
{
    uint32_t count = 0;
    for (uint32_t i = 0; i < transfer->launchers; i++)
        count += !has_succeeded(transfer, transfer->launcher[i]);
    return count;
}

gpmpi_status gpmpi_transfer_step(gpmpi_transfer *transfer)
{
    /* A launcher must have stopped first, since it has mappings to release. */
    if (gpmpi_transfer_shares_flag(transfer) && transfer->launch.role == GPMPI_ROLE_DONE) {
        const uint32_t unfinished = count_unfinished(transfer);
        if (unfinished == 0)
            return GPMPI_OK;
        if (unfinished > 1) /* a single one tends to finish sooner than the query would */
            gpmpi_launcher_query_while_waiting(transfer);
    }
    const gpmpi_status health = gpmpi_team_status(transfer->team);
    transfer->team->awaited = -1;
    if (health != GPMPI_OK)
        transfer->status = health;
    else if (!gpmpi_transfer_set_up(transfer))
        return GPMPI_PENDING;
    if (transfer->owner.role != GPMPI_ROLE_DONE)
        gpmpi_bounce_step(transfer);
    if (transfer->launch.role != GPMPI_ROLE_DONE)
        gpmpi_launcher_step(transfer);
    if (transfer->owner.role != GPMPI_ROLE_DONE || transfer->launch.role != GPMPI_ROLE_DONE ||
        (health == GPMPI_OK &&
         gpmpi_transfer_await(transfer, true, GPMPI_STEP_LAST) == GPMPI_PENDING))
        return GPMPI_PENDING;
    /* An owner may fail before it sees a refusal. It must still go on to the next backend with the
     * other ranks, so the refusal takes precedence. */
    return health == GPMPI_OK && transfer->refusal != GPMPI_WHY_NONE ? GPMPI_OK : transfer->status;
}

void gpmpi_transfer_end(gpmpi_transfer *transfer)
{
    if (transfer->any_bounce)
        gpmpi_bounce_release(transfer);
    while (transfer->export_count > 0)
        gpmpi_export_release(transfer->exports[--transfer->export_count]);
}

uint64_t gpmpi_transfer_piece(const gpmpi_transfer *transfer, uint32_t rank, gpmpi_direction dir,
                              uint32_t block, uint64_t from, gpmpi_view *view)
{
    const gpmpi_peer_buffer *peer = &transfer->peers[rank][dir];
    const uint64_t bytes = gpmpi_clip(gpmpi_peer_buffer_bytes(peer, block), from, transfer->chunk);
    const size_t desc = peer->side.regular ? 0 : block;
    if (bytes == 0 || peer->bounce) {
        *view =
            (gpmpi_view){.address = peer->bounce + (peer->first_slot + block) * transfer->chunk};
        return bytes;
    }
    *view = (gpmpi_view){peer->addresses[2 * desc] +
                             (peer->side.regular ? (uint64_t)peer->side.stride * block : 0),
                         from, NULL, 0};
    if (peer->blocks[desc].shaped) {
        view->shape = &peer->shapes[desc].shape;
        view->table = peer->addresses[2 * desc + 1];
    }
    return bytes;
}
