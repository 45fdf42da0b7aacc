/* A relay: a leader's part in one call. Like a transfer it goes in rounds, and round r covers
 * packed bytes [r * chunk, (r + 1) * chunk) of every block; all leaders must have the same chunk.
 * All its work is on the GPU's NCCL stream. */
#ifndef GPMPI_BACKEND_NCCL_TASK_H
#define GPMPI_BACKEND_NCCL_TASK_H

#include "backend/nccl/gpu_map.h"
#include "cuda/scratch.h"

/* The steps of a round. A plan is walked once for each, and does only what belongs to it: what
 * follows a group of NCCL calls cannot be launched until NCCL has put the group on the stream. */
typedef enum gpmpi_phase {
    GPMPI_PHASE_MEASURE,  /* nothing: the walk only counts scratch */
    GPMPI_PHASE_PREPARE,  /* kernels */
    GPMPI_PHASE_EXCHANGE, /* NCCL */
    GPMPI_PHASE_COMBINE,  /* kernels */
    GPMPI_PHASE_RETURN,   /* NCCL */
    GPMPI_PHASE_DELIVER,  /* kernels */
    GPMPI_PHASE_DRAIN     /* the rounds are on the stream */
} gpmpi_phase;

/* The caller zeroes it and sets the first group of fields. */
typedef struct gpmpi_nccl_task {
    const gpmpi_operands *operands;
    gpmpi_gpu_map *map;
    gpmpi_gpu *gpu;
    gpmpi_transfer *transfer; /* NULL for a crew of one whose buffers are all on `gpu` */
    bool in_place;            /* on any member */
    bool whole; /* on every GPU there is one rank, whose buffers NCCL takes as they are, at once */
    uint64_t chunk;

    uint64_t from, until;
    gpmpi_phase phase;
    gpmpi_status status;
    gpmpi_scratch scratch;
    uint64_t spent; /* of the scratch, in this walk */
    gpmpi_launch *launch;
    gpmpi_nccl_group *group; /* this walk's NCCL calls */
    gpmpi_shape shapes[2];   /* by way: of the last piece, when there is no transfer */
    gpmpi_watchdog watchdog;
} gpmpi_nccl_task;

/* Whether kernels on `gpu` reach all of this rank's blocks, so that alone it needs no transfer. */
bool gpmpi_nccl_task_reaches(const gpmpi_operands *operands, const gpmpi_gpu *gpu);

/* The scratch that a round needs; never more for a smaller chunk. It may set `status`. */
uint64_t gpmpi_nccl_task_measure(gpmpi_nccl_task *task);

/* Sets out on the rounds that begin in [from, until). */
void gpmpi_nccl_task_begin(gpmpi_nccl_task *task, uint64_t from, uint64_t until);

/* GPMPI_PENDING, or the outcome of those rounds. It neither waits nor calls MPI. After an error,
 * gpmpi_nccl_task_abandon must follow. */
gpmpi_status gpmpi_nccl_task_step(gpmpi_nccl_task *task);

/* A step on a thread that may call MPI, which also heeds notices and GPMPI_TIMEOUT. */
gpmpi_status gpmpi_nccl_task_poll(gpmpi_nccl_task *task);

/* Breaks the clique, and waits until the stream has let go of the buffers. */
void gpmpi_nccl_task_abandon(gpmpi_nccl_task *task);

#endif
