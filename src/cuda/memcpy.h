/* Contiguous copies by the driver, in the forms that cost least. The caller must have entered the
 * GPU. A copy may have started even if its function fails. */
#ifndef GPMPI_CUDA_MEMCPY_H
#define GPMPI_CUDA_MEMCPY_H

#include "cuda/gpu.h"
#include "util/arith.h"

/* Below this size, the driver makes a copy from the host on the GPU's compute engine. On a
 * time-sliced GPU that costs a context switch. Larger copies, and all to the host, go to a copy
 * engine. */
#define GPMPI_INLINE_COPY_BYTES (25 * GPMPI_KIB)

/* A copy engine takes 3 us for each small copy from the host, and ranks take turns on it. Beyond
 * this many copies, the context switch soon costs less. */
#define GPMPI_SMALL_COPIES 16

/* Copies from pinned or device memory to memory of `gpu`. From the host, two bytes or more cost no
 * context switch. */
gpmpi_status gpmpi_memcpy_to_gpu(const gpmpi_gpu *gpu, uint64_t to, uint64_t from, uint64_t bytes,
                                 CUstream stream);

#define GPMPI_MEMCPY_BATCH 32

/* Copies that may run in any order. Set `stream`, and set `count` to 0. */
typedef struct gpmpi_memcpy_batch {
    CUstream stream;
    uint32_t count;
    CUdeviceptr to[GPMPI_MEMCPY_BATCH], from[GPMPI_MEMCPY_BATCH];
    size_t bytes[GPMPI_MEMCPY_BATCH];
} gpmpi_memcpy_batch;

/* A copy starts once the batch is full, or at gpmpi_memcpy_batch_flush. */
gpmpi_status gpmpi_memcpy_batch_add(gpmpi_memcpy_batch *batch, uint64_t to, uint64_t from,
                                    uint64_t bytes);
gpmpi_status gpmpi_memcpy_batch_flush(gpmpi_memcpy_batch *batch);

#endif
