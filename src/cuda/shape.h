/* Describes where the bytes of a noncontiguous buffer lie, so that a kernel can find any byte from
 * its number alone. Host and device code both include this file.
 *
 * The "packed bytes" of a buffer are its data without the gaps, in the order in which MPI sends
 * them. A "shape" maps each packed byte to an address. It is one pattern of bytes, the "leaf",
 * repeated at fixed strides. The leaf is either contiguous or a list of contiguous "runs". For
 * example, an MPI_Type_vector of doubles has one block as its leaf, no runs and one dimension. */
#ifndef GPMPI_CUDA_SHAPE_H
#define GPMPI_CUDA_SHAPE_H

#include <stdint.h>

#define GPMPI_DIMS 5

/* One contiguous piece of a leaf. Its length is the next run's `packed` minus its own. The last run
 * extends to the end of the leaf. */
typedef struct gpmpi_run {
    uint64_t packed; /* the leaf's packed bytes before this run; strictly increasing from 0 */
    int64_t offset;  /* from the leaf's address */
} gpmpi_run;

/* One dimension of a shape: `count` repetitions, `stride` bytes apart. */
typedef struct gpmpi_dim {
    uint64_t count;
    int64_t stride;
} gpmpi_dim;

/* A leaf, repeated along up to GPMPI_DIMS dimensions, innermost first. Packed byte x is byte x %
 * leaf of leaf number x / leaf. A shape with no dimensions and no runs is contiguous. */
typedef struct gpmpi_shape {
    uint64_t leaf; /* packed bytes in a leaf */
    /* address of the array of runs: in device memory for a kernel, else on the host */
    uint64_t table;
    uint32_t runs; /* entries in `table`; 0 if the leaf is contiguous */
    uint16_t dims;
    uint16_t align; /* a power of two up to 16 that divides the leaf, all strides and all runs */
    gpmpi_dim dim[GPMPI_DIMS];
} gpmpi_shape;

#endif
