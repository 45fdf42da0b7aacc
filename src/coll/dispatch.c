/* The path of a collective call: describe it, agree on it if need be, select a backend, and run
 * that. */
#include "coll/dispatch.h"

#include "coll/coll.h"
#include "coll/precheck.h"
#include "coll/trial.h"
#include "coll/vote_mode.h"
#include "cuda/retry.h"
#include "report/report.h"
#include "request/request.h"
#include "runtime/aware.h"
#include "runtime/error.h"
#include "runtime/runtime.h"
#include "shm/arena.h"

/* Passes the call to the MPI library unchanged. */
static gpmpi_status pass_on(gpmpi_dispatch_state *work)
{
    work->operation.code = gpmpi_call_issue(work->operation.call);
    return GPMPI_OK;
}

/* UCC looks at the kind of memory of a buffer even if this rank has no data in it. Other ranks may
 * be passing it host copies, so such a buffer becomes a host address. In place, one buffer holds
 * both sides. */
static void replace_empty_buffers(gpmpi_dispatch_state *work)
{
    static const char nothing[2];
    gpmpi_operation *operation = &work->operation;
    const gpmpi_operands *operands = &operation->operands;
    const bool has_bytes =
        operands->side[GPMPI_DIR_SEND].bytes > 0 || operands->side[GPMPI_DIR_RECV].bytes > 0;
    if (gpmpi_coll_uniform(operands->coll) || operands->opaque || (operands->in_place && has_bytes))
        return;
    work->changed_call = *operation->call;
    operation->call = &work->changed_call;
    for (gpmpi_direction dir = GPMPI_DIR_SEND; dir <= GPMPI_DIR_RECV; dir++) {
        if (operands->side[dir].bytes > 0 || operands->side[dir].links ||
            operation->call->side[dir].buffer == MPI_IN_PLACE ||
            !gpmpi_side_is_significant(operation->call, work->comm, dir))
            continue;
        work->changed_call.side[dir].buffer = &nothing[dir];
        operation->operands.traits |= GPMPI_HAS_MPI_LIMIT;
    }
    work->facts.traits = operands->traits;
}

static void leave_managed_on_cpu(gpmpi_dispatch_state *work)
{
    gpmpi_operands *operands = &work->operation.operands;
    work->facts.traits = operands->traits;
    operands->managed_on_cpu_bytes =
        (uint32_t)gpmpi_select_managed_on_cpu(work->policy, &work->facts);
    if (operands->managed_on_cpu_bytes > 0)
        work->operation.status = gpmpi_operands_classify(operands);
    if (work->operation.status != GPMPI_OK)
        operands->traits |= GPMPI_HAS_DEVICE;
    operands->managed_on_cpu_bytes = 0;
}

/* Finds out where the buffers are. Returns false for arguments that the MPI library will reject. */
static bool describe(gpmpi_dispatch_state *work)
{
    gpmpi_operation *operation = &work->operation;
    const gpmpi_operands *operands = &operation->operands;
    if (!work->described) {
        work->described = true;
        operation->status =
            GPMPI_RETRY(gpmpi_operands_make(&operation->operands, operation->call, work->comm));
        if (operands->managed && operation->status == GPMPI_OK)
            leave_managed_on_cpu(work);
        work->facts.traits = operands->traits;
        if (!work->facts.size_is_known)
            work->facts.bytes = gpmpi_operands_bytes(operands);
        if (operands->gpu)
            work->comm->gpu = operands->gpu;
        if (gpmpi_process.has_ucc && operation->status == GPMPI_OK)
            replace_empty_buffers(work);
    }
    return operation->status != GPMPI_ERR_INVALID;
}

static gpmpi_status run_blocking(const gpmpi_backend_ops *backend, gpmpi_operation *operation)
{
    gpmpi_wait wait = {0};
    gpmpi_status status = backend->init(operation);
    if (status == GPMPI_OK && operation->refusal == GPMPI_WHY_NONE && !operation->finished)
        status = backend->start(operation);
    while (status == GPMPI_PENDING && (status = backend->test(operation, true)) == GPMPI_PENDING)
        gpmpi_wait_pause(&wait);
    backend->release(operation);
    return status;
}

