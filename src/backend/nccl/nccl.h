/* Declarations that the backend's table of functions, in nccl.c, shares with the files that
 * implement it. */
#ifndef GPMPI_BACKEND_NCCL_NCCL_H
#define GPMPI_BACKEND_NCCL_NCCL_H

#include "backend/nccl/task.h"

/* The backend's lock. NCCL needs all GPUs to launch in the same order, which concurrent threads do
 * not guarantee. So a rank takes this lock before any vote that may select NCCL, and says in its
 * vote if it could not. */
bool gpmpi_nccl_try_lock(void);
void gpmpi_nccl_unlock(void);

/* Returns the traits that a rank adds to its vote once it holds the lock. */
uint32_t gpmpi_nccl_traits(const gpmpi_operands *operands);

/* This process's nonblocking and persistent NCCL calls, on all communicators. They run in the order
 * of their starts, which the user has promised to be the same on every rank. While the list has
 * tasks, its lock guards the cached communicators and the abort messages. */
extern gpmpi_task_list gpmpi_nccl_tasks;

/* blocking.c. Collective: carries out the call that the ranks have just voted on. Every rank must
 * hold the lock. */
gpmpi_status gpmpi_nccl_run(gpmpi_operation *operation);

/* nonblocking.c: `init`, `start` and `test` for requests. */
gpmpi_status gpmpi_nccl_request_init(gpmpi_operation *operation);
gpmpi_status gpmpi_nccl_request_start(gpmpi_operation *operation);
gpmpi_status gpmpi_nccl_request_test(gpmpi_operation *operation, bool may_call_mpi);

#endif
