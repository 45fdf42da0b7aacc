/* A team is the shared memory through which the ranks of a communicator on one host run
 * collectives. A persistent request has a team of its own.
 *
 * The ranks use a team for one vote at a time, and count the votes with a sequence number. For
 * each, a rank calls gpmpi_team_begin, describes its buffers, publishes its vote in its slot, and
 * collects the votes of all ranks.
 *
 * Each rank has two slots, and uses slot s % 2 for sequence number s. Two are enough: a rank begins
 * s only after it has seen every rank's vote s - 1, and a rank publishes s - 1 only after it has
 * finished with s - 2.
 *
 * In some calls a rank may "abstain": it neither votes nor waits. That vote is then "skipped". The
 * ranks that have voted retract their votes, and the sequence number is used again.
 *
 * One thread at a time may use a team. Only gpmpi_team_create and gpmpi_team_watchdog call MPI. */
#ifndef GPMPI_SHM_TEAM_H
#define GPMPI_SHM_TEAM_H

#include <mpi.h>

#include "request/progress.h"
#include "runtime/call.h"
#include "runtime/comm.h"
#include "runtime/wait.h"
#include "shm/slot.h"
#include "util/prefetch.h"

/* Entries in the ring of routes that have been decided for nonblocking calls. */
#define GPMPI_DECISIONS 2048

/* A chunk of this many bytes holds whole elements of every type that a kernel reduces. */
#define GPMPI_GRAIN UINT64_C(48)

/* The part of a team's shared memory that belongs to no single rank. */
typedef struct gpmpi_control_block {
    /* Which calls vote, and the routes of nonblocking calls (see coll/vote_mode.c). Any rank
     * changes these two by compare-and-swap, sequentially consistent. */
    _Alignas(128) _Atomic uint64_t vote_mode;
    _Alignas(128) _Atomic uint64_t decision[GPMPI_DECISIONS];
    /* Bit 0 is set once a rank has abandoned the team. The higher bits count the ranks that are
     * deciding whether to. Any rank writes it, sequentially consistent. */
    _Alignas(128) _Atomic uint32_t abandoned;
    /* A launcher may defer its wait for the default stream, and then have to make it after the vote
     * (see gpmpi_team_expect_sync). The low byte is the status of the last such wait, and the
     * higher bits count these waits. The rank that waited stores it, with release order. */
    _Alignas(128) _Atomic uint64_t deferred_syncs;
    /* Where the teams of MPI_Comm_idup are (see gpmpi_team_duplicate): the first that was made from
     * this team, and the next that was made from this team's parent. Any rank sets each once, by
     * compare-and-swap, sequentially consistent. */
    _Alignas(128) _Atomic uint64_t first_duplicate;
    _Atomic uint64_t next_duplicate;
    /* For each rank: the id of the GPU that it last used, 1 if it has none, or 0 if it has not said
     * yet. Only that rank stores it, with relaxed order. */
    _Alignas(128) _Atomic uint64_t gpu[];
} gpmpi_control_block;

/* How many votes a rank has skipped. Only that rank stores it, with release order. It has a cache
 * line to itself, which no other rank reads while all ranks abstain. */
typedef struct gpmpi_skip_count {
    _Alignas(128) _Atomic uint64_t votes;
} gpmpi_skip_count;

/* One rank's private view of a team. */
typedef struct gpmpi_team {
    gpmpi_comm_part part;
    /* The team's pending nonblocking calls. While there are any, the list's lock guards the other
     * fields. */
    gpmpi_task_list tasks;
    gpmpi_control_block *control;
    gpmpi_slot *slots;
    uint64_t stamp; /* of the current vote; see gpmpi_slot */
    char *buffers;  /* a gpmpi_buffer_desc for each slot */
    /* A small bounce buffer for each rank, as a last resort. No other team can take these. */
    char *spares;
    uint64_t offset;        /* of the team's memory in the arena */
    uint64_t buffers_bytes; /* from one entry of `buffers` to the next */
    uint64_t spare_bytes;   /* likewise for `spares` */
    uint32_t rank, size;
    uint32_t capacity; /* the most blocks that a send or receive buffer can have */
    uint32_t seq;      /* this rank's current sequence number */
    uint32_t seen;     /* all ranks below this one are known to have published vote `seq` */
    int32_t awaited;   /* once all have voted: the rank that the last poll waited for, or -1 */
    uint64_t suspect;  /* the sequence number and rank that the watchdog last found dead */
    gpmpi_status left; /* why this rank abandoned the team, or GPMPI_OK */
    bool has_launched; /* this rank was a launcher in the team's last transfer */
    /* Every rank computes the same values for these three. */
    uint32_t last_launcher;
    uint32_t streak;         /* its consecutive launches for which no rank arrived late */
    uint64_t deferred_syncs; /* equals the count in the control block's `deferred_syncs` */
    /* Only the thread that makes the communicator's collective calls uses the next four. */
    bool stream_was_busy;          /* its default stream had work when its last request started */
    gpmpi_skip_count *skip_counts; /* by rank */
    uint64_t skipped;              /* equals this rank's entry there */
    uint64_t last_duplicate;       /* the offset of the last team made from this one, or 0 */
    uint32_t host_rank[];          /* each member's rank in the arena */
} gpmpi_team;

