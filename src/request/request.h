/* The requests that gpmpi must work on, and MPI's completion calls. A completion call may be given
 * both these requests and "plain" ones, which only the MPI library knows. Call the functions here
 * only from threads that may call MPI. */
#ifndef GPMPI_REQUEST_REQUEST_H
#define GPMPI_REQUEST_REQUEST_H

#include <stdatomic.h>
#include <stdbool.h>

#include <mpi.h>

#include "report/report.h"
#include "request/progress.h"
#include "util/status.h"

typedef struct gpmpi_request gpmpi_request;

/* gpmpi has two kinds of request. A "wrapped" request is a request of the MPI library, before and
 * after which gpmpi has work to do. It has no `test` hook. An "own" request is one that gpmpi
 * completes itself: the library does no work under its handle. Its `test` hook says when it is
 * over. A wrapped request becomes an own one if the library completes it before the program may
 * learn of that. It has no `test` hook then either, and is over once its `finish` hook has run.
 * gpmpi_request_post makes a wrapped request out of an own one.
 *
 * A hook that fails must log the cause. The request layer then raises the error on the request's
 * `comm`. */
typedef struct gpmpi_request_ops {
    /* Called at each MPI_Start of a persistent request, before the library starts the request. */
    gpmpi_status (*start)(gpmpi_request *request);
    /* Advances an active own request without waiting. Returns GPMPI_PENDING, or the outcome. */
    gpmpi_status (*test)(gpmpi_request *request);
    /* Optional. Called once each time the library completes a wrapped request, before the program
     * learns of the completion. `status` is never MPI_STATUS_IGNORE, and its MPI_ERROR field is
     * set. */
    gpmpi_status (*finish)(gpmpi_request *request, const MPI_Status *status);
    /* Optional. Corrects the status of a wrapped request after `finish`, each time that the program
     * gets that status. */
    void (*amend)(const gpmpi_request *request, MPI_Status *status);
    /* Frees the structure that holds `request`. The request's operation is no longer running. */
    void (*release)(gpmpi_request *request);
    /* Optional, and only with `finish`. Starts the work that `finish` will wait for, and gets the
     * same status. A completion call prepares all its completed requests before it finishes any, so
     * their copies overlap. */
    void (*prepare)(gpmpi_request *request, const MPI_Status *status);
    /* Optional, for wrapped requests. Returns whether `finish` would have to wait for the
     * application's GPU work. The request then counts as incomplete in every call but MPI_Wait and
     * MPI_Waitall, unless the program has cancelled it. */
    bool (*would_wait)(gpmpi_request *request);
    /* Optional, for own requests. A completion call tests each of its requests, and then calls this
     * hook once for them all. `all` is true if that call returns only once all its requests are
     * complete. */
    void (*progress)(bool all);
    /* Optional. Called instead of `test` once the program has freed the request. It may wait. */
    gpmpi_status (*reap)(gpmpi_request *request);
    /* Optional. MPI_Cancel on an own request. Another thread may be testing it at the time. */
    void (*cancel)(gpmpi_request *request);
    /* For GPMPI_REAP_WHEN_DUE. Returns whether any such request may need gpmpi to write its buffer.
     */
    bool (*any_due)(void);
} gpmpi_request_ops;

/* How soon gpmpi must finish a request that the program has freed while it was active. */
typedef enum gpmpi_reaping {
    GPMPI_REAP_PROMPTLY, /* finishing it writes the program's memory */
    GPMPI_REAP_WHEN_DUE, /* promptly while the `any_due` hook returns true, and otherwise lazily */
    GPMPI_REAP_LAZILY,   /* the program loses nothing if it is finished late */
    GPMPI_REAPINGS
} gpmpi_reaping;

/* The creator of a request embeds this as the first member of its own structure. It sets the public
 * fields, and zeroes the rest. */
