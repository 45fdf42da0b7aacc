/* The handle of an own request is an MPI generalized request. gpmpi leaves that generalized request
 * incomplete, and reuses it for later own requests. Such a handle differs from every other,
 * converts to a Fortran handle, and needs no communicator. */
#include <pthread.h>

#include "request/private.h"
#include "runtime/grequest.h"
#include "runtime/runtime.h"

#define SPARES 256

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static MPI_Request spares[SPARES];
static int spare_count;

static bool take_spare(MPI_Request *handle)
{
    gpmpi_runtime_lock(&lock);
    const bool found = spare_count > 0;
    if (found)
        *handle = spares[--spare_count];
    gpmpi_runtime_unlock(&lock);
    return found;
}

gpmpi_status gpmpi_request_get_handle(MPI_Request *handle)
{
    return take_spare(handle) ? GPMPI_OK : gpmpi_grequest_create(handle);
}

void gpmpi_request_put_handle(MPI_Request handle)
{
    gpmpi_runtime_lock(&lock);
    const bool kept = spare_count < SPARES;
    if (kept)
        spares[spare_count++] = handle;
    gpmpi_runtime_unlock(&lock);
    if (!kept)
        gpmpi_grequest_destroy(handle);
}

void gpmpi_request_drop_handles(void)
{
    MPI_Request handle;
    while (take_spare(&handle))
        gpmpi_grequest_destroy(handle);
}
