#include "coll/dispatch.h"

#include "backend/staged/staged.h"
#include "coll/task.h"
#include "coll/vote_mode.h"
#include "cuda/pool.h"
#include "report/report.h"
#include "request/request.h"
#include "runtime/error.h"
#include "runtime/runtime.h"
#include "shm/arena.h"

static const gpmpi_route host_route = {GPMPI_BACKEND_HOST, GPMPI_WHY_HOST_MEMORY};

static bool offloads(gpmpi_backend backend)
{
    return backend == GPMPI_BACKEND_DIRECT || backend == GPMPI_BACKEND_NCCL;
}

/* False for arguments that the library will reject. */
static bool describe(gpmpi_task *work)
{
    if (!work->described) {
        work->described = true;
        work->status = gpmpi_operands_make(&work->operands, work->call, work->comm);
        if (gpmpi_pool_make_room(work->status))
            work->status = gpmpi_operands_make(&work->operands, work->call, work->comm);
        work->bytes = gpmpi_max(work->bytes, gpmpi_max(work->operands.side[GPMPI_DIR_SEND].bytes,
                                                       work->operands.side[GPMPI_DIR_RECV].bytes));
        if (work->operands.gpu)
            work->comm->gpu = work->operands.gpu;
    }
    return work->status != GPMPI_ERR_INVALID;
}

gpmpi_status gpmpi_task_run_unvoted(gpmpi_task *work, gpmpi_reason reason)
{
    if (!gpmpi_task_holds_device(work) || work->status == GPMPI_ERR_INVALID)
        return gpmpi_task_pass_on(work);
    work->route = (gpmpi_route){
        GPMPI_BACKEND_STAGED,
        work->requested.backend == GPMPI_BACKEND_STAGED ? work->requested.reason : reason};
    if (work->status == GPMPI_OK && work->call->form != GPMPI_PERSISTENT)
        work->status = gpmpi_operands_await(&work->operands, false);
    if (work->status != GPMPI_OK)
        return work->status;
    return gpmpi_staged_whole(work->call, &work->operands, work->route, work->bytes, &work->code);
}

/* Whether the call goes past the gate, by what all ranks know alike. */
static bool insists(const gpmpi_task *work)
{
    return offloads(work->requested.backend) || work->precheck.reduces_16_bit_floats ||
           work->call->form == GPMPI_PERSISTENT ||
           (work->call->form == GPMPI_BLOCKING && work->precheck.bytes >= GPMPI_LARGE_BYTES);
}

static gpmpi_status run_on_team(gpmpi_task *work)
{
    gpmpi_comm *comm = work->comm;
    const bool counted = work->call->form != GPMPI_PERSISTENT && comm->size > 1;
    const bool warm = counted ? gpmpi_vote_mode_pass(comm, gpmpi_task_holds_device(work))
                              : gpmpi_task_holds_device(work);
    if (!warm && (comm->size == 1 || !insists(work)))
        return gpmpi_task_run_unvoted(work, GPMPI_WHY_COLD);
    if (!describe(work))
        return gpmpi_task_pass_on(work);
    return work->call->form == GPMPI_NONBLOCKING ? gpmpi_task_run_decided(work)
                                                 : gpmpi_task_run_voted(work);
}

/* Across hosts, or with no shared memory. */
static gpmpi_status run_without_team(gpmpi_task *work)
{
    gpmpi_comm *comm = work->comm;
    const gpmpi_collective *coll = &gpmpi_collectives[work->call->kind];
    if (work->call->form == GPMPI_PERSISTENT && comm->policy.nccl_nonblocking)
        return describe(work) ? gpmpi_task_run_voted(work) : gpmpi_task_pass_on(work);
    if (work->call->form != GPMPI_BLOCKING)
        return gpmpi_task_run_unvoted(work, comm->one_host ? GPMPI_WHY_NO_SHARED_MEMORY
                                                           : GPMPI_WHY_NOT_BLOCKING);
    if (insists(work) || (!coll->sized && gpmpi_vote_mode_probe(comm, coll)))
        return describe(work) ? gpmpi_task_run_voted(work) : gpmpi_task_pass_on(work);
    if (comm->one_host || gpmpi_host.failed)
        return gpmpi_task_run_unvoted(work, comm->size > GPMPI_DIRECT_RANKS
                                                ? GPMPI_WHY_TOO_MANY_RANKS
                                                : GPMPI_WHY_NO_SHARED_MEMORY);
    return gpmpi_task_run_unvoted(work, coll->sized ? GPMPI_WHY_SMALL : GPMPI_WHY_COLD);
}

