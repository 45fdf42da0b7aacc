/* Orphans: requests that the program freed while they were active. gpmpi keeps their handles, and
 * completes them during the program's later MPI calls. */
#include "cuda/driver.h"
#include "request/private.h"
#include "runtime/error.h"
#include "runtime/real.h"
#include "runtime/wait.h"
#include "util/clock.h"
#include "util/log.h"

#define PATIENCE_NS (10 * GPMPI_SECOND)

/* Lazy reaping of a queue stops once it has found this many orphans pending. */
#define LAZY_BUDGET 8

/* An orphan stays in this count until its data has been copied. */
atomic_uint gpmpi_request_orphans;

typedef struct orphan_queue {
    gpmpi_request *head, *tail;
    uint64_t length;
} orphan_queue;

/* Any thread may push a new orphan onto `arrivals`. Only the thread that has set `reaping` may
 * touch the queues. */
static gpmpi_request *_Atomic arrivals;
static orphan_queue queues[GPMPI_REAPINGS];
static atomic_bool reaping;
/* Set in the thread that is reaping. An error handler may call MPI, and so enter `reap` again. */
static _Thread_local bool reaping_here;

static void enqueue(gpmpi_request *request)
{
    orphan_queue *queue = &queues[request->reaping];
    *(queue->length++ > 0 ? &queue->tail->next : &queue->head) = request;
    queue->tail = request;
}

static bool complete_wrapped(gpmpi_request *request)
{
    if (!gpmpi_request_test_in_library(request))
        return false;
    gpmpi_request_prepare(request, &request->library_status);
    gpmpi_request_settle(request, &request->library_status);
    if (request->in_library != MPI_REQUEST_NULL)
        GPMPI_REAL(Request_free)(&request->in_library);
    return true;
}

static bool complete_own(gpmpi_request *request)
{
    if (request->outcome == GPMPI_PENDING && request->ops->reap)
        request->outcome = request->ops->reap(request);
    else
        (void)gpmpi_request_poll(request);
    if (request->ops->progress)
        request->ops->progress(false);
    return request->outcome != GPMPI_PENDING;
}

/* Finishes and releases the first orphan of a queue, and returns true. If that orphan is still
 * pending, moves it to the end of the queue and returns false. */
static bool reap_first(orphan_queue *queue)
{
    gpmpi_request *request = queue->head;
    queue->head = request->next;
    queue->length--;
    if (!(gpmpi_request_is_own(request) ? complete_own(request) : complete_wrapped(request))) {
        enqueue(request);
        return false;
    }
    if (request->outcome != GPMPI_OK)
        GPMPI_ERROR("a request failed after MPI_Request_free: %s",
                    gpmpi_error_text(request->outcome));
    gpmpi_request_destroy(request);
    atomic_fetch_sub(&gpmpi_request_orphans, 1);
    return true;
}

static bool is_prompt(gpmpi_reaping kind)
{
    return kind == GPMPI_REAP_PROMPTLY ||
           (kind == GPMPI_REAP_WHEN_DUE && queues[kind].head->ops->any_due());
}

/* Only the orphans that are still pending count against the budget. */
static void reap_queue(orphan_queue *queue, uint64_t budget)
{
    for (uint64_t left = queue->length; left > 0 && budget > 0; left--)
        budget -= !reap_first(queue);
}

/* Returns false if this thread may not reap, or if another is reaping and `waits` is not set. */
static bool begin_reaping(bool waits)
{
    if (reaping_here || gpmpi_driver_in_host_function())
        return false;
    gpmpi_wait wait = {0};
    while (atomic_exchange(&reaping, true)) {
        if (!waits)
            return false;
        gpmpi_wait_pause(&wait);
    }
    reaping_here = true;
    for (gpmpi_request *request = atomic_exchange(&arrivals, NULL), *next; request;
         request = next) {
        next = request->next;
        enqueue(request);
    }
    return true;
}

static void end_reaping(void)
{
    reaping_here = false;
    atomic_store(&reaping, false);
}

/* Without `prompt_too` it reaps only lazily. With it, a thread that finds another thread reaping
 * waits, and then reaps too. Its caller may just have learnt that a freed receive is complete. The
 * other thread may have tested that receive too early, or may still be copying its data. */
static void reap(bool prompt_too)
{
    if (!begin_reaping(prompt_too))
        return;
    for (gpmpi_reaping kind = GPMPI_REAP_PROMPTLY; kind < GPMPI_REAPINGS; kind++) {
        if (queues[kind].length > 0 && prompt_too && is_prompt(kind))
            reap_queue(&queues[kind], UINT64_MAX);
        else if (kind != GPMPI_REAP_PROMPTLY)
            reap_queue(&queues[kind], LAZY_BUDGET);
    }
    end_reaping();
}

void gpmpi_request_add_orphan(gpmpi_request *request)
{
    for (gpmpi_wait wait = {0}; request->completed_by_free && !complete_own(request);)
        gpmpi_wait_pause(&wait);
    atomic_fetch_add(&gpmpi_request_orphans, 1);
    request->next = atomic_load(&arrivals);
    while (!atomic_compare_exchange_weak(&arrivals, &request->next, request))
        continue;
    reap(false);
}

void gpmpi_request_reap_orphans(void)
{
    reap(true);
}

static bool has_orphan_of(const orphan_queue *queue, MPI_Comm comm)
{
    const gpmpi_request *request = queue->head;
    for (uint64_t left = queue->length; left > 0; left--, request = request->next)
        if (request->comm == comm)
            return true;
    return false;
}

void gpmpi_request_await_orphans(MPI_Comm comm)
{
    bool pending = comm != MPI_COMM_NULL && atomic_load(&gpmpi_request_orphans) > 0;
    for (gpmpi_wait wait = {0}; pending && begin_reaping(true); gpmpi_wait_pause(&wait)) {
        pending = false;
        for (orphan_queue *queue = queues; queue < queues + GPMPI_REAPINGS; queue++) {
            reap_queue(queue, UINT64_MAX);
            pending |= has_orphan_of(queue, comm);
        }
        end_reaping();
    }
}

/* No other thread calls MPI by now. */
static void cancel_receives(const orphan_queue *queue)
{
    gpmpi_request *request = queue->head;
    for (uint64_t left = queue->length; left > 0; left--, request = request->next) {
        if (request->cancelled_at_end && gpmpi_request_is_own(request))
            request->ops->cancel(request);
        else if (request->cancelled_at_end && request->outcome == GPMPI_PENDING)
            GPMPI_REAL(Cancel)(&request->in_library);
    }
}

void gpmpi_request_finish(void)
{
    gpmpi_request_reap();
    for (gpmpi_reaping kind = GPMPI_REAP_PROMPTLY; kind < GPMPI_REAPINGS; kind++)
        cancel_receives(&queues[kind]);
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
