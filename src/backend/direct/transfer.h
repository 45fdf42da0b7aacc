/* A "transfer" carries out one collective among the ranks of a shared-memory team.
 * - A "launcher" is a rank that maps the other ranks' buffers, and launches kernels that work on
 *   all of them. There is one launcher, or, in a larger call between GPUs, one for each GPU.
 * - A send or receive side that a launcher cannot map passes through a bounce buffer. The rank
 *   whose data that is, the "owner", copies it in and out.
 * - Bounce buffers may be smaller than the data, so a transfer runs in "rounds". Round r covers the
 *   packed bytes [r * chunk, (r + 1) * chunk) of every block.
 *
 * For each collective, a rank calls gpmpi_team_begin, gpmpi_transfer_expose, gpmpi_team_publish and
 * gpmpi_team_collect. To move the data, it then calls gpmpi_transfer_begin, and gpmpi_transfer_step
 * until that has finished. Whether or not it has done so, it ends with gpmpi_transfer_end.
 *
 * No function here waits or calls MPI, so the progress thread may drive a transfer. */
#ifndef GPMPI_BACKEND_DIRECT_TRANSFER_H
#define GPMPI_BACKEND_DIRECT_TRANSFER_H

#include "backend/backend.h"
#include "cuda/launch.h"
#include "datatype/copier.h"
#include "shm/peer_buffer.h"

typedef struct gpmpi_transfer gpmpi_transfer;

/* Replaces the kernels of plan.c by other work in each round, such as NCCL calls. `start` is called
 * with the launcher's GPU entered (gpmpi_gpu_enter). */
typedef struct gpmpi_executor {
    gpmpi_status (*start)(struct gpmpi_executor *executor, gpmpi_transfer *transfer, uint64_t from);
    /* Returns GPMPI_PENDING while anything that `start` began is still running. It is called even
     * if `start` has failed. */
    gpmpi_status (*test)(struct gpmpi_executor *executor);
} gpmpi_executor;

/* How a transfer runs. All ranks of the team must pass the same mode, though their pointers
 * differ. */
typedef struct gpmpi_mode {
    /* If set, every side goes through a bounce buffer, and the launcher's CPU does the work. */
    bool on_host;
    /* If there is an executor, rank `leader` is the launcher, and uses `gpu`. */
    gpmpi_executor *executor;
    uint32_t leader;
    gpmpi_gpu *gpu;
} gpmpi_mode;

/* What a rank is doing in its role as the owner of a bounce buffer, or as a launcher. */
typedef enum gpmpi_role {
    GPMPI_ROLE_DONE,  /* it has finished, or does not have this role */
    GPMPI_ROLE_AWAIT, /* an owner waits for the launchers, or a launcher for the owners */
    GPMPI_ROLE_FILL,  /* the owner is copying inputs into its bounce buffer */
    GPMPI_ROLE_DRAIN, /* the owner is copying results out of its bounce buffer */
    GPMPI_ROLE_RUN    /* the launcher's work is running */
} gpmpi_role;

/* This object lasts as long as its team, and serves one collective at a time. */
struct gpmpi_transfer {
    gpmpi_comm_part part;
    gpmpi_team *team;
    uint16_t *exports; /* the export entries that this collective holds */
    /* The next four arrays are allocated when this rank first becomes a launcher. */
    gpmpi_peer_buffer (*peers)[2];
    uint64_t *addresses;
    gpmpi_import **imports;
    bool *pinned; /* by rank: whether this collective holds that rank's host bounce buffer pinned */

