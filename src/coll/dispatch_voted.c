/* Calls that vote: from the vote to the backend that serves them. */
#include "backend/direct/direct.h"
#include "backend/nccl/nccl.h"
#include "backend/staged/staged.h"
#include "backend/vote.h"
#include "coll/task.h"
#include "coll/vote_mode.h"
#include "shm/team.h"

static gpmpi_status run_staged(gpmpi_task *work, const gpmpi_vote_result *result)
{
    if (gpmpi_staged_splits(&work->operands, result))
        return gpmpi_staged_chunks(work->call, &work->operands, result, &work->code);
    if (!gpmpi_task_holds_device(work) &&
        (work->call->form == GPMPI_BLOCKING || work->operands.opaque))
        return gpmpi_task_pass_on(work);
    return gpmpi_staged_whole(work->call, &work->operands, work->route, work->bytes, &work->code);
}

static gpmpi_status run_route(gpmpi_task *work, const gpmpi_vote_result *result,
                              gpmpi_reason *refusal)
{
    const bool persistent = work->call->form == GPMPI_PERSISTENT;
    if (work->route.backend == GPMPI_BACKEND_DIRECT)
        return persistent ? gpmpi_direct_init(&work->operands, work->route, work->bytes,
                                              work->call->request, refusal)
                          : gpmpi_direct_run(&work->operands, result, refusal);
    const gpmpi_status status = gpmpi_direct_event(&work->operands);
    if (status != GPMPI_OK)
        return status;
    switch (work->route.backend) {
    case GPMPI_BACKEND_NCCL:
        return persistent ? gpmpi_nccl_init(&work->operands, result, work->route,
                                            work->call->request, refusal)
                          : gpmpi_nccl_run(&work->operands, result, refusal);
    case GPMPI_BACKEND_STAGED:
        return run_staged(work, result);
    default:
        return gpmpi_task_pass_on(work);
    }
}

static gpmpi_facts facts_of(const gpmpi_task *work, const gpmpi_vote_result *result)
{
    const gpmpi_comm *comm = work->comm;
    gpmpi_facts facts = {.coll = work->call->kind,
                         .form = work->call->form,
                         .bytes = result->bytes,
                         .ranks = comm->size,
                         .gpus = comm->team ? gpmpi_team_gpus(comm->team, result)
                                            : 1U + (result->least_gpu < result->greatest_gpu),
                         .many_hosts = !comm->one_host,
                         .traits = result->traits};
    for (int backend = 0; backend < GPMPI_BACKENDS; backend++)
        facts.refused[backend] =
            comm->refused_placement == result->placement ? comm->refused[backend] : GPMPI_WHY_NONE;
    if (facts.gpus <= 1) /* the ranks on the other GPUs hold no device memory this time */
        facts.refused[GPMPI_BACKEND_DIRECT] = GPMPI_WHY_NONE;
    if (!comm->team)
        facts.refused[GPMPI_BACKEND_DIRECT] = GPMPI_WHY_NO_SHARED_MEMORY;
    return facts;
}

/* What will not change while the ranks stay on their GPUs is not tried again. */
static void note_refusal(gpmpi_comm *comm, const gpmpi_vote_result *result, gpmpi_backend backend,
                         gpmpi_reason refusal)
{
    if (refusal != GPMPI_WHY_NO_PEER_ACCESS && refusal != GPMPI_WHY_NO_NCCL)
        return;
    for (int other = 0; other < GPMPI_BACKENDS && comm->refused_placement != result->placement;
         other++)
        comm->refused[other] = GPMPI_WHY_NONE;
    comm->refused_placement = result->placement;
    comm->refused[backend] = refusal;
}

