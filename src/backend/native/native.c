/* The native backend: a CUDA-aware MPI library's own call, on the program's device buffers. It is
 * the same call that a rank with host buffers makes, so the ranks need not agree on this backend,
 * except under UCC. */
#include "backend/backend.h"

/* The library knows nothing of the application's streams, so gpmpi waits for them first. */
static gpmpi_status init(gpmpi_operation *operation)
{
    const bool persistent = operation->operands.form == GPMPI_PERSISTENT;
    gpmpi_status status = operation->status;
    if (status == GPMPI_OK && !persistent)
        status = gpmpi_operation_sync(operation);
    if (status != GPMPI_OK)
        return status;
    operation->finished = !persistent;
    operation->code = gpmpi_call_issue(operation->call);
    return GPMPI_OK;
}

/* Only a persistent request gets here. src/request then starts the library's request. */
static gpmpi_status start(gpmpi_operation *operation)
{
    const gpmpi_status status =
        operation->status == GPMPI_OK ? gpmpi_operation_sync(operation) : operation->status;
    return status == GPMPI_OK ? GPMPI_PENDING : status;
}

/* The library has completed the call by now, and the results are in place. */
static gpmpi_status test(gpmpi_operation *operation, bool may_call_mpi)
{
    (void)operation;
    (void)may_call_mpi;
    return GPMPI_OK;
}

static void release(gpmpi_operation *operation)
{
    (void)operation; /* this backend holds nothing */
}

const gpmpi_backend_ops gpmpi_native_ops = {
    .init = init, .start = start, .test = test, .release = release};
