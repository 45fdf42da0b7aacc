/* The role of a launcher. It starts each round's work once the owners have filled their bounce
 * buffers, and tells the team when that work has finished. */
#include "backend/direct/roles.h"
#include "cuda/retry.h"
#include "shm/arena.h"

/* A kernel that has faulted never sets its completion flag, so the launcher also queries the stream
 * now and then. */
#define POLLS_FOR_EACH_QUERY 1024

/* A stream is idle a few queries after its kernel has set the flag, unless it has other work. */
#define QUERIES_AFTER_FLAG 16

static gpmpi_stage_flag *own_flag(const gpmpi_transfer *transfer)
{
    return &gpmpi_team_slot(transfer->team, transfer->team->rank)->launcher;
}

/* The launcher releases its mappings first, because a rank may free its buffer as soon as it sees
 * the flag. */
static void stop(gpmpi_transfer *transfer)
{
    gpmpi_launcher_unmap(transfer);
    transfer->launch.role = GPMPI_ROLE_DONE;
    gpmpi_stage_flag_finish(transfer->team, own_flag(transfer), transfer->status,
                            transfer->refusal);
}

static CUstream stream_of(const gpmpi_transfer *transfer)
{
    const gpmpi_gpu *gpu = transfer->launch.gpu;
    if (transfer->stream_kind == GPMPI_STREAM_EVENT)
        return gpu->event_stream;
    return transfer->stream_kind == GPMPI_STREAM_BLOCKING ? gpu->blocking_stream : gpu->stream;
}

static gpmpi_status launch_kernels(gpmpi_transfer *transfer, uint64_t from)
{
    gpmpi_gpu *gpu = transfer->launch.gpu;
    gpmpi_launch launch;
    gpmpi_launch_begin(&launch, gpu, gpu ? stream_of(transfer) : NULL);
    const bool shares_flag = gpu && gpmpi_transfer_shares_flag(transfer) && !transfer->transient &&
                             gpmpi_arena_claim_completion_flag(gpu);
    if (shares_flag)
        launch.flag =
            gpmpi_launch_flag(gpmpi_arena_completion_flag(gpmpi_host.rank), transfer->stream_kind);
    transfer->launch.flag = launch.flag;
    launch.needs_launch_id = transfer->stream_kind != GPMPI_STREAM_PLAIN;
    if (transfer->after)
        launch.status = GPMPI_CU(cuStreamWaitEvent, launch.stream, transfer->after, 0);
    gpmpi_plan_round(transfer, from, &launch);
    const gpmpi_status status = gpmpi_launch_end(&launch, gpu ? &transfer->launch.launch_id : NULL);
    if (status == GPMPI_OK && shares_flag) {
        gpmpi_slot *slot = gpmpi_team_slot(transfer->team, transfer->team->rank);
        slot->launch_id = transfer->launch.launch_id;
        slot->stream_kind = (uint8_t)transfer->stream_kind;
        gpmpi_stage_flag_set(transfer->team, own_flag(transfer), GPMPI_STEP_READY);
    }
    if (status != GPMPI_OK)
        transfer->launch.launch_id = 0;
    transfer->launch.has_no_flag = status != GPMPI_OK && gpu && launch.has_launched;
    return status;
}

static void note_last_launcher(const gpmpi_gpu *gpu)
{
    _Atomic uint32_t *launched_last = gpmpi_arena_last_launcher(gpu);
    if (atomic_load_explicit(launched_last, memory_order_relaxed) != gpmpi_host.rank + 1)
        atomic_store_explicit(launched_last, gpmpi_host.rank + 1, memory_order_relaxed);
}

static gpmpi_status start_round(gpmpi_transfer *transfer)
{
    gpmpi_executor *executor = transfer->mode.executor;
    const uint64_t from = transfer->launch.round * transfer->chunk;
    gpmpi_guard guard;
    if (!transfer->launch.gpu)
        return launch_kernels(transfer, from);
    gpmpi_status status = gpmpi_gpu_enter(transfer->launch.gpu, &guard);
    if (status != GPMPI_OK)
        return status;
    status = executor ? executor->start(executor, transfer, from) : launch_kernels(transfer, from);
    gpmpi_gpu_leave(&guard);
    note_last_launcher(transfer->launch.gpu);
    return status;
}

