/* The direct backend: gpmpi's own kernels, on the buffers of ranks that share a host.
 *
 * Each rank publishes a description of its buffers with its vote, and transfer.c then moves the
 * data. A blocking call has voted before it gets here. A nonblocking or persistent call must not
 * wait for the other ranks when it starts. So it votes later, in `test`, once the team's earlier
 * calls have finished. */
#include "backend/direct/link.h"
#include "backend/direct/local.h"
#include "backend/direct/stream_wait.h"
#include "backend/vote.h"
#include "runtime/real.h"
#include "util/log.h"

typedef enum stage {
    STAGE_SYNC, /* waiting for the application's GPU work */
    STAGE_VOTE,
    STAGE_DEFERRED_SYNC, /* waiting for the GPU work of a rank that has voted without doing so */
    STAGE_TRANSFER
} stage;

typedef struct state {
    gpmpi_transfer *transfer;
    gpmpi_team *own_team; /* persistent requests may start in any order, so each has a team */
    gpmpi_stream_wait stream_wait;
    gpmpi_watchdog watchdog;
    uint64_t skipped; /* the votes that the team had skipped before this call */
    stage stage;
    bool on_host;
} state;

_Static_assert(sizeof(state) <= GPMPI_OPERATION_STATE_BYTES, "the state must fit");

static state *state_of(gpmpi_operation *operation)
{
    return (state *)operation->state;
}

/* Returns the communicator's transfer, and creates it on first use. Returns NULL if there is no
 * team, or if memory is short. */
static gpmpi_transfer *transfer_of(gpmpi_comm *comm)
{
    gpmpi_comm_part **part = &comm->parts[GPMPI_BACKEND_DIRECT];
    if (!*part && comm->team)
        *part = (gpmpi_comm_part *)gpmpi_transfer_create(comm->team);
    return (gpmpi_transfer *)*part;
}

/* Any rank may become the launcher, perhaps when its own kernels are running. So each loads the
 * kernels at its first chance, and says in its vote if it has had none. */
static void load_kernels(gpmpi_operation *operation)
{
    gpmpi_gpu *gpu = operation->operands.gpu;
    if (gpu && !(operation->vote.traits & GPMPI_HAS_HOST_OP) &&
        gpmpi_module_obstacle(gpu, GPMPI_IDLE_WAIT_ONCE) == GPMPI_WHY_GPU_BUSY)
        operation->vote.traits |= GPMPI_HAS_BUSY_GPU;
}

static void prepare(gpmpi_operation *operation)
{
    gpmpi_comm *comm = operation->operands.comm;
    gpmpi_transfer *transfer = transfer_of(comm);
    if (transfer)
        gpmpi_transfer_expose(transfer, operation, operation->exports, &operation->vote);
    else if (comm->team)
        operation->vote.status = GPMPI_ERR_MEMORY;
    if (transfer && operation->exports != GPMPI_EXPORT_NEVER)
        load_kernels(operation);
}

static void withdraw(gpmpi_operation *operation)
{
    gpmpi_comm_part *part = operation->operands.comm->parts[GPMPI_BACKEND_DIRECT];
    if (part)
        gpmpi_transfer_end((gpmpi_transfer *)part);
}

/* Gives a persistent request a team and a transfer of its own. It is collective. */
static void init_persistent(gpmpi_operation *operation, state *own)
{
    const gpmpi_comm *comm = operation->operands.comm;
    own->own_team = gpmpi_team_create(comm->handle, gpmpi_comm_degree(comm));
    if (!own->own_team) {
        operation->refusal = GPMPI_WHY_NO_SHARED_MEMORY;
        return;
    }
    own->transfer = gpmpi_transfer_create(own->own_team);
    int ready = own->transfer != NULL;
    GPMPI_REAL(Allreduce)(MPI_IN_PLACE, &ready, 1, MPI_INT, MPI_MIN, comm->handle);
    operation->refusal = ready ? GPMPI_WHY_NONE : GPMPI_WHY_NO_RESOURCES;
    operation->tasks = &own->own_team->tasks;
}

static void abandon(gpmpi_operation *operation)
{
    const gpmpi_team *team = state_of(operation)->own_team;
    gpmpi_team_abandon(team ? team : operation->operands.comm->team);
}

static gpmpi_status init(gpmpi_operation *operation)
{
    gpmpi_comm *comm = operation->operands.comm;
    state *own = state_of(operation);
    *own = (state){0};
    if (operation->call->kind == GPMPI_REDUCE_LOCAL)
        return GPMPI_OK;
    if (operation->operands.form == GPMPI_PERSISTENT) {
        init_persistent(operation, own);
        return GPMPI_OK;
    }
    own->transfer = transfer_of(comm);
    operation->tasks = &comm->team->tasks;
    if (!own->transfer)
        abandon(operation);
    return own->transfer ? GPMPI_OK : GPMPI_ERR_MEMORY;
}

