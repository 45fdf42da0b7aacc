/* Host memory for staging: pinned while the bounded pool lasts, pageable beyond. Thread-safe. */
#ifndef GPMPI_CUDA_POOL_H
#define GPMPI_CUDA_POOL_H

#include <stdbool.h>
#include <stdint.h>

#include "util/extents.h"
#include "util/status.h"

struct gpmpi_gpu;

/* It must stay put from get to put, since the pool links to it. All zero, it holds nothing. */
typedef struct gpmpi_buffer {
    char *data; /* aligned to 64 bytes */
    bool pinned;
    struct gpmpi_region *region;
    gpmpi_extent extent;
} gpmpi_buffer;

/* At least `bytes`, to be copied to or from `gpu`, which may be NULL. */
gpmpi_status gpmpi_pool_get(gpmpi_buffer *buffer, uint64_t bytes, struct gpmpi_gpu *gpu);

/* The same from the pool's other end, for what the CPU writes and the GPU reads. Were a send to
 * reuse the memory of the last receive, a ping-pong of 1 MiB would take up to a tenth longer. */
gpmpi_status gpmpi_pool_get_for_receive(gpmpi_buffer *buffer, uint64_t bytes,
                                        struct gpmpi_gpu *gpu);

/* Pins a long-held buffer again, in case its context has been reset since. */
void gpmpi_pool_refresh(gpmpi_buffer *buffer, struct gpmpi_gpu *gpu);

void gpmpi_pool_put(gpmpi_buffer *buffer);

/* Unpins and unmaps the parts of the pool that are not in use. */
void gpmpi_pool_trim(void);

#endif
