/* Makes, starts, cancels and frees the requests that gpmpi works on. */
#include "request/private.h"
#include "runtime/real.h"
#include "runtime/runtime.h"
#include "util/log.h"

atomic_uint gpmpi_request_count;

static void activate(gpmpi_request *request)
{
    request->active = true;
    request->outcome = GPMPI_PENDING;
    atomic_store_explicit(&request->cancelled, false, memory_order_relaxed);
}

/* If only one thread can be in MPI, this avoids the atomic increment. That instruction would wait
 * for the stores that the library has just made to other ranks' shared memory. */
static void count_requests(int change)
{
    if (gpmpi_runtime_is_serial())
        atomic_store_explicit(&gpmpi_request_count,
                              atomic_load_explicit(&gpmpi_request_count, memory_order_relaxed) +
                                  (unsigned)change,
                              memory_order_relaxed);
    else
        atomic_fetch_add(&gpmpi_request_count, (unsigned)change);
}

static void adopt(gpmpi_request *request, MPI_Request handle)
{
    request->handle = handle;
    count_requests(1);
    gpmpi_request_insert(request);
}

void gpmpi_request_destroy(gpmpi_request *request)
{
    if (gpmpi_request_is_own(request) || request->has_own_handle)
        gpmpi_request_put_handle(request->handle);
    request->ops->release(request);
    count_requests(-1);
}

void gpmpi_request_discard(gpmpi_request *request)
{
    gpmpi_request_remove(request);
    gpmpi_request_destroy(request);
}

/* Advances an own request that was made out of a wrapped one, which the library has completed. Its
 * `finish` hook runs once it would not wait for the application's GPU work. If the program has
 * cancelled or freed the request, the hook runs even if it must wait: the program may learn from a
 * later message that the operation is over, and then expects the data. */
static void finish_when_ready(gpmpi_request *request)
{
    if (request->unposted)
        return;
    if (!request->freed && !atomic_load_explicit(&request->cancelled, memory_order_relaxed) &&
        request->ops->would_wait && request->ops->would_wait(request))
        return;
    gpmpi_request_prepare(request, &request->library_status);
    gpmpi_request_settle(request, &request->library_status);
}

bool gpmpi_request_poll(gpmpi_request *request)
{
    if (request->outcome == GPMPI_PENDING && request->ops->test)
        request->outcome = request->ops->test(request);
    else if (request->outcome == GPMPI_PENDING)
        finish_when_ready(request);
    return request->outcome != GPMPI_PENDING;
}

void gpmpi_request_prepare(gpmpi_request *request, const MPI_Status *status)
{
    if (request->outcome == GPMPI_PENDING && request->ops->prepare)
        request->ops->prepare(request, status);
}

void gpmpi_request_settle(gpmpi_request *request, const MPI_Status *status)
{
    if (request->outcome == GPMPI_PENDING)
        request->outcome = request->ops->finish ? request->ops->finish(request, status) : GPMPI_OK;
}

/* The library shares a handle only among requests that are already complete. The MPI_Test here
 * frees such a request, so no shared handle enters the table. */
gpmpi_status gpmpi_request_wrap(gpmpi_request *request, MPI_Request *handle)
{
    /* The library's call has failed, but returned MPI_SUCCESS (see gpmpi_error_may_hide). */
    if (request->persistent && *handle == MPI_REQUEST_NULL) {
        request->ops->release(request);
        return GPMPI_OK;
    }
    request->in_library = *handle;
    if (!request->persistent) {
        activate(request);
        if (!request->distinct)
            (void)gpmpi_request_test_in_library(request);
    }
    *handle = request->in_library;
    if (*handle == MPI_REQUEST_NULL) {
        finish_when_ready(request);
        request->result = &request->library_status;
        if (gpmpi_request_get_handle(handle) != GPMPI_OK) {
            request->ops->release(request);
            return GPMPI_ERR_MPI;
        }
    }
    adopt(request, *handle);
    return GPMPI_OK;
}

/* Without a handle to spare, the request can still be wrapped as any other. */
gpmpi_status gpmpi_request_wrap_polled(gpmpi_request *request, MPI_Request *handle)
{
    MPI_Request own = MPI_REQUEST_NULL;
    if (gpmpi_request_get_handle(&own) != GPMPI_OK)
        return gpmpi_request_wrap(request, handle);
    request->in_library = *handle;
    request->polled = request->has_own_handle = true;
    gpmpi_request_own_handle(request, *handle = own);
    return GPMPI_OK;
}

bool gpmpi_request_test_in_library(gpmpi_request *request)
{
    int complete = 0;
    request->library_status.MPI_ERROR =
        GPMPI_REAL(Test)(&request->in_library, &complete, &request->library_status);
    return complete || request->library_status.MPI_ERROR != MPI_SUCCESS;
}

