#include "core/dispatch.h"

#include "backend/direct/direct.h"
#include "backend/nccl/nccl.h"
#include "backend/staged/staged.h"
#include "core/arena.h"
#include "core/error.h"
#include "core/gate.h"
#include "core/glance.h"
#include "core/lane.h"
#include "core/request.h"
#include "core/runtime.h"
#include "core/vote.h"
#include "cuda/pool.h"
#include "select/select.h"
#include "util/report.h"

static const gpmpi_route host_route = {GPMPI_BACKEND_HOST, GPMPI_WHY_HOST_MEMORY};

typedef struct task {
    const gpmpi_call *call;
    gpmpi_comm *comm;
    gpmpi_glance glance;
    gpmpi_route wish;  /* where the size is not known, only GPMPI_BACKEND's */
    gpmpi_route route; /* the one taken */
    uint64_t bytes;
    int code;            /* from the MPI library */
    gpmpi_status status; /* of this rank's own preparations */
    bool described;
    bool agreed; /* the other ranks have heard of this call */
    gpmpi_operands operands;
} task;

static bool offloads(gpmpi_backend backend)
{
    return backend == GPMPI_BACKEND_DIRECT || backend == GPMPI_BACKEND_NCCL;
}

/* False for arguments that the library will reject. */
static bool describe(task *work)
{
    if (!work->described) {
        work->described = true;
        work->status = gpmpi_operands_make(&work->operands, work->call, work->comm);
        if (gpmpi_pool_make_room(work->status))
            work->status = gpmpi_operands_make(&work->operands, work->call, work->comm);
        work->bytes = gpmpi_max(work->bytes, gpmpi_max(work->operands.side[GPMPI_OUT].bytes,
                                                       work->operands.side[GPMPI_IN].bytes));
        if (work->operands.gpu)
            work->comm->gpu = work->operands.gpu;
    }
    return work->status != GPMPI_ERR_INVALID;
}

static bool holds_device(const task *work)
{
    return work->described && (work->operands.traits & GPMPI_HAS_DEVICE);
}

static gpmpi_status pass_on(task *work)
{
    work->code = gpmpi_call_issue(work->call);
    return GPMPI_OK;
}

/* The MPI library's own call, on host copies where need be. `reason` is what a staged rank reports.
 */
static gpmpi_status run_unvoted(task *work, gpmpi_reason reason)
{
    if (!holds_device(work) || work->status == GPMPI_ERR_INVALID)
        return pass_on(work);
    work->route =
        (gpmpi_route){GPMPI_BACKEND_STAGED,
                      work->wish.backend == GPMPI_BACKEND_STAGED ? work->wish.reason : reason};
    if (work->status == GPMPI_OK && work->call->form != GPMPI_PERSISTENT)
        work->status = gpmpi_operands_await(&work->operands, false);
    if (work->status != GPMPI_OK)
        return work->status;
    return gpmpi_staged_whole(work->call, &work->operands, work->route, work->bytes, &work->code);
}

static gpmpi_status run_staged(task *work, const gpmpi_tally *tally)
{
    if (gpmpi_staged_splits(&work->operands, tally))
        return gpmpi_staged_chunks(work->call, &work->operands, tally, &work->code);
    if (!holds_device(work) && (work->call->form == GPMPI_BLOCKING || work->operands.opaque))
        return pass_on(work);
    return gpmpi_staged_whole(work->call, &work->operands, work->route, work->bytes, &work->code);
}

static gpmpi_status run_route(task *work, const gpmpi_tally *tally, gpmpi_reason *refusal)
{
    const bool persistent = work->call->form == GPMPI_PERSISTENT;
    if (work->route.backend == GPMPI_BACKEND_DIRECT)
        return persistent ? gpmpi_direct_init(&work->operands, work->route, work->bytes,
                                              work->call->request, refusal)
                          : gpmpi_direct_run(&work->operands, tally, refusal);
    const gpmpi_status status = gpmpi_direct_fence(&work->operands);
    if (status != GPMPI_OK)
        return status;
    switch (work->route.backend) {
    case GPMPI_BACKEND_NCCL:
        return persistent ? gpmpi_nccl_init(&work->operands, tally, work->route,
                                            work->call->request, refusal)
                          : gpmpi_nccl_run(&work->operands, tally, refusal);
    case GPMPI_BACKEND_STAGED:
        return run_staged(work, tally);
    default:
        return pass_on(work);
    }
}

