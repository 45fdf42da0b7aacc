/* The nccl backend: NCCL among one leader for each GPU. */
#ifndef GPMPI_BACKEND_NCCL_NCCL_H
#define GPMPI_BACKEND_NCCL_NCCL_H

#include "core/ballot.h"
#include "core/operands.h"

/* NCCL wants one order of launches on a GPU, which threads do not promise. So a rank takes this
 * lock before a vote that may choose NCCL, and says in its ballot if it could not. */
bool gpmpi_nccl_try_lock(void);
void gpmpi_nccl_unlock(void);

/* Collective: carries out the blocking call just voted on, with the lock held on every rank. With
 * GPMPI_OK and a `refusal`, which all ranks then have, no buffer has been written. */
gpmpi_status gpmpi_nccl_run(const gpmpi_operands *operands, const gpmpi_tally *tally,
                            gpmpi_reason *refusal);

/* At MPI_Finalize, once no communicator holds any: destroys the NCCL communicators. */
void gpmpi_nccl_finish(void);

#endif
