/* Nonblocking and persistent calls: jobs behind MPI requests. */
#include <stdlib.h>

#include "backend/direct/direct.h"
#include "backend/direct/queue.h"
#include "request/request.h"
#include "runtime/real.h"

typedef struct pending {
    gpmpi_request request;
    gpmpi_queue *queue;
    gpmpi_watchdog watchdog;
    gpmpi_job job;
    /* Persistent requests may start in any order, so each has a team and a queue of its own. */
    gpmpi_team *team;
    gpmpi_route route;
    uint64_t bytes;
} pending;

static gpmpi_status test(gpmpi_request *request)
{
    pending *call = (pending *)request;
    if (atomic_load_explicit(&call->job.outcome, memory_order_acquire) == GPMPI_PENDING)
        gpmpi_queue_poll(call->queue, &call->watchdog);
    return atomic_load_explicit(&call->job.outcome, memory_order_acquire);
}

static gpmpi_status start(gpmpi_request *request)
{
    pending *call = (pending *)request;
    const gpmpi_report_call span = gpmpi_report_begin(call->job.operands.kind, GPMPI_PERSISTENT);
    call->watchdog = (gpmpi_watchdog){0};
    gpmpi_queue_add(call->queue, &call->job, gpmpi_operands_classify(&call->job.operands));
    gpmpi_report_end(&span, call->route, call->bytes);
    return GPMPI_OK;
}

static void release(gpmpi_request *request)
{
    pending *call = (pending *)request;
    if (call->team) {
        gpmpi_queue_destroy(call->queue);
        gpmpi_team_destroy(call->team);
    }
    gpmpi_operands_release(&call->job.operands);
    free(call);
}

static const gpmpi_request_ops ops = {.start = start, .test = test, .release = release};

static void take_over(pending *call, gpmpi_operands *operands)
{
    call->request = (gpmpi_request){.ops = &ops,
                                    .comm = operands->comm->handle,
                                    .persistent = operands->form == GPMPI_PERSISTENT};
    gpmpi_operands_keep(&call->job.operands, operands);
}

bool gpmpi_direct_has_room(const gpmpi_comm *comm)
{
    return !comm->direct || atomic_load(&((gpmpi_queue *)comm->direct)->open) < GPMPI_DECISIONS - 1;
}

/* A rank that cannot take part gives the team up, so that the others fail too instead of
 * waiting. */
gpmpi_status gpmpi_direct_start(gpmpi_operands *operands, gpmpi_status status, MPI_Request *request)
{
    gpmpi_team *team = operands->comm->team;
    gpmpi_queue *queue = gpmpi_queue_of(operands->comm);
    pending *call = queue ? calloc(1, sizeof *call) : NULL;
    gpmpi_status made = GPMPI_ERR_MEMORY;
    if (call) {
        take_over(call, operands);
        call->queue = queue;
        made = gpmpi_request_own(&call->request, request);
    }
    if (made == GPMPI_OK) {
        gpmpi_queue_add(queue, &call->job, status);
        return GPMPI_OK;
    }
    gpmpi_team_abandon(team);
    if (call)
        release(&call->request);
    return made;
}

gpmpi_status gpmpi_direct_init(gpmpi_operands *operands, gpmpi_route route, uint64_t bytes,
                               MPI_Request *request, gpmpi_reason *refusal)
{
    MPI_Comm comm = operands->comm->handle;
    gpmpi_team *team = gpmpi_team_create(comm, gpmpi_comm_degree(operands->comm));
    if (!team) {
        *refusal = GPMPI_WHY_NO_SHARED_MEMORY;
        return GPMPI_OK;
    }
    pending *call = calloc(1, sizeof *call);
    gpmpi_queue *queue = gpmpi_queue_create(team);
    int ready = call && queue;
    GPMPI_REAL(Allreduce)(MPI_IN_PLACE, &ready, 1, MPI_INT, MPI_MIN, comm);
    if (!ready || !call) {
        free(call);
        gpmpi_queue_destroy(queue);
        gpmpi_team_destroy(team);
        *refusal = GPMPI_WHY_NO_RESOURCES;
        return GPMPI_OK;
    }
    take_over(call, operands);
    call->queue = queue;
    call->team = team;
    call->route = route;
    call->bytes = bytes;
    const gpmpi_status status = gpmpi_request_own(&call->request, request);
    if (status != GPMPI_OK) {
        gpmpi_team_abandon(team);
        release(&call->request);
    }
    return status;
}
