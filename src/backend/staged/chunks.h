/* Stages a large blocking call chunk by chunk, in bounded memory. While the MPI library works on
 * one chunk, the GPU copies the next chunk's inputs to the host. */
#ifndef GPMPI_BACKEND_STAGED_CHUNKS_H
#define GPMPI_BACKEND_STAGED_CHUNKS_H

#include "backend/backend.h"

/* Collective: makes the whole call, in chunks of `operation->chunk_bytes`. */
gpmpi_status gpmpi_staged_chunks(gpmpi_operation *operation);

#endif
