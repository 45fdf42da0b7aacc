/* Nonblocking and persistent collectives: a backend's operation behind an MPI request. */
#include <stdlib.h>
#include <string.h>

#include "coll/coll.h"
#include "cuda/retry.h"
#include "report/report.h"
#include "request/request.h"

typedef struct coll_request {
    gpmpi_request request;
    gpmpi_task task;
    const gpmpi_backend_ops *backend;
    gpmpi_route route;
    gpmpi_facts facts;
    gpmpi_operation operation;
} coll_request;

static gpmpi_status progress(gpmpi_task *task, bool may_call_mpi)
{
    coll_request *own = (coll_request *)((char *)task - offsetof(coll_request, task));
    return own->backend->test(&own->operation, may_call_mpi);
}

static gpmpi_status start(coll_request *own)
{
    const gpmpi_status status = own->backend->start(&own->operation);
    if (status == GPMPI_PENDING && own->operation.tasks)
        gpmpi_progress_add(own->operation.tasks, &own->task);
    return status == GPMPI_PENDING ? GPMPI_OK : status;
}

/* Called at MPI_Start. It classifies the buffers again, because their addresses may belong to other
 * allocations by now. */
static gpmpi_status restart(gpmpi_request *request)
{
    coll_request *own = (coll_request *)request;
    gpmpi_operation *operation = &own->operation;
    const gpmpi_report_call span = gpmpi_report_begin(own->facts.coll, GPMPI_PERSISTENT);
    operation->status = gpmpi_operands_classify(&operation->operands);
    gpmpi_coll_select_exports(operation, &own->facts);
    const gpmpi_status status = start(own);
    gpmpi_report_end(&span, own->route, own->facts.bytes);
    return status;
}

static gpmpi_status test(gpmpi_request *request)
{
    const coll_request *own = (coll_request *)request;
    return gpmpi_progress_test(own->operation.tasks, &own->task);
}

static gpmpi_status finish(gpmpi_request *request, const MPI_Status *status)
{
    coll_request *own = (coll_request *)request;
    return status->MPI_ERROR == MPI_SUCCESS ? own->backend->test(&own->operation, true) : GPMPI_OK;
}

static void release(gpmpi_request *request)
{
    coll_request *own = (coll_request *)request;
    own->backend->release(&own->operation);
    gpmpi_operands_release(&own->operation.operands);
    free(own);
}

static const gpmpi_request_ops queued_ops = {.start = restart, .test = test, .release = release};
static const gpmpi_request_ops wrapped_ops = {
    .start = restart, .finish = finish, .release = release};

static gpmpi_status allocate(coll_request **made)
{
    *made = malloc(sizeof **made);
    return *made ? GPMPI_OK : GPMPI_ERR_MEMORY;
}

static bool needs_request(const gpmpi_operation *operation, gpmpi_status status)
{
    return status == GPMPI_OK && operation->refusal == GPMPI_WHY_NONE && !operation->finished &&
           operation->code == MPI_SUCCESS;
}

/* Handles a rank that has no memory for its request. `init` may be collective, so the rank still
 * takes part in it, and then aborts the call. */
static gpmpi_status fail_on_all_ranks(const gpmpi_backend_ops *backend, gpmpi_operation *operation)
{
    if (!backend->abort)
        return GPMPI_ERR_MEMORY;
    gpmpi_status status = backend->init(operation);
    if (needs_request(operation, status)) {
        backend->abort(operation);
        status = GPMPI_ERR_MEMORY;
    }
    backend->release(operation);
    return status;
}

/* The program gets a handle of gpmpi's own, and the operation runs in the progress queue. */
static gpmpi_status hand_out_queued(coll_request *own, MPI_Request *handle)
{
    own->request.ops = &queued_ops;
    const gpmpi_status status = gpmpi_request_own(&own->request, handle);
    if (status == GPMPI_OK)
        return own->request.persistent ? GPMPI_OK : start(own);
    own->backend->abort(&own->operation);
    release(&own->request);
    return status;
}

/* The program gets the MPI library's handle. */
static gpmpi_status hand_out_wrapped(coll_request *own, MPI_Request *handle, int *code)
{
    own->request.ops = &wrapped_ops;
    const gpmpi_status status = own->request.persistent ? GPMPI_OK : start(own);
    *code = own->operation.code;
    if (needs_request(&own->operation, status))
        return gpmpi_request_wrap(&own->request, handle);
    release(&own->request);
    return status;
}

gpmpi_status gpmpi_coll_make_request(gpmpi_dispatch_state *work)
{
    gpmpi_operation *given = &work->operation;
    const gpmpi_call *call = given->call;
    const gpmpi_backend_ops *backend = gpmpi_backends[work->route.backend];
    coll_request *own = NULL;
    *call->request = MPI_REQUEST_NULL;
    if (GPMPI_RETRY(allocate(&own)) != GPMPI_OK)
        return fail_on_all_ranks(backend, given);
    own->request =
        (gpmpi_request){.comm = call->comm, .persistent = call->form == GPMPI_PERSISTENT};
    own->task.progress = progress;
    own->backend = backend;
    own->route = work->route;
    own->facts = work->facts;
    memcpy(&own->operation, given, offsetof(gpmpi_operation, state));

    const gpmpi_status status = backend->init(&own->operation);
    given->refusal = own->operation.refusal;
    given->code = own->operation.code;
    if (!needs_request(&own->operation, status)) {
        backend->release(&own->operation);
        free(own);
        return status;
    }
    gpmpi_operands_keep(&own->operation.operands, &given->operands);
    return own->operation.tasks ? hand_out_queued(own, call->request)
                                : hand_out_wrapped(own, call->request, &given->code);
}
