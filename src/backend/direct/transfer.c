/* A transfer's life: who launches, which sides need windows, and when it is over. */
#include <stdlib.h>

#include "backend/direct/roles.h"
#include "core/arena.h"
#include "util/clock.h"

/* Handing the GPU from one process to the next takes twice this. So a rank that arrives this much
 * after the last launcher has most likely been computing, and its context is the one that is
 * loaded. */
#define LATE_NS (70 * GPMPI_US)

/* After this many calls with nobody late, one late rank has more likely lost its core for a
 * moment. */
#define STEADY_CALLS 32

#define GIVE_WAY_NS (2 * GPMPI_US)

gpmpi_transfer *gpmpi_transfer_create(gpmpi_lane *lane)
{
    gpmpi_transfer *transfer = calloc(1, sizeof *transfer);
    uint16_t *exports =
        calloc(4 * (size_t)lane->capacity + 1, sizeof *exports); /* blocks, tables, window */
    if (!transfer || !exports) {
        free(transfer);
        free(exports);
        return NULL;
    }
    transfer->lane = lane;
    transfer->exports = exports;
    return transfer;
}

void gpmpi_transfer_destroy(gpmpi_transfer *transfer)
{
    if (!transfer)
        return;
    free(transfer->exports);
    free(transfer->parties);
    free(transfer->addresses);
    free(transfer->imports);
    free(transfer->pinned);
    free(transfer);
}

static const gpmpi_ballot *ballot_of(const gpmpi_transfer *transfer, uint32_t rank)
{
    return &gpmpi_lane_post(transfer->lane, rank)->ballot;
}

static bool can_launch(const gpmpi_transfer *transfer, uint32_t rank)
{
    return (ballot_of(transfer, rank)->traits & GPMPI_HAS_DEVICE) != 0;
}

static bool is_late(const gpmpi_transfer *transfer, uint32_t rank, uint32_t after)
{
    return ballot_of(transfer, rank)->arrived_ns >=
           ballot_of(transfer, after)->arrived_ns + LATE_NS;
}

/* Under MPS any rank will do, and the lane's own has the mappings. */
static uint32_t find_previous(const gpmpi_transfer *transfer)
{
    const gpmpi_ballot *last = ballot_of(transfer, transfer->last_launcher);
    if (!last->tenant && !(last->traits & GPMPI_HAS_MPS))
        for (uint32_t rank = 0; rank < transfer->lane->size; rank++)
            if (ballot_of(transfer, rank)->tenant)
                return rank;
    return transfer->last_launcher;
}

/* The rank whose context ran last. */
static uint32_t pick_launcher(gpmpi_transfer *transfer)
{
    const uint32_t previous = find_previous(transfer);
    const bool able = can_launch(transfer, previous);
    uint32_t latest = previous, late = 0, early = 0;
    for (uint32_t rank = 0; rank < transfer->lane->size; rank++) {
        if (!can_launch(transfer, rank))
            continue;
        if (!can_launch(transfer, latest) ||
            ballot_of(transfer, rank)->arrived_ns > ballot_of(transfer, latest)->arrived_ns)
            latest = rank;
        late += is_late(transfer, rank, previous);
        early += is_late(transfer, previous, rank);
    }
    if ((ballot_of(transfer, previous)->traits & GPMPI_HAS_MPS) &&
        transfer->operands->form == GPMPI_BLOCKING)
        late = early = 0;
    const bool stays = able && late <= (transfer->streak >= STEADY_CALLS ? 1U : 0U);
    transfer->last_launcher = stays ? previous : latest;
    transfer->streak =
        able && late + early == 0 ? (uint32_t)gpmpi_min(transfer->streak + 1, STEADY_CALLS) : 0;
    return transfer->last_launcher;
}

/* Polling a post takes its cache line from the rank that is about to write it. A bystander has the
 * whole launch to catch up. */
void gpmpi_transfer_give_way(const gpmpi_transfer *transfer, const gpmpi_ballot *ballot)
{
    if (transfer->lane->size > 2 && transfer->lane->rank != transfer->last_launcher &&
        ballot->reach[GPMPI_OUT] == GPMPI_REACH_ALL && ballot->reach[GPMPI_IN] == GPMPI_REACH_ALL)
        gpmpi_wait_spin_until(ballot->arrived_ns + GIVE_WAY_NS);
}

/* The lowest rank on each GPU. */
static void pick_launchers(gpmpi_transfer *transfer)
{
    for (uint32_t rank = 0; rank < transfer->lane->size; rank++) {
        bool known = !can_launch(transfer, rank);
        for (uint32_t i = 0; i < transfer->launchers; i++)
            known |=
                ballot_of(transfer, transfer->launcher[i])->gpu == ballot_of(transfer, rank)->gpu;
        if (!known)
            transfer->launcher[transfer->launchers++] = rank;
    }
}

