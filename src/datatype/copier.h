/* Packs blocks of any memory kind and layout into contiguous memory, and unpacks them. Gaps are
 * never written. Only the functions that wait call MPI. */
#ifndef GPMPI_DATATYPE_COPIER_H
#define GPMPI_DATATYPE_COPIER_H

#include "cuda/event.h"
#include "cuda/pool.h"
#include "datatype/block.h"

/* Contiguous memory: on the host, or for a block on a GPU, also that GPU's. */
typedef struct gpmpi_packed_address {
    uint64_t address;
    bool visible; /* to kernels: device or pinned memory */
} gpmpi_packed_address;

/* All zero, it is idle. Moves run in any order, at any time until gpmpi_copier_test says that they
 * are over. The first failure ends them, and is reported there. */
typedef struct gpmpi_copier {
    gpmpi_gpu *gpu; /* where moves are in flight */
    gpmpi_event event;
    gpmpi_status status;
    bool on_blocking_stream; /* if set while it is idle, its next move, a plain copy, goes on the
                                GPU's gate */
    bool nonblocking; /* if set while it is idle, it loads kernels only if the context is idle */
    uint64_t to, from, bytes; /* a copy held back, to join the next: small ones cost far more */
} gpmpi_copier;

/* Packed bytes [from, from + bytes) of `block` go to, or come from, the start of `place`. */
void gpmpi_copier_pack(gpmpi_copier *copier, const gpmpi_block *block, uint64_t from,
                       uint64_t bytes, gpmpi_packed_address place);
void gpmpi_copier_unpack(gpmpi_copier *copier, const gpmpi_block *block, uint64_t from,
                         uint64_t bytes, gpmpi_packed_address place);

/* Starts the moves so far. Later ones on the same GPU come after them. */
void gpmpi_copier_flush(gpmpi_copier *copier);

/* GPMPI_PENDING, or the outcome of the moves so far; the copier is then idle again. No move may be
 * added while it is pending. */
gpmpi_status gpmpi_copier_test(gpmpi_copier *copier);
gpmpi_status gpmpi_copier_wait(gpmpi_copier *copier);

static inline gpmpi_packed_address gpmpi_packed_address_in(const gpmpi_buffer *buffer,
                                                           uint64_t offset)
{
    return (gpmpi_packed_address){(uint64_t)(uintptr_t)buffer->data + offset, buffer->pinned};
}

#endif
