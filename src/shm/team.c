#include "shm/team.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/real.h"
#include "runtime/runtime.h"
#include "shm/arena.h"
#include "util/log.h"

/* In the control block's `abandoned`: the flag, and the unit of the count above it. */
#define LEFT 1U
#define LEAVING 2U

/* In place of a duplicate's offset: there was no room for it, and there are no later ones. */
#define NO_ROOM UINT64_MAX

/* Points `team` at the parts of its shared memory, which starts at `base`. Returns their size. */
static uint64_t lay_out(gpmpi_team *team, char *base)
{
    const uint64_t blocks = 2 * (uint64_t)team->capacity, slot_count = 2 * (uint64_t)team->size;
    const uint64_t skip_counts =
        gpmpi_round_up(sizeof(gpmpi_control_block) + team->size * sizeof(uint64_t), 128);
    const uint64_t slots = skip_counts + team->size * sizeof(gpmpi_skip_count);
    const uint64_t buffers = slots + slot_count * sizeof(gpmpi_slot);
    team->buffers_bytes = gpmpi_round_up(
        sizeof(gpmpi_buffer_desc) + blocks * (sizeof(gpmpi_block_desc) + sizeof(gpmpi_shape_desc)),
        128);
    team->spare_bytes = gpmpi_round_up(gpmpi_max(16 * GPMPI_KIB, blocks * GPMPI_GRAIN), 128);
    const uint64_t spares = buffers + slot_count * team->buffers_bytes;
    team->control = (gpmpi_control_block *)base;
    team->skip_counts = (gpmpi_skip_count *)(base + skip_counts);
    team->slots = (gpmpi_slot *)(base + slots);
    team->buffers = base + buffers;
    team->spares = base + spares;
    return spares + team->size * team->spare_bytes;
}

static void destroy_part(gpmpi_comm_part *part)
{
    gpmpi_team_destroy((gpmpi_team *)part);
}

static gpmpi_team *allocate(uint32_t rank, uint32_t size, uint32_t capacity)
{
    gpmpi_team *team = malloc(sizeof *team + size * sizeof(uint32_t));
    if (team)
        *team = (gpmpi_team){.part = {destroy_part},
                             .tasks = GPMPI_TASK_LIST_INITIALIZER,
                             .rank = rank,
                             .size = size,
                             .seen = size,
                             .capacity = capacity,
                             .awaited = -1};
    return team;
}

gpmpi_team *gpmpi_team_create(MPI_Comm comm, int degree)
{
    int rank = 0, size = 0;
    PMPI_Comm_rank(comm, &rank);
    PMPI_Comm_size(comm, &size);
    if (size > GPMPI_DIRECT_RANKS)
        return NULL;
    if (degree >= 0)
        GPMPI_REAL(Allreduce)(MPI_IN_PLACE, &degree, 1, MPI_INT, MPI_MAX, comm);
    gpmpi_team *team =
        allocate((uint32_t)rank, (uint32_t)size, (uint32_t)(degree > size ? degree : size));
    /* The offset, whether anyone failed, and each rank's rank on the host. */
    int64_t agreed[2 + GPMPI_DIRECT_RANKS] = {0, !team};
    agreed[2 + rank] = gpmpi_host.rank;
    if (team && rank == 0)
        agreed[0] = (int64_t)gpmpi_arena_share(lay_out(team, gpmpi_host.base), team->size);
    const int code =
        GPMPI_REAL(Allreduce)(MPI_IN_PLACE, agreed, 2 + size, MPI_INT64_T, MPI_MAX, comm);
    if (!team || code != MPI_SUCCESS || agreed[0] == 0 || agreed[1] != 0) {
        if (rank == 0 && agreed[0] != 0)
            gpmpi_arena_leave((uint64_t)agreed[0], (uint32_t)size);
        GPMPI_INFO("no shared memory is left for a communicator or request of %d ranks", size);
        free(team);
        return NULL;
    }
    team->offset = (uint64_t)agreed[0];
    (void)lay_out(team, gpmpi_host.base + team->offset);
    for (int member = 0; member < size; member++)
        team->host_rank[member] = (uint32_t)agreed[2 + member];
    return team;
}