bool gpmpi_transfer_windowed(const gpmpi_transfer *transfer, uint32_t rank, gpmpi_way way)
{
    const gpmpi_ballot *ballot = ballot_of(transfer, rank);
    const bool alone = transfer->launchers == 1;
    if (transfer->mode.on_host || ballot->reach[way] == GPMPI_REACH_NONE)
        return true;
    /* Only one launcher's own kernels can be ordered around the overlap. */
    if (way == GPMPI_IN && transfer->operands->row->flow == GPMPI_FLOW_REDUCE_SCATTER &&
        (ballot->traits & GPMPI_HAS_IN_PLACE) && (!alone || transfer->mode.executor))
        return true;
    if (alone && rank == transfer->launcher[0])
        return false;
    return ballot->reach[way] == GPMPI_REACH_OWNER ||
           (alone && can_launch(transfer, rank) &&
            ballot->gpu != ballot_of(transfer, transfer->launcher[0])->gpu);
}

static bool has_window(const gpmpi_transfer *transfer, uint32_t rank)
{
    return gpmpi_transfer_windowed(transfer, rank, GPMPI_OUT) ||
           gpmpi_transfer_windowed(transfer, rank, GPMPI_IN);
}

bool gpmpi_transfer_rests_on(const gpmpi_transfer *transfer, uint32_t rank)
{
    return transfer->launchers == 1 && transfer->launcher[0] == rank && !has_window(transfer, rank);
}

/* A fold of single blocks works in place, so both sides use one chunk. */
uint64_t gpmpi_transfer_inbox(const gpmpi_transfer *transfer, uint32_t rank)
{
    const gpmpi_row *row = transfer->operands->row;
    if (!gpmpi_transfer_windowed(transfer, rank, GPMPI_OUT) ||
        (gpmpi_row_folds(row) && row->flow != GPMPI_FLOW_REDUCE_SCATTER))
        return 0;
    return gpmpi_lane_body(transfer->lane, rank)->side[GPMPI_OUT].blocks;
}

void gpmpi_transfer_begin(gpmpi_transfer *transfer, const gpmpi_tally *tally, gpmpi_mode mode)
{
    const gpmpi_lane *lane = transfer->lane;
    transfer->mode = mode;
    transfer->in_place = (tally->traits & GPMPI_HAS_IN_PLACE) != 0;
    transfer->bytes = tally->bytes;
    transfer->chunk = transfer->block = gpmpi_max(tally->block, 1);
    /* A nonblocking call must finish even without peer access, so one GPU serves it. */
    if (!mode.executor && !mode.on_host && tally->least_gpu < tally->greatest_gpu &&
        transfer->operands->form == GPMPI_BLOCKING)
        pick_launchers(transfer);
    else
        transfer->launcher[transfer->launchers++] =
            mode.executor ? mode.leader : pick_launcher(transfer);
    for (uint32_t i = 0; i < transfer->launchers; i++) {
        if (transfer->launcher[i] == lane->rank) {
            transfer->slice = i;
            transfer->launch.role = GPMPI_ROLE_AWAIT;
        }
    }
    for (uint32_t rank = 0; rank < lane->size && !transfer->any_window; rank++)
        transfer->any_window = has_window(transfer, rank);
    if (transfer->any_window && has_window(transfer, lane->rank))
        gpmpi_owner_offer(transfer);
}

