#include "core/lane.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "core/arena.h"
#include "core/real.h"
#include "select/select.h"
#include "util/log.h"

#define LEFT 1U
#define LEAVING 2U

/* Returns the bytes that the lane needs. */
static uint64_t lay_out(gpmpi_lane *lane, char *base)
{
    const uint64_t blocks = 2 * (uint64_t)lane->capacity, slots = 2 * (uint64_t)lane->size;
    const uint64_t posts = gpmpi_round_up(sizeof(gpmpi_board) + lane->size * sizeof(uint64_t), 128);
    const uint64_t bodies = posts + slots * sizeof(gpmpi_post);
    lane->body_bytes = gpmpi_round_up(
        sizeof(gpmpi_body) + blocks * (sizeof(gpmpi_posted_block) + sizeof(gpmpi_posted_shape)),
        128);
    lane->spare_bytes = gpmpi_round_up(gpmpi_max(16 * GPMPI_KIB, blocks * GPMPI_GRAIN), 128);
    const uint64_t spares = bodies + slots * lane->body_bytes;
    lane->board = (gpmpi_board *)base;
    lane->posts = (gpmpi_post *)(base + posts);
    lane->bodies = base + bodies;
    lane->spares = base + spares;
    return spares + lane->size * lane->spare_bytes;
}

static void find_host_ranks(gpmpi_lane *lane, MPI_Comm comm)
{
    int ranks[GPMPI_DIRECT_RANKS], host_ranks[GPMPI_DIRECT_RANKS];
    MPI_Group group;
    for (uint32_t rank = 0; rank < lane->size; rank++)
        ranks[rank] = (int)rank;
    PMPI_Comm_group(comm, &group);
    PMPI_Group_translate_ranks(group, (int)lane->size, ranks, gpmpi_host.group, host_ranks);
    PMPI_Group_free(&group);
    for (uint32_t rank = 0; rank < lane->size; rank++)
        lane->host_rank[rank] = (uint32_t)host_ranks[rank];
}

gpmpi_lane *gpmpi_lane_create(MPI_Comm comm, int degree)
{
    int rank = 0, size = 0;
    PMPI_Comm_rank(comm, &rank);
    PMPI_Comm_size(comm, &size);
    if (size > GPMPI_DIRECT_RANKS)
        return NULL;
    if (degree >= 0)
        GPMPI_REAL(Allreduce)(MPI_IN_PLACE, &degree, 1, MPI_INT, MPI_MAX, comm);
    gpmpi_lane *lane = malloc(sizeof *lane + (size_t)size * sizeof(uint32_t));
    int64_t agreed[2] = {0, !lane}; /* the offset, and whether anyone failed */
    if (lane) {
        *lane = (gpmpi_lane){.rank = (uint32_t)rank,
                             .size = (uint32_t)size,
                             .seen = (uint32_t)size,
                             .capacity = (uint32_t)(degree > size ? degree : size),
                             .awaited = -1};
        if (rank == 0)
            agreed[0] = (int64_t)gpmpi_arena_share(lay_out(lane, gpmpi_host.base), lane->size);
    }
    const int code = GPMPI_REAL(Allreduce)(MPI_IN_PLACE, agreed, 2, MPI_INT64_T, MPI_MAX, comm);
    if (!lane || code != MPI_SUCCESS || agreed[0] == 0 || agreed[1] != 0) {
        if (rank == 0 && agreed[0] != 0)
            gpmpi_arena_leave((uint64_t)agreed[0], (uint32_t)size);
        GPMPI_INFO("no shared memory is left for a communicator or request of %d ranks", size);
        free(lane);
        return NULL;
    }
    lane->offset = (uint64_t)agreed[0];
    (void)lay_out(lane, gpmpi_host.base + lane->offset);
    find_host_ranks(lane, comm);
    return lane;
}

void gpmpi_lane_destroy(gpmpi_lane *lane)
{
    if (lane)
        gpmpi_arena_leave(lane->offset, 1);
    free(lane);
}

gpmpi_status gpmpi_lane_health(const gpmpi_lane *lane)
{
    if (!(atomic_load(&lane->board->abandoned) & LEFT))
        return GPMPI_OK;
    return lane->left != GPMPI_OK ? lane->left : GPMPI_ERR_PEER;
}

void gpmpi_lane_abandon(const gpmpi_lane *lane)
{
    atomic_fetch_or(&lane->board->abandoned, LEFT);
}

/* A rank may not launch again until the turn counter has come round, and its old mark would then
 * say that it has finished. */
static void expire_marks(const gpmpi_lane *lane)
{
    gpmpi_post *post = gpmpi_lane_post(lane, lane->rank);
    if (lane->turn % (UINT32_C(1) << 31) >= 2) /* once for each slot */
        return;
    atomic_store_explicit(&post->owner.mark, 0, memory_order_relaxed);
    atomic_store_explicit(&post->launcher.mark, 0, memory_order_relaxed);
}

gpmpi_status gpmpi_lane_open(gpmpi_lane *lane)
{
    const gpmpi_status status = gpmpi_lane_health(lane);
    if (status == GPMPI_OK) {
        lane->turn++;
        lane->seen = 0;
        lane->awaited = -1;
        expire_marks(lane);
    }
    return status;
}