static gpmpi_facts facts_of(const task *work, const gpmpi_tally *tally)
{
    const gpmpi_comm *comm = work->comm;
    gpmpi_facts facts = {.coll = work->call->kind,
                         .form = work->call->form,
                         .bytes = tally->bytes,
                         .ranks = comm->size,
                         .gpus = comm->lane ? gpmpi_lane_gpus(comm->lane, tally)
                                            : 1U + (tally->least_gpu < tally->greatest_gpu),
                         .many_hosts = !comm->one_host,
                         .traits = tally->traits};
    for (int backend = 0; backend < GPMPI_BACKENDS; backend++)
        facts.refused[backend] =
            comm->refused_placement == tally->placement ? comm->refused[backend] : GPMPI_WHY_NONE;
    if (facts.gpus <= 1) /* the ranks on the other GPUs hold no device memory this time */
        facts.refused[GPMPI_BACKEND_DIRECT] = GPMPI_WHY_NONE;
    if (!comm->lane)
        facts.refused[GPMPI_BACKEND_DIRECT] = GPMPI_WHY_NO_SHARED_MEMORY;
    return facts;
}

/* What will not change while the ranks stay on their GPUs is not tried again. */
static void note_refusal(gpmpi_comm *comm, const gpmpi_tally *tally, gpmpi_backend backend,
                         gpmpi_reason refusal)
{
    if (refusal != GPMPI_WHY_NO_PEER_ACCESS && refusal != GPMPI_WHY_NO_NCCL)
        return;
    for (int other = 0; other < GPMPI_BACKENDS && comm->refused_placement != tally->placement;
         other++)
        comm->refused[other] = GPMPI_WHY_NONE;
    comm->refused_placement = tally->placement;
    comm->refused[backend] = refusal;
}

/* Each backend that refuses does so on all ranks, and `staged` never does. */
static gpmpi_status run_agreed(task *work, const gpmpi_tally *tally)
{
    gpmpi_facts facts = facts_of(work, tally);
    work->bytes = tally->bytes;
    if (tally->traits & GPMPI_HAS_DEVICE)
        atomic_store_explicit(&work->comm->many_gpus, facts.gpus > 1, memory_order_relaxed);
    for (;;) {
        gpmpi_reason refusal = GPMPI_WHY_NONE;
        work->route = gpmpi_select(&work->comm->policy, &facts);
        const gpmpi_status status = run_route(work, tally, &refusal);
        if (status != GPMPI_OK || refusal == GPMPI_WHY_NONE)
            return status;
        if (work->route.backend == GPMPI_BACKEND_DIRECT)
            gpmpi_direct_end(work->comm); /* the next backend may need its window */
        facts.refused[work->route.backend] = refusal;
        note_refusal(work->comm, tally, work->route.backend, refusal);
    }
}

static bool may_use_nccl(const task *work)
{
    const gpmpi_comm *comm = work->comm;
    if (work->call->form == GPMPI_PERSISTENT)
        return comm->size > 1 && comm->policy.nccl_nonblocking;
    return comm->size > 1 &&
           (!gpmpi_rows[work->call->kind].sized || work->glance.bytes >= GPMPI_LARGE_BYTES ||
            work->wish.backend == GPMPI_BACKEND_NCCL || (work->operands.traits & GPMPI_HAS_GPU_OP));
}

