/* A line: an NCCL communicator on which a caller never waits for other ranks.
 *
 * NCCL waits for them when a communicator starts, and whenever a call needs connections that it
 * lacks. Its nonblocking mode hides that, but starts a thread for every launch. So a line is a
 * blocking communicator with a thread of its own, the escort, which makes the calls that may wait.
 * A group of a pattern that has run before is launched by the caller.
 *
 * With NCCL before 2.24, a line is a nonblocking communicator with no escort.
 *
 * One thread at a time may use a line. */
#ifndef GPMPI_BACKEND_NCCL_COMMUNICATOR_H
#define GPMPI_BACKEND_NCCL_COMMUNICATOR_H

#include "backend/nccl/group.h"
#include "cuda/gpu.h"

typedef struct gpmpi_nccl_comm gpmpi_nccl_comm;

/* Starts to connect. NULL if there is no memory or no thread for it. */
gpmpi_nccl_comm *gpmpi_nccl_comm_open(gpmpi_gpu *gpu, const ncclUniqueId *id, uint32_t ranks,
                                      uint32_t rank);

/* ncclSuccess once it has connected and all that it was given is on the GPU's NCCL stream;
 * ncclInProgress until then; or the error that has ended its use. */
ncclResult_t gpmpi_nccl_comm_state(gpmpi_nccl_comm *line);

/* The next three need that state to be ncclSuccess. */

/* An empty group for the next launch. */
gpmpi_nccl_group *gpmpi_nccl_comm_group(gpmpi_nccl_comm *line);

/* Launches that group, with the GPU entered. The state tells the outcome. */
void gpmpi_nccl_comm_launch(gpmpi_nccl_comm *line);

/* Notes that the stream has finished all that was launched. */
void gpmpi_nccl_comm_drained(gpmpi_nccl_comm *line);

/* Ends and frees it. Unless all is well it aborts, as it does if told to. It may wait for long. */
void gpmpi_nccl_comm_close(gpmpi_nccl_comm *line, bool abort);

#endif