struct gpmpi_request {
    const gpmpi_request_ops *ops;
    MPI_Comm comm;
    MPI_File file;   /* Optional. If set, errors are raised on it in place of `comm`. */
    bool collective; /* for gpmpi_request_wrap_polled: other ranks take part in the operation */
    bool persistent;
    /* Optional. Set it if the library keeps a status for this wrapped request, as it does for a
     * receive. The library then never gives the same handle to another request. */
    bool distinct;
    /* Optional. Points to the status that an own request has once it is over. If that status holds
     * an error, the library has already called the error handler for it. */
    const MPI_Status *result;
    gpmpi_reaping reaping;
    /* Optional. Set it for a receive into host memory. If the program has freed it, and no message
     * has come by MPI_Finalize, gpmpi cancels it: the MPI library would not wait for it either. */
    bool cancelled_at_end;
    /* Optional, for an own request that needs no other rank to complete. MPI_Request_free then
     * waits for it. */
    bool completed_by_free;
    bool freed; /* set by MPI_Request_free, so the program will not hear of its completion */
    /* Optional. Set it if gpmpi has no data to deliver when the library completes the request.
     * MPI_Request_free then frees the library's request at once, even while it is active. */
    bool needs_no_finish;
    /* Optional. The report's row that gets the time for which completion calls wait for this
     * request. It need not be set until the request is over. */
    gpmpi_report_row row;

    /* Further fields are private to the request layer. */
    MPI_Request handle; /* the program's */
    /* The library's handle of a wrapped request. It is `handle` unless `has_own_handle` is set. */
    MPI_Request in_library;
    bool has_own_handle;
    bool polled;   /* it was made by gpmpi_request_wrap_polled */
    bool unposted; /* it was made by gpmpi_request_defer, and gpmpi_request_post has yet to come */
    /* The library's result from a test of gpmpi's own, or the error of a post that failed. */
    MPI_Status library_status;
    /* The next request in the same bucket of the table, or in the same list of orphans. */
    gpmpi_request *next;
    /* Set while a thread works on the request. Only that thread may touch `active` and
     * `outcome`. */
    atomic_bool claimed;
    /* Set from the request's start until the program is told that the request is complete. */
    bool active;
    /* Valid while the request is active. It is GPMPI_PENDING until `test` or `finish` returns the
     * outcome. */
    gpmpi_status outcome;
    /* MPI_Cancel sets this in a wrapped request, from any thread. Each start clears it. */
    atomic_bool cancelled;
    /* A gpmpi_on_error. The thread that frees `comm` writes it. */
    atomic_int on_error;
    /* The time of completion calls that has not yet gone to `row`. */
    gpmpi_report_time waited;
};

/* Wraps the request that the library has just returned in `*handle`. The library may give one
 * handle to several nonblocking requests that are already complete. So this function turns such
 * a request into an own request with a new handle, and finishes it at once unless that would wait.
 * If the function fails, it has released `request`. */
gpmpi_status gpmpi_request_wrap(gpmpi_request *request, MPI_Request *handle);

/* The same for a nonblocking operation that the library advances only while it is given that very
 * handle, as ROMIO does. A completion call that waits for own requests would not give it that, and
 * so tests this request meanwhile. The library may then free its request before the call can
 * report it, so the program gets a handle of gpmpi's. */
gpmpi_status gpmpi_request_wrap_polled(gpmpi_request *request, MPI_Request *handle);

/* Wraps a request in two steps, for a send or receive that the library gets after the program has a
 * handle for it. The first makes an own request; if it fails, the caller must release that. The
 * second takes the library's request, and makes it a wrapped one that keeps the program's handle.
 * Given MPI_REQUEST_NULL, it ends the own request with the error `code` instead. It must come
 * before the program can cancel or free the request. */
gpmpi_status gpmpi_request_defer(gpmpi_request *request, MPI_Request *handle);
void gpmpi_request_post(gpmpi_request *request, MPI_Request in_library, int code);

/* Makes a handle for an own request. The request becomes active, unless it is persistent. If the
 * function fails, the caller must release the request. */
gpmpi_status gpmpi_request_own(gpmpi_request *request, MPI_Request *handle);

