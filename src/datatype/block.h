/* A buffer argument, understood: where its bytes are, and in what kind of memory. */
#ifndef GPMPI_DATATYPE_BLOCK_H
#define GPMPI_DATATYPE_BLOCK_H

#include <stdbool.h>
#include <stdint.h>

#include "cuda/pointer.h"
#include "datatype/layout.h"

/* It does not hold its layout. */
typedef struct gpmpi_block {
    uint64_t buffer; /* the address that MPI would be given for it */
    uint64_t count;
    uint64_t bytes; /* packed */
    gpmpi_layout *layout;
    gpmpi_memory memory; /* host, if it is empty */
} gpmpi_block;

/* False only if `count` of `type` at `buffer` is host memory, or empty. It is quick, makes no MPI
 * call, and never fails; for a derived type in a process that has started CUDA it is always
 * true. */
bool gpmpi_block_may_be_device(const void *buffer, int64_t count, MPI_Datatype type);

/* Describes and classifies a buffer. GPMPI_ERR_INVALID for arguments that the library will reject
 * before it touches memory. GPMPI_ERR_LIMIT for a type past the limits; then `memory.kind` still
 * tells host memory, which the library can take as it is, from the rest. */
gpmpi_status gpmpi_block_make(gpmpi_block *block, const void *buffer, int64_t count,
                              MPI_Datatype type);

/* The two halves of gpmpi_block_make. `hint`, which may be NULL, is memory known from this call. */
gpmpi_status gpmpi_block_describe(gpmpi_block *block, uint64_t buffer, int64_t count,
                                  MPI_Datatype type);
gpmpi_status gpmpi_block_classify(gpmpi_block *block, const gpmpi_memory *hint);

static inline uint64_t gpmpi_block_start(const gpmpi_block *block)
{
    return block->buffer + (uint64_t)block->layout->origin;
}

/* For a block with bytes: false if they are contiguous from its start, else true and their
 * shape. */
bool gpmpi_block_shape(const gpmpi_block *block, gpmpi_shape *shape);

/* The lowest address that `count` > 0 elements at address 0 touch, and one past the highest. */
void gpmpi_block_span(const gpmpi_layout *layout, uint64_t count, int64_t *low, int64_t *high);

#endif
