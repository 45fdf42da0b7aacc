/* Requests that need gpmpi's attention, and the MPI completion calls over arrays that mix them with
 * the library's. Everything here runs on threads that may call MPI. */
#ifndef GPMPI_CORE_REQUEST_H
#define GPMPI_CORE_REQUEST_H

#include <stdbool.h>

#include <mpi.h>

#include "util/status.h"

typedef struct gpmpi_request gpmpi_request;

/* A *wrapped* request is the MPI library's own, with work before and after it; it has no `test`.
 * An *own* request has no library operation behind it: `test` says when it is over. Hooks that
 * fail have logged why; the request layer raises the error on `comm`. */
typedef struct gpmpi_request_ops {
    /* Persistent requests, at each MPI_Start, before the library's start. */
    gpmpi_status (*start)(gpmpi_request *request);
    /* Advances an active own request without waiting: GPMPI_PENDING, or its outcome. */
    gpmpi_status (*test)(gpmpi_request *request);
    /* Once for each completion of a wrapped request, before the program hears of it. `status` is
     * never MPI_STATUS_IGNORE, and its MPI_ERROR field is set. May be NULL. */
    gpmpi_status (*finish)(gpmpi_request *request, const MPI_Status *status);
    /* Frees the structure that holds `request`. It is never active by then. */
    void (*release)(gpmpi_request *request);
} gpmpi_request_ops;

/* The first member of its creator's structure, zeroed but for these three fields. */
struct gpmpi_request {
    const gpmpi_request_ops *ops;
    MPI_Comm comm;
    bool persistent;
    /* Further fields are private to the request layer. */
};

/* Takes charge of a request that the library has just returned in `*handle`. A nonblocking one that
 * is complete already may share its handle with others, and is finished and released here. */
gpmpi_status gpmpi_request_wrap(gpmpi_request *request, MPI_Request *handle);

/* Makes a handle for an own request: active unless persistent. On failure the caller keeps it. */
gpmpi_status gpmpi_request_own(gpmpi_request *request, MPI_Request *handle);

/* Before MPI ends: completes and releases the requests that were freed while active. */
void gpmpi_request_finish(void);

#endif
