/* A "block" is one (buffer, count, datatype) argument of an MPI call, together with what gpmpi has
 * found out about it: its layout (datatype/layout.h), and the kind of memory that it lies in. */
#ifndef GPMPI_DATATYPE_BLOCK_H
#define GPMPI_DATATYPE_BLOCK_H

#include <stdbool.h>
#include <stdint.h>

#include "cuda/pointer.h"
#include "datatype/layout.h"
#include "util/names.h"

/* A block takes no reference to its layout. A call that may outlive the datatype must use
 * gpmpi_layout_hold. */
typedef struct gpmpi_block {
    uint64_t buffer; /* the address that MPI would be given for it */
    uint64_t count;
    uint64_t bytes; /* count times the datatype's size */
    gpmpi_layout *layout;
    gpmpi_memory memory; /* an empty block counts as host memory */
} gpmpi_block;

/* A quick test that returns false only if the buffer is certainly host memory, or is empty. It
 * makes no MPI call, and never fails. Once the process has started CUDA, it returns true for every
 * derived type. */
bool gpmpi_block_may_be_device(const void *buffer, int64_t count, MPI_Datatype type);

/* Fills in `block` for a buffer argument. It can fail with:
 * - GPMPI_ERR_INVALID, for arguments that the MPI library will reject before it touches memory.
 * - GPMPI_ERR_BUFFER, if the size overflows or device data reaches outside its allocation.
 * - GPMPI_ERR_LIMIT, for a datatype past the limits in datatype/layout.h. `memory.kind` then still
 *   says whether the buffer is host memory, which the MPI library can take as it is. */
gpmpi_status gpmpi_block_make(gpmpi_block *block, const void *buffer, int64_t count,
                              MPI_Datatype type);

/* The two steps of gpmpi_block_make: the first finds the layout and size, and the second the kind
 * of memory. `hint` is NULL, or a classified allocation that cannot have been freed since. If the
 * block lies within it, that may save asking the driver. */
gpmpi_status gpmpi_block_describe(gpmpi_block *block, uint64_t buffer, int64_t count,
                                  MPI_Datatype type);
gpmpi_status gpmpi_block_classify(gpmpi_block *block, const gpmpi_memory *hint);

/* Whether a classified block is managed memory. Of several allocations, the first decides. */
bool gpmpi_block_is_managed(const gpmpi_block *block);

/* If a classified block is managed memory that spans at most `most_bytes` and that the CPU may use
 * right now (see cuda/managed.h), this makes it count as host memory. That answer is only good for
 * a call that starts now. */
void gpmpi_block_leave_on_cpu(gpmpi_block *block, uint64_t most_bytes);

/* Returns why the MPI library must not get a block of device memory as it is, or GPMPI_WHY_NONE. */
gpmpi_reason gpmpi_block_native_obstacle(const gpmpi_block *block);

/* The address of the block's first packed byte. */
static inline uint64_t gpmpi_block_start(const gpmpi_block *block)
{
    return block->buffer + (uint64_t)block->layout->origin;
}

/* Returns false if the block's bytes are contiguous from gpmpi_block_start. Otherwise it returns
 * true and sets `shape`. The block must not be empty. */
bool gpmpi_block_shape(const gpmpi_block *block, gpmpi_shape *shape);

/* Sets `low` to the lowest offset from the buffer that `count` > 0 elements touch, and `high` to
 * one past the highest. */
void gpmpi_block_span(const gpmpi_layout *layout, uint64_t count, int64_t *low, int64_t *high);

#endif
