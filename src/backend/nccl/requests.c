/* Nonblocking and persistent calls, under GPMPI_NCCL_NONBLOCKING. A start agrees on nothing: the
 * GPU map keeps its clique from eviction, and the chunk follows from what all ranks know. */
#include <stdlib.h>

#include "backend/nccl/convoy.h"
#include "backend/nccl/nccl.h"
#include "backend/vote.h"
#include "report/report.h"
#include "request/request.h"
#include "util/log.h"

/* About the most that a round takes, whatever the datatypes. */
#define SCRATCH_BYTES (24 * GPMPI_MIB)

typedef struct pending {
    gpmpi_request request;
    gpmpi_operands operands;
    gpmpi_trip trip;
    uint64_t placement; /* under which it was made */
    gpmpi_route route;
    uint64_t bytes;
} pending;

static uint64_t fixed_chunk(const gpmpi_operands *operands, const gpmpi_gpu_map *map)
{
    const gpmpi_collective *coll = operands->coll;
    const bool single = coll->split[GPMPI_DIR_SEND] == GPMPI_SPLIT_ONE &&
                        coll->split[GPMPI_DIR_RECV] == GPMPI_SPLIT_ONE;
    const uint64_t pieces = single ? 3 : 2 * (uint64_t)map->widest + 1;
    return gpmpi_max(SCRATCH_BYTES / pieces / GPMPI_GRAIN, 1) * GPMPI_GRAIN;
}

/* Why the GPU map serves no call that does not vote, alike on all ranks. */
static gpmpi_reason answer_of(const gpmpi_gpu_map *map)
{
    return map->answer == GPMPI_WHY_NONE && map->serial == 0 ? GPMPI_WHY_NO_NCCL : map->answer;
}

/* Collective, with the lock held. */
static gpmpi_status sign_up(const gpmpi_operands *operands, const gpmpi_vote_result *result,
                            gpmpi_reason *refusal)
{
    gpmpi_convoy_drain();
    gpmpi_status status = gpmpi_gpu_map_make(operands, result->placement, refusal);
    gpmpi_gpu_map *map = gpmpi_gpu_map_of(operands->comm);
    if (status != GPMPI_OK || !map)
        return status;
    if (*refusal == GPMPI_WHY_NONE &&
        map->gpu_count < map->ranks) /* bounce buffers need an agreement */
        *refusal = GPMPI_WHY_NOT_BLOCKING;
    if (*refusal == GPMPI_WHY_NONE)
        status = gpmpi_nccl_connect(operands, result, refusal);
    map->enrolled = status == GPMPI_OK;
    map->answer = *refusal;
    gpmpi_gpu_map_hold(map, map->cached, map->enrolled && *refusal == GPMPI_WHY_NONE);
    return status;
}

gpmpi_status gpmpi_nccl_enrol(const gpmpi_operands *operands, gpmpi_status status,
                              gpmpi_reason *refusal)
{
    const gpmpi_gpu_map *map = gpmpi_gpu_map_of(operands->comm);
    gpmpi_vote_result result;
    if (map && map->enrolled) {
        *refusal = answer_of(map);
        return GPMPI_OK;
    }
    for (gpmpi_wait wait = {0}; !gpmpi_nccl_try_lock();)
        gpmpi_wait_pause(&wait);
    gpmpi_vote vote = gpmpi_vote_make(operands, status);
    vote.traits |= gpmpi_nccl_traits(operands);
    status = gpmpi_vote_over_mpi(operands, &vote, &result);
    if (status == GPMPI_OK)
        status = gpmpi_vote_check(&result, &vote);
    if (status == GPMPI_OK)
        status = sign_up(operands, &result, refusal);
    gpmpi_nccl_unlock();
    return status;
}

static gpmpi_status check_promise(const gpmpi_nccl_task *task)
{
    const gpmpi_operands *operands = task->operands;
    if (!(operands->traits & GPMPI_HAS_IRREGULAR) && gpmpi_nccl_task_reaches(operands, task->gpu) &&
        task->gpu == task->map->cached->gpu)
        return GPMPI_OK;
    GPMPI_ERROR("%s: GPMPI_NCCL_NONBLOCKING=1 needs distinct buffers, all on the GPU that this "
                "rank has used on the communicator so far",
                gpmpi_kind_mpi_name(operands->kind, operands->form));
    return GPMPI_ERR_BUFFER;
}

