/* What the files of the request layer share. */
#ifndef GPMPI_REQUEST_PRIVATE_H
#define GPMPI_REQUEST_PRIVATE_H

#include <stddef.h>

#include "request/request.h"

/* What gpmpi does when a request fails. It calls the communicator's error handler, unless the
 * program has freed the communicator. In that case it aborts if the handler was fatal, and
 * otherwise returns the error. */
typedef enum gpmpi_on_error {
    GPMPI_ON_ERROR_HANDLER,
    GPMPI_ON_ERROR_RETURN,
    GPMPI_ON_ERROR_ABORT
} gpmpi_on_error;

static inline bool gpmpi_request_is_own(const gpmpi_request *request)
{
    return request->ops->test || request->result;
}

/* table.c: finds the request that has a handle.
 *
 * Once the library has completed a request, it may at once give the same handle to another thread.
 * So a thread "claims" a request before it calls the library. gpmpi_request_claim skips requests
 * that are already claimed, and returns NULL if it finds no other. After the library's call, the
 * thread must remove the request or unclaim it. */
void gpmpi_request_insert(gpmpi_request *request);
gpmpi_request *gpmpi_request_claim(MPI_Request handle);
void gpmpi_request_unclaim(gpmpi_request *request);
void gpmpi_request_remove(gpmpi_request *request);

/* Returns the own request that has this handle, even if a thread has claimed it, or NULL. A polled
 * request counts as own, since that thread may be making it so. */
gpmpi_request *gpmpi_request_find_own(MPI_Request handle);

/* Sets `cancelled` in the wrapped request that has this handle, if there is one. Returns the
 * handle by which the library knows the request. */
MPI_Request gpmpi_request_note_cancel(MPI_Request handle);

/* Sets `on_error` in the requests of `comm`. */
void gpmpi_request_mark(MPI_Comm comm, gpmpi_on_error on_error);

/* handle.c: frees the handles that are kept for own requests. */
void gpmpi_request_drop_handles(void);

/* error.c. A call records a failure while the failed request still exists. It raises the failure
 * only after it has updated all its requests and handles, because an error handler may call MPI or
 * never return. */
typedef struct gpmpi_failure {
    gpmpi_status status;
    MPI_Comm comm;
    MPI_File file;
    gpmpi_on_error on_error;
} gpmpi_failure;

gpmpi_failure gpmpi_request_failure(const gpmpi_request *request, gpmpi_status status);
int gpmpi_request_raise(const gpmpi_failure *failure, const char *call);

/* request.c and orphan.c. Both functions take a request that is not in the table. The second takes
 * an active request, and makes it an orphan. */
void gpmpi_request_destroy(gpmpi_request *request);
void gpmpi_request_add_orphan(gpmpi_request *request);

/* Returns whether an active own request is over. It advances the request, unless that has
 * its outcome already. */
bool gpmpi_request_poll(gpmpi_request *request);

/* Calls MPI_Test on a wrapped request. Returns whether it has completed or failed, in which case
 * `library_status` has the result. */
bool gpmpi_request_test_in_library(gpmpi_request *request);

/* These call the `prepare` and the `finish` hook of a wrapped request that the library has
 * completed. Each does nothing if the request has its outcome already. */
void gpmpi_request_prepare(gpmpi_request *request, const MPI_Status *status);
void gpmpi_request_settle(gpmpi_request *request, const MPI_Status *status);

#endif
