/* What nccl.c, which is the backend's table of functions, shares with the files behind it. */
#ifndef GPMPI_BACKEND_NCCL_NCCL_H
#define GPMPI_BACKEND_NCCL_NCCL_H

#include "backend/nccl/task.h"

/* NCCL needs one order of launches on a GPU, which threads do not promise. So a rank takes this
 * lock before a vote that may select NCCL, and says in its vote if it could not. */
bool gpmpi_nccl_try_lock(void);
void gpmpi_nccl_unlock(void);

/* What a rank that has the lock adds to the traits of its vote. */
uint32_t gpmpi_nccl_traits(const gpmpi_operands *operands);

/* This process's nonblocking and persistent NCCL calls, on all communicators. They run in the order
 * of their starts, which the user has promised to be the same on every rank. While the list has
 * tasks, its lock guards the cached communicators and the abort messages. */
extern gpmpi_task_list gpmpi_nccl_tasks;

/* blocking.c. Collective: carries out the call just voted on, with the lock held on every rank. */
gpmpi_status gpmpi_nccl_run(gpmpi_operation *operation);

/* nonblocking.c: `init`, `start` and `test` for requests. */
gpmpi_status gpmpi_nccl_request_init(gpmpi_operation *operation);
gpmpi_status gpmpi_nccl_request_start(gpmpi_operation *operation);
gpmpi_status gpmpi_nccl_request_test(gpmpi_operation *operation, bool may_call_mpi);

#endif