/* The same in two steps, for a caller that gives out a handle before it has a request. It puts back
 * a handle that never gets one. The library must never be asked to complete such a handle. */
gpmpi_status gpmpi_request_get_handle(MPI_Request *handle);
void gpmpi_request_own_handle(gpmpi_request *request, MPI_Request handle);
void gpmpi_request_put_handle(MPI_Request handle);

/* Sets `row` in the request that a call on `comm` has just returned in `*handle`. It wraps a plain
 * request for that, so call it only if `row` is not 0. */
gpmpi_status gpmpi_request_set_row(MPI_Request *handle, MPI_Comm comm, bool persistent,
                                   gpmpi_report_row row);

/* Returns the request that has this handle and these hooks, or NULL. Another thread may be
 * completing it, so the caller may touch only what the hooks guard themselves. */
gpmpi_request *gpmpi_request_find(MPI_Request handle, const gpmpi_request_ops *ops);

/* Raises `status` as an error of the request, for a call that does not complete it. Returns the MPI
 * error code, which is MPI_SUCCESS for GPMPI_OK. */
int gpmpi_request_fail(const gpmpi_request *request, const char *call, gpmpi_status status);

/* Undoes gpmpi_request_own before the program has seen the handle, and releases the request. */
void gpmpi_request_discard(gpmpi_request *request);

/* Call this before MPI ends. It completes and releases the requests that the program freed while
 * they were active. */
void gpmpi_request_finish(void);

/* The number of wrapped and own requests, and the number of orphans among them. An "orphan" is a
 * request that the program freed while it was active. */
extern atomic_uint gpmpi_request_count, gpmpi_request_orphans;

/* Returns whether gpmpi has any request. If it has none, every handle that the program holds is
 * plain. */
static inline bool gpmpi_request_any(void)
{
    return atomic_load_explicit(&gpmpi_request_count, memory_order_acquire) != 0;
}

void gpmpi_request_reap_orphans(void);

/* "Reaps" the orphans: finishes and releases those that are complete. Those to be reaped lazily
 * may be left for later. Call this at the end of every MPI call from which the program could infer
 * that an orphan is complete. It also does the work that the progress thread has deferred. */
static inline void gpmpi_request_reap(void)
{
    if (__builtin_expect(atomic_load_explicit(&gpmpi_request_orphans, memory_order_acquire), 0))
        gpmpi_request_reap_orphans();
    if (__builtin_expect(!!atomic_load_explicit(&gpmpi_progress_deferred, memory_order_relaxed), 0))
        gpmpi_progress_run_deferred();
}

/* Reaps the orphans, and returns `code`. It is for the return statement of an MPI call. */
static inline int gpmpi_request_reaped(int code)
{
    gpmpi_request_reap();
    return code;
}

/* Waits for the orphans of `comm`, and releases them. */
void gpmpi_request_await_orphans(MPI_Comm comm);

/* Call this before the program frees `comm`. A later error on a request of `comm` then does not use
 * the freed handle. */
void gpmpi_request_forget(MPI_Comm comm);

/* The remaining functions implement MPI's calls, and accept plain handles too. Each returns an MPI
 * error code, for which the error handler has already been called. */
int gpmpi_request_start(MPI_Request *handle);
int gpmpi_request_start_all(int count, MPI_Request *handles);
int gpmpi_request_free(MPI_Request *handle);
int gpmpi_request_cancel(MPI_Request *handle);

/* Which family a completion call belongs to: MPI_Wait*, MPI_Test*, or MPI_Request_get_status*
 * ("peek"). A peek leaves `handles` unchanged. The caller must pass `flag` in every mode, even for
 * a wait. */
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

/* Whether an error code has the class MPI_ERR_IN_STATUS. */
bool gpmpi_request_is_in_status(int code);

/* Whether the library has MPI_Request_get_status_all, _any and _some. */
#define GPMPI_HAVE_ARRAY_STATUS (MPI_VERSION > 4 || (MPI_VERSION == 4 && MPI_SUBVERSION >= 1))

#endif
