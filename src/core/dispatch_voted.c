/* Calls that vote: from the ballot to the backend that serves them. */
#include "backend/direct/direct.h"
#include "backend/nccl/nccl.h"
#include "backend/staged/staged.h"
#include "core/gate.h"
#include "core/lane.h"
#include "core/task.h"
#include "core/vote.h"

static gpmpi_status run_staged(gpmpi_task *work, const gpmpi_tally *tally)
{
    if (gpmpi_staged_splits(&work->operands, tally))
        return gpmpi_staged_chunks(work->call, &work->operands, tally, &work->code);
    if (!gpmpi_task_holds_device(work) &&
        (work->call->form == GPMPI_BLOCKING || work->operands.opaque))
        return gpmpi_task_pass_on(work);
    return gpmpi_staged_whole(work->call, &work->operands, work->route, work->bytes, &work->code);
}

static gpmpi_status run_route(gpmpi_task *work, const gpmpi_tally *tally, gpmpi_reason *refusal)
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
        return gpmpi_task_pass_on(work);
    }
}

static gpmpi_facts facts_of(const gpmpi_task *work, const gpmpi_tally *tally)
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
static gpmpi_status run_agreed(gpmpi_task *work, const gpmpi_tally *tally)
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

static bool may_use_nccl(const gpmpi_task *work)
{
    const gpmpi_comm *comm = work->comm;
    if (work->call->form == GPMPI_PERSISTENT)
        return comm->size > 1 && comm->policy.nccl_nonblocking;
    return comm->size > 1 &&
           (!gpmpi_rows[work->call->kind].sized || work->glance.bytes >= GPMPI_LARGE_BYTES ||
            work->wish.backend == GPMPI_BACKEND_NCCL || (work->operands.traits & GPMPI_HAS_GPU_OP));
}

static gpmpi_status vote(gpmpi_task *work, gpmpi_ballot *ballot, gpmpi_tally *tally)
{
    if (work->comm->lane) {
        gpmpi_gate_show_gpu(work->comm, gpmpi_task_holds_device(work) ? ballot->gpu : 0);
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

gpmpi_status gpmpi_task_run_voted(gpmpi_task *work)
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