gpmpi_team *gpmpi_team_allocate_like(const gpmpi_team *parent)
{
    gpmpi_team *team = allocate(parent->rank, parent->size, parent->capacity);
    if (team)
        memcpy(team->host_rank, parent->host_rank, parent->size * sizeof(uint32_t));
    return team;
}

static void leave_last_duplicate(const gpmpi_team *parent)
{
    if (parent->last_duplicate != 0 && parent->last_duplicate != NO_ROOM)
        gpmpi_arena_leave(parent->last_duplicate, 1);
}

/* The duplicates of a team form a list in shared memory, and the first rank to reach the end adds
 * the next one. So a rank may run any distance ahead. Each rank uses a duplicate's memory twice: as
 * a team, and as its place in the list. */
bool gpmpi_team_duplicate(gpmpi_team *parent, gpmpi_team *team)
{
    if (parent->last_duplicate == NO_ROOM)
        return false;
    _Atomic uint64_t *link =
        parent->last_duplicate == 0
            ? &parent->control->first_duplicate
            : &((gpmpi_control_block *)(gpmpi_host.base + parent->last_duplicate))->next_duplicate;
    uint64_t offset = atomic_load(link);
    if (offset == 0) {
        const uint64_t own = gpmpi_arena_share(lay_out(team, gpmpi_host.base), 2 * team->size);
        if (atomic_compare_exchange_strong(link, &offset, own != 0 ? own : NO_ROOM))
            offset = own != 0 ? own : NO_ROOM;
        else if (own != 0)
            gpmpi_arena_leave(own, 2 * team->size);
    }
    leave_last_duplicate(parent);
    parent->last_duplicate = offset;
    if (offset == NO_ROOM)
        return false;
    team->offset = offset;
    (void)lay_out(team, gpmpi_host.base + offset);
    return true;
}

void gpmpi_team_destroy(gpmpi_team *team)
{
    if (!team)
        return;
    gpmpi_task_list_destroy(&team->tasks);
    leave_last_duplicate(team);
    if (team->offset != 0)
        gpmpi_arena_leave(team->offset, 1);
    free(team);
}

gpmpi_status gpmpi_team_status(const gpmpi_team *team)
{
    if (!(atomic_load(&team->control->abandoned) & LEFT))
        return GPMPI_OK;
    return team->left != GPMPI_OK ? team->left : GPMPI_ERR_PEER;
}

void gpmpi_team_abandon(const gpmpi_team *team)
{
    atomic_fetch_or(&team->control->abandoned, LEFT);
}

/* Clears the stage flags every 2^31 votes. Otherwise, if a rank did not launch again until the
 * sequence number had wrapped around, its old flag would say that it had finished. */
static void expire_marks(const gpmpi_team *team)
{
    gpmpi_slot *slot = gpmpi_team_slot(team, team->rank);
    if (team->seq % (UINT32_C(1) << 31) >= 2) /* once for each slot */
        return;
    atomic_store_explicit(&slot->owner.mark, 0, memory_order_relaxed);
    atomic_store_explicit(&slot->launcher.mark, 0, memory_order_relaxed);
}

gpmpi_status gpmpi_team_begin(gpmpi_team *team, uint64_t skipped)
{
    const gpmpi_status status = gpmpi_team_status(team);
    if (status == GPMPI_OK) {
        team->stamp = skipped << 32 | ++team->seq;
        team->seen = 0;
        team->awaited = -1;
        expire_marks(team);
    }
    return status;
}

void gpmpi_team_publish(gpmpi_team *team, const gpmpi_vote *vote)
{
    gpmpi_slot *slot = gpmpi_team_slot(team, team->rank);
    slot->vote = *vote;
    atomic_store(&slot->stamp, team->stamp);
}

