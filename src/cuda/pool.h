/* Host memory for staging. Buffers come from a pinned pool of fixed size while that has room, and
 * from pageable memory after that. Getting and putting a buffer take constant time. Thread-safe. */
#ifndef GPMPI_CUDA_POOL_H
#define GPMPI_CUDA_POOL_H

#include <stdbool.h>
#include <stdint.h>

#include "util/arith.h"
#include "util/extents.h"
#include "util/status.h"

#define GPMPI_POOL_BOUNCE_BYTES (4 * GPMPI_MIB)

struct gpmpi_gpu;

/* The pool links this struct into a list, so it must not move between get and put. A zeroed one
 * holds nothing. */
typedef struct gpmpi_buffer {
    char *data; /* aligned to 64 bytes */
    bool pinned;
    bool touched; /* its pages may have been written, and so may take up memory */
    struct gpmpi_region *region;
    gpmpi_extent extent;
} gpmpi_buffer;

/* Gets a buffer of at least `bytes`, ready for copies to or from `gpu`, which may be NULL. */
gpmpi_status gpmpi_pool_get(gpmpi_buffer *buffer, uint64_t bytes, struct gpmpi_gpu *gpu);

/* Gets a buffer that may never be used. This takes only address space: it pins nothing, touches no
 * page, and makes a system call only when the pool first grows. If data does go into the buffer,
 * the caller must call gpmpi_pool_refresh, before or afterwards. */
gpmpi_status gpmpi_pool_get_untouched(gpmpi_buffer *buffer, uint64_t bytes, struct gpmpi_gpu *gpu);

/* Like gpmpi_pool_get_untouched, for a buffer that the CPU writes and the GPU reads. It comes from
 * the pool's other end. If a send reused the memory of the last receive, a ping-pong of 1 MiB would
 * take up to a tenth longer. */
gpmpi_status gpmpi_pool_get_for_receive(gpmpi_buffer *buffer, uint64_t bytes,
                                        struct gpmpi_gpu *gpu);

/* Marks a buffer as touched, and pins it if it lies in the pinned pool. A buffer that is held for
 * long needs this before each use, because the context that pinned it may have been reset. */
void gpmpi_pool_refresh(gpmpi_buffer *buffer, struct gpmpi_gpu *gpu);

/* Gives the buffer back, if `buffer` holds one, and zeroes `buffer`. */
void gpmpi_pool_put(gpmpi_buffer *buffer);

/* Gets GPMPI_POOL_BOUNCE_BYTES of pinned memory that is set aside, so it is there even when the
 * pool is full. Returns false if CUDA cannot pin it. One thread has it at a time, and others wait
 * here, so the caller must wait for nothing but its own copies until gpmpi_pool_put_bounce. */
bool gpmpi_pool_get_bounce(gpmpi_buffer *buffer, struct gpmpi_gpu *gpu);
void gpmpi_pool_put_bounce(gpmpi_buffer *buffer);

/* Unpins and unmaps the parts of the pool that are not in use. Unpinning waits for the
 * application's kernels, so the second keeps the pinned parts while any is running. */
void gpmpi_pool_trim(void);
void gpmpi_pool_trim_if_idle(void);

#endif
