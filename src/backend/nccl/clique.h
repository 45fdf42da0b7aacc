/* Cliques: the NCCL communicators of this process, cached by who is in them.
 *
 * Each leader evicts by its own lights. That is safe because no call uses a clique before every
 * leader has said, in the vote or in gpmpi_team_connect, that it still has it. One thread at a time
 * may come here: the holder of the backend's lock, or of the queue's while that has jobs. */
#ifndef GPMPI_BACKEND_NCCL_CLIQUE_H
#define GPMPI_BACKEND_NCCL_CLIQUE_H

#include "backend/nccl/line.h"
#include "util/status.h"

/* Each takes some hundreds of MiB on its GPU. */
#define GPMPI_CLIQUES 8

/* A slot of the cache. Whoever keeps a pointer to it keeps the serial too. */
typedef struct gpmpi_clique {
    gpmpi_line *line;
    uint64_t key;   /* a hash of the GPUs and their leaders, in order */
    int64_t serial; /* positive, and the same on all its leaders; 0 for an empty slot */
    gpmpi_gpu *gpu;
    uint64_t used;    /* when, by a count of uses */
    bool broken;      /* it is no longer to be used, and must be aborted */
    atomic_uint pins; /* teams whose calls cannot reconnect; any thread may take one away */
} gpmpi_clique;

/* The slot that has this key; else an empty one; else the least recently used that is not pinned;
 * else NULL. */
gpmpi_clique *gpmpi_clique_slot(uint64_t key);

/* `clique` may be NULL. */
static inline bool gpmpi_clique_serves(const gpmpi_clique *clique, int64_t serial,
                                       const gpmpi_gpu *gpu)
{
    return clique && serial != 0 && clique->serial == serial && clique->gpu == gpu &&
           !clique->broken;
}

void gpmpi_clique_touch(gpmpi_clique *clique);

/* Notes that another leader has given up the clique with this serial, if it is here. */
void gpmpi_clique_condemn(int64_t serial);

/* Empties the slot. It keeps MPI progressing, and waits for NCCL only so long. */
void gpmpi_clique_drop(gpmpi_clique *clique);
void gpmpi_clique_drop_all(void);

#endif