void gpmpi_team_delay_polling(const gpmpi_team *team, const gpmpi_vote *vote, uint64_t delay_ns)
{
    if (team->size > 2 && !team->has_launched && vote->reach[GPMPI_DIR_SEND] == GPMPI_REACH_ALL &&
        vote->reach[GPMPI_DIR_RECV] == GPMPI_REACH_ALL)
        gpmpi_wait_spin_until(vote->arrived_ns + delay_ns);
}

static bool has_voted(const gpmpi_team *team, uint32_t rank)
{
    return atomic_load(&gpmpi_team_slot(team, rank)->stamp) == team->stamp;
}

/* Loads every slot whose vote may be missing, with no branch between the loads, so that the cache
 * misses overlap. */
static bool all_have_voted(gpmpi_team *team)
{
    uint32_t first_missing = team->size;
    for (uint32_t rank = team->size; rank-- > team->seen;)
        first_missing = has_voted(team, rank) ? first_missing : rank;
    team->seen = first_missing;
    return team->seen == team->size;
}

gpmpi_status gpmpi_team_collect(gpmpi_team *team, gpmpi_vote_result *result)
{
    const bool complete = all_have_voted(team);
    /* This rank loads the votes and then `abandoned`. A rank in `leave` writes `abandoned` and then
     * loads the votes. So they cannot both go ahead. */
    const uint32_t abandoned = atomic_load(&team->control->abandoned);
    if (abandoned & LEFT)
        return gpmpi_team_status(team);
    if (!complete || abandoned != 0)
        return GPMPI_PENDING;
    *result = gpmpi_vote_result_of(&gpmpi_team_slot(team, 0)->vote, 0);
    for (uint32_t rank = 1; rank < team->size; rank++) {
        const gpmpi_vote_result other =
            gpmpi_vote_result_of(&gpmpi_team_slot(team, rank)->vote, rank);
        gpmpi_vote_merge(result, &other);
    }
    return GPMPI_OK;
}

void gpmpi_team_abstain(gpmpi_team *team)
{
    atomic_store_explicit(&team->skip_counts[team->rank].votes, ++team->skipped,
                          memory_order_release);
}

/* A rank whose count is higher has skipped this vote or a later one. In the second case it has seen
 * all the votes for this call, so this rank looks at them again. */
bool gpmpi_team_retract(gpmpi_team *team)
{
    bool ahead = false;
    for (uint32_t rank = team->seen; rank < team->size && !ahead; rank++)
        ahead = atomic_load_explicit(&team->skip_counts[rank].votes, memory_order_acquire) >
                team->skipped;
    if (!ahead || all_have_voted(team))
        return false;
    /* No vote in this slot has a sequence number of the other parity. */
    atomic_store(&gpmpi_team_slot(team, team->rank)->stamp, team->stamp ^ 1);
    team->seq--;
    team->seen = team->size;
    gpmpi_team_abstain(team);
    return true;
}

void gpmpi_team_expect_sync(gpmpi_team *team)
{
    team->deferred_syncs++;
}

/* No rank stores here again before another vote, so every rank has read the value by then. */
void gpmpi_team_announce_sync(const gpmpi_team *team, gpmpi_status status)
{
    atomic_store_explicit(&team->control->deferred_syncs, team->deferred_syncs << 8 | status,
                          memory_order_release);
}

gpmpi_status gpmpi_team_test_sync(gpmpi_team *team, uint32_t rank)
{
    const uint64_t word =
        atomic_load_explicit(&team->control->deferred_syncs, memory_order_acquire);
    team->awaited = (int32_t)rank;
    if (word >> 8 == team->deferred_syncs)
        return (uint8_t)word == GPMPI_OK ? GPMPI_OK : GPMPI_ERR_PEER;
    const gpmpi_status health = gpmpi_team_status(team);
    return health == GPMPI_OK ? GPMPI_PENDING : health;
}

