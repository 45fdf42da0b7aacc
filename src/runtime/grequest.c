#include "runtime/grequest.h"

#include <stddef.h>

#include "runtime/real.h"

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

gpmpi_status gpmpi_grequest_create(MPI_Request *handle)
{
    const int code = PMPI_Grequest_start(on_query, on_free, on_cancel, NULL, handle);
    return code == MPI_SUCCESS ? GPMPI_OK : GPMPI_ERR_MPI;
}

void gpmpi_grequest_destroy(MPI_Request handle)
{
    PMPI_Grequest_complete(handle);
    GPMPI_REAL(Wait)(&handle, MPI_STATUS_IGNORE);
}