static gpmpi_status vote(task *work, gpmpi_ballot *ballot, gpmpi_tally *tally)
{
    if (work->comm->lane) {
        gpmpi_gate_show_gpu(work->comm, holds_device(work) ? ballot->gpu : 0);
        return gpmpi_direct_vote(&work->operands, ballot, tally);
    }
    gpmpi_status status = gpmpi_vote_over_mpi(&work->operands, ballot, tally);
    if (status == GPMPI_OK)
        status = gpmpi_tally_check(tally, ballot);
    if (status == GPMPI_ERR_SIZES_DIFFER && gpmpi_tally_unbalanced(tally))
        gpmpi_vote_explain(&work->operands, ballot);
    return status;
}

/* Across hosts a vote is dear, so small calls do not keep a communicator warm. */
static bool vote_was_useful(const gpmpi_comm *comm, const gpmpi_tally *tally)
{
    return (tally->traits & GPMPI_HAS_DEVICE) && (comm->lane || tally->bytes >= GPMPI_LARGE_BYTES);
}

static gpmpi_status run_voted(task *work)
{
    gpmpi_comm *comm = work->comm;
    const bool blocking = work->call->form == GPMPI_BLOCKING;
    gpmpi_tally tally;
    work->agreed = true;
    gpmpi_direct_prefetch(comm);
    const bool unfenced = blocking && gpmpi_direct_puts_off_fence(&work->operands);
    if (work->status == GPMPI_OK && blocking && !unfenced)
        work->status = gpmpi_operands_await(&work->operands, false);
    gpmpi_ballot ballot = gpmpi_vote_ballot(&work->operands, work->status);
    ballot.traits |= unfenced ? GPMPI_HAS_UNFENCED : 0;
    const bool locked = may_use_nccl(work) && gpmpi_nccl_try_lock();
    ballot.traits |= locked ? gpmpi_nccl_traits(&work->operands) : GPMPI_HAS_NCCL_BUSY;
    gpmpi_status status = vote(work, &ballot, &tally);
    /* Other threads need not wait for a call that stays on one GPU. */
    const bool keep_lock = locked && status == GPMPI_OK && (tally.traits & GPMPI_HAS_DEVICE) &&
                           (!comm->one_host || tally.least_gpu < tally.greatest_gpu);
    if (locked && !keep_lock)
        gpmpi_nccl_unlock();
    if (status == GPMPI_OK && blocking && comm->size > 1)
        gpmpi_gate_settle(comm, vote_was_useful(comm, &tally));
    if (status == GPMPI_OK)
        status = run_agreed(work, &tally);
    if (keep_lock)
        gpmpi_nccl_unlock();
    if (comm->lane)
        gpmpi_direct_end(comm);
    return status;
}

static gpmpi_route propose(const task *work)
{
    const gpmpi_comm *comm = work->comm;
    const int gpus = comm->size > 1 ? gpmpi_gate_gpus(comm) : 1;
    if (!holds_device(work) || work->status != GPMPI_OK)
        return (gpmpi_route){GPMPI_BACKEND_STAGED, GPMPI_WHY_HOST_PEER};
    if (gpus < 0 && work->wish.backend != GPMPI_BACKEND_DIRECT && !work->glance.halves)
        return (gpmpi_route){GPMPI_BACKEND_STAGED, GPMPI_WHY_COLD};
    gpmpi_facts facts = {.coll = work->call->kind,
                         .form = GPMPI_NONBLOCKING,
                         .bytes = work->bytes,
                         .ranks = comm->size,
                         .gpus = gpus > 1 ? 2 : 1,
                         .traits = work->operands.traits};
    facts.refused[GPMPI_BACKEND_NCCL] = GPMPI_WHY_NOT_BLOCKING;
    if (!gpmpi_direct_has_room(comm))
        facts.refused[GPMPI_BACKEND_DIRECT] = GPMPI_WHY_QUEUE_FULL;
    return gpmpi_select(&comm->policy, &facts);
}

