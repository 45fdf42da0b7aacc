/* Describes the buffer of a send or a receive. */
#ifndef GPMPI_P2P_DESCRIBE_H
#define GPMPI_P2P_DESCRIBE_H

#include "backend/staged/host_copy.h"
#include "p2p/message.h"
#include "runtime/comm.h"
#include "select/select.h"

/* As gpmpi_host_copy_describe, for a side of `call`. `comm` is the communicator's state, or NULL.
 */
static inline gpmpi_status gpmpi_p2p_describe(gpmpi_host_copy *copy, const gpmpi_p2p_call *call,
                                              const gpmpi_p2p_side *side, const gpmpi_comm *comm)
{
    if (side->count == 0 || side->peer == MPI_PROC_NULL)
        return GPMPI_OK;
    const gpmpi_status status =
        gpmpi_host_copy_describe(copy, side->buffer, side->count, side->type);
    if (copy->block.memory.kind == GPMPI_MEMORY_MANAGED && status == GPMPI_OK && comm)
        gpmpi_block_leave_on_cpu(&copy->block, gpmpi_select_message_managed_on_cpu(
                                                   &comm->policy, call->form, !comm->one_host));
    return status;
}

#endif
