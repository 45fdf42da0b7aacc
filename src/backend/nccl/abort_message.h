/* Abort messages: a leader uses MPI to tell the other leaders that it is aborting their NCCL
 * communicator. NCCL itself does not tell them, so over NVLink or shared memory their kernels would
 * spin for ever. The rule for threads is that of cache.h. */
#ifndef GPMPI_BACKEND_NCCL_ABORT_MESSAGE_H
#define GPMPI_BACKEND_NCCL_ABORT_MESSAGE_H

#include <stdint.h>

/* Tells `leaders` that this rank is about to abort the communicator with this serial number. They
 * are ranks in MPI_COMM_WORLD, and may include this one. An aborted kernel can pass garbage to its
 * peers as data. So this waits a short time for them to receive the message first. */
void gpmpi_abort_message_send(int64_t serial, const int *leaders, uint32_t count);

/* Receives the abort messages that have arrived, and marks their communicators as broken. */
void gpmpi_abort_message_poll(void);

/* Receives every abort message that is still in flight. It is collective over MPI_COMM_WORLD, and
 * acts as a barrier. */
void gpmpi_abort_message_finish(void);

#endif
