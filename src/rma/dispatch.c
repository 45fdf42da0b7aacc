/* Decides who serves a one-sided operation: the MPI library, perhaps on host copies, or `direct`.
 */
#include "rma/window.h"
#include "runtime/runtime.h"

static bool may_be_device(const gpmpi_rma_call *call)
{
    for (const gpmpi_rma_buffer *buffer = call->buffer; buffer < call->buffer + GPMPI_RMA_ROLES;
         buffer++)
        if (buffer->count > 0 &&
            gpmpi_block_may_be_device(buffer->address, buffer->count, buffer->type))
            return true;
    return false;
}

int gpmpi_rma_run(gpmpi_rma_call *call)
{
    if (!gpmpi_runtime_active() || call->win == MPI_WIN_NULL ||
        (call->has_request && !call->request))
        return call->issue(call);
    gpmpi_window *window = gpmpi_window_find(call->win);
    if (window && window->shared && gpmpi_rma_is_direct(window, call))
        return gpmpi_rma_add_access(window, call);
    const int code =
        window && window->shared ? gpmpi_rma_lock_in_library(window, call->target) : MPI_SUCCESS;
    if (code != MPI_SUCCESS)
        return code;
    if (call->target == MPI_PROC_NULL || !may_be_device(call))
        return call->issue(call);
    return gpmpi_rma_stage(window, call);
}
