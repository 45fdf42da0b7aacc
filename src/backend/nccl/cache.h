/* Cliques: the NCCL communicators of this process, cached by who is in them.
 *
 * Each leader evicts by its own lights. That is safe because no call uses a clique before every
 * leader has said, in the vote or in gpmpi_nccl_connect, that it still has it. One thread at a time
 * may come here: the holder of the backend's lock, or of the queue's while that has jobs. */
#ifndef GPMPI_BACKEND_NCCL_CACHE_H
#define GPMPI_BACKEND_NCCL_CACHE_H

#include "backend/nccl/communicator.h"
#include "util/status.h"

/* Each takes some hundreds of MiB on its GPU. */
#define GPMPI_CACHED_COMMS 8

/* A slot of the cache. Whoever keeps a pointer to it keeps the serial too. */
typedef struct gpmpi_cached_comm {
    gpmpi_nccl_comm *line;
    uint64_t key;   /* a hash of the GPUs and their leaders, in order */
    int64_t serial; /* positive, and the same on all its leaders; 0 for an empty slot */
    gpmpi_gpu *gpu;
    uint64_t used;    /* when, by a count of uses */
    bool broken;      /* it is no longer to be used, and must be aborted */
    atomic_uint pins; /* GPU maps whose calls cannot reconnect; any thread may take one away */
} gpmpi_cached_comm;

/* The slot that has this key; else an empty one; else the least recently used that is not pinned;
 * else NULL. */
gpmpi_cached_comm *gpmpi_comm_cache_slot(uint64_t key);

/* `clique` may be NULL. */
static inline bool gpmpi_comm_cache_serves(const gpmpi_cached_comm *cached, int64_t serial,
                                           const gpmpi_gpu *gpu)
{
    return cached && serial != 0 && cached->serial == serial && cached->gpu == gpu &&
           !cached->broken;
}

void gpmpi_comm_cache_touch(gpmpi_cached_comm *cached);

/* Notes that another leader has given up the clique with this serial, if it is here. */
void gpmpi_comm_cache_condemn(int64_t serial);

/* Empties the slot. It keeps MPI progressing, and waits for NCCL only so long. */
void gpmpi_comm_cache_drop(gpmpi_cached_comm *cached);
void gpmpi_comm_cache_drop_all(void);

#endif
