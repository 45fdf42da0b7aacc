/* The arena is the memory that the ranks of one host share (see shm/backing.h). Its pages exist
 * only once they are touched. */
#ifndef GPMPI_SHM_ARENA_H
#define GPMPI_SHM_ARENA_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#include <mpi.h>

#include "util/arith.h"
#include "util/extents.h"
#include "util/status.h"

struct gpmpi_gpu;

#define GPMPI_BOUNCE_BYTES (16 * GPMPI_MIB)

typedef struct gpmpi_arena {
    char *base;
    uint64_t id;         /* random, and so different for each host */
    uint32_t rank, size; /* among the ranks that share the arena */
    bool failed; /* the host's ranks could not share memory, so this rank has its own arena */
} gpmpi_arena;

extern gpmpi_arena gpmpi_host;

/* Collective over `world`. Ranks count as one host if they can share memory and have the same
 * NCCL_HOSTID. */
gpmpi_status gpmpi_arena_start(MPI_Comm world);

/* With `stays_mapped`, the memory is left in place, because a context still has it pinned. */
void gpmpi_arena_finish(bool stays_mapped);

/* Returns whether a rank of this host is still running and has not finalised. */
bool gpmpi_arena_alive(uint32_t rank);

/* Allocates zeroed memory for `users` ranks, from this rank's part of the arena. Returns its offset
 * in the arena, or 0 if there is no room. The memory is reused once gpmpi_arena_leave has been
 * called for all its users. */
uint64_t gpmpi_arena_share(uint64_t bytes, uint32_t users);
void gpmpi_arena_leave(uint64_t offset, uint32_t users);

/* Each rank has a bounce buffer, through which it passes data that other ranks cannot map. This
 * takes `most` bytes of it, or fewer if need be, but at least `least`. Returns their offset in the
 * arena, or 0 if there is no room. */
uint64_t gpmpi_arena_take_bounce(gpmpi_extent *extent, uint64_t least, uint64_t most);
void gpmpi_arena_give_bounce(const gpmpi_extent *extent);

/* Registers a rank's bounce buffer with CUDA, so that kernels can access it until the matching
 * release. Returns false if CUDA refuses. */
bool gpmpi_arena_pin_bounce(uint32_t rank, struct gpmpi_gpu *gpu);
void gpmpi_arena_release_bounce(uint32_t rank);

/* Returns the GPMPI_MAIL_BYTES, at first zeroed, that shm/mailbox.c lays out for a rank. */
#define GPMPI_MAIL_BYTES GPMPI_MIB
char *gpmpi_arena_mail(uint32_t rank);

/* Returns a rank's page of completion flags (see gpmpi_launch_flag). That rank's kernels store
 * their launch ids there, with release order, and any rank may poll them with acquire order. */
_Atomic uint64_t *gpmpi_arena_completion_flag(uint32_t rank);

/* Registers this rank's completion flags for `gpu`, and returns whether its kernels may write them.
 * Only one context at a time may. */
bool gpmpi_arena_claim_completion_flag(struct gpmpi_gpu *gpu);

/* Returns a word that holds 1 + the rank that last launched on this GPU for any team, or 0 if none
 * has. Each launcher stores it. It is only a hint, so the order is relaxed. */
_Atomic uint32_t *gpmpi_arena_last_launcher(const struct gpmpi_gpu *gpu);

/* Has the progress thread withdraw this rank's exports as the application frees them, and unmap
 * what other ranks withdraw. Call it after exporting or mapping an allocation. */
void gpmpi_arena_watch_mappings(void);

/* Unpins the bounce buffers that are not in use. */
void gpmpi_arena_trim(void);

#endif
