/* The shared memory of an MPI window that has device memory: where that memory is, and the
 * window's synchronisation. The MPI library's own synchronisation cannot order gpmpi's copies,
 * since it may put off taking a lock, or waiting for a post, until it has data to move.
 *
 * Ranks are those of the window. The functions that wait keep MPI progressing. They fail only if a
 * rank has died or GPMPI_TIMEOUT has passed, and `call` names the MPI call in the message. */
#ifndef GPMPI_SHM_WINDOW_H
#define GPMPI_SHM_WINDOW_H

#include "cuda/shape.h"
#include "runtime/comm.h"
#include "runtime/wait.h"
#include "shm/ipc.h"

#define GPMPI_WINDOW_REGIONS 1024
#define GPMPI_WINDOW_JOBS 64

/* Device memory that a rank has in the window. That rank stores `bytes` last, with release order.
 * An unused entry has 0 bytes. */
typedef struct gpmpi_window_region {
    _Atomic uint64_t bytes;
    uint64_t address; /* in the owner's address space */
    gpmpi_ipc_ref ref;
    uint8_t gpu; /* a gpmpi_gpu_queue number */
} gpmpi_window_region;

/* A copy that a rank leaves to the launcher of a fence. The shapes have no tables. */
typedef struct gpmpi_window_job {
    uint64_t bytes;
    struct gpmpi_window_buffer {
        gpmpi_ipc_ref ref;
        uint32_t owner;
        bool shaped;
        gpmpi_shape shape;
    } from, to;
} gpmpi_window_job;

/* What a rank says at a barrier. It stores `number` last, with release order. */
typedef struct gpmpi_window_arrival {
    _Alignas(128) _Atomic uint64_t number;
    uint64_t arrived_ns;
    bool can_launch, launched_last;
    uint32_t job_count;
    gpmpi_window_job jobs[GPMPI_WINDOW_JOBS];
} gpmpi_window_arrival;

/* One rank's part. */
typedef struct gpmpi_window_member {
    /* Any rank changes these four. A lock is taken with acquire order and given back with release
     * order. */
    _Alignas(128) _Atomic uint32_t lock; /* twice the shared holders, or 1 if held exclusively */
    _Atomic uint32_t exclusive_waiters;  /* a hint */
    atomic_bool accumulating;            /* the lock that makes accumulates atomic */
    _Atomic uint64_t completions; /* calls of MPI_Win_complete for this rank; release order */

    /* Only the rank itself writes the rest. Barrier n uses arrival n % 2. Two are enough, since a
     * rank reaches barrier n only after every rank has reached barrier n - 1. */
    gpmpi_window_arrival arrivals[2];
    /* As a launcher: twice the number of the barrier, plus 1 if it could not do the jobs. Release
     * order. */
    _Alignas(128) _Atomic uint64_t launched;
    _Alignas(128) uint64_t unit;     /* its displacement unit; written before the first barrier */
    _Atomic uint32_t regions_in_use; /* no entry from this one on has ever been used */
    gpmpi_window_region regions[GPMPI_WINDOW_REGIONS];
    _Atomic uint32_t posts[]; /* by origin: calls of MPI_Win_post for it; release order */
} gpmpi_window_member;

/* One rank's private view. */
typedef struct gpmpi_shared_window {
    uint64_t offset, member_bytes; /* in the arena */
    uint32_t rank, size;
    uint64_t barriers;
    uint32_t last_launcher; /* equal on all ranks */
    uint32_t host_rank[];
} gpmpi_shared_window;

/* Collective over `comm`, whose ranks must all be on this host. Returns NULL, on all ranks, if
 * memory is short. */
gpmpi_shared_window *gpmpi_shared_window_create(const gpmpi_comm *comm);
void gpmpi_shared_window_destroy(gpmpi_shared_window *shared);

gpmpi_window_member *gpmpi_window_member_of(const gpmpi_shared_window *shared, uint32_t rank);

/* Returns the region of `rank` that holds `address`, or NULL. */
const gpmpi_window_region *gpmpi_window_region_at(const gpmpi_shared_window *shared, uint32_t rank,
                                                  uint64_t address);

/* One wait for other ranks. Set `shared` and `call`, and zero the rest. */
typedef struct gpmpi_window_wait {
    const gpmpi_shared_window *shared;
    const char *call;
    gpmpi_wait wait;
    gpmpi_watchdog watchdog;
} gpmpi_window_wait;

/* Call this between polls. */
gpmpi_status gpmpi_window_pause(gpmpi_window_wait *wait);

/* Returns the arrival that this rank fills in for its next barrier. After gpmpi_window_barrier, the
 * second function returns what a rank said there. */
gpmpi_window_arrival *gpmpi_window_next_arrival(const gpmpi_shared_window *shared);
const gpmpi_window_arrival *gpmpi_window_arrival_of(const gpmpi_shared_window *shared,
                                                    uint32_t rank);
gpmpi_status gpmpi_window_barrier(gpmpi_shared_window *shared, const char *call);

gpmpi_status gpmpi_window_lock(const gpmpi_shared_window *shared, uint32_t target, bool exclusive,
                               const char *call);
void gpmpi_window_unlock(const gpmpi_shared_window *shared, uint32_t target, bool exclusive);

/* Takes every rank's lock, shared. */
gpmpi_status gpmpi_window_lock_all(const gpmpi_shared_window *shared, const char *call);

#endif
