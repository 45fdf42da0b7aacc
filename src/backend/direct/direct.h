/* The direct backend: gpmpi's own kernels, on the buffers of ranks that share a host. */
#ifndef GPMPI_BACKEND_DIRECT_DIRECT_H
#define GPMPI_BACKEND_DIRECT_DIRECT_H

#include "backend/operands.h"
#include "report/report.h"
#include "shm/vote.h"

/* A hint that a vote is coming, for any communicator. */
void gpmpi_direct_prefetch(const gpmpi_comm *comm);

/* Whether this rank should vote on a blocking call with GPMPI_HAS_DEFERRED_SYNC, instead of first
 * waiting for the application's work. It expects to launch, and can then leave the waiting to the
 * GPU. */
bool gpmpi_direct_puts_off_event(const gpmpi_operands *operands);

/* After a vote, on all ranks, before another backend touches a buffer: makes up for that. */
gpmpi_status gpmpi_direct_event(const gpmpi_operands *operands);

/* A blocking call's vote on the communicator's team. It carries the rank's buffers too, so that
 * `direct` needs no second exchange. It first finishes the nonblocking calls before it. The outcome
 * includes gpmpi_vote_check's; whatever it is, gpmpi_direct_end must follow. */
gpmpi_status gpmpi_direct_vote(const gpmpi_operands *operands, gpmpi_vote *vote,
                               gpmpi_vote_result *result);

/* Carries out the call just voted on. With GPMPI_OK and a `refusal`, which all ranks then have, no
 * buffer has been written. */
gpmpi_status gpmpi_direct_run(const gpmpi_operands *operands, const gpmpi_vote_result *result,
                              gpmpi_reason *refusal);

void gpmpi_direct_end(gpmpi_comm *comm);

/* Whether another nonblocking call may be proposed on the communicator. */
bool gpmpi_direct_has_room(const gpmpi_comm *comm);

/* Starts a nonblocking call, and takes over the operands. One that has come with a failed `status`
 * still takes part, so that it fails on all ranks. */
gpmpi_status gpmpi_direct_start(gpmpi_operands *operands, gpmpi_status status,
                                MPI_Request *request);

/* Collective: makes a persistent request, and takes over the operands; unless it sets `refusal`, as
 * all ranks then do. Its starts are counted under `route`. */
gpmpi_status gpmpi_direct_init(gpmpi_operands *operands, gpmpi_route route, uint64_t bytes,
                               MPI_Request *request, gpmpi_reason *refusal);

/* MPI_Reduce_local; at least one of the blocks is on a GPU. With a `refusal`, nothing was
 * written. */
gpmpi_status gpmpi_direct_reduce_local(const gpmpi_block *in, const gpmpi_block *inout,
                                       gpmpi_kernel kernel, gpmpi_reason *refusal);

#endif
