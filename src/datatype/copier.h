/* Packs blocks of any memory kind and layout into contiguous memory, and unpacks them. It never
 * writes a block's gaps. Only gpmpi_copier_wait calls MPI. */
#ifndef GPMPI_DATATYPE_COPIER_H
#define GPMPI_DATATYPE_COPIER_H

#include "cuda/event.h"
#include "cuda/pool.h"
#include "datatype/block.h"

/* Where packed bytes lie: in host memory, or in the memory of the block's own GPU. */
typedef struct gpmpi_packed_address {
    uint64_t address;
    bool visible; /* kernels can access it, because it is device memory or pinned */
} gpmpi_packed_address;

/* A set of copies that are waited for together. A zeroed copier is idle. The copies may run in any
 * order, and at any time until gpmpi_copier_test says that they have finished. After a failure no
 * further copy starts, and gpmpi_copier_test returns the error. */
typedef struct gpmpi_copier {
    gpmpi_gpu *gpu; /* the GPU on which copies are in flight, or NULL */
    gpmpi_event event;
    gpmpi_status status;
    /* The caller may set these two while the copier is idle. They last until it is idle again. */
    bool on_blocking_stream; /* use the GPU's blocking stream; the blocks must be contiguous */
    bool nonblocking;        /* never give the application's kernels time to end, to load gpmpi's */
    /* A copy that has not been started, because the next may be adjacent. One large copy costs far
     * less than many small ones. */
    uint64_t to, from, bytes;
    bool to_gpu;     /* that copy may go through gpmpi_memcpy_to_gpu */
    uint32_t copies; /* only the first GPMPI_SMALL_COPIES of those do */
} gpmpi_copier;

/* These add a copy of the packed bytes [from, from + bytes) of `block` to, or from, the start of
 * `place`. If that is pageable memory, the copy may be made before the call returns. */
void gpmpi_copier_pack(gpmpi_copier *copier, const gpmpi_block *block, uint64_t from,
                       uint64_t bytes, gpmpi_packed_address place);
void gpmpi_copier_unpack(gpmpi_copier *copier, const gpmpi_block *block, uint64_t from,
                         uint64_t bytes, gpmpi_packed_address place);

/* One of a list of blocks, whose first `bytes` packed bytes are to be copied from `place`. */
typedef struct gpmpi_unpack {
    const struct gpmpi_unpack *next;
    const gpmpi_block *block;
    uint64_t bytes; /* more than 0 */
    gpmpi_packed_address place;
} gpmpi_unpack;

/* Like gpmpi_copier_unpack for each of a list, but the noncontiguous blocks share their kernel
 * launches, and so do the small contiguous ones unless that costs a context switch. If such a
 * launch fails, the copier fails, whereas gpmpi_copier_unpack would copy without a kernel. */
void gpmpi_copier_unpack_list(gpmpi_copier *copier, const gpmpi_unpack *list);

/* Starts the copies added so far. Later ones on the same GPU run after them. */
void gpmpi_copier_flush(gpmpi_copier *copier);

/* Returns GPMPI_PENDING, or else the outcome of the copies, and the copier is then idle again. No
 * copy may be added after GPMPI_PENDING until it is idle. */
gpmpi_status gpmpi_copier_test(gpmpi_copier *copier);
gpmpi_status gpmpi_copier_wait(gpmpi_copier *copier);

static inline gpmpi_packed_address gpmpi_packed_address_in(const gpmpi_buffer *buffer,
                                                           uint64_t offset)
{
    return (gpmpi_packed_address){(uint64_t)(uintptr_t)buffer->data + offset, buffer->pinned};
}

#endif