static gpmpi_status reduce_local(gpmpi_operation *operation)
{
    const gpmpi_side *side = operation->operands.side;
    return gpmpi_direct_reduce_local(
        &side[GPMPI_DIR_SEND].first, &side[GPMPI_DIR_RECV].first, operation->operands.kernel,
        operation->operands.traits & GPMPI_HAS_GPU_OP, &operation->refusal);
}

/* The last launcher may have deferred its wait for the default stream. If it launches again, and
 * only its own kernels touch its buffers, it launches on a blocking stream, and the GPU does the
 * waiting. Otherwise it must wait now. */
static gpmpi_status start_blocking(gpmpi_operation *operation, state *own)
{
    const uint32_t previous = own->transfer->team->last_launcher;
    gpmpi_status status = GPMPI_OK;
    gpmpi_transfer_begin(own->transfer, &operation->result, (gpmpi_mode){0});
    if (operation->sync_deferred && !gpmpi_transfer_launches_alone(own->transfer, previous))
        status = gpmpi_operation_sync_deferred(operation, previous);
    if (operation->sync_deferred)
        own->transfer->stream_kind = GPMPI_STREAM_BLOCKING;
    own->stage = STAGE_TRANSFER;
    return status == GPMPI_OK ? GPMPI_PENDING : status;
}

static gpmpi_status start_request(gpmpi_operation *operation, state *own)
{
    const gpmpi_operands *operands = &operation->operands;
    gpmpi_team *team = own->transfer->team;
    const bool is_next = gpmpi_task_list_length(operation->tasks) == 0;
    gpmpi_status status = operation->status;
    *own = (state){.transfer = own->transfer, .own_team = own->own_team, .stage = STAGE_SYNC};
    own->skipped = team->skipped;
    if (is_next)
        gpmpi_team_prefetch(team);
    if (status == GPMPI_OK)
        status = gpmpi_operands_await(operands, true);
    if (status == GPMPI_OK)
        status = gpmpi_stream_wait_begin(&own->stream_wait, operation, team, is_next);
    /* This thread cannot start a kernel or a capture now, as it could while the progress thread
     * loads. */
    if (operands->gpu && !own->stream_wait.event.handle)
        (void)gpmpi_module_obstacle(operands->gpu, GPMPI_IDLE_POLL);
    operation->vote = gpmpi_vote_make(operands, status);
    operation->vote.traits |= own->stream_wait.claimed ? GPMPI_HAS_DEFERRED_SYNC : 0U;
    return GPMPI_PENDING;
}

static gpmpi_status start(gpmpi_operation *operation)
{
    state *own = state_of(operation);
    if (operation->operands.form != GPMPI_BLOCKING)
        return start_request(operation, own);
    return own->transfer ? start_blocking(operation, own) : reduce_local(operation);
}

static gpmpi_status publish_vote(gpmpi_operation *operation, state *own)
{
    gpmpi_team *team = own->transfer->team;
    gpmpi_status status = gpmpi_stream_wait_before_vote(&own->stream_wait);
    if (status == GPMPI_PENDING)
        return status;
    if (status != GPMPI_OK)
        operation->vote.status = (uint8_t)status;
    status = gpmpi_team_begin(team, own->skipped);
    if (status != GPMPI_OK)
        return status;
    gpmpi_transfer_expose(own->transfer, operation,
                          own->on_host ? GPMPI_EXPORT_NEVER : operation->exports, &operation->vote);
    if (!own->on_host)
        load_kernels(operation);
    gpmpi_team_publish(team, &operation->vote);
    gpmpi_team_delay_polling(team, &operation->vote, operation->thresholds->poll_delay_ns);
    own->stage = STAGE_VOTE;
    return GPMPI_OK;
}

