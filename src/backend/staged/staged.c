/* The staged backend: the MPI library's own call, on host copies of the device buffers. Unless the
 * call goes in chunks, it is the same call that a rank with host buffers makes. So the ranks need
 * not agree on this backend. */
#include "backend/staged/chunks.h"
#include "backend/staged/staging.h"
#include "cuda/retry.h"

typedef struct state {
    bool made; /* `staging` has to be freed */
    gpmpi_staging staging;
} state;

_Static_assert(sizeof(state) <= GPMPI_OPERATION_STATE_BYTES, "the state must fit");

static state *state_of(gpmpi_operation *operation)
{
    return (state *)operation->state;
}

static void release(gpmpi_operation *operation)
{
    state *own = state_of(operation);
    if (own->made)
        gpmpi_staging_free(&own->staging);
    own->made = false;
}

static gpmpi_status make_host_copies(gpmpi_operation *operation)
{
    state *own = state_of(operation);
    own->made = true;
    const gpmpi_status status =
        gpmpi_staging_make(&own->staging, operation->call, &operation->operands, GPMPI_WHOLE);
    if (status != GPMPI_OK)
        release(operation);
    return status;
}

static gpmpi_status init(gpmpi_operation *operation)
{
    const gpmpi_operands *operands = &operation->operands;
    const bool persistent = operands->form == GPMPI_PERSISTENT;
    gpmpi_status status = operation->status;
    state_of(operation)->made = false;
    if (status == GPMPI_OK && !persistent)
        status = gpmpi_operation_sync(operation);
    if (status != GPMPI_OK)
        return status;
    if (operation->chunk_bytes > 0) {
        operation->finished = true;
        return gpmpi_staged_chunks(operation);
    }
    /* After a vote, a rank with only host buffers gets here too, and needs no copies. */
    if (!(operands->traits & GPMPI_HAS_DEVICE) && (!persistent || operands->opaque)) {
        operation->finished = true;
        operation->code = gpmpi_call_issue(operation->call);
        return GPMPI_OK;
    }
    status = GPMPI_RETRY(make_host_copies(operation));
    if (status == GPMPI_OK && persistent)
        operation->code = gpmpi_call_issue(&state_of(operation)->staging.call);
    return status;
}

static gpmpi_status copy_side(gpmpi_staging *staging, gpmpi_direction dir)
{
    gpmpi_staging_start(staging, dir);
    return gpmpi_staging_finish(staging, dir);
}

/* Copies the inputs at MPI_Start. src/request then starts the MPI library's persistent request. */
static gpmpi_status restart(gpmpi_operation *operation, gpmpi_staging *staging)
{
    gpmpi_status status = operation->status;
    if (status == GPMPI_OK)
        status = gpmpi_operation_sync(operation);
    for (gpmpi_direction dir = GPMPI_DIR_SEND; dir <= GPMPI_DIR_RECV; dir++)
        gpmpi_pool_refresh(&staging->copy[dir].packed, operation->operands.gpu);
    return status == GPMPI_OK ? copy_side(staging, GPMPI_DIR_SEND) : status;
}

static gpmpi_status start(gpmpi_operation *operation)
{
    gpmpi_staging *staging = &state_of(operation)->staging;
    const bool persistent = operation->operands.form == GPMPI_PERSISTENT;
    const gpmpi_status status =
        persistent ? restart(operation, staging) : copy_side(staging, GPMPI_DIR_SEND);
    if (status != GPMPI_OK)
        return status;
    if (!persistent)
        operation->code = gpmpi_call_issue(&staging->call);
    return operation->code == MPI_SUCCESS ? GPMPI_PENDING : GPMPI_OK;
}

/* Copies the results back. The MPI library has completed the call by now. */
static gpmpi_status test(gpmpi_operation *operation, bool may_call_mpi)
{
    (void)may_call_mpi;
    return copy_side(&state_of(operation)->staging, GPMPI_DIR_RECV);
}

const gpmpi_backend_ops gpmpi_staged_ops = {
    .init = init, .start = start, .test = test, .release = release};
