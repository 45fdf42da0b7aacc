#include "shm/window.h"

#include <stdlib.h>

#include "runtime/comm_id.h"
#include "runtime/real.h"
#include "shm/arena.h"
#include "util/clock.h"
#include "util/log.h"

#define EXCLUSIVE 1U
#define SHARED 2U

/* A rank lets those with earlier tickets go first for this long. Without a limit, a legal program
 * could deadlock: a shared holder may be waiting for a rank that is queued behind an exclusive one.
 */
#define COURTESY_NS GPMPI_MS

gpmpi_shared_window *gpmpi_shared_window_create(const gpmpi_comm *comm, bool has_orders)
{
    const uint64_t member_bytes =
        gpmpi_round_up(sizeof(gpmpi_window_member) + comm->size * sizeof(uint32_t), 128) +
        (has_orders ? sizeof(gpmpi_window_order) : 0);
    gpmpi_shared_window *shared = malloc(sizeof *shared + comm->size * sizeof(uint32_t));
    const uint64_t made =
        comm->rank == 0 ? gpmpi_arena_share(member_bytes * comm->size, comm->size) : 0;
    int64_t agreed[2] = {(int64_t)made, !shared};
    const int code =
        GPMPI_REAL(Allreduce)(MPI_IN_PLACE, agreed, 2, MPI_INT64_T, MPI_MAX, comm->handle);
    if (!shared || code != MPI_SUCCESS || agreed[0] == 0 || agreed[1] != 0) {
        if (made != 0)
            gpmpi_arena_leave(made, comm->size);
        free(shared);
        return NULL;
    }
    *shared = (gpmpi_shared_window){.offset = (uint64_t)agreed[0],
                                    .member_bytes = member_bytes,
                                    .rank = comm->rank,
                                    .size = comm->size,
                                    .has_orders = has_orders};
    for (uint32_t rank = 0; rank < comm->size; rank++)
        shared->host_rank[rank] = (uint32_t)gpmpi_comm_host_rank(comm, (int)rank);
    return shared;
}

void gpmpi_shared_window_destroy(gpmpi_shared_window *shared)
{
    gpmpi_arena_leave(shared->offset, 1);
    free(shared);
}

gpmpi_window_member *gpmpi_window_member_of(const gpmpi_shared_window *shared, uint32_t rank)
{
    return (gpmpi_window_member *)(gpmpi_host.base + shared->offset + rank * shared->member_bytes);
}

gpmpi_window_order *gpmpi_window_order_of(const gpmpi_shared_window *shared, uint32_t rank)
{
    return (gpmpi_window_order *)gpmpi_window_member_of(shared, rank + 1) - 1;
}

bool gpmpi_window_add_region(const gpmpi_shared_window *shared, const gpmpi_window_region *region)
{
    gpmpi_window_member *own = gpmpi_window_member_of(shared, shared->rank);
    uint32_t place = 0;
    while (place < GPMPI_WINDOW_REGIONS && atomic_load(&own->entries[place].version) % 2 == 1)
        place++;
    if (place == GPMPI_WINDOW_REGIONS)
        return false;
    gpmpi_window_entry *entry = &own->entries[place];
    atomic_store(&entry->address, region->address);
    atomic_store(&entry->bytes, region->bytes);
    atomic_store(&entry->ref, region->ref);
    atomic_store(&entry->gpu, region->gpu);
    atomic_fetch_add(&entry->version, 1);
    if (place == atomic_load(&own->entries_used))
        atomic_store(&own->entries_used, place + 1);
    atomic_fetch_add(&own->regions, 1);
    return true;
}

void gpmpi_window_remove_region(const gpmpi_shared_window *shared, uint32_t entry)
{
    gpmpi_window_member *own = gpmpi_window_member_of(shared, shared->rank);
    atomic_fetch_add(&own->entries[entry].version, 1);
    atomic_fetch_sub(&own->regions, 1);
}

bool gpmpi_window_has_regions(const gpmpi_shared_window *shared, uint32_t rank)
{
    return atomic_load(&gpmpi_window_member_of(shared, rank)->regions) > 0;
}

bool gpmpi_window_get_region(const gpmpi_shared_window *shared, uint32_t rank, uint32_t entry,
                             gpmpi_window_region *region)
{
    gpmpi_window_entry *found = &gpmpi_window_member_of(shared, rank)->entries[entry];
    const uint32_t version = atomic_load(&found->version);
    *region = (gpmpi_window_region){atomic_load(&found->address), atomic_load(&found->bytes),
                                    atomic_load(&found->ref), atomic_load(&found->gpu)};
    return version % 2 == 1 && atomic_load(&found->version) == version;
}

int gpmpi_window_find_region(const gpmpi_shared_window *shared, uint32_t rank, uint64_t address,
                             gpmpi_window_region *region)
{
    const uint32_t count = atomic_load(&gpmpi_window_member_of(shared, rank)->entries_used);
    for (uint32_t entry = 0; entry < count; entry++)
        if (gpmpi_window_get_region(shared, rank, entry, region) &&
            address - region->address < region->bytes)
            return (int)entry;
    return -1;
}