gpmpi_status gpmpi_coll_run(gpmpi_dispatch_state *work)
{
    gpmpi_operation *operation = &work->operation;
    const gpmpi_backend_ops *backend = gpmpi_backends[work->route.backend];
    operation->refusal = GPMPI_WHY_NONE;
    operation->finished = false;
    operation->tasks = NULL;
    if (!backend)
        return pass_on(work);
    return operation->call->form == GPMPI_BLOCKING ? run_blocking(backend, operation)
                                                   : gpmpi_coll_make_request(work);
}

/* A trial makes calls of its own on the communicator, which replace this call's vote. */
static gpmpi_status try_route_and_vote_again(gpmpi_dispatch_state *work)
{
    gpmpi_coll_withdraw(work, true);
    const gpmpi_status status = gpmpi_trial_run(work);
    work->facts.traits = work->operation.operands.traits;
    return status == GPMPI_OK ? gpmpi_coll_vote(work) : status;
}

/* This rank may have left its wait for the default stream to the GPU, so the backend waits again.
 */
static gpmpi_status run_after_skipped_vote(gpmpi_dispatch_state *work)
{
    gpmpi_coll_withdraw(work, true);
    work->operation.synced = false;
    gpmpi_trial_recall_slow(work->comm, &work->facts);
    work->route = gpmpi_select_skipped(work->policy, &work->facts);
    return gpmpi_coll_run(work);
}

/* Votes, and then tries backends until one accepts the call. A backend that refuses does so on all
 * ranks, and the last fallback never refuses. */
static gpmpi_status run_after_vote(gpmpi_dispatch_state *work)
{
    gpmpi_status status = gpmpi_coll_vote(work);
    if (work->skipped)
        return run_after_skipped_vote(work);
    bool settles = work->facts.form == GPMPI_BLOCKING && work->comm->size > 1 && !work->is_trial;
    while (status == GPMPI_OK) {
        work->route = gpmpi_select(work->policy, &work->facts);
        if (gpmpi_trial_is_due(work)) {
            status = try_route_and_vote_again(work);
            continue;
        }
        if (settles)
            gpmpi_vote_mode_settle(work->comm,
                                   gpmpi_select_vote_was_useful(&work->facts, work->route));
        settles = false;
        gpmpi_coll_withdraw(work, work->route.backend == GPMPI_BACKEND_HOST);
        status = gpmpi_coll_run(work);
        if (status != GPMPI_OK || work->operation.refusal == GPMPI_WHY_NONE)
            break;
        gpmpi_coll_note_refusal(work);
    }
    gpmpi_coll_withdraw(work, true);
    return status;
}

gpmpi_status gpmpi_coll_vote_and_run(gpmpi_dispatch_state *work)
{
    (void)describe(work);
    return run_after_vote(work);
}

static gpmpi_status run_unagreed(gpmpi_dispatch_state *work, gpmpi_reason reason)
{
    gpmpi_trial_recall_slow(work->comm, &work->facts);
    work->route = gpmpi_select_unagreed(work->policy, &work->facts, reason);
    return gpmpi_coll_run(work);
}

/* Runs the call without agreement, if the user's promise (GPMPI_NCCL_NONBLOCKING) allows that.
 * Returns whether it has run the call, in which case it has set `status`. */
static bool run_by_promise(gpmpi_dispatch_state *work, gpmpi_status *status)
{
    gpmpi_route route;
    if (!gpmpi_select_by_promise(work->policy, &work->facts, &route))
        return false;
    gpmpi_reason refusal = work->comm->refused[route.backend];
    if (refusal != GPMPI_WHY_TRIAL_FAILED) {
        work->route = route;
        *status = gpmpi_coll_run(work);
        refusal = work->operation.refusal;
    }
    if (*status != GPMPI_OK || refusal == GPMPI_WHY_NONE)
        return true;
    if (!gpmpi_select_refusal_stages(&work->facts, refusal))
        return false;
    *status = run_unagreed(work, refusal);
    return true;
}

