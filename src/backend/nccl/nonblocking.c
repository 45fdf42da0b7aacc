/* Nonblocking and persistent collectives through NCCL, which GPMPI_NCCL_NONBLOCKING enables. The
 * ranks cannot agree on anything when such a call starts. So the GPU map keeps its NCCL
 * communicator from eviction, and the chunk depends only on what all ranks know. */
#include "backend/nccl/nccl.h"
#include "backend/vote.h"
#include "runtime/runtime.h"
#include "util/clock.h"
#include "util/log.h"

/* The chunk is chosen so that a round needs at most about this much scratch memory, whatever the
 * datatypes. */
#define SCRATCH_BYTES (24 * GPMPI_MIB)

/* How long a task waits for scratch memory. Other calls return theirs within this time, so a longer
 * wait means that there is none to be had. */
#define SCRATCH_TIMEOUT_NS (5 * GPMPI_SECOND)

typedef struct state {
    gpmpi_nccl_task task;    /* if it has failed from the start, it only tells the other ranks */
    uint64_t placement;      /* the GPU map's placement when the request was made */
    gpmpi_event event;       /* completes after the GPU work queued before the start */
    uint64_t short_since_ns; /* when the task first failed to get scratch memory */
} state;

_Static_assert(sizeof(state) <= GPMPI_OPERATION_STATE_BYTES, "the state must fit");

static state *state_of(gpmpi_operation *operation)
{
    return (state *)operation->state;
}

static uint64_t fixed_chunk(const gpmpi_operands *operands, const gpmpi_gpu_map *map)
{
    const gpmpi_collective *coll = operands->coll;
    const bool single = coll->split[GPMPI_DIR_SEND] == GPMPI_SPLIT_ONE &&
                        coll->split[GPMPI_DIR_RECV] == GPMPI_SPLIT_ONE;
    const uint64_t pieces = single ? 3 : 2 * (uint64_t)map->widest + 1;
    return gpmpi_max(SCRATCH_BYTES / pieces / GPMPI_GRAIN, 1) * GPMPI_GRAIN;
}

/* Returns why the GPU map cannot serve nonblocking and persistent calls, or GPMPI_WHY_NONE. The
 * answer is the same on all ranks. */
static gpmpi_reason request_refusal_of(const gpmpi_gpu_map *map)
{
    return map->request_refusal == GPMPI_WHY_NONE && map->serial == 0 ? GPMPI_WHY_NO_NCCL
                                                                      : map->request_refusal;
}

/* Collective. A nonblocking call cannot run a trial, so any rank's earlier failure rules NCCL out.
 */
static gpmpi_status agree_on_trials(const gpmpi_operands *operands, gpmpi_reason *refusal)
{
    int64_t failed = gpmpi_runtime_has_failed_trial(GPMPI_BACKEND_NCCL);
    const gpmpi_status status = gpmpi_nccl_agree(operands, &failed, 1);
    if (status == GPMPI_OK && failed)
        *refusal = GPMPI_WHY_TRIAL_FAILED;
    return status;
}

/* Collective. Connects the leaders, pins their NCCL communicator, and records the outcome in the
 * GPU map. The caller must hold the backend's lock. */
static gpmpi_status set_up_requests(const gpmpi_operands *operands, const gpmpi_vote_result *result,
                                    gpmpi_reason *refusal)
{
    gpmpi_progress_drain(&gpmpi_nccl_tasks);
    gpmpi_status status = gpmpi_gpu_map_make(operands, result->placement, refusal);
    gpmpi_gpu_map *map = gpmpi_gpu_map_of(operands->comm);
    if (status != GPMPI_OK || !map)
        return status;
    /* Ranks that share a GPU may need bounce buffers, which they would have to agree on in every
     * call. */
    if (*refusal == GPMPI_WHY_NONE && map->gpu_count < map->ranks)
        *refusal = GPMPI_WHY_NOT_BLOCKING;
    if (*refusal == GPMPI_WHY_NONE && operands->form == GPMPI_NONBLOCKING)
        status = agree_on_trials(operands, refusal);
    if (status == GPMPI_OK && *refusal == GPMPI_WHY_NONE)
        status = gpmpi_nccl_connect(operands, result, refusal);
    map->requests_set_up = status == GPMPI_OK;
    map->request_refusal = *refusal;
    gpmpi_gpu_map_hold(map, map->cached, map->requests_set_up && *refusal == GPMPI_WHY_NONE);
    return status;
}

/* A nonblocking call has not voted. So the first one on a communicator votes here, which waits for
 * the other ranks. Later ones reuse its outcome. */