/* A rank that has come with a failed `status` still sets out, so that the others do not wait. */
static void set_out(pending *call, gpmpi_status status)
{
    const gpmpi_operands *operands = &call->operands;
    gpmpi_gpu_map *map = gpmpi_gpu_map_of(operands->comm);
    gpmpi_trip *trip = &call->trip;
    trip->task = (gpmpi_nccl_task){.operands = operands,
                                   .map = map,
                                   .gpu = operands->gpu ? operands->gpu : map->cached->gpu,
                                   .in_place = operands->in_place,
                                   .chunk = fixed_chunk(operands, map)};
    trip->bytes =
        gpmpi_max(operands->side[GPMPI_DIR_SEND].largest, operands->side[GPMPI_DIR_RECV].largest);
    if (status == GPMPI_OK)
        status = check_promise(&trip->task);
    if (status == GPMPI_OK)
        status = gpmpi_event_after_application(&trip->event, operands->gpu);
    trip->task.status = status;
    gpmpi_convoy_add(trip);
}

static gpmpi_status start(gpmpi_request *request)
{
    pending *call = (pending *)request;
    const gpmpi_gpu_map *map = gpmpi_gpu_map_of(call->operands.comm);
    if (!map || !map->enrolled || map->placement != call->placement ||
        answer_of(map) != GPMPI_WHY_NONE) {
        GPMPI_ERROR("%s: its ranks have changed GPUs or lost NCCL since; make the request again",
                    gpmpi_kind_mpi_name(call->operands.kind, GPMPI_PERSISTENT));
        return GPMPI_ERR_NCCL;
    }
    const gpmpi_report_call span = gpmpi_report_begin(call->operands.kind, GPMPI_PERSISTENT);
    set_out(call, gpmpi_operands_classify(&call->operands));
    gpmpi_report_end(&span, call->route, call->bytes);
    return GPMPI_OK;
}

static gpmpi_status test(gpmpi_request *request)
{
    pending *call = (pending *)request;
    if (atomic_load_explicit(&call->trip.outcome, memory_order_acquire) == GPMPI_PENDING)
        gpmpi_convoy_poll();
    return atomic_load_explicit(&call->trip.outcome, memory_order_acquire);
}

static void release(gpmpi_request *request)
{
    gpmpi_operands_release(&((pending *)request)->operands);
    free(request);
}

static const gpmpi_request_ops ops = {.start = start, .test = test, .release = release};

/* A rank that cannot take part breaks the clique, so that the others fail too instead of
 * waiting. */
static gpmpi_status take_over(gpmpi_operands *operands, MPI_Request *request, pending **made)
{
    gpmpi_gpu_map *map = gpmpi_gpu_map_of(operands->comm);
    pending *call = calloc(1, sizeof *call);
    gpmpi_status status = GPMPI_ERR_MEMORY;
    if (call) {
        call->request = (gpmpi_request){.ops = &ops,
                                        .comm = operands->comm->handle,
                                        .persistent = operands->form == GPMPI_PERSISTENT};
        call->placement = map->placement;
        gpmpi_operands_keep(&call->operands, operands);
        status = gpmpi_request_own(&call->request, request);
    }
    *made = status == GPMPI_OK ? call : NULL;
    if (status == GPMPI_OK)
        return status;
    gpmpi_convoy_drain();
    gpmpi_nccl_abort(map);
    if (call)
        release(&call->request);
    return status;
}

gpmpi_status gpmpi_nccl_start(gpmpi_operands *operands, gpmpi_status status, MPI_Request *request)
{
    pending *call = NULL;
    const gpmpi_status made = take_over(operands, request, &call);
    if (call)
        set_out(call, status);
    return made;
}

gpmpi_status gpmpi_nccl_init(gpmpi_operands *operands, const gpmpi_vote_result *result,
                             gpmpi_route route, MPI_Request *request, gpmpi_reason *refusal)
{
    pending *call = NULL;
    if (result->traits & GPMPI_HAS_HOST) {
        *refusal = GPMPI_WHY_NOT_BLOCKING;
        return GPMPI_OK;
    }
    gpmpi_status status = sign_up(operands, result, refusal);
    if (status == GPMPI_OK && *refusal == GPMPI_WHY_NONE)
        status = take_over(operands, request, &call);
    if (call) {
        call->route = route;
        call->bytes = result->bytes;
    }
    return status;
}
