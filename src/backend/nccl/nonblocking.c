/* Nonblocking and persistent calls, under GPMPI_NCCL_NONBLOCKING. A start agrees on nothing: the
 * GPU map keeps its clique from eviction, and the chunk follows from what all ranks know. */
#include "backend/nccl/nccl.h"
#include "backend/vote.h"
#include "util/clock.h"
#include "util/log.h"

/* About the most that a round takes, whatever the datatypes. */
#define SCRATCH_BYTES (24 * GPMPI_MIB)

/* Other calls give their scratch back within this time, unless there is none to be had. */
#define SCRATCH_PATIENCE_NS (5 * GPMPI_SECOND)

typedef struct state {
    gpmpi_nccl_task task;    /* if its status is a failure, it only tells the other ranks */
    uint64_t placement;      /* under which the request was made */
    gpmpi_event event;       /* follows the application's work from before the start */
    uint64_t short_since_ns; /* when the task first found no scratch */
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

/* Why the GPU map serves no call that does not vote, alike on all ranks. */
static gpmpi_reason answer_of(const gpmpi_gpu_map *map)
{
    return map->answer == GPMPI_WHY_NONE && map->serial == 0 ? GPMPI_WHY_NO_NCCL : map->answer;
}

/* Collective, with the lock held. */
static gpmpi_status sign_up(const gpmpi_operands *operands, const gpmpi_vote_result *result,
                            gpmpi_reason *refusal)
{
    gpmpi_progress_drain(&gpmpi_nccl_tasks);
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

/* A nonblocking call has not voted. So the first on a communicator votes here, and waits for the
 * other ranks; the later ones go by its answer. */
static gpmpi_status enrol(const gpmpi_operands *operands, gpmpi_status status,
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

gpmpi_status gpmpi_nccl_request_init(gpmpi_operation *operation)
{
    const gpmpi_operands *operands = &operation->operands;
    const gpmpi_status status = operands->form == GPMPI_PERSISTENT
                                    ? sign_up(operands, &operation->result, &operation->refusal)
                                    : enrol(operands, operation->status, &operation->refusal);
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
    if (!map || !map->enrolled || map->placement != own->placement ||
        answer_of(map) != GPMPI_WHY_NONE) {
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
    return gpmpi_now_ns() - own->short_since_ns < SCRATCH_PATIENCE_NS ? GPMPI_PENDING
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

/* A task that has failed stays pending until a thread comes that can tell the other ranks. */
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