/* Each backend that refuses does so on all ranks, and `staged` never does. */
static gpmpi_status run_agreed(gpmpi_task *work, const gpmpi_vote_result *result)
{
    gpmpi_facts facts = facts_of(work, result);
    work->bytes = result->bytes;
    if (result->traits & GPMPI_HAS_DEVICE)
        atomic_store_explicit(&work->comm->many_gpus, facts.gpus > 1, memory_order_relaxed);
    for (;;) {
        gpmpi_reason refusal = GPMPI_WHY_NONE;
        work->route = gpmpi_select(&work->comm->policy, &facts);
        const gpmpi_status status = run_route(work, result, &refusal);
        if (status != GPMPI_OK || refusal == GPMPI_WHY_NONE)
            return status;
        if (work->route.backend == GPMPI_BACKEND_DIRECT)
            gpmpi_direct_end(work->comm); /* the next backend may need its bounce buffer */
        facts.refused[work->route.backend] = refusal;
        note_refusal(work->comm, result, work->route.backend, refusal);
    }
}

static bool may_use_nccl(const gpmpi_task *work)
{
    const gpmpi_comm *comm = work->comm;
    if (work->call->form == GPMPI_PERSISTENT)
        return comm->size > 1 && comm->policy.nccl_nonblocking;
    return comm->size > 1 && (!gpmpi_collectives[work->call->kind].sized ||
                              work->precheck.bytes >= GPMPI_LARGE_BYTES ||
                              work->requested.backend == GPMPI_BACKEND_NCCL ||
                              (work->operands.traits & GPMPI_HAS_GPU_OP));
}

static gpmpi_status take_vote(gpmpi_task *work, gpmpi_vote *vote, gpmpi_vote_result *result)
{
    if (work->comm->team) {
        gpmpi_vote_mode_show_gpu(work->comm, gpmpi_task_holds_device(work) ? vote->gpu : 0);
        return gpmpi_direct_vote(&work->operands, vote, result);
    }
    gpmpi_status status = gpmpi_vote_over_mpi(&work->operands, vote, result);
    if (status == GPMPI_OK)
        status = gpmpi_vote_check(result, vote);
    if (status == GPMPI_ERR_SIZES_DIFFER && gpmpi_vote_unbalanced(result))
        gpmpi_vote_explain(&work->operands, vote);
    return status;
}

/* Across hosts a vote is dear, so small calls do not keep a communicator warm. */
static bool vote_was_useful(const gpmpi_comm *comm, const gpmpi_vote_result *result)
{
    return (result->traits & GPMPI_HAS_DEVICE) &&
           (comm->team || result->bytes >= GPMPI_LARGE_BYTES);
}

gpmpi_status gpmpi_task_run_voted(gpmpi_task *work)
{
    gpmpi_comm *comm = work->comm;
    const bool blocking = work->call->form == GPMPI_BLOCKING;
    gpmpi_vote_result result;
    work->agreed = true;
    gpmpi_direct_prefetch(comm);
    const bool sync_deferred = blocking && gpmpi_direct_puts_off_event(&work->operands);
    if (work->status == GPMPI_OK && blocking && !sync_deferred)
        work->status = gpmpi_operands_await(&work->operands, false);
    gpmpi_vote vote = gpmpi_vote_make(&work->operands, work->status);
    vote.traits |= sync_deferred ? GPMPI_HAS_DEFERRED_SYNC : 0;
    const bool locked = may_use_nccl(work) && gpmpi_nccl_try_lock();
    vote.traits |= locked ? gpmpi_nccl_traits(&work->operands) : GPMPI_HAS_NCCL_BUSY;
    gpmpi_status status = take_vote(work, &vote, &result);
    /* Other threads need not wait for a call that stays on one GPU. */
    const bool keep_lock = locked && status == GPMPI_OK && (result.traits & GPMPI_HAS_DEVICE) &&
                           (!comm->one_host || result.least_gpu < result.greatest_gpu);
    if (locked && !keep_lock)
        gpmpi_nccl_unlock();
    if (status == GPMPI_OK && blocking && comm->size > 1)
        gpmpi_vote_mode_settle(comm, vote_was_useful(comm, &result));
    if (status == GPMPI_OK)
        status = run_agreed(work, &result);
    if (keep_lock)
        gpmpi_nccl_unlock();
    if (comm->team)
        gpmpi_direct_end(comm);
    return status;
}
