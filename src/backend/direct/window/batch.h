/* Collects the copies and reductions of one-sided operations into kernel launches. */
#ifndef GPMPI_BACKEND_DIRECT_WINDOW_BATCH_H
#define GPMPI_BACKEND_DIRECT_WINDOW_BATCH_H

#include "cuda/launch.h"
#include "datatype/block.h"

/* The most that passes through host memory at once. It holds whole elements of every type. */
#define GPMPI_WINDOW_PIECE_BYTES (UINT64_C(480) * 4096)

/* After a failure nothing more is started, and `status` keeps the error. */
typedef struct gpmpi_window_batch {
    gpmpi_gpu *gpu;
    gpmpi_guard guard;
    gpmpi_status status;
    bool has_kernels; /* the kernels are loaded; otherwise copies and the CPU do the work */
    gpmpi_launch launch;
} gpmpi_window_batch;

/* Enters `gpu`. Unless this fails, gpmpi_window_batch_end must follow, which waits for all the work
 * and returns its outcome. */
gpmpi_status gpmpi_window_batch_begin(gpmpi_window_batch *batch, gpmpi_gpu *gpu);
gpmpi_status gpmpi_window_batch_end(gpmpi_window_batch *batch);

/* Waits for the work that has been added so far. */
void gpmpi_window_batch_wait(gpmpi_window_batch *batch);

/* Returns whether the batch's kernels can access a block. */
bool gpmpi_window_batch_reaches(const gpmpi_window_batch *batch, const gpmpi_block *block);

/* Adds a copy of `bytes` packed bytes, from byte `source_from` of `source` to byte `target_from` of
 * `target`. At least one of the blocks is on the batch's GPU. */
void gpmpi_window_batch_copy(gpmpi_window_batch *batch, const gpmpi_block *target,
                             uint64_t target_from, const gpmpi_block *source, uint64_t source_from,
                             uint64_t bytes);

#endif