gpmpi_status gpmpi_transfer_await(gpmpi_transfer *transfer, bool launchers, uint64_t step)
{
    gpmpi_lane *lane = transfer->lane;
    const uint32_t count =
        launchers ? transfer->launchers : (transfer->any_window ? lane->size : 0);
    gpmpi_status outcome = GPMPI_OK;
    for (uint32_t i = 0; i < count; i++) {
        const uint32_t rank = launchers ? transfer->launcher[i] : i;
        if (!launchers && !has_window(transfer, rank))
            continue;
        const gpmpi_post *post = gpmpi_lane_post(lane, rank);
        const gpmpi_progress *progress = launchers ? &post->launcher : &post->owner;
        const uint32_t reached = gpmpi_progress_step(lane, progress);
        if (reached < step) {
            lane->awaited = rank == lane->rank ? lane->awaited : (int32_t)rank;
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
        if (step != GPMPI_STEP_LAST) /* at the end, all must have stopped, and all hear the same */
            break;
    }
    return outcome;
}

/* An owner that has already stopped has still made its offer. */
static bool read_offers(gpmpi_transfer *transfer)
{
    gpmpi_lane *lane = transfer->lane;
    for (uint32_t rank = 0; transfer->any_window && rank < lane->size; rank++) {
        const gpmpi_post *post = gpmpi_lane_post(lane, rank);
        if (!has_window(transfer, rank))
            continue;
        if (gpmpi_progress_step(lane, &post->owner) < GPMPI_STEP_READY) {
            lane->awaited = (int32_t)rank;
            return false;
        }
        if (post->offer.chunk == 0)
            transfer->refusal = GPMPI_WHY_NO_RESOURCES;
        else
            transfer->chunk = gpmpi_min(transfer->chunk, post->offer.chunk);
    }
    return true;
}

bool gpmpi_transfer_set_up(gpmpi_transfer *transfer)
{
    const bool launches = transfer->launch.role != GPMPI_ROLE_DONE;
    if (transfer->set_up)
        return true;
    if ((launches || transfer->owner.role != GPMPI_ROLE_DONE) && !read_offers(transfer))
        return false;
    if (launches && transfer->refusal == GPMPI_WHY_NONE)
        transfer->refusal = gpmpi_launcher_map(transfer);
    transfer->set_up = true;
    return true;
}

static bool bell_has_rung(const gpmpi_transfer *transfer)
{
    const gpmpi_lane *lane = transfer->lane;
    const uint32_t launcher = transfer->launcher[0];
    const gpmpi_post *post = gpmpi_lane_post(lane, launcher);
    return gpmpi_transfer_may_ring(transfer) && launcher != lane->rank &&
           gpmpi_progress_step(lane, &post->launcher) == GPMPI_STEP_READY &&
           gpmpi_launch_test(
               gpmpi_launch_flag(gpmpi_arena_bell(lane->host_rank[launcher]), transfer->unfenced),
               post->ticket);
}

gpmpi_status gpmpi_transfer_step(gpmpi_transfer *transfer)
{
    if (bell_has_rung(transfer))
        return GPMPI_OK;
    const gpmpi_status health = gpmpi_lane_health(transfer->lane);
    transfer->lane->awaited = -1;
    if (health != GPMPI_OK)
        transfer->status = health;
    else if (!gpmpi_transfer_set_up(transfer))
        return GPMPI_PENDING;
    if (transfer->owner.role != GPMPI_ROLE_DONE)
        gpmpi_owner_step(transfer);
    if (transfer->launch.role != GPMPI_ROLE_DONE)
        gpmpi_launcher_step(transfer);
    if (transfer->owner.role != GPMPI_ROLE_DONE || transfer->launch.role != GPMPI_ROLE_DONE ||
        (health == GPMPI_OK &&
         gpmpi_transfer_await(transfer, true, GPMPI_STEP_LAST) == GPMPI_PENDING))
        return GPMPI_PENDING;
    /* An owner may fail before it hears of a refusal, and must still follow the others. */
    return health == GPMPI_OK && transfer->refusal != GPMPI_WHY_NONE ? GPMPI_OK : transfer->status;
}

void gpmpi_transfer_end(gpmpi_transfer *transfer)
{
    if (transfer->any_window)
        gpmpi_owner_release(transfer);
    while (transfer->export_count > 0)
        gpmpi_export_release(transfer->exports[--transfer->export_count]);
}

gpmpi_party gpmpi_party_posted(const gpmpi_lane *lane, uint32_t rank, gpmpi_way way)
{
    const gpmpi_body *body = gpmpi_lane_body(lane, rank);
    const gpmpi_posted_side *out = &body->side[GPMPI_OUT];
    const uint32_t before = out->regular && out->blocks > 0 ? 1 : out->blocks;
    const uint32_t first = way == GPMPI_IN ? before : 0;
    return (gpmpi_party){.side = body->side[way],
                         .blocks = &body->block[first],
                         .shapes = &gpmpi_lane_shapes(lane, rank)[first]};
}

uint64_t gpmpi_party_bytes(const gpmpi_party *party, uint32_t block)
{
    if (block >= party->side.blocks || (int32_t)block == party->side.skip)
        return 0;
    return party->blocks[party->side.regular ? 0 : block].bytes;
}

uint64_t gpmpi_transfer_piece(const gpmpi_transfer *transfer, uint32_t rank, gpmpi_way way,
                              uint32_t block, uint64_t from, gpmpi_view *view)
{
    const gpmpi_party *party = &transfer->parties[rank][way];
    const uint64_t bytes = gpmpi_clip(gpmpi_party_bytes(party, block), from, transfer->chunk);
    const size_t posted = party->side.regular ? 0 : block;
    if (bytes == 0 || party->window) {
        *view =
            (gpmpi_view){.address = party->window + (party->first_slot + block) * transfer->chunk};
        return bytes;
    }
    *view = (gpmpi_view){party->addresses[2 * posted] +
                             (party->side.regular ? (uint64_t)party->side.stride * block : 0),
                         from, NULL, 0};
    if (party->blocks[posted].shaped) {
        view->shape = &party->shapes[posted].shape;
        view->table = party->addresses[2 * posted + 1];
    }
    return bytes;
}
