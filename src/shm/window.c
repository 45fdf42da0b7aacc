#include "shm/window.h"

#include <stdlib.h>

#include "runtime/comm_id.h"
#include "runtime/real.h"
#include "shm/arena.h"
#include "util/clock.h"

#define EXCLUSIVE 1U
#define SHARED 2U

/* A rank that wants a shared lock lets ranks that want it exclusively go first for this long.
 * Without that, ranks that poll a window could keep a writer out for ever. Without a limit, a legal
 * program could deadlock. */
#define COURTESY_NS GPMPI_MS

gpmpi_shared_window *gpmpi_shared_window_create(const gpmpi_comm *comm)
{
    const uint64_t member_bytes =
        gpmpi_round_up(sizeof(gpmpi_window_member) + comm->size * sizeof(uint32_t), 128);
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
                                    .size = comm->size};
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

const gpmpi_window_region *gpmpi_window_region_at(const gpmpi_shared_window *shared, uint32_t rank,
                                                  uint64_t address)
{
    const gpmpi_window_member *member = gpmpi_window_member_of(shared, rank);
    const uint32_t count = atomic_load_explicit(&member->regions_in_use, memory_order_acquire);
    for (const gpmpi_window_region *region = member->regions; region < member->regions + count;
         region++) {
        const uint64_t bytes = atomic_load_explicit(&region->bytes, memory_order_acquire);
        if (bytes > 0 && address - region->address < bytes)
            return region;
    }
    return NULL;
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
        if (!gpmpi_arena_alive(wait->shared->host_rank[rank]))
            return GPMPI_ERR_PEER;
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

static bool try_lock(gpmpi_window_member *member, bool exclusive, const gpmpi_wait *wait)
{
    uint32_t word = atomic_load_explicit(&member->lock, memory_order_relaxed);
    if (!exclusive && wait->waited_ns < COURTESY_NS && atomic_load(&member->exclusive_waiters) > 0)
        return false;
    while (exclusive ? word == 0 : word != EXCLUSIVE)
        if (atomic_compare_exchange_weak_explicit(&member->lock, &word,
                                                  exclusive ? EXCLUSIVE : word + SHARED,
                                                  memory_order_acquire, memory_order_relaxed))
            return true;
    return false;
}

gpmpi_status gpmpi_window_lock(const gpmpi_shared_window *shared, uint32_t target, bool exclusive,
                               const char *call)
{
    gpmpi_window_member *member = gpmpi_window_member_of(shared, target);
    gpmpi_window_wait wait = {.shared = shared, .call = call};
    gpmpi_status status = GPMPI_OK;
    if (try_lock(member, exclusive, &wait.wait))
        return GPMPI_OK;
    atomic_fetch_add(&member->exclusive_waiters, exclusive);
    while (status == GPMPI_OK && !try_lock(member, exclusive, &wait.wait))
        status = gpmpi_window_pause(&wait);
    atomic_fetch_sub(&member->exclusive_waiters, exclusive);
    return status;
}

void gpmpi_window_unlock(const gpmpi_shared_window *shared, uint32_t target, bool exclusive)
{
    atomic_fetch_sub_explicit(&gpmpi_window_member_of(shared, target)->lock,
                              exclusive ? EXCLUSIVE : SHARED, memory_order_release);
}

/* It holds no lock while it waits for one, because that one's holder may be about to want another.
 */
gpmpi_status gpmpi_window_lock_all(const gpmpi_shared_window *shared, const char *call)
{
    gpmpi_window_wait wait = {.shared = shared, .call = call};
    for (;;) {
        uint32_t held = 0;
        while (held < shared->size &&
               try_lock(gpmpi_window_member_of(shared, held), false, &wait.wait))
            held++;
        if (held == shared->size)
            return GPMPI_OK;
        while (held > 0)
            gpmpi_window_unlock(shared, --held, false);
        const gpmpi_status status = gpmpi_window_pause(&wait);
        if (status != GPMPI_OK)
            return status;
    }
}