uint32_t gpmpi_team_gpus(const gpmpi_team *team, const gpmpi_vote_result *result)
{
    uint64_t known[GPMPI_DIRECT_RANKS];
    uint32_t count = 0;
    if (result->least_gpu >= result->greatest_gpu)
        return result->greatest_gpu != 0;
    for (uint32_t rank = 0; rank < team->size; rank++) {
        const gpmpi_vote *vote = &gpmpi_team_slot(team, rank)->vote;
        uint32_t index = 0;
        while (index < count && known[index] != vote->gpu)
            index++;
        if (index == count && (vote->traits & GPMPI_HAS_DEVICE))
            known[count++] = vote->gpu;
    }
    return count;
}

static bool is_awaited(const gpmpi_team *team, uint32_t rank)
{
    return team->seen < team->size ? !has_voted(team, rank) : team->awaited == (int32_t)rank;
}

/* Describes in `text` the ranks that this rank is waiting for, and returns their number. */
static uint32_t list_awaited(const gpmpi_team *team, char *text, size_t size)
{
    char list[GPMPI_DIRECT_RANKS * 5 + 1] = "";
    uint32_t count = 0;
    size_t length = 0;
    for (uint32_t rank = 0; rank < team->size; rank++)
        if (is_awaited(team, rank))
            length += (size_t)snprintf(list + length, sizeof list - length, "%s%u",
                                       count++ ? ", " : "", rank);
    (void)snprintf(text, size, "rank%s %s to %s", count > 1 ? "s" : "", list,
                   team->seen < team->size ? "arrive" : "finish its part");
    return count;
}

/* Abandons the team. While a vote is missing, no rank has touched a buffer, and after this none
 * will. If the last vote arrives first, the other ranks may already be using this rank's buffers,
 * so it stays in the call. */
static void leave(gpmpi_team *team, gpmpi_status why)
{
    const bool collecting = team->seen < team->size;
    atomic_fetch_add(&team->control->abandoned, LEAVING);
    if (!collecting || !all_have_voted(team)) {
        team->left = why;
        atomic_fetch_or(&team->control->abandoned, LEFT);
    }
    atomic_fetch_sub(&team->control->abandoned, LEAVING);
}

/* Abandons the team if an awaited rank has died. That rank may have done its part and exited since
 * the last poll, so two checks in a row must find it both awaited and dead. */
static void look_for_dead(gpmpi_team *team, const char *call)
{
    for (uint32_t rank = 0; rank < team->size; rank++) {
        if (!is_awaited(team, rank) || gpmpi_arena_alive(team->host_rank[rank]))
            continue;
        const uint64_t suspect = (uint64_t)team->seq << 32 | (rank + 1);
        if (team->suspect == suspect) {
            GPMPI_ERROR(
                "%s: rank %u has died or finalised, and the call cannot complete without it", call,
                rank);
            leave(team, GPMPI_ERR_PEER);
        }
        team->suspect = suspect;
        return;
    }
}

void gpmpi_team_watchdog(gpmpi_team *team, gpmpi_watchdog *watchdog, const char *call,
                         MPI_Comm comm)
{
    char whom[GPMPI_DIRECT_RANKS * 5 + 64];
    const gpmpi_alarm alarm = gpmpi_watchdog_poll(watchdog);
    if (alarm == GPMPI_ALARM_NONE || gpmpi_team_status(team) != GPMPI_OK)
        return;
    if (alarm == GPMPI_ALARM_LOOK) {
        look_for_dead(team, call);
    } else if (list_awaited(team, whom, sizeof whom) > 0) {
        gpmpi_watchdog_log(watchdog, alarm, call, comm, whom);
        if (alarm == GPMPI_ALARM_TIMEOUT)
            leave(team, GPMPI_ERR_TIMEOUT);
    }
}
