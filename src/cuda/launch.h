/* Gathers copies and folds into batches, and launches them. */
#ifndef GPMPI_CUDA_LAUNCH_H
#define GPMPI_CUDA_LAUNCH_H

#include "cuda/gpu.h"
#include "cuda/kernel.h"

/* Packed bytes, from `from` on, of memory that the kernel can reach. */
typedef struct gpmpi_view {
    uint64_t address;
    uint64_t from;
    const gpmpi_shape *shape; /* NULL for contiguous bytes */
    uint64_t table;           /* where the kernel finds the shape's table */
} gpmpi_view;

/* Work added between two flushes may run in any order. After a failure, the rest does nothing, and
 * gpmpi_launch_end reports it. */
typedef struct gpmpi_launch {
    gpmpi_gpu *gpu;
    CUstream stream;
    _Atomic uint64_t *flag; /* for the ticket; the stream alone may use it */
    gpmpi_status status;
    gpmpi_kernel kernel;
    gpmpi_variant variant;
    bool needs_launch_id; /* there is something to wait for: set once a batch has been launched */
    uint32_t segments, words;
    gpmpi_segment segment[GPMPI_BATCH_WORDS / (GPMPI_SEGMENT_WORDS + 2)];
    uint64_t end[GPMPI_BATCH_WORDS];
} gpmpi_launch;

/* Tickets finish in order only within a stream, so in a page of flags a GPU's gate has its own. */
static inline _Atomic uint64_t *gpmpi_launch_flag(_Atomic uint64_t *page, bool blocking_stream)
{
    return blocking_stream ? page + 16 : page;
}

/* Loads the kernels on first need. The caller has entered `gpu`, here and below. */
gpmpi_status gpmpi_launch_prepare(gpmpi_gpu *gpu);

/* With no `gpu`, the calling thread does the work itself, on host memory. */
void gpmpi_launch_begin(gpmpi_launch *launch, gpmpi_gpu *gpu, CUstream stream);

void gpmpi_launch_copy(gpmpi_launch *launch, uint64_t bytes, const gpmpi_view *input,
                       const gpmpi_view *outputs, uint32_t count);

/* A variant with rows, on `rows` inputs and then as many outputs, none of which overlap. It is far
 * quicker to launch than a segment for each block. False, with nothing added, where those would
 * still be the faster. */
bool gpmpi_launch_rows(gpmpi_launch *launch, gpmpi_kernel kernel, gpmpi_variant variant,
                       uint64_t bytes, const uint64_t *addresses, uint32_t rows);

/* Copies views 0 to 2 and 1 to 3, where 2 may be 1, and 3 may be 0. */
void gpmpi_launch_swap(gpmpi_launch *launch, uint64_t bytes, const gpmpi_view views[4]);

/* `views` holds the inputs, then the outputs, at most 128 of each. One with a shape holds pairs
 * with gaps, as C lays them out. */
void gpmpi_launch_reduce(gpmpi_launch *launch, gpmpi_kernel kernel, bool prefix, uint64_t bytes,
                         const gpmpi_view *views, uint32_t inputs, uint32_t outputs);

/* Launches what has been added: later work starts after it has finished. */
void gpmpi_launch_flush(gpmpi_launch *launch);

/* Launches the rest. On the GPU's own `stream` or `gate`, pass `ticket` to learn of the end sooner
 * than an event would tell: it becomes a number for gpmpi_launch_test. */
gpmpi_status gpmpi_launch_end(gpmpi_launch *launch, uint64_t *launch_id);

/* Whether the work of `ticket` has finished, with its results visible to all. It makes no driver
 * call, and stays false if a kernel has faulted. */
static inline bool gpmpi_launch_test(const _Atomic uint64_t *flag, uint64_t launch_id)
{
    return launch_id == 0 || atomic_load_explicit(flag, memory_order_acquire) >= launch_id;
}

/* Runs a batch on the calling thread. */
void gpmpi_launch_on_host(gpmpi_kernel kernel, const gpmpi_batch *batch);

#endif
