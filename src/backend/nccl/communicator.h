/* Wraps an NCCL communicator so that the caller never waits for other ranks.
 *
 * NCCL waits for the other ranks when a communicator starts, and whenever a call needs connections
 * that it lacks. Its nonblocking mode hides that, but starts a thread for every launch. So gpmpi
 * uses a blocking communicator with a "launch thread" of its own, which makes the calls that may
 * wait. The caller itself launches a group of calls whose pattern (group.h) has run before.
 *
 * With NCCL before 2.24, it uses a nonblocking communicator, and no launch thread.
 *
 * Only one thread at a time may use a gpmpi_nccl_comm. */
#ifndef GPMPI_BACKEND_NCCL_COMMUNICATOR_H
#define GPMPI_BACKEND_NCCL_COMMUNICATOR_H

#include "backend/nccl/group.h"
#include "cuda/gpu.h"

typedef struct gpmpi_nccl_comm gpmpi_nccl_comm;

/* Starts to create a communicator. Returns NULL if it cannot get the memory or the thread. */
gpmpi_nccl_comm *gpmpi_nccl_comm_open(gpmpi_gpu *gpu, const ncclUniqueId *id, uint32_t ranks,
                                      uint32_t rank);

/* Returns ncclSuccess once the communicator has connected, and every launched group is on the GPU's
 * NCCL stream. Returns ncclInProgress until then. Any other result is an error, after which the
 * communicator is unusable. */
ncclResult_t gpmpi_nccl_comm_state(gpmpi_nccl_comm *comm);

/* The next three functions may be called only while that state is ncclSuccess. */

/* Returns an empty group, for the caller to fill before the next launch. */
gpmpi_nccl_group *gpmpi_nccl_comm_group(gpmpi_nccl_comm *comm);

/* Launches that group. The caller must have entered the GPU. gpmpi_nccl_comm_state gives the
 * outcome. */
void gpmpi_nccl_comm_launch(gpmpi_nccl_comm *comm);

/* Notes that the stream has finished all that was launched. */
void gpmpi_nccl_comm_drained(gpmpi_nccl_comm *comm);

/* Destroys the communicator and frees `comm`. It aborts the communicator instead if `abort` is set,
 * or if the state is not ncclSuccess. It may wait for a long time. */
void gpmpi_nccl_comm_close(gpmpi_nccl_comm *comm, bool abort);

#endif