/* A warm nonblocking call. It cannot wait for a vote, and cannot go to the MPI library later. */
static gpmpi_status run_decided(task *work)
{
    gpmpi_comm *comm = work->comm;
    const gpmpi_gpu *gpu = work->operands.gpu;
    gpmpi_gate_show_gpu(comm, gpu ? gpmpi_vote_name(gpu) : 0);
    work->agreed = true;
    gpmpi_route route = propose(work);
    /* Told to use `direct`, a rank with host buffers must assume that another has device buffers.
     */
    if (route.reason == GPMPI_WHY_HOST_PEER && work->wish.backend == GPMPI_BACKEND_DIRECT &&
        work->status == GPMPI_OK &&
        !(work->operands.traits & (GPMPI_HAS_HOST_OP | GPMPI_HAS_IRREGULAR)) &&
        gpmpi_direct_has_room(comm) && gpmpi_gate_gpus(comm) <= 1)
        route = work->wish;
    if (comm->size > 1)
        route = gpmpi_gate_decide(comm, route);
    if (route.backend != GPMPI_BACKEND_DIRECT)
        return run_unvoted(work, work->operands.traits & GPMPI_HAS_HOST_OP ? GPMPI_WHY_HOST_OP
                                                                           : route.reason);
    work->route = route;
    return gpmpi_direct_start(&work->operands, work->status, work->call->request);
}

/* Whether the call goes past the gate, by what all ranks know alike. */
static bool insists(const task *work)
{
    return offloads(work->wish.backend) || work->glance.halves ||
           work->call->form == GPMPI_PERSISTENT ||
           (work->call->form == GPMPI_BLOCKING && work->glance.bytes >= GPMPI_LARGE_BYTES);
}

static gpmpi_status run_on_lane(task *work)
{
    gpmpi_comm *comm = work->comm;
    const bool counted = work->call->form != GPMPI_PERSISTENT && comm->size > 1;
    const bool warm = counted ? gpmpi_gate_pass(comm, holds_device(work)) : holds_device(work);
    if (!warm && (comm->size == 1 || !insists(work)))
        return run_unvoted(work, GPMPI_WHY_COLD);
    if (!describe(work))
        return pass_on(work);
    return work->call->form == GPMPI_NONBLOCKING ? run_decided(work) : run_voted(work);
}

/* Across hosts, or with no shared memory. */
static gpmpi_status run_without_lane(task *work)
{
    gpmpi_comm *comm = work->comm;
    const gpmpi_row *row = &gpmpi_rows[work->call->kind];
    if (work->call->form == GPMPI_PERSISTENT && comm->policy.nccl_nonblocking)
        return describe(work) ? run_voted(work) : pass_on(work);
    if (work->call->form != GPMPI_BLOCKING)
        return run_unvoted(work,
                           comm->one_host ? GPMPI_WHY_NO_SHARED_MEMORY : GPMPI_WHY_NOT_BLOCKING);
    if (insists(work) || (!row->sized && gpmpi_gate_probe(comm, row)))
        return describe(work) ? run_voted(work) : pass_on(work);
    if (comm->one_host || gpmpi_host.failed)
        return run_unvoted(work, comm->size > GPMPI_DIRECT_RANKS ? GPMPI_WHY_TOO_MANY_RANKS
                                                                 : GPMPI_WHY_NO_SHARED_MEMORY);
    return run_unvoted(work, row->sized ? GPMPI_WHY_SMALL : GPMPI_WHY_COLD);
}

/* Under GPMPI_NCCL_NONBLOCKING one rank's device buffers stand for everyone's. That cannot help a
 * rank that may have no bytes to move, so the call must be sized. False if it takes the usual way.
 */
