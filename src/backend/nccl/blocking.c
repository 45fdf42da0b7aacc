/* Blocking collectives through NCCL. If ranks share a GPU, or have buffers that it cannot access,
 * the leader gets at those through a transfer (direct/transfer.h), whose executor runs the NCCL
 * task. */
#include <stdlib.h>

#include "backend/nccl/backup.h"
#include "backend/nccl/failure.h"
#include "backend/nccl/nccl.h"
#include "backend/vote.h"

typedef struct call {
    gpmpi_executor executor;
    gpmpi_nccl_task task; /* used in full only by the leader */
    const gpmpi_operation *operation;
    gpmpi_wait wait;
    gpmpi_watchdog watchdog;
} call;

/* Returns whether the vote result shows that no rank needs a bounce buffer or scratch memory. No
 * rank can then refuse the call, so it needs no further agreement. */
static bool needs_nothing(const call *work)
{
    const gpmpi_nccl_task *task = &work->task;
    const gpmpi_collective *coll = task->operands->coll;
    if (task->map->gpu_count < task->map->ranks ||
        (work->operation->result.traits & GPMPI_HAS_NCCL_COPIES))
        return false;
    if (task->in_place &&
        (coll->pattern == GPMPI_PATTERN_ALLTOALL || coll->pattern == GPMPI_PATTERN_REDUCE_SCATTER))
        return false;
    return !gpmpi_coll_reduces(coll) || (coll->pattern < GPMPI_PATTERN_SCAN &&
                                         gpmpi_nccl_reduction(task->operands->kernel).width > 0);
}

static gpmpi_status start_round(gpmpi_executor *executor, gpmpi_transfer *transfer, uint64_t from)
{
    (void)transfer;
    gpmpi_nccl_task_begin(&((call *)executor)->task, from, from + 1);
    return GPMPI_OK;
}

static gpmpi_status test_rounds(gpmpi_executor *executor)
{
    gpmpi_nccl_task *task = &((call *)executor)->task;
    if (task->phase == GPMPI_PHASE_MEASURE) /* the round never started */
        return GPMPI_OK;
    const gpmpi_status status = gpmpi_nccl_task_poll(task);
    if (status != GPMPI_OK && status != GPMPI_PENDING)
        gpmpi_nccl_task_abandon(task);
    return status;
}

static gpmpi_status run_alone(call *work)
{
    gpmpi_nccl_task_begin(&work->task, 0, work->operation->result.block);
    return gpmpi_nccl_task_wait(&work->task);
}

static void pause_on_team(call *work)
{
    gpmpi_operation_pause(work->task.operands, work->task.map->team, &work->wait, &work->watchdog);
}

/* Maps the buffers of the GPU group's members into the leader. It sets `task->transfer` as soon as
 * there is a transfer that the caller must end. */
static gpmpi_status exchange_in_gpu_group(call *work)
{
    gpmpi_nccl_task *task = &work->task;
    const gpmpi_gpu_map *map = task->map;
    gpmpi_vote vote = gpmpi_vote_make(task->operands, GPMPI_OK);
    const gpmpi_export_policy exports = vote.bytes >= work->operation->thresholds->map_at_once_bytes
                                            ? GPMPI_EXPORT_ALWAYS
                                            : GPMPI_EXPORT_REUSED;
    gpmpi_vote_result group_result;
    gpmpi_status status = gpmpi_team_begin(map->team, map->team->skipped);
    if (status != GPMPI_OK)
        return status;
    task->transfer = map->transfer;
    gpmpi_transfer_expose(task->transfer, work->operation,
                          map->leads ? GPMPI_EXPORT_NEVER : exports, &vote);
    gpmpi_team_publish(map->team, &vote);
    while ((status = gpmpi_team_collect(map->team, &group_result)) == GPMPI_PENDING)
        pause_on_team(work);
    if (status != GPMPI_OK)
        return status;
    gpmpi_transfer_begin(
        task->transfer, &work->operation->result,
        (gpmpi_mode){.executor = &work->executor, .leader = map->leader, .gpu = task->gpu});
    while ((status = gpmpi_team_status(map->team)) == GPMPI_OK &&
           !gpmpi_transfer_set_up(task->transfer))
        pause_on_team(work);
    task->chunk = task->transfer->chunk;
    return status;
}