static gpmpi_status collect_votes(gpmpi_operation *operation, state *own)
{
    const gpmpi_operands *operands = &operation->operands;
    const uint32_t previous = own->transfer->team->last_launcher;
    gpmpi_vote_result result;
    const gpmpi_status status =
        gpmpi_team_collect_checked(own->transfer->team, &operation->vote, &result);
    if (status != GPMPI_OK)
        return status;
    if (result.traits & GPMPI_HAS_IRREGULAR) /* it is too late to use the MPI library */
        return operands->opaque ? GPMPI_ERR_LIMIT
                                : (operands->aliased ? GPMPI_ERR_BUFFER : GPMPI_ERR_PEER);
    own->on_host |= !(result.traits & GPMPI_HAS_DEVICE);
    gpmpi_transfer_begin(own->transfer, &result, (gpmpi_mode){.on_host = own->on_host});
    own->stage = STAGE_TRANSFER;
    if ((result.traits & GPMPI_HAS_DEFERRED_SYNC) &&
        gpmpi_stream_wait_expect(&own->stream_wait, own->transfer, previous))
        own->stage = STAGE_DEFERRED_SYNC;
    return GPMPI_OK;
}

static gpmpi_status finish_deferred_sync(gpmpi_operation *operation, state *own)
{
    const gpmpi_status status =
        gpmpi_stream_wait_after_vote(&own->stream_wait, own->transfer, &operation->vote);
    if (status == GPMPI_OK)
        own->stage = STAGE_TRANSFER;
    return status;
}

/* A request that has started cannot move to another backend. So after a refusal all ranks vote
 * again, and run a transfer in host memory, which maps nothing and launches no kernel. */
static gpmpi_status repeat_on_host(gpmpi_operation *operation, state *own, gpmpi_reason refusal)
{
    const gpmpi_operands *operands = &operation->operands;
    if (own->on_host)
        return GPMPI_ERR_MEMORY;
    if (gpmpi_reason_lasts(refusal)) /* later calls take another backend; later starts cannot */
        atomic_store(&operands->comm->direct_refusal, (uint8_t)refusal);
    if (!gpmpi_reason_lasts(refusal) || operands->form == GPMPI_PERSISTENT)
        GPMPI_WARN_ONCE("%s goes through host memory, without kernels: %s",
                        gpmpi_kind_mpi_name(operands->kind, operands->form),
                        gpmpi_reason_meaning(refusal));
    operation->vote.traits &= ~(uint32_t)GPMPI_HAS_DEFERRED_SYNC; /* it has waited by now */
    own->on_host = true;
    own->stage = STAGE_SYNC;
    return GPMPI_PENDING;
}

static gpmpi_status advance(gpmpi_operation *operation, bool may_call_mpi)
{
    const gpmpi_operands *operands = &operation->operands;
    state *own = state_of(operation);
    gpmpi_status status = own->stage == STAGE_SYNC ? publish_vote(operation, own) : GPMPI_OK;
    if (status != GPMPI_OK)
        return status;
    if (own->stage == STAGE_VOTE)
        status = collect_votes(operation, own);
    if (status == GPMPI_OK && own->stage == STAGE_DEFERRED_SYNC)
        status = finish_deferred_sync(operation, own);
    if (status == GPMPI_OK)
        status = gpmpi_transfer_step(own->transfer);
    if (status == GPMPI_PENDING) {
        if (may_call_mpi)
            gpmpi_team_watchdog(own->transfer->team, &own->watchdog,
                                gpmpi_kind_mpi_name(operands->kind, operands->form),
                                operands->comm->handle);
        return status;
    }
    const gpmpi_reason refusal = own->transfer->refusal;
    gpmpi_transfer_end(own->transfer);
    if (status != GPMPI_OK || refusal == GPMPI_WHY_NONE)
        return status;
    if (operands->form != GPMPI_BLOCKING)
        return repeat_on_host(operation, own, refusal);
    /* Nor may a reduction that the MPI library would get wrong end up there. */
    if ((operation->result.traits & GPMPI_HAS_GPU_OP) && !gpmpi_reason_lasts(refusal)) {
        status = gpmpi_operation_sync(operation);
        return status == GPMPI_OK ? repeat_on_host(operation, own, refusal) : status;
    }
    operation->refusal = refusal;
    return GPMPI_OK;
}

static gpmpi_status test(gpmpi_operation *operation, bool may_call_mpi)
{
    const gpmpi_status status = advance(operation, may_call_mpi);
    if (status != GPMPI_PENDING)
        gpmpi_stream_wait_end(&state_of(operation)->stream_wait);
    return status;
}

static void release(gpmpi_operation *operation)
{
    const state *own = state_of(operation);
    if (!own->own_team)
        return;
    gpmpi_team_destroy(own->own_team);
    gpmpi_transfer_destroy(own->transfer);
}

const gpmpi_backend_ops gpmpi_direct_ops = {.prepare = prepare,
                                            .withdraw = withdraw,
                                            .init = init,
                                            .start = start,
                                            .test = test,
                                            .release = release,
                                            .abort = abandon,
                                            .finish = gpmpi_link_finish};