static gpmpi_status vote_once(const gpmpi_operands *operands, gpmpi_status status,
                              gpmpi_reason *refusal)
{
    const gpmpi_gpu_map *map = gpmpi_gpu_map_of(operands->comm);
    gpmpi_vote_result result;
    if (map && map->requests_set_up) {
        *refusal = request_refusal_of(map);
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
        status = set_up_requests(operands, &result, refusal);
    gpmpi_nccl_unlock();
    return status;
}

/* Checks this rank's buffers against what the user has promised by setting
 * GPMPI_NCCL_NONBLOCKING. */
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

gpmpi_status gpmpi_nccl_request_init(gpmpi_operation *operation)
{
    const gpmpi_operands *operands = &operation->operands;
    const gpmpi_status status =
        operands->form == GPMPI_PERSISTENT
            ? set_up_requests(operands, &operation->result, &operation->refusal)
            : vote_once(operands, operation->status, &operation->refusal);
    if (status == GPMPI_OK && operation->refusal == GPMPI_WHY_NONE)
        state_of(operation)->placement = gpmpi_gpu_map_of(operands->comm)->placement;
    operation->tasks = &gpmpi_nccl_tasks;
    return status;
}

gpmpi_status gpmpi_nccl_request_start(gpmpi_operation *operation)
{
    const gpmpi_operands *operands = &operation->operands;
    gpmpi_gpu_map *map = gpmpi_gpu_map_of(operands->comm);
    state *own = state_of(operation);
    if (!map || !map->requests_set_up || map->placement != own->placement ||
        request_refusal_of(map) != GPMPI_WHY_NONE) {
        GPMPI_ERROR("%s: its ranks have changed GPUs or lost NCCL since; make the request again",
                    gpmpi_kind_mpi_name(operands->kind, operands->form));
        return GPMPI_ERR_NCCL;
    }
    *own = (state){.task = {.operands = operands,
                            .map = map,
                            .gpu = operands->gpu ? operands->gpu : map->cached->gpu,
                            .in_place = operands->in_place,
                            .chunk = fixed_chunk(operands, map),
                            .status = operation->status},
                   .placement = map->placement};
    if (own->task.status == GPMPI_OK)
        own->task.status = check_promise(&own->task);
    if (own->task.status == GPMPI_OK)
        own->task.status = gpmpi_event_after_application(&own->event, operands->gpu);
    return GPMPI_PENDING;
}

static gpmpi_status take_scratch(state *own)
{
    gpmpi_nccl_task *task = &own->task;
    const uint64_t need = gpmpi_nccl_task_measure(task);
    if (task->status != GPMPI_OK || need == 0 ||
        gpmpi_scratch_get(&task->scratch, task->gpu, need, need))
        return task->status;
    if (own->short_since_ns == 0)
        own->short_since_ns = gpmpi_now_ns();
    return gpmpi_now_ns() - own->short_since_ns < SCRATCH_TIMEOUT_NS ? GPMPI_PENDING
                                                                     : GPMPI_ERR_CUDA;
}

/* Returns false while the task has to wait for the application's work or for scratch. */
static bool begin(state *own)
{
    const gpmpi_side *side = own->task.operands->side;
    gpmpi_status status = gpmpi_event_test(&own->event);
    if (status == GPMPI_OK)
        status = take_scratch(own);
    if (status == GPMPI_PENDING)
        return false;
    own->task.status = status;
    gpmpi_nccl_task_begin(&own->task, 0,
                          gpmpi_max(side[GPMPI_DIR_SEND].largest, side[GPMPI_DIR_RECV].largest));
    return true;
}

/* A task that has failed stays pending until it is tested by a thread that may call MPI, and so can
 * tell the other ranks. */
gpmpi_status gpmpi_nccl_request_test(gpmpi_operation *operation, bool may_call_mpi)
{
    state *own = state_of(operation);
    gpmpi_nccl_task *task = &own->task;
    if (task->status == GPMPI_OK && task->phase == GPMPI_PHASE_MEASURE && !begin(own))
        return GPMPI_PENDING;
    const gpmpi_status status =
        may_call_mpi ? gpmpi_nccl_task_poll(task) : gpmpi_nccl_task_step(task);
    if (status == GPMPI_PENDING || (status != GPMPI_OK && !may_call_mpi))
        return GPMPI_PENDING;
    if (status != GPMPI_OK)
        gpmpi_nccl_task_abandon(task);
    gpmpi_scratch_put(&task->scratch);
    return status;
}
