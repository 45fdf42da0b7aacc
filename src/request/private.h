/* What the files of the request layer share. */
#ifndef GPMPI_REQUEST_PRIVATE_H
#define GPMPI_REQUEST_PRIVATE_H

#include <stddef.h>

#include "request/request.h"

/* What an error on a request does. A freed communicator's handler can no longer be called. */
typedef enum gpmpi_on_error {
    GPMPI_ON_ERROR_HANDLER,
    GPMPI_ON_ERROR_RETURN,
    GPMPI_ON_ERROR_ABORT
} gpmpi_on_error;

static inline bool gpmpi_request_is_own(const gpmpi_request *request)
{
    return request->ops->test || request->result;
}

/* table.c. Once the library has completed a request it may give the handle to another
 * thread at once. So a thread claims a request before it calls the library, and a claimed request
 * is invisible to the others. It then removes the request or lets go of it. */
void gpmpi_request_insert(gpmpi_request *request);
gpmpi_request *gpmpi_request_claim(MPI_Request handle);
void gpmpi_request_unclaim(gpmpi_request *request);
void gpmpi_request_remove(gpmpi_request *request);

/* Sets `cancel` in the own request, claimed or not, that has this handle. Returns whether there is
 * one. */
bool gpmpi_request_mark_cancelled(MPI_Request handle);

/* Sets `on_error` in the requests of `comm`. */
void gpmpi_request_mark(MPI_Comm comm, gpmpi_on_error on_error);

/* handle.c: handles for own requests. The library must never be asked to complete one. */
gpmpi_status gpmpi_request_get_handle(MPI_Request *handle);
void gpmpi_request_put_handle(MPI_Request handle);
void gpmpi_request_drop_handles(void);

/* error.c. A failure is noted while its request exists, and raised when the call has put
 * everything in order, since a handler may call MPI or never return. */
typedef struct gpmpi_failure {
    gpmpi_status status;
    MPI_Comm comm;
    gpmpi_on_error on_error;
} gpmpi_failure;

gpmpi_failure gpmpi_request_failure(const gpmpi_request *request, gpmpi_status status);
int gpmpi_request_raise(const gpmpi_failure *failure, const char *call);

/* request.c. Both take a request that is not in the table; an orphan is an active one. */
void gpmpi_request_destroy(gpmpi_request *request);
void gpmpi_request_add_orphan(gpmpi_request *request);

/* Whether an active own request is over, asking it if need be. */
bool gpmpi_request_poll(gpmpi_request *request);

/* The two hooks of a wrapped request that the library has completed. Each does nothing if the
 * request has its outcome already. */
void gpmpi_request_prepare(gpmpi_request *request, const MPI_Status *status);
void gpmpi_request_settle(gpmpi_request *request, const MPI_Status *status);

#endif
