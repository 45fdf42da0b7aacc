/* Packs blocks of any memory kind and layout into contiguous memory, and unpacks them. Gaps are
 * never written. Only the functions that wait call MPI. */
#ifndef GPMPI_CORE_MOVER_H
#define GPMPI_CORE_MOVER_H

#include "core/block.h"
#include "cuda/fence.h"
#include "cuda/pool.h"

/* Contiguous memory: on the host, or for a block on a GPU, also that GPU's. */
typedef struct gpmpi_place {
    uint64_t address;
    bool visible; /* to kernels: device or pinned memory */
} gpmpi_place;

/* All zero, it is idle. Moves run in any order, at any time until gpmpi_mover_test says that they
 * are over. The first failure ends them, and is reported there. */
typedef struct gpmpi_mover {
    gpmpi_gpu *gpu; /* where moves are in flight */
    gpmpi_fence fence;
    gpmpi_status status;
    bool gated; /* if set while it is idle, its next move, a plain copy, goes on the GPU's gate */
    uint64_t to, from, bytes; /* a copy held back, to join the next: small ones cost far more */
} gpmpi_mover;

/* Packed bytes [from, from + bytes) of `block` go to, or come from, the start of `place`. */
void gpmpi_mover_pack(gpmpi_mover *mover, const gpmpi_block *block, uint64_t from, uint64_t bytes,
                      gpmpi_place place);
void gpmpi_mover_unpack(gpmpi_mover *mover, const gpmpi_block *block, uint64_t from, uint64_t bytes,
                        gpmpi_place place);

/* Starts the moves so far. Later ones on the same GPU come after them. */
void gpmpi_mover_flush(gpmpi_mover *mover);

/* GPMPI_PENDING, or the outcome of the moves so far; the mover is then idle again. No move may be
 * added while it is pending. */
gpmpi_status gpmpi_mover_test(gpmpi_mover *mover);
gpmpi_status gpmpi_mover_wait(gpmpi_mover *mover);

static inline gpmpi_place gpmpi_place_in(const gpmpi_buffer *buffer, uint64_t offset)
{
    return (gpmpi_place){(uint64_t)(uintptr_t)buffer->data + offset, buffer->pinned};
}

#endif