void gpmpi_lane_cast(gpmpi_lane *lane, const gpmpi_ballot *ballot)
{
    gpmpi_post *post = gpmpi_lane_post(lane, lane->rank);
    post->ballot = *ballot;
    atomic_store(&post->turn, lane->turn);
}

static bool has_cast(const gpmpi_lane *lane, uint32_t rank)
{
    return atomic_load(&gpmpi_lane_post(lane, rank)->turn) == lane->turn;
}

/* It reads every post that may be missing, with no branch between, so the cache misses overlap. */
static bool all_have_cast(gpmpi_lane *lane)
{
    uint32_t first_missing = lane->size;
    for (uint32_t rank = lane->size; rank-- > lane->seen;)
        first_missing = has_cast(lane, rank) ? first_missing : rank;
    lane->seen = first_missing;
    return lane->seen == lane->size;
}

gpmpi_status gpmpi_lane_gather(gpmpi_lane *lane, gpmpi_tally *tally)
{
    const bool complete = all_have_cast(lane);
    /* Read after the posts. A rank that leaves does the reverse, so one of the two sees the
     * other. */
    const uint32_t abandoned = atomic_load(&lane->board->abandoned);
    if (abandoned & LEFT)
        return gpmpi_lane_health(lane);
    if (!complete || abandoned != 0)
        return GPMPI_PENDING;
    *tally = gpmpi_tally_of(&gpmpi_lane_post(lane, 0)->ballot, 0);
    for (uint32_t rank = 1; rank < lane->size; rank++) {
        const gpmpi_tally other = gpmpi_tally_of(&gpmpi_lane_post(lane, rank)->ballot, rank);
        gpmpi_tally_join(tally, &other);
    }
    return GPMPI_OK;
}

uint32_t gpmpi_lane_gpus(const gpmpi_lane *lane, const gpmpi_tally *tally)
{
    uint64_t known[GPMPI_DIRECT_RANKS];
    uint32_t count = 0;
    if (tally->least_gpu >= tally->greatest_gpu)
        return tally->greatest_gpu != 0;
    for (uint32_t rank = 0; rank < lane->size; rank++) {
        const gpmpi_ballot *ballot = &gpmpi_lane_post(lane, rank)->ballot;
        uint32_t index = 0;
        while (index < count && known[index] != ballot->gpu)
            index++;
        if (index == count && (ballot->traits & GPMPI_HAS_DEVICE))
            known[count++] = ballot->gpu;
    }
    return count;
}

static bool is_awaited(const gpmpi_lane *lane, uint32_t rank)
{
    return lane->seen < lane->size ? !has_cast(lane, rank) : lane->awaited == (int32_t)rank;
}

/* Returns how many there are. */
static uint32_t list_awaited(const gpmpi_lane *lane, char *text, size_t size)
{
    char list[GPMPI_DIRECT_RANKS * 5 + 1] = "";
    uint32_t count = 0;
    size_t length = 0;
    for (uint32_t rank = 0; rank < lane->size; rank++)
        if (is_awaited(lane, rank))
            length += (size_t)snprintf(list + length, sizeof list - length, "%s%u",
                                       count++ ? ", " : "", rank);
    (void)snprintf(text, size, "rank%s %s to %s", count > 1 ? "s" : "", list,
                   lane->seen < lane->size ? "arrive" : "finish its part");
    return count;
}

/* While a post is missing nobody has touched a buffer, and after this nobody will. If the last post
 * comes in first, the rank stays. */
static void leave(gpmpi_lane *lane, gpmpi_status why)
{
    const bool gathering = lane->seen < lane->size;
    atomic_fetch_add(&lane->board->abandoned, LEAVING);
    if (!gathering || !all_have_cast(lane)) {
        lane->left = why;
        atomic_fetch_or(&lane->board->abandoned, LEFT);
    }
    atomic_fetch_sub(&lane->board->abandoned, LEAVING);
}

/* A rank may do its part and end between a poll and this check, so it must be missed twice. */
static void look_for_dead(gpmpi_lane *lane, const char *call)
{
    for (uint32_t rank = 0; rank < lane->size; rank++) {
        if (!is_awaited(lane, rank) || gpmpi_arena_alive(lane->host_rank[rank]))
            continue;
        const uint64_t suspect = (uint64_t)lane->turn << 32 | (rank + 1);
        if (lane->suspect == suspect) {
            GPMPI_ERROR(
                "%s: rank %u has died or finalised, and the call cannot complete without it", call,
                rank);
            leave(lane, GPMPI_ERR_PEER);
        }
        lane->suspect = suspect;
        return;
    }
}

void gpmpi_lane_watch(gpmpi_lane *lane, gpmpi_watch *watch, const char *call, MPI_Comm comm)
{
    char whom[GPMPI_DIRECT_RANKS * 5 + 64];
    const gpmpi_alarm alarm = gpmpi_watch_poll(watch);
    if (alarm == GPMPI_ALARM_NONE || gpmpi_lane_health(lane) != GPMPI_OK)
        return;
    if (alarm == GPMPI_ALARM_LOOK) {
        look_for_dead(lane, call);
    } else if (list_awaited(lane, whom, sizeof whom) > 0) {
        gpmpi_watch_tell(watch, alarm, call, comm, whom);
        if (alarm == GPMPI_ALARM_TIMEOUT)
            leave(lane, GPMPI_ERR_TIMEOUT);
    }
}
