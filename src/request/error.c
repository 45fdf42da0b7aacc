/* Raises errors on requests. The program may have freed a request's communicator by then. */
#include "runtime/error.h"
#include "request/private.h"
#include "util/log.h"

static bool is_fatal(MPI_Errhandler handler)
{
#ifdef MPI_ERRORS_ABORT
    if (handler == MPI_ERRORS_ABORT)
        return true;
#endif
    return handler == MPI_ERRORS_ARE_FATAL;
}

void gpmpi_request_forget(MPI_Comm comm)
{
    MPI_Errhandler handler;
    if (!gpmpi_request_any() || comm == MPI_COMM_NULL ||
        PMPI_Comm_get_errhandler(comm, &handler) != MPI_SUCCESS)
        return;
    gpmpi_request_mark(comm, is_fatal(handler) ? GPMPI_ON_ERROR_ABORT : GPMPI_ON_ERROR_RETURN);
    PMPI_Errhandler_free(&handler);
}

gpmpi_failure gpmpi_request_failure(const gpmpi_request *request, gpmpi_status status)
{
    return (gpmpi_failure){status, request->comm, request->file,
                           (gpmpi_on_error)atomic_load(&request->on_error)};
}

int gpmpi_request_raise(const gpmpi_failure *failure, const char *call)
{
    if (failure->file)
        return gpmpi_error_raise_on_file(failure->file, call, failure->status);
    if (failure->on_error == GPMPI_ON_ERROR_HANDLER)
        return gpmpi_error_raise(failure->comm, call, failure->status);
    const int code = gpmpi_error_class(failure->status);
    GPMPI_ERROR("%s failed on a communicator that has been freed: %s", call,
                gpmpi_error_text(failure->status));
    if (failure->on_error == GPMPI_ON_ERROR_ABORT)
        PMPI_Abort(MPI_COMM_WORLD, code);
    return code;
}

int gpmpi_request_fail(const gpmpi_request *request, const char *call, gpmpi_status status)
{
    const gpmpi_failure failure = gpmpi_request_failure(request, status);
    return status == GPMPI_OK ? MPI_SUCCESS : gpmpi_request_raise(&failure, call);
}
