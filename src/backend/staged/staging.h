/* Rewrites a collective call to use host copies of its buffers, and copies the data in and out. The
 * copies hold either all of the data, or one chunk of each block at a time. */
#ifndef GPMPI_BACKEND_STAGED_STAGING_H
#define GPMPI_BACKEND_STAGED_STAGING_H

#include "backend/operands.h"
#include "datatype/copier.h"

#define GPMPI_WHOLE UINT64_MAX

/* The host copy of one buffer argument. Its blocks are packed, one after the other. */
typedef struct gpmpi_copy {
    gpmpi_buffer packed;
    /* A reduction must keep its datatype. If that has gaps, the packed data is unpacked again into
     * this memory, which the MPI library then works on. */
    void *unpacked;
    uint64_t unpacked_buffer; /* the buffer argument that refers to `unpacked` */
    void *counts, *displs;
    MPI_Datatype *types;
    /* Set if `types` were created for this call, and must be freed. */
    bool own_types;
} gpmpi_copy;

/* This object must not be moved. It must be freed even if gpmpi_staging_make has failed. */
typedef struct gpmpi_staging {
    gpmpi_call call; /* the call to make on the MPI library */
    const gpmpi_operands *operands;
    uint64_t from, chunk;
    gpmpi_copy copy[2];
    /* The copy that holds each side's blocks, or NULL if the side uses the program's host
     * buffer. */
    gpmpi_copy *of[2];
    /* Whether the side's blocks define the counts and displacements of its argument. If both sides
     * share one argument, only one of them does. */
    bool defines_argument[2];
    bool preload; /* the receive side is also copied to the host before the call */
    gpmpi_copier copier;
} gpmpi_staging;

/* Allocates the host copies and builds `staging->call`. If `chunk` is GPMPI_WHOLE, only device
 * buffers are replaced, and datatypes keep their type signatures. Otherwise every buffer is
 * replaced, and data that is not reduced travels as MPI_BYTE. */
gpmpi_status gpmpi_staging_make(gpmpi_staging *staging, const gpmpi_call *call,
                                const gpmpi_operands *operands, uint64_t chunk);
void gpmpi_staging_free(gpmpi_staging *staging);

/* Rewrites `staging->call` for the chunk that begins at packed byte `from`. */
void gpmpi_staging_set_chunk(gpmpi_staging *staging, uint64_t from);

/* Starts copying the send side to the host, or the receive side back from it. */
void gpmpi_staging_start(gpmpi_staging *staging, gpmpi_direction dir);

/* Waits for those copies. If they fail, it repeats them once, because it is too late to tell the
 * other ranks. */
gpmpi_status gpmpi_staging_finish(gpmpi_staging *staging, gpmpi_direction dir);

#endif
