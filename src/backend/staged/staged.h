/* The staged backend for collectives: host memory around the MPI library's own call. Where a
 * function has `code`, the library's error goes there; it has called the error handler itself. */
#ifndef GPMPI_BACKEND_STAGED_STAGED_H
#define GPMPI_BACKEND_STAGED_STAGED_H

#include "backend/operands.h"
#include "shm/vote.h"

/* Makes the very call that a rank with host buffers makes, so it needs no agreement. The
 * application's work has been waited for. A nonblocking or persistent call takes over the operands,
 * and the starts of a persistent one are counted under `route`. For MPI_Reduce_local,
 * `operands` are those of the matching one-rank Allreduce. */
gpmpi_status gpmpi_staged_whole(const gpmpi_call *call, gpmpi_operands *operands, gpmpi_route route,
                                uint64_t bytes, int *code);

/* Whether a blocking call with this vote result goes in chunks, through gpmpi_staged_chunks. */
bool gpmpi_staged_splits(const gpmpi_operands *operands, const gpmpi_vote_result *result);
gpmpi_status gpmpi_staged_chunks(const gpmpi_call *call, const gpmpi_operands *operands,
                                 const gpmpi_vote_result *result, int *code);

#endif
