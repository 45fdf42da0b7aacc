/* A lane: shared memory in which the ranks of a group on one host meet, turn by turn.
 *
 * Each rank has two slots, and posts turn t in slot t % 2. That is safe because it posts t only
 * when it has seen all posts of t - 1, and a rank posts t - 1 only when it has done with t - 2. One
 * thread at a time may use a lane. Only creation and the watch call MPI. */
#ifndef GPMPI_CORE_LANE_H
#define GPMPI_CORE_LANE_H

#include <mpi.h>

#include "core/post.h"
#include "core/wait.h"

#define GPMPI_DECISIONS 1024

/* A chunk of this many bytes holds whole elements of every type that a kernel folds. */
#define GPMPI_GRAIN UINT64_C(48)

typedef struct gpmpi_board {
    /* core/gate.c; any rank changes these by compare-and-swap. */
    _Alignas(128) _Atomic uint64_t gate;
    _Alignas(128) _Atomic uint64_t decision[GPMPI_DECISIONS];
    /* Bit 0: a rank has left for good. Above it: the ranks that are about to. Sequentially
     * consistent. */
    _Alignas(128) _Atomic uint32_t abandoned;
    /* backend/direct/blocking.c: how many waits have been put off and then made up for, above the
     * status of the last. Stored with release by the rank that waited. */
    _Alignas(128) _Atomic uint64_t fences;
    /* By each rank, relaxed: the GPU that it last showed, 1 for none, 0 before its first word. */
    _Alignas(128) _Atomic uint64_t gpu[];
} gpmpi_board;

typedef struct gpmpi_lane {
    gpmpi_board *board;
    gpmpi_post *posts;
    char *bodies, *spares;
    uint64_t offset, body_bytes;
    uint64_t spare_bytes; /* each rank's window of last resort, which no other lane can take */
    uint32_t rank, size;
    uint32_t capacity; /* blocks on a side */
    uint32_t turn;     /* the last that this rank posted */
    uint32_t seen;     /* ranks known to have posted it */
    int32_t awaited;   /* whom the last poll after the posts was waiting for, or -1 */
    uint64_t suspect;  /* the turn and rank that the watch last found dead */
    gpmpi_status left; /* why this rank gave the lane up */
    uint32_t host_rank[];
} gpmpi_lane;

/* Collective over `comm`, whose ranks are all on this host; `degree` is this rank's largest number
 * of neighbours, or -1 on all ranks. It gives NULL on all ranks or on none. */
gpmpi_lane *gpmpi_lane_create(MPI_Comm comm, int degree);
void gpmpi_lane_destroy(gpmpi_lane *lane);

static inline gpmpi_post *gpmpi_lane_post(const gpmpi_lane *lane, uint32_t rank)
{
    return &lane->posts[2 * rank + lane->turn % 2];
}

static inline gpmpi_body *gpmpi_lane_body(const gpmpi_lane *lane, uint32_t rank)
{
    return (gpmpi_body *)(lane->bodies + (2 * rank + lane->turn % 2) * lane->body_bytes);
}

static inline gpmpi_posted_shape *gpmpi_lane_shapes(const gpmpi_lane *lane, uint32_t rank)
{
    return (gpmpi_posted_shape *)&gpmpi_lane_body(lane, rank)->block[(size_t)2 * lane->capacity];
}

/* Claims the cache line of this rank's next ballot, while the rank prepares it. */
static inline void gpmpi_lane_prefetch(const gpmpi_lane *lane)
{
    const gpmpi_post *post = &lane->posts[2 * lane->rank + (lane->turn + 1) % 2];
#ifdef __x86_64__
    __asm__("prefetchw %0" : : "m"(*(const char *)post)); /* compilers emit it only with -mprfchw */
#else
    __builtin_prefetch(post, 1);
#endif
}

/* Begins the next turn, in which the rank writes its body and then casts its ballot. It fails if
 * the lane has been given up, since others may still be reading the slot. */
gpmpi_status gpmpi_lane_open(gpmpi_lane *lane);
void gpmpi_lane_cast(gpmpi_lane *lane, const gpmpi_ballot *ballot);

/* GPMPI_PENDING until all have cast; or an error, on every rank, if one has given up first. */
gpmpi_status gpmpi_lane_gather(gpmpi_lane *lane, gpmpi_tally *tally);

/* The number of distinct GPUs that hold the buffers of a gathered turn. */
uint32_t gpmpi_lane_gpus(const gpmpi_lane *lane, const gpmpi_tally *tally);

/* GPMPI_OK, or why nobody should wait on this lane any longer. */
gpmpi_status gpmpi_lane_health(const gpmpi_lane *lane);

/* Gives the lane up, for a rank that cannot take the turn that the others will. Any thread may. */
void gpmpi_lane_abandon(const gpmpi_lane *lane);

/* Goes between polls of a turn. It warns of a stall, and gives the lane up on a timeout or a
 * death. */
void gpmpi_lane_watch(gpmpi_lane *lane, gpmpi_watch *watch, const char *call, MPI_Comm comm);

#endif
