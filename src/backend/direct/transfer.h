/* A transfer: one collective among the ranks of a team, carried out by a launcher on everyone's
 * buffers. A side that the launcher cannot reach passes through its owner's bounce buffer, in
 * rounds; round r covers packed bytes [r * chunk, (r + 1) * chunk) of every block.
 *
 * For each turn: open the team, expose, cast and gather; then begin and step until it is over, or
 * do neither; then end. Nothing here waits or calls MPI, so the progress thread may drive it. */
#ifndef GPMPI_BACKEND_DIRECT_TRANSFER_H
#define GPMPI_BACKEND_DIRECT_TRANSFER_H

#include "backend/operands.h"
#include "cuda/launch.h"
#include "datatype/copier.h"
#include "select/select.h"
#include "shm/team.h"

typedef struct gpmpi_transfer gpmpi_transfer;

/* What a launcher does in a round, if not the kernels of plan.c. Its GPU has been entered. */
typedef struct gpmpi_executor {
    gpmpi_status (*start)(struct gpmpi_executor *executor, gpmpi_transfer *transfer, uint64_t from);
    /* GPMPI_PENDING until nothing that `start` began is running. Called after a failed start
     * too. */
    gpmpi_status (*test)(struct gpmpi_executor *executor);
} gpmpi_executor;

/* The same on all ranks of the team, but for the addresses. */
typedef struct gpmpi_mode {
    bool
        on_host; /* every side goes through a bounce buffer, and the launcher's CPU does the work */
    gpmpi_executor *executor; /* with one, `leader` launches, on `gpu` */
    uint32_t leader;
    gpmpi_gpu *gpu;
} gpmpi_mode;

/* One side of one rank, as the launcher reaches it. */
typedef struct gpmpi_peer_buffer {
    gpmpi_side_desc side;
    const gpmpi_block_desc *blocks;
    const gpmpi_shape_desc *shapes;
    uint64_t bounce;     /* the rank's bounce buffer, or 0 if this side is reached in place */
    uint64_t first_slot; /* where its first block is in the bounce buffer, in chunks */
    uint64_t *addresses; /* in place: for each posted block its start, then its table */
} gpmpi_peer_buffer;

typedef enum gpmpi_role {
    GPMPI_ROLE_DONE,  /* or not this rank's */
    GPMPI_ROLE_AWAIT, /* the other role's part of the round */
    GPMPI_ROLE_FILL,
    GPMPI_ROLE_DRAIN,
    GPMPI_ROLE_RUN
} gpmpi_role;

/* It lasts as long as its team, and serves one turn at a time. */
struct gpmpi_transfer {
    gpmpi_team *team;
    uint32_t last_launcher;
    uint32_t streak;               /* its calls in a row for which no rank came late */
    uint64_t deferred_syncs;       /* the count in the board's word of that name */
    uint16_t *exports;             /* held for this turn */
    gpmpi_peer_buffer (*peers)[2]; /* these four are made when the rank first launches */
    uint64_t *addresses;
    gpmpi_import **imports;
    bool *pinned; /* by rank: this turn holds its bounce buffer in the arena */

    /* From here on, each turn starts from zero. */
    const gpmpi_operands *operands;
    uint32_t export_count, import_count;
    bool any_pinned;
    bool sync_deferred; /* GPMPI_HAS_DEFERRED_SYNC still holds */
    bool transient;     /* some mapping must go before its owner returns */
    gpmpi_mode mode;
    bool in_place;         /* on any rank */
    uint64_t bytes, block; /* the call's size and largest block */
    uint32_t launchers, launcher[GPMPI_DIRECT_GPUS];
    uint32_t slice; /* this rank's place among the launchers, if it is one */
    bool any_bounce, set_up;
    uint64_t chunk; /* may be lowered, alike on all ranks, between set-up and the first step */
    gpmpi_status status;
    gpmpi_reason refusal;
    struct {
        gpmpi_role role;
        uint64_t round;
        bool bounced[2], on_gpu;
        gpmpi_packed_address bounce;
        struct gpmpi_bounce_memory *memory;
        bool pinned;
        gpmpi_copier copier;
    } owner;
    struct {
        gpmpi_role role;
        uint64_t round, launch_id;
        const _Atomic uint64_t *flag;
        uint32_t polls;
        gpmpi_status status;
        gpmpi_gpu *gpu;
    } launch;
};

/* NULL if memory is short. */
gpmpi_transfer *gpmpi_transfer_create(gpmpi_team *team);
void gpmpi_transfer_destroy(gpmpi_transfer *transfer);

/* Mapping and unmapping an allocation can take a millisecond or two, on each rank in turn. From
 * this size, that pays even if the allocation never comes again. */
#define GPMPI_EAGER_BYTES (UINT64_C(32) << 20)

typedef enum gpmpi_eagerness {
    GPMPI_EXPORT_NEVER, /* nobody is likely to map them */
    GPMPI_EXPORT_REUSED,
    GPMPI_EXPORT_ALWAYS
} gpmpi_eagerness;

/* Writes the body of this rank's post, and the reach, time and traits of its vote. It absorbs any
 * failure: what cannot be exported goes through a bounce buffer. */
void gpmpi_transfer_expose(gpmpi_transfer *transfer, const gpmpi_operands *operands,
                           gpmpi_eagerness eagerness, gpmpi_vote *vote);

/* After casting: a rank that is likely to be a bystander lets the launcher read the posts first. */
void gpmpi_transfer_delay_polling(const gpmpi_transfer *transfer, const gpmpi_vote *vote);

/* Picks the launchers and offers this rank's bounce buffer. `vote result` may be that of a larger
 * group. */
void gpmpi_transfer_begin(gpmpi_transfer *transfer, const gpmpi_vote_result *result,
                          gpmpi_mode mode);

/* After that: whether `rank` alone launches, and nothing but its kernels touches its buffers. */
bool gpmpi_transfer_launches_alone(const gpmpi_transfer *transfer, uint32_t rank);

/* Optional, before stepping: false until this rank knows `chunk` and, if it launches, has mapped
 * everything or set `refusal`. A rank with no part to play keeps a `chunk` of `block`. Setting
 * `refusal` on the launcher before its first step calls the transfer off for the whole team. */
bool gpmpi_transfer_set_up(gpmpi_transfer *transfer);

/* GPMPI_PENDING, or the outcome. If that is GPMPI_OK and `refusal` is set, it is set on all ranks
 * and no buffer has been written. */
gpmpi_status gpmpi_transfer_step(gpmpi_transfer *transfer);

void gpmpi_transfer_end(gpmpi_transfer *transfer);

/* For launchers: a block's bytes in all, and as the bytes and view of its piece of the round that
 * begins at `from`. */
uint64_t gpmpi_peer_buffer_bytes(const gpmpi_peer_buffer *peer, uint32_t block);
uint64_t gpmpi_transfer_piece(const gpmpi_transfer *transfer, uint32_t rank, gpmpi_direction dir,
                              uint32_t block, uint64_t from, gpmpi_view *view);

/* After a vote result whose balance is not 0: logs the first pair of posts that disagree. */
void gpmpi_transfer_explain(const gpmpi_transfer *transfer, const gpmpi_vote *own);

#endif
