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
#define GPMPI_WINDOW_ORDER_RUNS 1024

/* Device memory that a rank has in the window. */
typedef struct gpmpi_window_region {
    uint64_t address, bytes; /* in the owner's address space */
    gpmpi_ipc_ref ref;
    uint8_t gpu; /* a gpmpi_gpu_queue number */
} gpmpi_window_region;

/* A region in shared memory. Its owner may reuse the entry while another rank is reading it, in
 * search of a different region. So a reader checks that `version` has stayed the same. All accesses
 * are sequentially consistent. */
typedef struct gpmpi_window_entry {
    _Atomic uint32_t version; /* odd while the entry is in use */
    _Atomic uint8_t gpu;
    _Atomic uint64_t address, bytes;
    _Atomic gpmpi_ipc_ref ref;
} gpmpi_window_entry;

/* Any rank writes a lock. It is taken with acquire order, and given back with release order. Ranks
 * that must wait take tickets, so that one that polls a window cannot keep the others out. */
typedef struct gpmpi_window_lock {
    _Atomic uint32_t holders; /* twice the shared holders, or 1 if held exclusively */
    _Atomic uint32_t tickets, served;
} gpmpi_window_lock;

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

/* Copies that a rank makes for another, between runs of its device memory and `data`. The holder of
 * its `accumulating` lock fills this in, and sets `pending`. The rank clears that once it has made
 * the copies and set `failed`. Both stores have release order. */
typedef struct gpmpi_window_order {
    _Alignas(128) atomic_bool pending;
    bool writes, failed;
    uint32_t run_count;
    struct {
        uint64_t address, bytes;
    } runs[GPMPI_WINDOW_ORDER_RUNS];
    char data[256 * 1024];
} gpmpi_window_order;

/* One rank's part. */
typedef struct gpmpi_window_member {
    _Alignas(128) gpmpi_window_lock lock; /* MPI_Win_lock's */
    gpmpi_window_lock accumulating;       /* makes the accumulate family atomic */
    /* Calls of MPI_Win_complete for this rank. Their callers add to it, with release order. */
    _Atomic uint64_t completions;

    /* Only the rank itself writes the rest. Barrier n uses arrival n % 2. Two are enough, since a
     * rank reaches barrier n only after every rank has reached barrier n - 1. */
    gpmpi_window_arrival arrivals[2];
    /* As a launcher: twice the number of the barrier, plus 1 if it could not do the jobs. Release
     * order. */
    _Alignas(128) _Atomic uint64_t launched;
    _Alignas(128) uint64_t unit; /* its displacement unit; written before the first barrier */
    uint8_t first_gpu; /* the gpmpi_gpu_queue of its GPU at that time, or GPMPI_NO_GPU; likewise */
    _Atomic uint32_t entries_used; /* no entry from this one on has ever been used */
    _Atomic uint32_t regions;      /* the entries that are in use */
    gpmpi_window_entry entries[GPMPI_WINDOW_REGIONS];
    _Atomic uint32_t posts[]; /* by origin: calls of MPI_Win_post for it; release order */
} gpmpi_window_member;

/* One rank's private view. */
typedef struct gpmpi_shared_window {
    uint64_t offset, member_bytes; /* in the arena */
    uint32_t rank, size;
    bool has_orders; /* each member is followed by a gpmpi_window_order */
    uint64_t barriers;
    uint32_t last_launcher; /* equal on all ranks */
    uint32_t host_rank[];
} gpmpi_shared_window;

/* Collective over `comm`, whose ranks must all be on this host. Returns NULL, on all ranks, if
 * memory is short. */
gpmpi_shared_window *gpmpi_shared_window_create(const gpmpi_comm *comm, bool has_orders);
void gpmpi_shared_window_destroy(gpmpi_shared_window *shared);

gpmpi_window_member *gpmpi_window_member_of(const gpmpi_shared_window *shared, uint32_t rank);
gpmpi_window_order *gpmpi_window_order_of(const gpmpi_shared_window *shared, uint32_t rank);

/* These two change this rank's regions, and one thread at a time may call them. The first returns
 * false if there is no room. */
bool gpmpi_window_add_region(const gpmpi_shared_window *shared, const gpmpi_window_region *region);
void gpmpi_window_remove_region(const gpmpi_shared_window *shared, uint32_t entry);

bool gpmpi_window_has_regions(const gpmpi_shared_window *shared, uint32_t rank);

/* Returns whether an entry of `rank` is in use, and then sets `region`. A window that is not
 * dynamic has only entry 0. */
bool gpmpi_window_get_region(const gpmpi_shared_window *shared, uint32_t rank, uint32_t entry,
                             gpmpi_window_region *region);

/* Sets `region` to that of `rank` which holds `address`, and returns its entry; or returns -1. */
int gpmpi_window_find_region(const gpmpi_shared_window *shared, uint32_t rank, uint64_t address,
                             gpmpi_window_region *region);

/* Returns whether any of the `bytes` bytes from `address` lies in a region of `rank`. */
bool gpmpi_window_overlaps_region(const gpmpi_shared_window *shared, uint32_t rank,
                                  uint64_t address, uint64_t bytes);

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

gpmpi_status gpmpi_window_acquire(const gpmpi_shared_window *shared, gpmpi_window_lock *lock,
                                  bool exclusive, const char *call);
void gpmpi_window_unlock(gpmpi_window_lock *lock, bool exclusive);

/* Takes every rank's lock, shared. */
gpmpi_status gpmpi_window_lock_all(const gpmpi_shared_window *shared, const char *call);

#endif
