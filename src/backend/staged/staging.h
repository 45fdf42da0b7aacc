/* A call's twin on host memory, for all of its bytes or for one chunk of each block at a time. */
#ifndef GPMPI_BACKEND_STAGED_STAGING_H
#define GPMPI_BACKEND_STAGED_STAGING_H

#include "backend/operands.h"
#include "datatype/copier.h"

#define GPMPI_WHOLE UINT64_MAX

/* The host copy of one buffer argument. Its blocks lie packed, in a row. */
typedef struct gpmpi_copy {
    gpmpi_buffer packed;
    /* A reduction keeps its datatype, so one with gaps is spread out again, over this memory. */
    void *image;
    uint64_t image_buffer; /* the address that MPI is given for it */
    void *counts, *displs;
    MPI_Datatype *types;
    bool own_types; /* they were made for this call */
} gpmpi_copy;

/* It must stay put, and must be freed even if it could not be made. */
typedef struct gpmpi_staging {
    gpmpi_call call; /* what to issue */
    const gpmpi_operands *operands;
    uint64_t from, chunk;
    gpmpi_copy copy[2];
    gpmpi_copy *of[2]; /* where each side's blocks are, or NULL if they stay in host memory */
    bool shapes[2];    /* whether the side's blocks are those of its argument */
    bool preload;      /* the receive side is copied in too */
    gpmpi_copier copier;
} gpmpi_staging;

/* With GPMPI_WHOLE, only device buffers are replaced, and types keep their signatures. With a
 * chunk, every buffer is, and data that is only moved travels as bytes. */
gpmpi_status gpmpi_staging_make(gpmpi_staging *staging, const gpmpi_call *call,
                                const gpmpi_operands *operands, uint64_t chunk);
void gpmpi_staging_free(gpmpi_staging *staging);

/* Makes it stand for the chunk that begins at packed byte `from`. */
void gpmpi_staging_aim(gpmpi_staging *staging, uint64_t from);

/* Starts copying the send side in, or the receive side out. */
void gpmpi_staging_start(gpmpi_staging *staging, gpmpi_direction dir);

/* Waits for that, and repeats it once if it fails: by now, the other ranks cannot be told. */
gpmpi_status gpmpi_staging_finish(gpmpi_staging *staging, gpmpi_direction dir);

#endif
