/* Where the bytes of a buffer lie, in a form that a kernel can index. Shared by host and device. */
#ifndef GPMPI_CUDA_SHAPE_H
#define GPMPI_CUDA_SHAPE_H

#include <stdint.h>

#define GPMPI_DIMS 5

/* A contiguous piece of a leaf. It ends where the next run's `packed` begins, or at the leaf's. */
typedef struct gpmpi_run {
    uint64_t packed; /* packed bytes of the leaf before it; strictly increasing from 0 */
    int64_t offset;  /* from the leaf's address */
} gpmpi_run;

typedef struct gpmpi_dim {
    uint64_t count;
    int64_t stride;
} gpmpi_dim;

/* A leaf, repeated along up to GPMPI_DIMS axes, innermost first. Packed byte x is byte x % leaf of
 * leaf number x / leaf. With no dims and no runs, the bytes are contiguous. */
typedef struct gpmpi_shape {
    uint64_t leaf;  /* packed bytes in a leaf */
    uint64_t table; /* address of `runs` gpmpi_run, in the memory of whoever walks the shape */
    uint32_t runs;  /* 0 if the leaf is contiguous */
    uint16_t dims;
    uint16_t align; /* a power of two up to 16 that divides the leaf, all strides and all runs */
    gpmpi_dim dim[GPMPI_DIMS];
} gpmpi_shape;

#endif
