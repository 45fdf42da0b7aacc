/* An NCCL task is a leader's part in one collective: kernels and groups of NCCL calls, all on the
 * GPU's NCCL stream.
 *
 * Like a transfer (direct/transfer.h), it runs in rounds. All leaders must use the same chunk.
 * Round r covers the packed bytes [r * chunk, (r + 1) * chunk) of every block. */
#ifndef GPMPI_BACKEND_NCCL_TASK_H
#define GPMPI_BACKEND_NCCL_TASK_H

#include "backend/nccl/gpu_map.h"
#include "cuda/scratch.h"

/* The phases of a round. The collective's plan (plan.h) runs once for each phase, and adds only
 * that phase's work. The phases are separate because a kernel that follows a group of NCCL calls
 * cannot be launched until NCCL has put the group on the stream. */
typedef enum gpmpi_phase {
    GPMPI_PHASE_MEASURE,  /* no work: the plan only counts the scratch memory that it needs */
    GPMPI_PHASE_PREPARE,  /* kernels pack, copy and reduce within the GPU group */
    GPMPI_PHASE_EXCHANGE, /* NCCL calls move data between the leaders */
    GPMPI_PHASE_COMBINE,  /* kernels reduce what has arrived, if NCCL could not */
    GPMPI_PHASE_RETURN,   /* NCCL calls send those results to the other leaders */
    GPMPI_PHASE_DELIVER,  /* kernels copy results to the members' buffers */
    GPMPI_PHASE_DRAIN     /* all rounds are on the stream, and the task waits for it */
} gpmpi_phase;

#define GPMPI_NCCL_PROBE_BYTES (2 * GPMPI_MIB)

/* The caller zeroes it and sets the first group of fields. */
typedef struct gpmpi_nccl_task {
    const gpmpi_operands *operands;
    gpmpi_gpu_map *map;
    gpmpi_gpu *gpu;
    /* This is NULL for a GPU group of one whose buffers are all on `gpu`. */
    gpmpi_transfer *transfer;
    bool in_place; /* some member has passed MPI_IN_PLACE */
    /* Set if every GPU has one rank, and NCCL can use all buffers as they are, in one round. */
    bool whole;
    bool probe; /* it runs the probe (plan_probe.c), and not the call in `operands` */
    /* Set if an error of NCCL is no error of the call, because another backend can take over. The
     * task then only notes it (failure.h). */
    bool may_fall_back;
    uint64_t chunk;

    uint64_t from, until;
    gpmpi_phase phase;
    gpmpi_status status;
    ncclResult_t result; /* NCCL's error, if it has reported one */
    gpmpi_scratch scratch;
    uint64_t scratch_used; /* by this run of the plan */
    gpmpi_launch *launch;
    gpmpi_nccl_group *group; /* the NCCL calls of the current phase */
    gpmpi_shape shapes[2];   /* for each direction, the last piece's shape, if `transfer` is NULL */
    gpmpi_watchdog watchdog;
} gpmpi_nccl_task;

/* Returns whether kernels on `gpu` can access all of this rank's blocks. If so, and the rank is
 * alone on its GPU, it needs no transfer. */
bool gpmpi_nccl_task_reaches(const gpmpi_operands *operands, const gpmpi_gpu *gpu);

/* Returns the bytes of scratch memory that a round needs. A smaller chunk never needs more. It may
 * set `status`. */
uint64_t gpmpi_nccl_task_measure(gpmpi_nccl_task *task);

/* Prepares to run the rounds that begin at packed bytes in [from, until). */
void gpmpi_nccl_task_begin(gpmpi_nccl_task *task, uint64_t from, uint64_t until);

/* Advances those rounds, and returns GPMPI_PENDING or their outcome. It neither waits nor calls
 * MPI. After an error, the caller must call gpmpi_nccl_task_abandon. */
gpmpi_status gpmpi_nccl_task_step(gpmpi_nccl_task *task);

/* Like gpmpi_nccl_task_step, for a thread that may call MPI. It also checks for abort messages and
 * for GPMPI_TIMEOUT. */
gpmpi_status gpmpi_nccl_task_poll(gpmpi_nccl_task *task);

/* Polls until the task has ended, and abandons it if it has failed. */
gpmpi_status gpmpi_nccl_task_wait(gpmpi_nccl_task *task);

/* Aborts the NCCL communicator, and waits until no work on the stream uses the buffers. */
void gpmpi_nccl_task_abandon(gpmpi_nccl_task *task);

#endif