/* Allocates scratch memory, and lowers the chunk until a round fits in it. Returns false if that
 * fails. */
static bool fit_scratch(gpmpi_nccl_task *task, uint64_t least)
{
    uint64_t need = gpmpi_nccl_task_measure(task);
    if (need > 0 && !gpmpi_scratch_get(&task->scratch, task->gpu, gpmpi_min(need, least), need))
        return false;
    while (need > task->scratch.extent.bytes) {
        task->chunk /= gpmpi_divide_up(need, task->scratch.extent.bytes);
        task->chunk -= task->chunk % GPMPI_GRAIN;
        if (task->chunk == 0)
            return false;
        need = gpmpi_nccl_task_measure(task);
    }
    return task->status == GPMPI_OK;
}

static gpmpi_status get_ready(call *work, gpmpi_reason *refusal)
{
    gpmpi_nccl_task *task = &work->task;
    gpmpi_gpu_map *map = task->map;
    gpmpi_status status = GPMPI_OK;
    if (map->size > 1 || !gpmpi_nccl_task_reaches(task->operands, task->gpu)) {
        if (map->size == 1 && !gpmpi_gpu_map_add_team(map))
            *refusal = GPMPI_WHY_NO_SHARED_MEMORY;
        else if ((status = exchange_in_gpu_group(work)) == GPMPI_OK)
            *refusal = task->transfer->refusal;
    }
    if (status == GPMPI_OK && *refusal == GPMPI_WHY_NONE && map->leads &&
        !fit_scratch(task, work->operation->thresholds->nccl_least_scratch_bytes))
        *refusal = GPMPI_WHY_NO_RESOURCES;
    return status;
}

/* Collective. If any rank has failed or refused, all do. All ranks adopt the smallest chunk. */
static gpmpi_status agree(gpmpi_nccl_task *task, gpmpi_status own, gpmpi_reason *refusal)
{
    int64_t values[3] = {own != GPMPI_OK, *refusal, -(int64_t)task->chunk};
    const gpmpi_status status = gpmpi_nccl_agree(task->operands, values, 3);
    *refusal = (gpmpi_reason)values[1];
    task->chunk = (uint64_t)-values[2];
    if (own != GPMPI_OK || status != GPMPI_OK)
        return own != GPMPI_OK ? own : status;
    return values[0] ? GPMPI_ERR_PEER : GPMPI_OK;
}

/* Even a cancelled transfer must be stepped to its end, so that its launcher releases its
 * mappings. */
static gpmpi_status run_transfer(call *work, gpmpi_status status, gpmpi_reason refusal)
{
    gpmpi_transfer *transfer = work->task.transfer;
    transfer->chunk = work->task.chunk;
    transfer->status = status;
    /* A failure must not be passed on with a refusal. The transfer would then report only the
     * refusal, while ranks without a transfer would report the failure. */
    transfer->refusal = status == GPMPI_OK ? refusal : GPMPI_WHY_NONE;
    while (transfer->launchers > 0 && (status = gpmpi_transfer_step(transfer)) == GPMPI_PENDING)
        pause_on_team(work);
    gpmpi_transfer_end(transfer);
    return status;
}

static gpmpi_status run_with_agreement(call *work, gpmpi_reason *refusal)
{
    gpmpi_nccl_task *task = &work->task;
    gpmpi_status status = agree(task, get_ready(work, refusal), refusal);
    const bool goes_ahead = status == GPMPI_OK && *refusal == GPMPI_WHY_NONE;
    if (task->transfer)
        status = run_transfer(work, status, *refusal);
    else if (goes_ahead)
        status = run_alone(work);
    if (goes_ahead && status != GPMPI_OK) /* other leaders may be waiting for the next round */
        gpmpi_nccl_abort(task->map);
    gpmpi_scratch_put(&task->scratch);
    return status;
}

