/* A team: shared memory in which the ranks of a group on one host meet, turn by turn.
 *
 * Each rank has two slots, and posts turn t in slot t % 2. That is safe because it posts t only
 * when it has seen all posts of t - 1, and a rank posts t - 1 only when it has done with t - 2. One
 * thread at a time may use a team. Only creation and the watch call MPI. */
#ifndef GPMPI_SHM_TEAM_H
#define GPMPI_SHM_TEAM_H

#include <mpi.h>

#include "request/progress.h"
#include "runtime/call.h"
#include "runtime/comm.h"
#include "runtime/wait.h"
#include "shm/slot.h"

#define GPMPI_DECISIONS 1024

/* A chunk of this many bytes holds whole elements of every type that a kernel folds. */
#define GPMPI_GRAIN UINT64_C(48)

typedef struct gpmpi_control_block {
    /* coll/vote_mode.c; any rank changes these by compare-and-swap. */
    _Alignas(128) _Atomic uint64_t vote_mode;
    _Alignas(128) _Atomic uint64_t decision[GPMPI_DECISIONS];
    /* Bit 0: a rank has left for good. Above it: the ranks that are about to. Sequentially
     * consistent. */
    _Alignas(128) _Atomic uint32_t abandoned;
    /* backend/operation.c: how many waits have been put off and then made up for, above the
     * status of the last. Stored with release by the rank that waited. */
    _Alignas(128) _Atomic uint64_t deferred_syncs;
    /* By each rank, relaxed: the GPU that it last showed, 1 for none, 0 before its first word. */
    _Alignas(128) _Atomic uint64_t gpu[];
} gpmpi_control_block;

typedef struct gpmpi_team {
    gpmpi_comm_part part;
    /* The nonblocking calls on the team. While it has any, its lock guards the rest. */
    gpmpi_task_list tasks;
    gpmpi_control_block *control;
    gpmpi_slot *slots;
    char *buffers, *spares;
    uint64_t offset, buffers_bytes;
    uint64_t
        spare_bytes; /* each rank's bounce buffer of last resort, which no other team can take */
    uint32_t rank, size;
    uint32_t capacity; /* blocks on a side */
    uint32_t seq;      /* the last that this rank posted */
    uint32_t seen;     /* ranks known to have posted it */
    int32_t awaited;   /* whom the last poll after the posts was waiting for, or -1 */
    uint64_t suspect;  /* the turn and rank that the watch last found dead */
    gpmpi_status left; /* why this rank gave the team up */
    /* Every rank works these three out alike. */
    uint32_t last_launcher;
    uint32_t streak;         /* that launcher's calls in a row for which no rank came late */
    uint64_t deferred_syncs; /* the count in the control block's word of that name */
    uint32_t host_rank[];
} gpmpi_team;

/* Collective over `comm`, whose ranks are all on this host; `degree` is this rank's largest number
 * of neighbours, or -1 on all ranks. It gives NULL on all ranks or on none. */
gpmpi_team *gpmpi_team_create(MPI_Comm comm, int degree);
void gpmpi_team_destroy(gpmpi_team *team);

static inline gpmpi_slot *gpmpi_team_slot(const gpmpi_team *team, uint32_t rank)
{
    return &team->slots[2 * rank + team->seq % 2];
}

static inline gpmpi_buffer_desc *gpmpi_team_buffers(const gpmpi_team *team, uint32_t rank)
{
    return (gpmpi_buffer_desc *)(team->buffers + (2 * rank + team->seq % 2) * team->buffers_bytes);
}

static inline gpmpi_shape_desc *gpmpi_team_shapes(const gpmpi_team *team, uint32_t rank)
{
    return (gpmpi_shape_desc *)&gpmpi_team_buffers(team, rank)->block[(size_t)2 * team->capacity];
}

/* Claims the cache line of this rank's next vote, while the rank prepares it. */
static inline void gpmpi_team_prefetch(const gpmpi_team *team)
{
    const gpmpi_slot *slot = &team->slots[2 * team->rank + (team->seq + 1) % 2];
#ifdef __x86_64__
    __asm__("prefetchw %0" : : "m"(*(const char *)slot)); /* compilers emit it only with -mprfchw */
#else
    __builtin_prefetch(slot, 1);
#endif
}

/* Begins the next turn, in which the rank writes its body and then casts its vote. It fails if
 * the team has been given up, since others may still be reading the slot. */
gpmpi_status gpmpi_team_begin(gpmpi_team *team);
void gpmpi_team_publish(gpmpi_team *team, const gpmpi_vote *vote);

/* GPMPI_PENDING until all have cast; or an error, on every rank, if one has given up first. */
gpmpi_status gpmpi_team_collect(gpmpi_team *team, gpmpi_vote_result *result);

/* After publishing `vote`: a rank that will probably only wait for the launcher idles until
 * `delay_ns` after its arrival. Its polling would take the slots' cache lines from the ranks that
 * are about to write them, and it has the whole launch to catch up. */
void gpmpi_team_delay_polling(const gpmpi_team *team, const gpmpi_vote *vote, uint64_t delay_ns);

/* The number of distinct GPUs that hold the buffers of a gathered turn. */
uint32_t gpmpi_team_gpus(const gpmpi_team *team, const gpmpi_vote_result *result);

/* GPMPI_OK, or why nobody should wait on this team any longer. */
gpmpi_status gpmpi_team_status(const gpmpi_team *team);

/* Gives the team up, for a rank that cannot take the turn that the others will. Any thread may. */
void gpmpi_team_abandon(const gpmpi_team *team);

/* Goes between polls of a turn. It warns of a stall, and gives the team up on a timeout or a
 * death. */
void gpmpi_team_watchdog(gpmpi_team *team, gpmpi_watchdog *watchdog, const char *call,
                         MPI_Comm comm);

#endif
