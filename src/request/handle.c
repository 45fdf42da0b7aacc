/* The handles that gpmpi gives out, as for own requests, are MPI generalized requests. gpmpi leaves
 * such a request incomplete, and reuses it for later requests. Such a handle differs from
 * every other, converts to a Fortran handle, and needs no communicator. */
#include <pthread.h>

#include "request/private.h"
#include "runtime/grequest.h"
#include "runtime/runtime.h"

#define SPARES 256

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static MPI_Request spares[SPARES];
static int spare_count;

#if defined(MPICH_VERSION) && !defined(MPI_ABI_VERSION)

/* MPICH aborts once it has 262,144 requests, and a message takes one besides its handle. So beyond
 * MOST_GENERALIZED handles, gpmpi uses the integers that follow MPI_REQUEST_NULL. MPICH never gives
 * those out, since their top bits mark them as invalid, and it never gets them from gpmpi. */
#define MOST_GENERALIZED 16384
#define INTEGERS ((1 << 26) - 1)

static int generalized, integers_in_use, last_integer;

static gpmpi_status create(MPI_Request *handle)
{
    gpmpi_runtime_lock(&lock);
    const bool is_integer = generalized >= MOST_GENERALIZED && last_integer < INTEGERS;
    if (is_integer) {
        *handle = MPI_REQUEST_NULL + ++last_integer;
        integers_in_use++;
    } else {
        generalized++;
    }
    gpmpi_runtime_unlock(&lock);
    return is_integer ? GPMPI_OK : gpmpi_grequest_create(handle);
}

static void destroy(MPI_Request handle)
{
    const bool is_integer = (handle & ~INTEGERS) == MPI_REQUEST_NULL;
    gpmpi_runtime_lock(&lock);
    if (!is_integer)
        generalized--;
    else if (--integers_in_use == 0)
        last_integer = 0;
    gpmpi_runtime_unlock(&lock);
    if (!is_integer)
        gpmpi_grequest_destroy(handle);
}

#else

static gpmpi_status create(MPI_Request *handle)
{
    return gpmpi_grequest_create(handle);
}

static void destroy(MPI_Request handle)
{
    gpmpi_grequest_destroy(handle);
}

#endif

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
    return take_spare(handle) ? GPMPI_OK : create(handle);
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