static gpmpi_status run(call *work, gpmpi_reason *refusal)
{
    return work->task.whole ? run_alone(work) : run_with_agreement(work, refusal);
}

static uint64_t *sizes_run(const gpmpi_nccl_task *task)
{
    return &task->map->sizes_run[task->operands->kind][task->whole];
}

static uint64_t size_bit(const call *work)
{
    return UINT64_C(1) << __builtin_clzll(work->operation->result.block | 1);
}

/* Collective, after a first use that has ended with `own` on this rank. If NCCL has failed on any
 * rank, all refuse the call, unless one has lost its input or has had an error of another kind. */
static gpmpi_status agree_on_outcome(const call *work, gpmpi_status own, bool saved,
                                     gpmpi_reason *refusal)
{
    enum {
        ANY_ERROR,
        CANNOT_REPEAT,
        VALUES
    };
    const gpmpi_nccl_task *task = &work->task;
    const bool by_nccl = own == GPMPI_ERR_NCCL || own == GPMPI_ERR_PEER;
    int64_t values[] = {
        [ANY_ERROR] = own != GPMPI_OK, [CANNOT_REPEAT] = !saved || (own != GPMPI_OK && !by_nccl)};
    bool failed = false;
    const gpmpi_status status = gpmpi_nccl_failure_agree(task->operands, values, VALUES, &failed);
    if (status == GPMPI_OK && failed && !values[CANNOT_REPEAT]) {
        gpmpi_nccl_disconnect(task->map);
        *refusal = GPMPI_WHY_NO_NCCL;
        return GPMPI_OK;
    }
    if (status == GPMPI_OK && !values[ANY_ERROR]) {
        *sizes_run(task) |= size_bit(work);
        gpmpi_nccl_failure_forget();
    }
    return own != GPMPI_OK ? own : status;
}

/* Runs a "first use": the first call of a collective at about this size. NCCL connects inside the
 * first call that needs an algorithm or a peer, and can fail there although it has started. When it
 * fails on one rank, others may already have launched their kernels, or even finished. So each rank
 * keeps its input, and none returns before all know the outcome. */
static gpmpi_status run_first_use(call *work, gpmpi_reason *refusal)
{
    const gpmpi_operands *operands = work->task.operands;
    void *backup = NULL;
    const bool saved = gpmpi_backup_save(operands, &backup);
    work->task.may_fall_back = true;
    gpmpi_status status = run(work, refusal);
    if (*refusal == GPMPI_WHY_NONE) {
        status = agree_on_outcome(work, status, saved, refusal);
        if (*refusal != GPMPI_WHY_NONE)
            status = gpmpi_backup_restore(operands, backup);
    }
    free(backup);
    return status;
}

gpmpi_status gpmpi_nccl_run(gpmpi_operation *operation)
{
    const gpmpi_operands *operands = &operation->operands;
    const gpmpi_vote_result *result = &operation->result;
    gpmpi_reason *refusal = &operation->refusal;
    gpmpi_progress_drain(&gpmpi_nccl_tasks);
    gpmpi_status status = gpmpi_gpu_map_make(operands, result->placement, refusal);
    if (status == GPMPI_OK && *refusal == GPMPI_WHY_NONE)
        status = gpmpi_nccl_connect(operands, result, refusal);
    if (status != GPMPI_OK || *refusal != GPMPI_WHY_NONE)
        return status;
    call work = {.executor = {start_round, test_rounds},
                 .task = {.operands = operands,
                          .map = gpmpi_gpu_map_of(operands->comm),
                          .gpu = gpmpi_vote_gpu(operands),
                          .in_place = (result->traits & GPMPI_HAS_IN_PLACE) != 0,
                          .chunk = gpmpi_max(result->block, 1)},
                 .operation = operation};
    if (work.task.map->leads)
        gpmpi_comm_cache_touch(work.task.map->cached);
    work.task.whole = needs_nothing(&work);
    const bool first_use = !(*sizes_run(&work.task) & size_bit(&work));
    return first_use ? run_first_use(&work, refusal) : run(&work, refusal);
}
