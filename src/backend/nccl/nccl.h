/* The nccl backend: NCCL among one leader for each GPU. */
#ifndef GPMPI_BACKEND_NCCL_NCCL_H
#define GPMPI_BACKEND_NCCL_NCCL_H

#include "backend/operands.h"
#include "shm/vote.h"
#include "util/names.h"

/* NCCL wants one order of launches on a GPU, which threads do not promise. So a rank takes this
 * lock before a vote that may choose NCCL, and says in its vote if it could not. */
bool gpmpi_nccl_try_lock(void);
void gpmpi_nccl_unlock(void);

/* What a rank that has the lock adds to the traits of its vote. */
uint16_t gpmpi_nccl_traits(const gpmpi_operands *operands);

/* Collective: carries out the blocking call just voted on, with the lock held on every rank. With
 * GPMPI_OK and a `refusal`, which all ranks then have, no buffer has been written. */
gpmpi_status gpmpi_nccl_run(const gpmpi_operands *operands, const gpmpi_vote_result *result,
                            gpmpi_reason *refusal);

/* Before a nonblocking call under GPMPI_NCCL_NONBLOCKING, from a rank that has come this far with
 * `status`: sets `refusal`, alike on all ranks, if the communicator's calls cannot go through NCCL.
 * The first waits for the other ranks. */
gpmpi_status gpmpi_nccl_enrol(const gpmpi_operands *operands, gpmpi_status status,
                              gpmpi_reason *refusal);

/* Starts that call, and takes over the operands. With a failed `status`, it fails on all ranks. */
gpmpi_status gpmpi_nccl_start(gpmpi_operands *operands, gpmpi_status status, MPI_Request *request);

/* As gpmpi_nccl_run, but makes a persistent request, whose starts are counted under `route`. Unless
 * it refuses, it takes over the operands. */
gpmpi_status gpmpi_nccl_init(gpmpi_operands *operands, const gpmpi_vote_result *result,
                             gpmpi_route route, MPI_Request *request, gpmpi_reason *refusal);

/* Collective over MPI_COMM_WORLD. At MPI_Finalize, once no communicator holds any: destroys the
 * NCCL communicators. */
void gpmpi_nccl_finish(void);

#endif
