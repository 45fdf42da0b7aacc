/* Casting a vote, and voting through MPI where there is no team. */
#ifndef GPMPI_BACKEND_VOTE_H
#define GPMPI_BACKEND_VOTE_H

#include "backend/operands.h"
#include "shm/vote.h"

gpmpi_status gpmpi_vote_start(void);
void gpmpi_vote_finish(void);

/* The GPU that stands for this rank: its buffers', else the last that it used on the communicator,
 * else the calling thread's. NULL if it has none. */
struct gpmpi_gpu *gpmpi_vote_gpu(const gpmpi_operands *operands);

/* A GPU as votes name it: above 1, and different on each host. XOR with the host's id undoes
 * it. */
uint64_t gpmpi_vote_gpu_id(const struct gpmpi_gpu *gpu);

/* The vote of a rank that has come this far with `status`. Its reach says "none", and its time of
 * arrival is not set. */
gpmpi_vote gpmpi_vote_make(const gpmpi_operands *operands, gpmpi_status status);

/* One nonblocking MPI reduction of a vote result, on the call's communicator. */
gpmpi_status gpmpi_vote_over_mpi(const gpmpi_operands *operands, const gpmpi_vote *vote,
                                 gpmpi_vote_result *result);

/* Collective, after a vote result whose balance is not 0: logs the first pair that disagrees. */
void gpmpi_vote_explain(const gpmpi_operands *operands, const gpmpi_vote *vote);

#endif