static gpmpi_status run(gpmpi_task *work)
{
    gpmpi_comm *comm = work->comm;
    const gpmpi_call *call = work->call;
    if (work->precheck.may_be_device && !describe(work))
        return gpmpi_task_pass_on(work);
    if (comm->no_vote_reason != GPMPI_WHY_NONE)
        return gpmpi_task_run_unvoted(work, comm->no_vote_reason);
    gpmpi_status status = GPMPI_OK;
    if (gpmpi_task_run_promised(work, &status))
        return status;
    /* Connecting waits for all ranks, so it is left to a call that may. */
    if (!comm->team_tried &&
        (comm->size == 1 ? gpmpi_task_holds_device(work)
                         : call->form != GPMPI_NONBLOCKING &&
                               (insists(work) || gpmpi_collectives[call->kind].synchronises)))
        gpmpi_comm_connect(comm);
    if (comm->size == 1 && !gpmpi_task_holds_device(work))
        return gpmpi_task_pass_on(work);
    return comm->team ? run_on_team(work) : run_without_team(work);
}

int gpmpi_dispatch(const gpmpi_call *call)
{
    gpmpi_task work; /* the operands are too large to clear on every host call */
    if (!gpmpi_runtime_active())
        return gpmpi_call_issue(call);
    gpmpi_status status = gpmpi_comm_find(call->comm, &work.comm);
    if (status != GPMPI_OK && gpmpi_pool_make_room(status))
        status = gpmpi_comm_find(call->comm, &work.comm);
    if (status == GPMPI_ERR_INVALID ||
        (status == GPMPI_OK && !gpmpi_precheck_call(call, work.comm, &work.precheck)))
        return gpmpi_call_issue(call);
    if (status != GPMPI_OK)
        return gpmpi_error_raise(call->comm, gpmpi_kind_mpi_name(call->kind, call->form), status);

    const gpmpi_policy *policy = &work.comm->policy;
    const gpmpi_report_call span = gpmpi_report_begin(call->kind, call->form);
    const uint64_t calls = work.comm->vote_mode.calls;
    work.call = call;
    work.route = work.requested = host_route;
    work.bytes = work.precheck.bytes;
    work.code = MPI_SUCCESS;
    work.status = GPMPI_OK;
    work.described = work.agreed = false;
    if (policy->backend != GPMPI_BACKEND_HOST ||
        (policy->rule_count > 0 && gpmpi_collectives[call->kind].sized))
        work.requested = gpmpi_select_requested(policy, call->kind, work.precheck.bytes);
    if (!work.precheck.may_be_device && !insists(&work) &&
        (work.comm->team || gpmpi_collectives[call->kind].sized) &&
        gpmpi_vote_mode_skip(&work.comm->vote_mode))
        status = gpmpi_task_pass_on(&work);
    else
        status = run(&work);
    if (work.code != MPI_SUCCESS && work.comm->vote_mode.calls == calls + 1 && !work.agreed)
        gpmpi_vote_mode_undo(work.comm, work.code);
    if (work.described)
        gpmpi_operands_free(&work.operands);
    gpmpi_report_end(&span, work.route, work.bytes);
    gpmpi_request_reap();
    if (status != GPMPI_OK)
        return gpmpi_error_raise(call->comm, gpmpi_kind_mpi_name(call->kind, call->form), status);
    return work.code;
}
