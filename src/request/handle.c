/* The handle of an own request is an MPI generalized request. gpmpi leaves that generalized request
 * incomplete, and reuses it for later own requests. Such a handle differs from every other,
 * converts to a Fortran handle, and needs no communicator. */
#include <pthread.h>

#include "request/private.h"
#include "runtime/real.h"
#include "runtime/runtime.h"

#define SPARES 256

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static MPI_Request spares[SPARES];
static int spare_count;

static int on_query(void *state, MPI_Status *status)
{
    (void)state;
    (void)status;
    return MPI_SUCCESS;
}

static int on_free(void *state)
{
    (void)state;
    return MPI_SUCCESS;
}

static int on_cancel(void *state, int complete)
{
    (void)state;
    (void)complete;
    return MPI_SUCCESS;
}

static bool take_spare(MPI_Request *handle)
{
    gpmpi_runtime_lock(&lock);
    const bool found = spare_count > 0;
    if (found)
        *handle = spares[--spare_count];
    gpmpi_runtime_unlock(&lock);
    return found;
}

static void destroy(MPI_Request handle)
{
    PMPI_Grequest_complete(handle);
    GPMPI_REAL(Wait)(&handle, MPI_STATUS_IGNORE);
}

gpmpi_status gpmpi_request_get_handle(MPI_Request *handle)
{
    if (take_spare(handle) ||
        PMPI_Grequest_start(on_query, on_free, on_cancel, NULL, handle) == MPI_SUCCESS)
        return GPMPI_OK;
    return GPMPI_ERR_MPI;
}

void gpmpi_request_put_handle(MPI_Request handle)
{
    gpmpi_runtime_lock(&lock);
    const bool kept = spare_count < SPARES;
    if (kept)
        spares[spare_count++] = handle;
    gpmpi_runtime_unlock(&lock);
    if (!kept)
        destroy(handle);
}

void gpmpi_request_drop_handles(void)
{
    MPI_Request handle;
    while (take_spare(&handle))
        destroy(handle);
}