gpmpi_status gpmpi_request_defer(gpmpi_request *request, MPI_Request *handle)
{
    request->has_own_handle = request->unposted = true;
    request->result = &request->library_status;
    return gpmpi_request_own(request, handle);
}

void gpmpi_request_post(gpmpi_request *request, MPI_Request in_library, int code)
{
    request->unposted = false;
    request->in_library = in_library;
    request->library_status.MPI_ERROR = code;
    if (in_library != MPI_REQUEST_NULL)
        request->result = NULL; /* so gpmpi_request_is_own is false from now on */
}

void gpmpi_request_own_handle(gpmpi_request *request, MPI_Request handle)
{
    if (!request->persistent)
        activate(request);
    adopt(request, handle);
}

gpmpi_status gpmpi_request_own(gpmpi_request *request, MPI_Request *handle)
{
    const gpmpi_status status = gpmpi_request_get_handle(handle);
    if (status == GPMPI_OK)
        gpmpi_request_own_handle(request, *handle);
    return status;
}

static int refuse_start(gpmpi_request *request, const char *call)
{
    const gpmpi_failure failure = gpmpi_request_failure(request, GPMPI_ERR_INVALID);
    gpmpi_request_unclaim(request);
    GPMPI_ERROR("%s failed: the request is active, or is not persistent", call);
    if (failure.on_error == GPMPI_ON_ERROR_HANDLER && failure.comm != MPI_COMM_NULL)
        PMPI_Comm_call_errhandler(failure.comm, MPI_ERR_REQUEST);
    return MPI_ERR_REQUEST;
}

/* If Open MPI is still sending from a persistent request, MPI_Start may replace that request by a
 * new one. The table must then list gpmpi's request under the new handle. */
static int start_wrapped(gpmpi_request *request, MPI_Request *handle)
{
    const int code = GPMPI_REAL(Start)(handle);
    if (*handle != request->handle) {
        gpmpi_request_remove(request);
        request->handle = request->in_library = *handle;
        gpmpi_request_insert(request);
    }
    return code;
}

static int start(MPI_Request *handle, const char *call)
{
    gpmpi_request *request = handle ? gpmpi_request_claim(*handle) : NULL;
    if (!request)
        return GPMPI_REAL(Start)(handle);
    /* Starting an active request is an error. The exception is a persistent wrapped request that
     * MPI_Request_get_status has found complete. The library decides on that one, and MPICH 5 lets
     * it start again. */
    if (request->active && (request->outcome == GPMPI_PENDING || gpmpi_request_is_own(request) ||
                            !request->persistent))
        return refuse_start(request, call);
    const gpmpi_status status = request->ops->start ? request->ops->start(request) : GPMPI_OK;
    const gpmpi_failure failure = gpmpi_request_failure(request, status);
    int code = MPI_SUCCESS;
    if (status == GPMPI_OK && !gpmpi_request_is_own(request))
        code = start_wrapped(request, handle);
    if (status == GPMPI_OK && code == MPI_SUCCESS)
        activate(request);
    gpmpi_request_unclaim(request);
    return status == GPMPI_OK ? code : gpmpi_request_raise(&failure, call);
}

int gpmpi_request_start(MPI_Request *handle)
{
    return start(handle, "MPI_Start");
}

int gpmpi_request_start_all(int count, MPI_Request *handles)
{
    if (count <= 0 || !handles)
        return GPMPI_REAL(Startall)(count, handles);
    int code = MPI_SUCCESS;
    for (int i = 0; i < count && code == MPI_SUCCESS; i++)
        code = start(&handles[i], "MPI_Startall");
    return code;
}

int gpmpi_request_free(MPI_Request *handle)
{
    gpmpi_request *request = handle ? gpmpi_request_claim(*handle) : NULL;
    if (!request)
        return GPMPI_REAL(Request_free)(handle);
    gpmpi_request_remove(request);
    int code = MPI_SUCCESS;
    request->freed = true;
    if (request->active && !request->needs_no_finish) {
        gpmpi_request_add_orphan(request);
    } else {
        if (!gpmpi_request_is_own(request))
            code = GPMPI_REAL(Request_free)(&request->in_library);
        gpmpi_request_destroy(request);
    }
    *handle = MPI_REQUEST_NULL;
    return code;
}

/* Another thread may be waiting for the request, so this does not claim it. A cancellation is
 * allowed to fail. */
int gpmpi_request_cancel(MPI_Request *handle)
{
    if (!handle)
        return GPMPI_REAL(Cancel)(handle);
    gpmpi_request *request = gpmpi_request_find_own(*handle);
    if (!request) {
        MPI_Request in_library = gpmpi_request_note_cancel(*handle);
        return GPMPI_REAL(Cancel)(&in_library);
    }
    if (request->ops->cancel)
        request->ops->cancel(request);
    return MPI_SUCCESS;
}
