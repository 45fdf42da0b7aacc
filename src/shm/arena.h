/* The memory that the ranks of one host share. It has no name in any file system, so nothing is
 * left of it however they end, and its pages exist only once they are touched. */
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
    uint64_t id; /* random, and so different for each host */
    uint32_t rank, size;
    bool failed; /* the host's other ranks could not share it */
} gpmpi_arena;

extern gpmpi_arena gpmpi_host;

/* Collective over `world`. Ranks are one host if they can share memory and NCCL_HOSTID is equal. */
gpmpi_status gpmpi_arena_start(MPI_Comm world);
void gpmpi_arena_finish(void);

/* Whether a rank of this host still runs and has not finalised. */
bool gpmpi_arena_alive(uint32_t rank);

/* Zeroed memory for `users` ranks, from this rank's part: its offset in the arena, or 0 if there is
 * no room. It is reused once each has left. */
uint64_t gpmpi_arena_share(uint64_t bytes, uint32_t users);
void gpmpi_arena_leave(uint64_t offset, uint32_t users);

/* Each rank has a bounce buffer, through which it passes data that others cannot map. This takes
 * `most` bytes of it, or what is free if that is `least`, and returns the offset in the arena, or
 * 0. */
uint64_t gpmpi_arena_take_bounce(gpmpi_extent *extent, uint64_t least, uint64_t most);
void gpmpi_arena_give_bounce(const gpmpi_extent *extent);

/* Lets kernels reach a rank's bounce buffer, until the matching release. */
bool gpmpi_arena_pin_bounce(uint32_t rank, struct gpmpi_gpu *gpu);
void gpmpi_arena_release_bounce(uint32_t rank);

/* Each rank has a bell: a word in which its kernels store their tickets, for all to see. */
_Atomic uint64_t *gpmpi_arena_completion_flag(uint32_t rank);

/* Whether kernels of `gpu` may ring this rank's bell. One context at a time can. */
bool gpmpi_arena_claim_completion_flag(struct gpmpi_gpu *gpu);

/* One more than the rank that last launched for any team on a GPU, or 0. Only a hint: relaxed. */
_Atomic uint32_t *gpmpi_arena_last_launcher(const struct gpmpi_gpu *gpu);

/* Has the progress thread withdraw this rank's exports as the application frees them, and unmap
 * what other ranks withdraw. Call it after exporting or mapping an allocation. */
void gpmpi_arena_watch_mappings(void);

/* Unpins the bounce buffers that are not in use. */
void gpmpi_arena_trim(void);

#endif
