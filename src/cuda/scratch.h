/* Scratch memory: one fixed-size device allocation in each context, made on first use, from which
 * calls borrow ranges. Thread-safe. */
#ifndef GPMPI_CUDA_SCRATCH_H
#define GPMPI_CUDA_SCRATCH_H

#include "cuda/gpu.h"
#include "util/arith.h"

#define GPMPI_SCRATCH_BYTES (56 * GPMPI_MIB)

/* A borrowed range. The struct is linked into a list, so it must not move between gpmpi_scratch_get
 * and gpmpi_scratch_put. A zeroed one holds nothing. */
typedef struct gpmpi_scratch {
    gpmpi_gpu *gpu;
    uint64_t address; /* aligned to 256 bytes; the size is extent.bytes */
    gpmpi_extent extent;
} gpmpi_scratch;

/* Borrows `most` bytes, or else the largest free range if that has at least `least` bytes. It never
 * waits for other borrowers. Returns false, with `scratch` zeroed, if there is no such range or
 * CUDA fails. */
bool gpmpi_scratch_get(gpmpi_scratch *scratch, gpmpi_gpu *gpu, uint64_t least, uint64_t most);

/* Gives the range back, if `scratch` holds one, and zeroes `scratch`. */
void gpmpi_scratch_put(gpmpi_scratch *scratch);

/* Frees the allocation in each context where no range is borrowed. */
void gpmpi_scratch_trim(void);

#endif