    /* gpmpi_transfer_expose zeroes the fields from here on, for each collective. */
    const gpmpi_operands *operands;
    const gpmpi_thresholds *thresholds;
    bool uses_slow_links;
    uint32_t export_count, import_count;
    bool any_pinned;
    /* Where the launcher's kernels run. Any but the plain stream makes them wait for the default
     * stream's work, which on the event stream is the work before the event `after`. */
    gpmpi_stream_kind stream_kind;
    CUevent after;
    bool transient; /* some mapping must be closed before its owner returns from the call */
    gpmpi_mode mode;
    bool many_gpus;        /* kernels access the memory of other GPUs */
    bool in_place;         /* some rank has passed MPI_IN_PLACE */
    uint64_t bytes, block; /* the call's size and largest block */
    uint32_t launchers;
    uint8_t launcher[GPMPI_DIRECT_RANKS];
    uint32_t slice; /* this rank's index in `launcher`, if it is a launcher */
    bool any_bounce, set_up;
    /* The bytes of each block in one round. The caller may lower it between gpmpi_transfer_set_up
     * and the first step, to the same value on all ranks. */
    uint64_t chunk;
    gpmpi_status status;
    gpmpi_reason refusal;
    struct {
        gpmpi_role role;
        uint64_t round;
        bool bounced[2], on_gpu;
        gpmpi_packed_address bounce;
        struct gpmpi_bounce_memory *memory;
        bool pinned;
        bool waits, counted; /* it is a request that waits for its bounce buffer; that has it */
        uint64_t tried_at;   /* 1 + the bounce buffers given back when it last found no room */
        gpmpi_copier copier;
    } owner;
    struct {
        gpmpi_role role;
        uint64_t round, launch_id;
        const _Atomic uint64_t *flag;
        bool has_no_flag; /* kernels are queued, but the one that would set `flag` has failed */
        uint32_t polls;
        uint32_t late_queries; /* see gpmpi_launcher_query_while_waiting */
        gpmpi_status status;
        gpmpi_gpu *gpu;
    } launch;
};

/* Returns NULL if memory is short. */
gpmpi_transfer *gpmpi_transfer_create(gpmpi_team *team);
void gpmpi_transfer_destroy(gpmpi_transfer *transfer);

/* Describes this rank's buffers in the team's shared memory, and sets the reach, arrival time and
 * traits of `vote`. It cannot fail: memory that cannot be exported will go through a bounce
 * buffer. */
void gpmpi_transfer_expose(gpmpi_transfer *transfer, const gpmpi_operation *operation,
                           gpmpi_export_policy exports, gpmpi_vote *vote);

/* Picks the launchers. If this rank needs a bounce buffer, it also allocates one and publishes its
 * descriptor, or for a request leaves that to gpmpi_transfer_set_up. `result` may come from a vote
 * among more ranks than the team has. */
void gpmpi_transfer_begin(gpmpi_transfer *transfer, const gpmpi_vote_result *result,
                          gpmpi_mode mode);

/* After gpmpi_transfer_begin, returns whether `rank` is the only launcher and has no bounce buffer.
 * Only its own kernels then touch its buffers. */
bool gpmpi_transfer_launches_alone(const gpmpi_transfer *transfer, uint32_t rank);

/* Does the first part of gpmpi_transfer_step, for a caller that must act before any data moves.
 * Returns false until this rank knows `chunk` and, if it is a launcher, has mapped everything or
 * set `refusal`. On a rank that is neither an owner nor a launcher, `chunk` stays equal to `block`.
 * If the caller sets `refusal` on the launcher before its first step, the whole team cancels the
 * transfer. */
bool gpmpi_transfer_set_up(gpmpi_transfer *transfer);

/* For a rank that launches alone, with no bounce buffer in the call, and that has claimed its GPU's
 * event stream. Makes its kernels wait for `event`, and returns true, if all the buffers are mapped
 * already. A new mapping may need the GPU to be idle, so otherwise the rank must wait for the event
 * itself, before its first step. */
bool gpmpi_transfer_launch_after(gpmpi_transfer *transfer, CUevent event);

/* Advances the transfer, and returns GPMPI_PENDING or the outcome. If the outcome is GPMPI_OK and
 * `refusal` is set, then it is set on all ranks, and no input has been overwritten. */
gpmpi_status gpmpi_transfer_step(gpmpi_transfer *transfer);

/* Releases this rank's bounce buffer and exports. */
void gpmpi_transfer_end(gpmpi_transfer *transfer);

/* Called by a launcher. Sets `view` to the part of a rank's block that belongs to the round that
 * begins at byte `from`, and returns the size of that part. */
uint64_t gpmpi_transfer_piece(const gpmpi_transfer *transfer, uint32_t rank, gpmpi_direction dir,
                              uint32_t block, uint64_t from, gpmpi_view *view);

#endif