static gpmpi_status route_and_run(gpmpi_dispatch_state *work, bool may_be_device)
{
    gpmpi_comm *comm = work->comm;
    const gpmpi_policy *policy = work->policy;
    gpmpi_facts *facts = &work->facts;
    gpmpi_status status = GPMPI_OK;
    gpmpi_reason reason = GPMPI_WHY_NONE;
    if (may_be_device && !describe(work))
        return pass_on(work);
    if (run_by_promise(work, &status))
        return status;
    if (!comm->team_tried && gpmpi_select_makes_team(policy, facts))
        gpmpi_coll_make_team(comm);
    facts->has_team = comm->team != NULL;
    if (gpmpi_select_needs_vote_mode(policy, facts))
        facts->warm = comm->team ? gpmpi_vote_mode_pass(comm, facts->traits & GPMPI_HAS_DEVICE)
                                 : gpmpi_vote_mode_probe(comm, facts->synchronises);

    const gpmpi_agreement agreement = gpmpi_select_agreement(policy, facts, &reason);
    if (agreement == GPMPI_AGREE_NONE)
        return run_unagreed(work, reason);
    if (!describe(work))
        return pass_on(work);
    work->agreed = true;
    if (agreement == GPMPI_AGREE_BY_VOTE)
        return gpmpi_coll_abstain(work) ? pass_on(work) : run_after_vote(work);
    work->route = gpmpi_coll_follow_first_rank(work);
    return gpmpi_coll_run(work);
}

static gpmpi_facts first_facts(const gpmpi_call *call, const gpmpi_comm *comm,
                               const gpmpi_precheck *precheck)
{
    const gpmpi_collective *coll = &gpmpi_collectives[call->kind];
    return (gpmpi_facts){.coll = call->kind,
                         .form = call->form,
                         .ranks = comm->size,
                         .mpi = gpmpi_aware_support(),
                         .many_hosts = !comm->one_host,
                         .posed_gpus = gpmpi_process.any_posed_gpu,
                         .has_no_arena = gpmpi_host.failed,
                         .synchronises = coll->synchronises,
                         .reduces_16_bit_floats = precheck->reduces_16_bit_floats,
                         .no_vote_reason = comm->no_vote_reason,
                         .size_is_known = coll->sized && !comm->inter,
                         .bytes = precheck->bytes};
}

/* Returns whether a call on host buffers is already known to be cold. If so, this has counted the
 * call in the vote mode. */
static bool skips_agreement(gpmpi_dispatch_state *work)
{
    gpmpi_comm *comm = work->comm;
    return (comm->team || work->facts.size_is_known) &&
           !gpmpi_select_must_agree(&comm->policy, &work->facts) &&
           gpmpi_vote_mode_skip(&comm->vote_mode);
}

int gpmpi_dispatch(const gpmpi_call *call)
{
    gpmpi_dispatch_state work;
    gpmpi_precheck precheck;
    if (!gpmpi_runtime_active())
        return gpmpi_call_issue(call);
    gpmpi_status status = gpmpi_comm_find(call->comm, &work.comm);
    if (status == GPMPI_ERR_INVALID ||
        (status == GPMPI_OK && !gpmpi_precheck_call(call, work.comm, &precheck)))
        return gpmpi_call_issue(call);
    if (status != GPMPI_OK)
        return gpmpi_error_raise(call->comm, gpmpi_kind_mpi_name(call->kind, call->form), status);

    const gpmpi_report_call span = gpmpi_report_begin(call->kind, call->form);
    const uint64_t calls = work.comm->vote_mode.calls;
    gpmpi_dispatch_state_init(&work, call);
    work.policy = &work.comm->policy;
    work.facts = first_facts(call, work.comm, &precheck);
    status = !precheck.may_be_device && skips_agreement(&work)
                 ? pass_on(&work)
                 : route_and_run(&work, precheck.may_be_device);

    const int code = work.operation.code;
    if (code != MPI_SUCCESS && work.comm->vote_mode.calls == calls + 1 && !work.agreed)
        gpmpi_vote_mode_undo(work.comm, code);
    if (work.described)
        gpmpi_operands_free(&work.operation.operands);
    const gpmpi_report_row row = gpmpi_report_end(&span, work.route, work.facts.bytes);
    if (row != 0 && call->form != GPMPI_BLOCKING && status == GPMPI_OK && code == MPI_SUCCESS)
        status =
            gpmpi_request_set_row(call->request, call->comm, call->form == GPMPI_PERSISTENT, row);
    gpmpi_request_reap();
    if (status != GPMPI_OK)
        return gpmpi_error_raise(call->comm, gpmpi_kind_mpi_name(call->kind, call->form), status);
    return code;
}
