/* Requests that need gpmpi's attention, and the MPI completion calls over arrays that mix them with
 * the library's. Everything here runs on threads that may call MPI. */
#ifndef GPMPI_REQUEST_REQUEST_H
#define GPMPI_REQUEST_REQUEST_H

#include <stdatomic.h>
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
    /* Optional. Comes before `finish`, with the same status, to start what that will wait for: the
     * copies of requests that complete together then overlap. */
    void (*prepare)(gpmpi_request *request, const MPI_Status *status);
    /* Optional, for own requests. A completion call makes this once after each round of tests.
     * `all`: the call returns only once all its requests are complete. */
    void (*progress)(bool all);
    /* Optional. Takes the place of `test` once the program has freed the request. It may wait. */
    gpmpi_status (*reap)(gpmpi_request *request);
} gpmpi_request_ops;

/* The first member of its creator's structure, zeroed but for the public fields. */
struct gpmpi_request {
    const gpmpi_request_ops *ops;
    MPI_Comm comm;
    bool persistent;
    /* Optional. The library keeps a status for this wrapped request, so its handle is never
     * shared. */
    bool distinct;
    /* Optional. The status of an own request once it is over. The library has already raised any
     * error in it. */
    const MPI_Status *result;
    /* Optional. Finishing this request writes none of the program's memory, so nothing is lost if
     * that happens late after MPI_Request_free. */
    bool reaped_lazily;
    /* The program has called MPI_Cancel on this own request since its start. `test` may heed it. */
    atomic_bool cancel;
    bool freed; /* set by MPI_Request_free, so the program will not hear of its completion */

    /* Further fields are private to the request layer. */
    MPI_Request handle;
    MPI_Status early;     /* the result of a request that was complete when it was wrapped */
    gpmpi_request *next;  /* in its bucket, or among the orphans */
    atomic_bool claimed;  /* a thread is working on it, and alone may touch the next two */
    bool active;          /* started, and the program has not been told that it is complete */
    gpmpi_status outcome; /* while active: GPMPI_PENDING until `test` or `finish` has given it */
    atomic_int on_error;  /* a gpmpi_on_error, written by the thread that frees `comm` */
};

/* Takes charge of a request that the library has just returned in `*handle`. A nonblocking one that
 * is complete already may share its handle with others: it is finished here, and becomes an own
 * request with a new handle. On failure it has been released. */
gpmpi_status gpmpi_request_wrap(gpmpi_request *request, MPI_Request *handle);

/* Makes a handle for an own request: active unless persistent. On failure the caller keeps it. */
gpmpi_status gpmpi_request_own(gpmpi_request *request, MPI_Request *handle);

/* Undoes gpmpi_request_own before the program has seen the handle, and releases the request. */
void gpmpi_request_discard(gpmpi_request *request);

/* Before MPI ends: completes and releases the requests that were freed while active. */
void gpmpi_request_finish(void);

/* All requests in gpmpi's charge, and the orphans among them: those freed while active. */
extern atomic_uint gpmpi_request_count, gpmpi_request_orphans;

/* Without any, every handle that the program holds is the library's plain one. */
static inline bool gpmpi_request_any(void)
{
    return atomic_load_explicit(&gpmpi_request_count, memory_order_acquire) != 0;
}

void gpmpi_request_reap_orphans(void);

/* Finishes the orphans that are complete, but for some that are reaped lazily. It goes at the end
 * of every call from which a program could infer that one is. */
static inline void gpmpi_request_reap(void)
{
    if (__builtin_expect(atomic_load_explicit(&gpmpi_request_orphans, memory_order_acquire), 0))
        gpmpi_request_reap_orphans();
}

/* The same, for the end of a call that returns `code`. */
static inline int gpmpi_request_reaped(int code)
{
    gpmpi_request_reap();
    return code;
}

/* Before the program frees `comm`, so that later errors on its requests avoid the dead handle. */
void gpmpi_request_forget(MPI_Comm comm);

/* The rest are MPI's calls, on any handles. They return MPI error codes, already raised. */
int gpmpi_request_start(MPI_Request *handle);
int gpmpi_request_start_all(int count, MPI_Request *handles);
int gpmpi_request_free(MPI_Request *handle);
int gpmpi_request_cancel(MPI_Request *handle);

/* MPI_Wait*, MPI_Test* or MPI_Request_get_status*, which leaves `handles` as they were. Every mode
 * needs `flag`. */
typedef enum gpmpi_completion {
    GPMPI_COMPLETE_WAIT,
    GPMPI_COMPLETE_TEST,
    GPMPI_COMPLETE_PEEK
} gpmpi_completion;

int gpmpi_request_complete_one(gpmpi_completion mode, MPI_Request *handle, int *flag,
                               MPI_Status *status);
int gpmpi_request_complete_all(gpmpi_completion mode, int count, MPI_Request *handles, int *flag,
                               MPI_Status *statuses);
int gpmpi_request_complete_any(gpmpi_completion mode, int count, MPI_Request *handles, int *index,
                               int *flag, MPI_Status *status);
int gpmpi_request_complete_some(gpmpi_completion mode, int count, MPI_Request *handles, int *done,
                                int *indices, MPI_Status *statuses);

/* Whether the library has MPI_Request_get_status_all, _any and _some. */
#define GPMPI_HAVE_ARRAY_STATUS (MPI_VERSION > 4 || (MPI_VERSION == 4 && MPI_SUBVERSION >= 1))

#endif
