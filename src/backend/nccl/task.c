#include "backend/nccl/task.h"

#include "backend/nccl/abort_message.h"
#include "backend/nccl/failure.h"
#include "backend/nccl/plan.h"
#include "runtime/error.h"
#include "util/clock.h"
#include "util/log.h"

/* How long to wait for the stream after an abort. An aborted kernel ends at once, so this matters
 * only if the abort has failed. */
#define DRAIN_NS (10 * GPMPI_SECOND)

static void run_plan(gpmpi_nccl_task *task)
{
    task->scratch_used = 0;
    if (task->whole && gpmpi_plan_whole(task))
        return;
    if (task->probe)
        gpmpi_plan_probe(task);
    else if (gpmpi_coll_reduces(task->operands->coll))
        gpmpi_plan_reductions(task);
    else
        gpmpi_plan_moves(task);
}

uint64_t gpmpi_nccl_task_measure(gpmpi_nccl_task *task)
{
    task->phase = GPMPI_PHASE_MEASURE;
    task->from = 0; /* no later round has a larger piece */
    run_plan(task);
    return task->scratch_used;
}

void gpmpi_nccl_task_begin(gpmpi_nccl_task *task, uint64_t from, uint64_t until)
{
    task->from = from;
    task->until = until;
    task->phase = from < until ? GPMPI_PHASE_PREPARE : GPMPI_PHASE_DRAIN;
    task->watchdog = (gpmpi_watchdog){0};
}

static void run_phase(gpmpi_nccl_task *task)
{
    gpmpi_nccl_comm *comm = task->map->cached->comm;
    gpmpi_launch launch;
    gpmpi_launch_begin(&launch, task->gpu, task->gpu->nccl_stream);
    task->launch = &launch;
    task->group = gpmpi_nccl_comm_group(comm);
    run_plan(task);
    if (task->status == GPMPI_OK && task->group->count > 0)
        gpmpi_nccl_comm_launch(comm);
    if (task->status == GPMPI_OK)
        task->status = gpmpi_launch_end(&launch, NULL);
    task->launch = NULL;
    task->group = NULL;
    if (task->phase == GPMPI_PHASE_DELIVER && task->until - task->from > task->chunk) {
        /* The next round may reuse the scratch memory, because the stream runs the rounds in
         * order. */
        task->from += task->chunk;
        task->phase = GPMPI_PHASE_PREPARE;
    } else {
        task->phase++;
    }
}

/* Returns whether the task has no error, and NCCL has put all launched groups on the stream. */
static bool is_ready(gpmpi_nccl_task *task)
{
    const gpmpi_gpu_map *map = task->map;
    if (task->status == GPMPI_OK && !gpmpi_comm_cache_serves(map->cached, map->serial, task->gpu))
        task->status = GPMPI_ERR_NCCL;
    if (task->status != GPMPI_OK)
        return false;
    const ncclResult_t state = gpmpi_nccl_comm_state(map->cached->comm);
    if (gpmpi_nccl_failed(state)) {
        task->result = state;
        GPMPI_LOG(task->may_fall_back ? GPMPI_LOG_INFO : GPMPI_LOG_ERROR, "%s: NCCL reports: %s",
                  gpmpi_kind_mpi_name(task->operands->kind, task->operands->form),
                  gpmpi_nccl.ncclGetErrorString(state));
        task->status = GPMPI_ERR_NCCL;
    }
    return state == ncclSuccess;
}

/* Launches as many phases as it can, and returns whether the task has finished. A process runs one
 * NCCL task at a time, so an idle stream means that it has. */
static bool advance(gpmpi_nccl_task *task)
{
    bool ready;
    while ((ready = is_ready(task)) && task->phase < GPMPI_PHASE_DRAIN)
        run_phase(task);
    const CUresult result =
        ready ? gpmpi_cu.cuStreamQuery(task->gpu->nccl_stream) : CUDA_ERROR_NOT_READY;
    if (result != CUDA_ERROR_NOT_READY)
        task->status = gpmpi_driver_check(result, "cuStreamQuery");
    if (result == CUDA_SUCCESS)
        gpmpi_nccl_comm_drained(task->map->cached->comm);
    return result == CUDA_SUCCESS;
}

gpmpi_status gpmpi_nccl_task_step(gpmpi_nccl_task *task)
{
    gpmpi_guard guard;
    if (task->status == GPMPI_OK)
        task->status = gpmpi_gpu_enter(task->gpu, &guard);
    if (task->status != GPMPI_OK)
        return task->status;
    const bool done = advance(task);
    gpmpi_gpu_leave(&guard);
    return done || task->status != GPMPI_OK ? task->status : GPMPI_PENDING;
}

gpmpi_status gpmpi_nccl_task_poll(gpmpi_nccl_task *task)
{
    const gpmpi_operands *operands = task->operands;
    const gpmpi_cached_comm *cached = task->map->cached;
    const gpmpi_status status = gpmpi_nccl_task_step(task);
    const gpmpi_alarm alarm =
        status == GPMPI_PENDING ? gpmpi_watchdog_poll(&task->watchdog) : GPMPI_ALARM_NONE;
    gpmpi_watchdog_log(&task->watchdog, alarm, gpmpi_kind_mpi_name(operands->kind, operands->form),
                       operands->comm->handle, "NCCL");
    if (alarm == GPMPI_ALARM_TIMEOUT)
        return task->status = GPMPI_ERR_TIMEOUT;
    /* Poll even if the task has finished, because another leader's abort may be what ended the
     * kernel. */
    gpmpi_abort_message_poll();
    if (cached && cached->broken && (status == GPMPI_OK || status == GPMPI_PENDING))
        return task->status = GPMPI_ERR_PEER;
    return status;
}

gpmpi_status gpmpi_nccl_task_wait(gpmpi_nccl_task *task)
{
    gpmpi_status status;
    for (gpmpi_wait wait = {0}; (status = gpmpi_nccl_task_poll(task)) == GPMPI_PENDING;)
        gpmpi_wait_pause(&wait);
    if (status != GPMPI_OK)
        gpmpi_nccl_task_abandon(task);
    return status;
}

/* An error that comes after another leader's abort message is only the effect of that abort. */
static void note_failure(const gpmpi_nccl_task *task)
{
    const gpmpi_gpu_map *map = task->map;
    if (!task->may_fall_back || !gpmpi_comm_cache_serves(map->cached, map->serial, task->gpu))
        return;
    if (gpmpi_nccl_failed(task->result))
        gpmpi_nccl_failure_note_result("its first call", task->result);
    else if (task->probe)
        gpmpi_nccl_failure_note("its first call", gpmpi_error_text(task->status));
}

void gpmpi_nccl_task_abandon(gpmpi_nccl_task *task)
{
    gpmpi_guard guard;
    gpmpi_wait wait = {0};
    note_failure(task);
    gpmpi_nccl_abort(task->map);
    if (!gpmpi_gpu_alive(task->gpu) || gpmpi_gpu_enter(task->gpu, &guard) != GPMPI_OK)
        return;
    while (gpmpi_cu.cuStreamQuery(task->gpu->nccl_stream) == CUDA_ERROR_NOT_READY &&
           wait.waited_ns < DRAIN_NS)
        gpmpi_wait_pause(&wait);
    gpmpi_gpu_leave(&guard);
}
