/* A copy in host memory of the input that a call with MPI_IN_PLACE overwrites. With it, another
 * backend can make the call after NCCL has failed, and has left anything in the receive buffer. */
#ifndef GPMPI_BACKEND_NCCL_BACKUP_H
#define GPMPI_BACKEND_NCCL_BACKUP_H

#include "backend/operands.h"

/* Sets `*backup` to the copy, which the caller frees, or to NULL if the call overwrites no input.
 * Returns false if it does, and the copy could not be made. */
bool gpmpi_backup_save(const gpmpi_operands *operands, void **backup);

/* Writes the input back. `backup` may be NULL. */
gpmpi_status gpmpi_backup_restore(const gpmpi_operands *operands, void *backup);

#endif
