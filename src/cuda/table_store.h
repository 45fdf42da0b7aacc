/* Device memory for tables of runs. A program may make a datatype for each step, so a table must
 * cost no allocation of its own, which peers would also have to map and unmap. And cuMemFree would
 * wait for the application's kernels. Tables therefore share "blocks", which last until
 * gpmpi_table_store_trim. Everything here is thread-safe. */
#ifndef GPMPI_CUDA_TABLE_STORE_H
#define GPMPI_CUDA_TABLE_STORE_H

#include "cuda/gpu.h"

/* It is linked into a list, so it must not move while it holds a table. */
typedef struct gpmpi_stored_table {
    struct gpmpi_table_block *block; /* NULL if it holds none */
    gpmpi_extent extent;
} gpmpi_stored_table;

/* Copies `bytes` from `source` to the GPU, which the caller has entered, and waits for the copy.
 * Sets `address` to its place there. After a failure `stored` holds nothing. */
gpmpi_status gpmpi_table_store_put(gpmpi_stored_table *stored, gpmpi_gpu *gpu, const void *source,
                                   uint64_t bytes, CUdeviceptr *address);

/* Frees a table's place, which no kernel may still be reading. It does not call CUDA. */
void gpmpi_table_store_remove(gpmpi_stored_table *stored);

/* Frees the blocks that hold no table. */
void gpmpi_table_store_trim(void);

#endif