bool gpmpi_window_overlaps_region(const gpmpi_shared_window *shared, uint32_t rank,
                                  uint64_t address, uint64_t bytes)
{
    const uint32_t count = atomic_load(&gpmpi_window_member_of(shared, rank)->entries_used);
    gpmpi_window_region region;
    for (uint32_t entry = 0; entry < count && bytes > 0; entry++)
        if (gpmpi_window_get_region(shared, rank, entry, &region) &&
            (address - region.address < region.bytes || region.address - address < bytes))
            return true;
    return false;
}

gpmpi_status gpmpi_window_pause(gpmpi_window_wait *wait)
{
    gpmpi_wait_pause(&wait->wait);
    if (wait->wait.waited_ns <= GPMPI_WATCH_AFTER_NS)
        return GPMPI_OK;
    const gpmpi_alarm alarm = gpmpi_watchdog_poll(&wait->watchdog);
    gpmpi_watchdog_log(&wait->watchdog, alarm, wait->call, MPI_COMM_NULL,
                       "other ranks of the window");
    for (uint32_t rank = 0; alarm == GPMPI_ALARM_LOOK && rank < wait->shared->size; rank++)
        if (!gpmpi_arena_alive(wait->shared->host_rank[rank])) {
            GPMPI_ERROR("%s: rank %u of the window has died", wait->call, rank);
            return GPMPI_ERR_PEER;
        }
    return alarm == GPMPI_ALARM_TIMEOUT ? GPMPI_ERR_TIMEOUT : GPMPI_OK;
}

gpmpi_window_arrival *gpmpi_window_next_arrival(const gpmpi_shared_window *shared)
{
    return &gpmpi_window_member_of(shared, shared->rank)->arrivals[(shared->barriers + 1) % 2];
}

const gpmpi_window_arrival *gpmpi_window_arrival_of(const gpmpi_shared_window *shared,
                                                    uint32_t rank)
{
    return &gpmpi_window_member_of(shared, rank)->arrivals[shared->barriers % 2];
}

gpmpi_status gpmpi_window_barrier(gpmpi_shared_window *shared, const char *call)
{
    gpmpi_window_wait wait = {.shared = shared, .call = call};
    gpmpi_window_arrival *own = gpmpi_window_next_arrival(shared);
    gpmpi_status status = GPMPI_OK;
    atomic_store_explicit(&own->number, ++shared->barriers, memory_order_release);
    for (uint32_t rank = 0; rank < shared->size; rank++)
        while (status == GPMPI_OK &&
               atomic_load_explicit(&gpmpi_window_arrival_of(shared, rank)->number,
                                    memory_order_acquire) != shared->barriers)
            status = gpmpi_window_pause(&wait);
    return status;
}

static bool try_lock(gpmpi_window_lock *lock, bool exclusive)
{
    uint32_t word = atomic_load_explicit(&lock->holders, memory_order_relaxed);
    while (exclusive ? word == 0 : word != EXCLUSIVE)
        if (atomic_compare_exchange_weak_explicit(&lock->holders, &word,
                                                  exclusive ? EXCLUSIVE : word + SHARED,
                                                  memory_order_acquire, memory_order_relaxed))
            return true;
    return false;
}

static bool has_waiters(const gpmpi_window_lock *lock)
{
    return atomic_load(&lock->served) != atomic_load(&lock->tickets);
}

gpmpi_status gpmpi_window_acquire(const gpmpi_shared_window *shared, gpmpi_window_lock *lock,
                                  bool exclusive, const char *call)
{
    if (!has_waiters(lock) && try_lock(lock, exclusive))
        return GPMPI_OK;
    gpmpi_window_wait wait = {.shared = shared, .call = call};
    gpmpi_status status = GPMPI_OK;
    const uint32_t ticket = atomic_fetch_add(&lock->tickets, 1);
    for (; status == GPMPI_OK; status = gpmpi_window_pause(&wait)) {
        const bool has_turn = (int32_t)(atomic_load(&lock->served) - ticket) >= 0;
        if ((has_turn || wait.wait.waited_ns >= COURTESY_NS) && try_lock(lock, exclusive))
            break;
    }
    atomic_fetch_add(&lock->served, 1);
    return status;
}

void gpmpi_window_unlock(gpmpi_window_lock *lock, bool exclusive)
{
    atomic_fetch_sub_explicit(&lock->holders, exclusive ? EXCLUSIVE : SHARED, memory_order_release);
}

static gpmpi_window_lock *lock_of(const gpmpi_shared_window *shared, uint32_t rank)
{
    return &gpmpi_window_member_of(shared, rank % shared->size)->lock;
}

/* It holds no lock while it waits for one, because that one's holder may be about to want another.
 * So it waits for one lock, tries the rest, and starts again from any that it cannot get. Only in
 * its first try does it give way to ranks that are waiting. */
gpmpi_status gpmpi_window_lock_all(const gpmpi_shared_window *shared, const char *call)
{
    bool gives_way = true;
    for (uint32_t first = 0;; gives_way = false) {
        const gpmpi_status status =
            gpmpi_window_acquire(shared, lock_of(shared, first), false, call);
        uint32_t held = 1;
        if (status != GPMPI_OK)
            return status;
        while (held < shared->size && !(gives_way && has_waiters(lock_of(shared, first + held))) &&
               try_lock(lock_of(shared, first + held), false))
            held++;
        if (held >= shared->size)
            return GPMPI_OK;
        for (uint32_t i = 0; i < held; i++)
            gpmpi_window_unlock(lock_of(shared, first + i), false);
        first = (first + held) % shared->size;
    }
}
