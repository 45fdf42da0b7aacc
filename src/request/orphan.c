/* Requests that the program freed while they were active. gpmpi keeps their handles, and completes
 * them in passing. */
#include "request/private.h"
#include "runtime/error.h"
#include "runtime/real.h"
#include "runtime/wait.h"
#include "util/clock.h"
#include "util/log.h"

#define PATIENCE_NS (10 * GPMPI_SECOND)

/* An orphan counts until its copy is over. */
atomic_uint gpmpi_request_orphans;

/* Any thread pushes; the one thread that has set `reaping` takes them all. */
static gpmpi_request *_Atomic orphans;
static atomic_bool reaping;
static _Thread_local bool reaping_here; /* an error handler may call MPI */

static void push(gpmpi_request *request)
{
    request->next = atomic_load(&orphans);
    while (!atomic_compare_exchange_weak(&orphans, &request->next, request))
        continue;
}

void gpmpi_request_add_orphan(gpmpi_request *request)
{
    atomic_fetch_add(&gpmpi_request_orphans, 1);
    push(request);
}

static bool complete_wrapped(gpmpi_request *request)
{
    int complete = 0;
    MPI_Status status = {0};
    status.MPI_ERROR = GPMPI_REAL(Test)(&request->handle, &complete, &status);
    if (!complete && status.MPI_ERROR == MPI_SUCCESS)
        return false;
    gpmpi_request_prepare(request, &status);
    gpmpi_request_settle(request, &status);
    if (request->handle != MPI_REQUEST_NULL)
        GPMPI_REAL(Request_free)(&request->handle);
    return true;
}

static void reap(gpmpi_request *request)
{
    if (!(gpmpi_request_is_own(request) ? gpmpi_request_poll(request)
                                        : complete_wrapped(request))) {
        push(request);
        return;
    }
    if (request->outcome != GPMPI_OK)
        GPMPI_ERROR("a request failed after MPI_Request_free: %s",
                    gpmpi_error_text(request->outcome));
    gpmpi_request_destroy(request);
    atomic_fetch_sub(&gpmpi_request_orphans, 1);
}

/* A thread that finds another at work takes its turn afterwards: the other may have passed over, or
 * still be copying, the very receive that this thread's caller now knows to be complete. */
void gpmpi_request_reap_orphans(void)
{
    if (reaping_here)
        return;
    gpmpi_wait wait = {0};
    while (atomic_exchange(&reaping, true))
        gpmpi_wait_pause(&wait);
    reaping_here = true;
    for (gpmpi_request *request = atomic_exchange(&orphans, NULL), *next; request; request = next) {
        next = request->next;
        reap(request);
    }
    reaping_here = false;
    atomic_store(&reaping, false);
}

void gpmpi_request_finish(void)
{
    const uint64_t start_ns = gpmpi_now_ns();
    gpmpi_wait wait = {0};
    for (gpmpi_request_reap(); atomic_load(&gpmpi_request_orphans) > 0; gpmpi_request_reap()) {
        if (gpmpi_now_ns() - start_ns > PATIENCE_NS)
            GPMPI_WARN_ONCE("MPI cannot end until the requests given to MPI_Request_free are "
                            "complete; cancel a receive that no message will match");
        gpmpi_wait_pause(&wait);
    }
    gpmpi_request_drop_handles();
}
