/* The cache of this process's NCCL communicators. MPI communicators with the same GPUs and leaders
 * share one.
 *
 * Each leader evicts entries without telling the others. That is safe, because a call uses an entry
 * only after every leader has said that it still has it, in the vote or in gpmpi_nccl_connect.
 *
 * Only one thread at a time may use the cache. That is the holder of the backend's lock, or, while
 * gpmpi_nccl_tasks has tasks, the holder of that list's lock. */
#ifndef GPMPI_BACKEND_NCCL_CACHE_H
#define GPMPI_BACKEND_NCCL_CACHE_H

#include "backend/nccl/communicator.h"
#include "util/status.h"

/* The cache is small, because each NCCL communicator takes hundreds of MiB on its GPU. */
#define GPMPI_CACHED_COMMS 8

/* A slot of the cache. Slots are reused, so whoever keeps a pointer to one must also keep its
 * serial number. */
typedef struct gpmpi_cached_comm {
    gpmpi_nccl_comm *comm;
    uint64_t key;   /* a hash of the GPUs and their leaders, in order */
    int64_t serial; /* identifies the communicator: positive, equal on all leaders; 0 if empty */
    gpmpi_gpu *gpu;
    uint64_t used; /* the time of the last use, counted in uses of the cache */
    bool broken;   /* the communicator must not be used again, and must be aborted */
    bool over_tcp; /* see tcp.h; equal on all leaders */
    /* The number of GPU maps that keep this entry from eviction, because their calls cannot
     * reconnect. Any thread may decrement it. */
    atomic_uint pins;
} gpmpi_cached_comm;

/* Returns the slot that has this key. Failing that, it returns an empty slot, or else the least
 * recently used one that is not pinned, or else NULL. */
gpmpi_cached_comm *gpmpi_comm_cache_slot(uint64_t key);

/* Returns whether `cached` still holds the communicator with this serial number, on `gpu`, and that
 * is not broken. `cached` may be NULL. */
static inline bool gpmpi_comm_cache_serves(const gpmpi_cached_comm *cached, int64_t serial,
                                           const gpmpi_gpu *gpu)
{
    return cached && serial != 0 && cached->serial == serial && cached->gpu == gpu &&
           !cached->broken;
}

/* Makes this the most recently used entry. */
void gpmpi_comm_cache_touch(gpmpi_cached_comm *cached);

/* Notes that another leader has aborted the communicator with this serial number, if the cache has
 * it. */
void gpmpi_comm_cache_mark_broken(int64_t serial);

/* Destroys or aborts the slot's communicator, and empties the slot. It keeps MPI progressing, and
 * waits for NCCL only for a limited time. */
void gpmpi_comm_cache_drop(gpmpi_cached_comm *cached);
void gpmpi_comm_cache_drop_all(void);

#endif