static bool run_promised(task *work, gpmpi_status *status)
{
    const gpmpi_comm *comm = work->comm;
    if (!comm->policy.nccl_nonblocking || work->call->form != GPMPI_NONBLOCKING ||
        comm->size == 1 || !gpmpi_rows[work->call->kind].sized || !holds_device(work))
        return false;
    const gpmpi_facts facts = {.coll = work->call->kind,
                               .form = GPMPI_NONBLOCKING,
                               .bytes = work->glance.bytes,
                               .ranks = comm->size,
                               .gpus = 2,
                               .many_hosts = !comm->one_host,
                               .traits =
                                   GPMPI_HAS_DEVICE | (work->operands.traits & GPMPI_HAS_HOST_OP)};
    const gpmpi_route route = gpmpi_select(&comm->policy, &facts);
    gpmpi_reason refusal = GPMPI_WHY_NONE;
    if (route.backend != GPMPI_BACKEND_NCCL)
        return false;
    *status = gpmpi_nccl_enrol(&work->operands, work->status, &refusal);
    if (*status != GPMPI_OK)
        return true;
    if (refusal == GPMPI_WHY_ONE_GPU)
        return false;
    work->route = route;
    *status = refusal == GPMPI_WHY_NONE
                  ? gpmpi_nccl_start(&work->operands, work->status, work->call->request)
                  : run_unvoted(work, refusal);
    return true;
}

static gpmpi_status run(task *work)
{
    gpmpi_comm *comm = work->comm;
    const gpmpi_call *call = work->call;
    if (work->glance.may_be_device && !describe(work))
        return pass_on(work);
    if (comm->apart != GPMPI_WHY_NONE)
        return run_unvoted(work, comm->apart);
    gpmpi_status status = GPMPI_OK;
    if (run_promised(work, &status))
        return status;
    /* Connecting waits for all ranks, so it is left to a call that may. */
    if (!comm->lane_tried &&
        (comm->size == 1 ? holds_device(work)
                         : call->form != GPMPI_NONBLOCKING &&
                               (insists(work) || gpmpi_rows[call->kind].synchronises)))
        gpmpi_comm_connect(comm);
    if (comm->size == 1 && !holds_device(work))
        return pass_on(work);
    return comm->lane ? run_on_lane(work) : run_without_lane(work);
}

int gpmpi_dispatch(const gpmpi_call *call)
{
    task work; /* the operands are too large to clear on every host call */
    if (!gpmpi_runtime_active())
        return gpmpi_call_issue(call);
    gpmpi_status status = gpmpi_comm_find(call->comm, &work.comm);
    if (status != GPMPI_OK && gpmpi_pool_make_room(status))
        status = gpmpi_comm_find(call->comm, &work.comm);
    if (status == GPMPI_ERR_INVALID ||
        (status == GPMPI_OK && !gpmpi_glance_at(call, work.comm, &work.glance)))
        return gpmpi_call_issue(call);
    if (status != GPMPI_OK)
        return gpmpi_error_raise(call->comm, gpmpi_kind_mpi_name(call->kind, call->form), status);

    const gpmpi_policy *policy = &work.comm->policy;
    const gpmpi_span span = gpmpi_report_begin(call->kind, call->form);
    const uint64_t calls = work.comm->gate.calls;
    work.call = call;
    work.route = work.wish = host_route;
    work.bytes = work.glance.bytes;
    work.code = MPI_SUCCESS;
    work.status = GPMPI_OK;
    work.described = work.agreed = false;
    if (policy->backend != GPMPI_BACKEND_HOST ||
        (policy->rule_count > 0 && gpmpi_rows[call->kind].sized))
        work.wish = gpmpi_select_wish(policy, call->kind, work.glance.bytes);
    if (!work.glance.may_be_device && !insists(&work) &&
        (work.comm->lane || gpmpi_rows[call->kind].sized) && gpmpi_gate_skip(&work.comm->gate))
        status = pass_on(&work);
    else
        status = run(&work);
    if (work.code != MPI_SUCCESS && work.comm->gate.calls == calls + 1 && !work.agreed)
        gpmpi_gate_undo(work.comm, work.code);
    if (work.described)
        gpmpi_operands_free(&work.operands);
    gpmpi_report_end(&span, work.route, work.bytes);
    gpmpi_request_reap();
    if (status != GPMPI_OK)
        return gpmpi_error_raise(call->comm, gpmpi_kind_mpi_name(call->kind, call->form), status);
    return work.code;
}
