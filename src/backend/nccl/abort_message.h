/* Notices: how a leader tells the others, through MPI, that it is giving a clique up. NCCL does
 * not: over NVLink or shared memory their kernels would spin for ever. Threads are as for
 * cliques. */
#ifndef GPMPI_BACKEND_NCCL_ABORT_MESSAGE_H
#define GPMPI_BACKEND_NCCL_ABORT_MESSAGE_H

#include <stdint.h>

/* `leaders` are ranks in MPI_COMM_WORLD, and may include this one. An aborted kernel can pass on
 * rubbish as data, so this waits a moment for the others to hear first. */
void gpmpi_abort_message_send(int64_t serial, const int *leaders, uint32_t count);

/* Condemns the cliques for which notices have come. */
void gpmpi_abort_message_poll(void);

/* Collective over MPI_COMM_WORLD, and a barrier: receives every notice still on its way. */
void gpmpi_abort_message_finish(void);

#endif
