/* A transfer: one collective among the ranks of a team, carried out by a launcher on everyone's
 * buffers. A side that the launcher cannot reach passes through its owner's bounce buffer, in
 * rounds; round r covers packed bytes [r * chunk, (r + 1) * chunk) of every block.
 *
 * For each turn: open the team, expose, cast and gather; then begin and step until it is over, or
 * do neither; then end. Nothing here waits or calls MPI, so the progress thread may drive it. */
#ifndef GPMPI_BACKEND_DIRECT_TRANSFER_H
#define GPMPI_BACKEND_DIRECT_TRANSFER_H

#include "backend/backend.h"
#include "cuda/launch.h"
#include "datatype/copier.h"
#include "shm/peer_buffer.h"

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

typedef enum gpmpi_role {
    GPMPI_ROLE_DONE,  /* or not this rank's */
    GPMPI_ROLE_AWAIT, /* the other role's part of the round */
    GPMPI_ROLE_FILL,
    GPMPI_ROLE_DRAIN,
    GPMPI_ROLE_RUN
} gpmpi_role;

/* It lasts as long as its team, and serves one turn at a time. */
struct gpmpi_transfer {
    gpmpi_comm_part part;
    gpmpi_team *team;
    uint16_t *exports;             /* held for this turn */
    gpmpi_peer_buffer (*peers)[2]; /* these four are made when the rank first launches */
    uint64_t *addresses;
    gpmpi_import **imports;
    bool *pinned; /* by rank: this turn holds its bounce buffer in the arena */

    /* From here on, each turn starts from zero. */
    const gpmpi_operands *operands;
    const gpmpi_thresholds *thresholds;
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

/* Writes the body of this rank's post, and the reach, time and traits of its vote. It absorbs any
 * failure: what cannot be exported goes through a bounce buffer. */
void gpmpi_transfer_expose(gpmpi_transfer *transfer, const gpmpi_operation *operation,
                           gpmpi_export_policy exports, gpmpi_vote *vote);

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

/* For launchers: the bytes and the view of a block's piece in the round that begins at `from`. */
uint64_t gpmpi_transfer_piece(const gpmpi_transfer *transfer, uint32_t rank, gpmpi_direction dir,
                              uint32_t block, uint64_t from, gpmpi_view *view);

#endif
