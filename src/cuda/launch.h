/* The host's way to run kernels. The caller begins a gpmpi_launch, adds copies and reductions, and
 * ends it. This module collects that work into batches (cuda/kernel.h), and launches one kernel for
 * each batch. The caller must hold gpmpi_gpu_enter on the GPU during these calls, and
 * gpmpi_module_obstacle must have found the kernels loaded. */
#ifndef GPMPI_CUDA_LAUNCH_H
#define GPMPI_CUDA_LAUNCH_H

#include "cuda/gpu.h"
#include "cuda/kernel.h"
#include "cuda/module.h"

/* An input or output: the packed bytes, from number `from` on, of a buffer that the kernel can
 * access. */
typedef struct gpmpi_view {
    uint64_t address;
    uint64_t from;
    const gpmpi_shape *shape; /* NULL for contiguous bytes */
    uint64_t table;           /* the address of the shape's table of runs, valid for the kernel */
} gpmpi_view;

/* Work that is being collected for one stream. Work added between two flushes may run in any order.
 * After a failure, later calls launch nothing, and gpmpi_launch_end returns the error. */
typedef struct gpmpi_launch {
    gpmpi_gpu *gpu;
    CUstream stream;
    gpmpi_stream_kind stream_kind; /* meaningless for a stream that has no flag */
    _Atomic uint64_t *flag;        /* the completion flag; only kernels on `stream` may write it */
    gpmpi_status status;
    gpmpi_kernel kernel;
    gpmpi_variant variant;
    bool has_launched;    /* a batch is on the stream */
    bool needs_launch_id; /* the caller sets this to wait for the stream even if it adds no work */
    uint32_t segments, words;
    gpmpi_segment segment[GPMPI_BATCH_WORDS / (GPMPI_SEGMENT_WORDS + 2)];
    uint64_t operand[GPMPI_BATCH_WORDS];
} gpmpi_launch;

/* Returns a stream's completion flag within a page of flags. */
static inline _Atomic uint64_t *gpmpi_launch_flag(_Atomic uint64_t *page, gpmpi_stream_kind kind)
{
    return page + (size_t)16 * kind;
}

/* Starts collecting work for `stream`. If `gpu` is NULL, the calling thread runs each batch itself,
 * and all operands must be in host memory. */
void gpmpi_launch_begin(gpmpi_launch *launch, gpmpi_gpu *gpu, CUstream stream);

/* Adds a copy of `bytes` packed bytes from `input` to each of the `count` outputs. */
void gpmpi_launch_copy(gpmpi_launch *launch, uint64_t bytes, const gpmpi_view *input,
                       const gpmpi_view *outputs, uint32_t count);

/* Adds one segment of a variant with rows (see gpmpi_variant), whose blocks have `bytes` bytes.
 * `addresses` holds `rows` inputs and then as many outputs, none of which may overlap. This is far
 * quicker to launch than a segment for each block. Returns false, and adds nothing, where separate
 * segments would still be faster overall, or if `kernel` reduces pairs with gaps. */
bool gpmpi_launch_rows(gpmpi_launch *launch, gpmpi_kernel kernel, gpmpi_variant variant,
                       uint64_t bytes, const uint64_t *addresses, uint32_t rows);

/* Adds copies from views[0] to views[2] and from views[1] to views[3]. To swap two buffers, let
 * views[2] equal views[1], and views[3] equal views[0]. */
void gpmpi_launch_swap(gpmpi_launch *launch, uint64_t bytes, const gpmpi_view views[4]);

/* Adds a reduction; `prefix` selects GPMPI_VARIANT_PREFIX. `views` holds the inputs, then the
 * outputs, at most 128 of each. A view may have a shape only to say that it holds pairs with gaps,
 * padded as in a C array. */
void gpmpi_launch_reduce(gpmpi_launch *launch, gpmpi_kernel kernel, bool prefix, uint64_t bytes,
                         const gpmpi_view *views, uint32_t inputs, uint32_t outputs);

/* Launches the work added so far. Work that is added later starts after it has finished. */
void gpmpi_launch_flush(gpmpi_launch *launch);

/* Launches the remaining work, without waiting for it. Returns the first error since
 * gpmpi_launch_begin; batches launched before that error may still be running.
 *
 * If `launch_id` is not NULL, it receives a number for gpmpi_launch_test, which sees completion
 * sooner than a CUDA event would. That is allowed only on a stream of gpmpi_stream_kind. */
gpmpi_status gpmpi_launch_end(gpmpi_launch *launch, uint64_t *launch_id);

/* Returns whether the work with this launch id has finished, with its results visible to the host
 * and to every GPU. Id 0 means that nothing was launched. It makes no driver call, so if a kernel
 * has faulted, it stays false for ever. */
static inline bool gpmpi_launch_test(const _Atomic uint64_t *flag, uint64_t launch_id)
{
    return launch_id == 0 || atomic_load_explicit(flag, memory_order_acquire) >= launch_id;
}

/* Runs a batch on the calling thread. */
void gpmpi_launch_on_host(gpmpi_kernel kernel, const gpmpi_batch *batch);

#endif
