/* The one piece of GPU memory that gpmpi keeps in a context, made on first need. Thread-safe. */
#ifndef GPMPI_CUDA_SCRATCH_H
#define GPMPI_CUDA_SCRATCH_H

#include "cuda/gpu.h"
#include "util/arith.h"

#define GPMPI_SCRATCH_BYTES (56 * GPMPI_MIB)

/* It must stay put from get to put. All zero, it holds nothing. */
typedef struct gpmpi_scratch {
    gpmpi_gpu *gpu;
    uint64_t address; /* aligned to 256 bytes; the size is extent.bytes */
    gpmpi_extent extent;
} gpmpi_scratch;

/* `most` bytes, or what is free if that is at least `least`. It never waits for other users. */
bool gpmpi_scratch_get(gpmpi_scratch *scratch, gpmpi_gpu *gpu, uint64_t least, uint64_t most);
void gpmpi_scratch_put(gpmpi_scratch *scratch);

/* Frees it in each context where it is not in use. */
void gpmpi_scratch_trim(void);

#endif