static gpmpi_status query_stream(const gpmpi_transfer *transfer)
{
    gpmpi_gpu *gpu = transfer->launch.gpu;
    gpmpi_guard guard;
    if (gpmpi_gpu_enter(gpu, &guard) != GPMPI_OK)
        return gpmpi_gpu_alive(gpu) ? GPMPI_PENDING : GPMPI_ERR_CUDA;
    const gpmpi_status status =
        GPMPI_RETRY(gpmpi_query_status(gpmpi_cu.cuStreamQuery(stream_of(transfer)), "a kernel"));
    gpmpi_gpu_leave(&guard);
    return status;
}

static gpmpi_status test_round(gpmpi_transfer *transfer)
{
    gpmpi_executor *executor = transfer->mode.executor;
    if (executor)
        return executor->test(executor);
    if (transfer->launch.has_no_flag) /* no kernel may outlive the call */
        return query_stream(transfer);
    if (gpmpi_launch_test(transfer->launch.flag, transfer->launch.launch_id))
        return GPMPI_OK;
    if (++transfer->launch.polls % POLLS_FOR_EACH_QUERY != 0)
        return GPMPI_PENDING;
    const gpmpi_status status = query_stream(transfer);
    return status == GPMPI_OK ? GPMPI_PENDING : status;
}

void gpmpi_launcher_query_while_waiting(gpmpi_transfer *transfer)
{
    if (transfer->launch.launch_id == 0 || transfer->status != GPMPI_OK ||
        transfer->launch.late_queries == QUERIES_AFTER_FLAG)
        return;
    transfer->launch.late_queries++;
    if (query_stream(transfer) != GPMPI_PENDING)
        transfer->launch.late_queries = QUERIES_AFTER_FLAG;
}

/* Returns GPMPI_OK once the round may start. Any launcher may still refuse, and another backend
 * then needs the inputs. So in a call that overwrites them, none starts until all have mapped
 * everything. */
static gpmpi_status await_round(gpmpi_transfer *transfer)
{
    if (transfer->launchers > 1 && transfer->in_place && transfer->launch.round == 0) {
        if (gpmpi_stage_flag_step(transfer->team, own_flag(transfer)) == 0)
            gpmpi_stage_flag_set(transfer->team, own_flag(transfer), GPMPI_STEP_READY);
        const gpmpi_status status = gpmpi_transfer_await(transfer, true, GPMPI_STEP_READY);
        if (status != GPMPI_OK)
            return status;
    }
    return gpmpi_transfer_await(transfer, false, gpmpi_round_step(transfer->launch.round));
}

static void finish_round(gpmpi_transfer *transfer)
{
    const gpmpi_status ended = test_round(transfer);
    if (ended == GPMPI_PENDING)
        return;
    if (transfer->status == GPMPI_OK)
        transfer->status = transfer->launch.status != GPMPI_OK ? transfer->launch.status : ended;
    if (transfer->status != GPMPI_OK ||
        gpmpi_transfer_last_round(transfer, transfer->launch.round)) {
        stop(transfer);
        return;
    }
    gpmpi_stage_flag_set(transfer->team, own_flag(transfer),
                         gpmpi_round_step(transfer->launch.round++));
    transfer->launch.role = GPMPI_ROLE_AWAIT;
}

void gpmpi_launcher_step(gpmpi_transfer *transfer)
{
    if (transfer->launch.role == GPMPI_ROLE_RUN) {
        finish_round(transfer);
    } else if (transfer->status != GPMPI_OK || transfer->refusal != GPMPI_WHY_NONE) {
        stop(transfer);
    } else if (await_round(transfer) == GPMPI_OK) {
        transfer->launch.status = start_round(transfer);
        transfer->launch.role = GPMPI_ROLE_RUN;
    }
}