/* Collective over `comm`, whose ranks must all be on this host. `degree` is this rank's largest
 * number of neighbours, or -1 on all ranks if `comm` has no topology. Returns NULL, on all ranks,
 * if `comm` is too large or memory is short. */
gpmpi_team *gpmpi_team_create(MPI_Comm comm, int degree);
void gpmpi_team_destroy(gpmpi_team *team);

/* These make a team with the ranks of `parent`, and wait for no other rank. The first returns this
 * rank's view, or NULL if memory is short. All ranks must call the second, in the same order, to
 * give that view its shared memory. It returns false, on all ranks, if the arena has no room. */
gpmpi_team *gpmpi_team_allocate_like(const gpmpi_team *parent);
bool gpmpi_team_duplicate(gpmpi_team *parent, gpmpi_team *team);

/* These three return what `rank` writes for the current sequence number. */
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

/* Fetches the cache line of this rank's next vote for writing, while the rank prepares the vote. */
static inline void gpmpi_team_prefetch(const gpmpi_team *team)
{
    gpmpi_prefetch_for_writing(&team->slots[2 * team->rank + (team->seq + 1) % 2]);
}

/* Advances to the next sequence number. The rank may then describe its buffers, and must publish
 * its vote last. Fails if the team has been abandoned, since other ranks may then still be reading
 * the slot. `skipped` is what the team's `skipped` was when the program made the call. */
gpmpi_status gpmpi_team_begin(gpmpi_team *team, uint64_t skipped);
void gpmpi_team_publish(gpmpi_team *team, const gpmpi_vote *vote);

/* Returns GPMPI_PENDING until all ranks have published, and then merges their votes into `result`.
 * If a rank abandons the team first, it returns an error on every rank. */
gpmpi_status gpmpi_team_collect(gpmpi_team *team, gpmpi_vote_result *result);

/* Skips the vote of the current call. It may be called while earlier calls are pending. */
void gpmpi_team_abstain(gpmpi_team *team);

/* Call this while gpmpi_team_collect is pending. If another rank has abstained, it takes back this
 * rank's vote and returns true. */
bool gpmpi_team_retract(gpmpi_team *team);

/* Call this after publishing `vote`. A rank that will probably only wait for the launcher idles
 * until `delay_ns` after its arrival. If it polled at once, it would take the slots' cache lines
 * from the ranks that are about to write them. It can catch up while the kernel is being
 * launched. */
void gpmpi_team_delay_polling(const gpmpi_team *team, const gpmpi_vote *vote, uint64_t delay_ns);

/* For a rank that has voted without waiting for its default stream, and must now wait after all.
 * Every rank calls the first function. That rank then waits, and calls the second. The others call
 * the third while it returns GPMPI_PENDING; it returns GPMPI_ERR_PEER if the wait has failed. */
void gpmpi_team_expect_sync(gpmpi_team *team);
void gpmpi_team_announce_sync(const gpmpi_team *team, gpmpi_status status);
gpmpi_status gpmpi_team_test_sync(gpmpi_team *team, uint32_t rank);

/* Returns the number of distinct GPUs that hold the call's buffers. All votes must have been
 * collected. */
uint32_t gpmpi_team_gpus(const gpmpi_team *team, const gpmpi_vote_result *result);

/* Returns GPMPI_OK, or an error once any rank has abandoned the team. */
gpmpi_status gpmpi_team_status(const gpmpi_team *team);

/* Makes the team's pending and later calls fail on all ranks. A rank calls this when it cannot join
 * a vote that the others will wait for. Any thread may call it. */
void gpmpi_team_abandon(const gpmpi_team *team);

/* Call this between polls of the team. It warns of a long wait, and abandons the team if
 * GPMPI_TIMEOUT passes or an awaited rank has died. */
void gpmpi_team_watchdog(gpmpi_team *team, gpmpi_watchdog *watchdog, const char *call,
                         MPI_Comm comm);

#endif
