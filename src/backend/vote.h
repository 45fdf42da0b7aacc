/* Makes this rank's vote (shm/vote.h), and votes through MPI on a communicator that has no team. */
#ifndef GPMPI_BACKEND_VOTE_H
#define GPMPI_BACKEND_VOTE_H

#include "backend/operands.h"
#include "shm/vote.h"

/* These create and free the MPI datatype and op with which gpmpi_vote_over_mpi merges votes. */
gpmpi_status gpmpi_vote_start(void);
void gpmpi_vote_finish(void);

/* Returns the GPU that this rank names in its vote. That is the GPU of its buffers, or else the
 * last one that it used on the communicator, or else the calling thread's current one. Returns NULL
 * if there is none. */
struct gpmpi_gpu *gpmpi_vote_gpu(const gpmpi_operands *operands);

/* Returns the number by which votes identify a GPU. It is above 1, and differs from host to host.
 * XOR with the host's id gives back the GPU's `key`. */
uint64_t gpmpi_vote_gpu_id(const struct gpmpi_gpu *gpu);

/* Returns the vote of a rank whose preparations have ended with `status`. Its `reach` is
 * GPMPI_REACH_NONE, and its arrival time is not set. */
gpmpi_vote gpmpi_vote_make(const gpmpi_operands *operands, gpmpi_status status);

/* Merges all ranks' votes into `result`, by an MPI_Iallreduce on the call's communicator, and waits
 * for it. Once that wait has failed, every later vote on the communicator fails in the same way. */
gpmpi_status gpmpi_vote_over_mpi(const gpmpi_operands *operands, const gpmpi_vote *vote,
                                 gpmpi_vote_result *result);

/* Finds and logs the first sender and receiver that disagree on a size. It is collective, and is
 * called after a vote whose `balance` is not 0. */
void gpmpi_vote_explain(const gpmpi_operands *operands, const gpmpi_vote *vote);

#endif
