/* How the ranks of a call agree on one route: by a vote, or by following the first rank to
 * arrive. */
#include <string.h>

#include "backend/vote.h"
#include "coll/coll.h"
#include "coll/dispatch.h"
#include "coll/trial.h"
#include "coll/vote_mode.h"
#include "runtime/runtime.h"
#include "shm/peer_buffer.h"

void gpmpi_coll_make_team(gpmpi_comm *comm)
{
    if (comm->team_tried || !comm->one_host || comm->no_vote_reason != GPMPI_WHY_NONE)
        return;
    comm->team_tried = true;
    comm->team = gpmpi_team_create(comm->handle, gpmpi_comm_degree(comm));
}

gpmpi_status gpmpi_coll_adopt(MPI_Comm handle, const gpmpi_origin *origin)
{
    gpmpi_comm *comm = NULL;
    if (handle == MPI_COMM_NULL)
        return GPMPI_OK;
    const gpmpi_status status = gpmpi_comm_adopt(handle, origin, &comm);
    if (status == GPMPI_OK && comm->size > 1) /* a single rank can make its team at any time */
        gpmpi_coll_make_team(comm);
    return status;
}

void gpmpi_coll_select_exports(gpmpi_operation *operation, const gpmpi_facts *facts)
{
    const gpmpi_comm *comm = operation->operands.comm;
    operation->exports = gpmpi_select_exports(
        &comm->policy, facts, gpmpi_operands_bytes(&operation->operands),
        atomic_load_explicit(&comm->direct_refusal, memory_order_relaxed) != GPMPI_WHY_NONE);
    operation->uses_slow_links = gpmpi_select_uses_slow_links(&comm->policy);
}

static void make_vote(gpmpi_dispatch_state *work)
{
    gpmpi_operation *operation = &work->operation;
    const gpmpi_team *team = work->comm->team;
    const gpmpi_team *idle_team = team && gpmpi_task_list_length(&team->tasks) == 0 ? team : NULL;
    if (idle_team)
        gpmpi_team_prefetch(idle_team);
    operation->synced = work->facts.form == GPMPI_BLOCKING;
    const bool syncs = operation->synced && !work->is_trial;
    const bool defers =
        syncs && idle_team && gpmpi_operation_defers_sync(&operation->operands, idle_team);
    if (operation->status == GPMPI_OK && syncs && !defers)
        operation->status = gpmpi_operands_await(&operation->operands, false);
    operation->vote = gpmpi_vote_make(&operation->operands, operation->status);
    operation->vote.traits |= defers ? GPMPI_HAS_DEFERRED_SYNC : 0U;
}

static void prepare_backends(gpmpi_dispatch_state *work)
{
    gpmpi_operation *operation = &work->operation;
    operation->candidates = gpmpi_select_candidates(work->policy, &work->facts);
    gpmpi_coll_select_exports(operation, &work->facts);
    if (work->is_trial && work->policy->backend == GPMPI_BACKEND_DIRECT)
        operation->exports = GPMPI_EXPORT_ALWAYS;
    for (unsigned backend = 0; backend < GPMPI_BACKENDS; backend++) {
        if (gpmpi_backends[backend] && gpmpi_backends[backend]->prepare) {
            gpmpi_backends[backend]->prepare(operation);
            work->prepared |= 1U << backend;
        }
    }
}

void gpmpi_coll_withdraw(gpmpi_dispatch_state *work, bool all)
{
    for (gpmpi_backend backend = GPMPI_BACKEND_HOST; work->prepared >> backend != 0; backend++) {
        if (!(work->prepared >> backend & 1))
            continue;
        if (all || (backend != work->route.backend &&
                    gpmpi_select_obstacle(work->policy, &work->facts, backend) != GPMPI_WHY_NONE)) {
            gpmpi_backends[backend]->withdraw(&work->operation);
            work->prepared &= ~(1U << backend);
        }
    }
}

static gpmpi_status vote_on_team(gpmpi_dispatch_state *work, gpmpi_team *team)
{
    gpmpi_operation *operation = &work->operation;
    gpmpi_wait wait = {0};
    gpmpi_watchdog watchdog = {0};
    gpmpi_vote_mode_show_gpu(work->comm,
                             work->facts.traits & GPMPI_HAS_DEVICE ? operation->vote.gpu : 0);
    gpmpi_progress_drain(&team->tasks);
    gpmpi_status status = gpmpi_team_begin(team, team->skipped);
    if (status != GPMPI_OK)
        return status;
    prepare_backends(work);
    gpmpi_team_publish(team, &operation->vote);
    gpmpi_team_delay_polling(team, &operation->vote, GPMPI_POLL_DELAY_NS);
    while ((status = gpmpi_team_collect_checked(team, &operation->vote, &operation->result)) ==
           GPMPI_PENDING) {
        /* The first polls, within which most votes end, read nothing but the votes. */
        work->skipped = wait.waited_ns > 0 && gpmpi_select_may_skip_vote(&work->facts) &&
                        gpmpi_team_retract(team);
        if (work->skipped)
            return GPMPI_OK;
        gpmpi_operation_pause(&operation->operands, team, &wait, &watchdog);
    }
    return status;
}

/* Only a call that has voted can go in chunks, which spares the receiver a fault of the MPI library
 * (see gpmpi_select_chunk). */
static bool needs_chunks(const gpmpi_operands *operands)
{
    const gpmpi_side *side = &operands->side[GPMPI_DIR_RECV];
    if (!(operands->traits & GPMPI_HAS_GAPS) || gpmpi_coll_reduces(operands->coll) ||
        side->largest <= GPMPI_ONE_FRAGMENT_BYTES)
        return false;
    for (uint32_t i = 0; i < (side->list ? side->blocks : 1); i++) {
        const gpmpi_layout *layout = (side->list ? &side->list[i] : &side->first)->layout;
        if (layout && gpmpi_layout_may_lose_values(layout))
            return true;
    }
    return false;
}

bool gpmpi_coll_abstain(gpmpi_dispatch_state *work)
{
    if (!gpmpi_select_abstains(work->policy, &work->facts) ||
        needs_chunks(&work->operation.operands))
        return false;
    gpmpi_vote_mode_show_gpu(work->comm, 0);
    gpmpi_team_abstain(work->comm->team);
    return true;
}

static gpmpi_status vote_over_mpi(gpmpi_dispatch_state *work)
{
    gpmpi_operation *operation = &work->operation;
    prepare_backends(work);
    gpmpi_status status =
        gpmpi_vote_over_mpi(&operation->operands, &operation->vote, &operation->result);
    if (status == GPMPI_OK)
        status = gpmpi_vote_check(&operation->result, &operation->vote);
    if (status == GPMPI_ERR_SIZES_DIFFER && gpmpi_vote_unbalanced(&operation->result))
        gpmpi_vote_explain(&operation->operands, &operation->vote);
    return status;
}

/* What earlier calls have found out about a backend holds while the ranks stay on their GPUs. */
static void recall_refusals(gpmpi_facts *facts, gpmpi_comm *comm, uint64_t placement)
{
    if (comm->refused_placement != placement) {
        comm->refused_placement = placement;
        memset(comm->refused, 0, sizeof comm->refused);
        memset(comm->tried, 0, sizeof comm->tried);
        memset(comm->too_slow, 0, sizeof comm->too_slow);
        atomic_store(&comm->direct_refusal, GPMPI_WHY_NONE);
    }
    for (int backend = 0; backend < GPMPI_BACKENDS; backend++)
        if (comm->refused[backend] != GPMPI_WHY_NONE)
            facts->refused[backend] = comm->refused[backend];
    gpmpi_trial_recall_slow(comm, facts);
    facts->nccl_over_tcp = comm->nccl_over_tcp;
}

static void adopt_result(gpmpi_facts *facts, gpmpi_comm *comm, const gpmpi_vote_result *result)
{
    facts->size_is_known = facts->voted = true;
    facts->bytes = result->bytes;
    facts->traits = result->traits;
    facts->gpus = comm->team ? gpmpi_team_gpus(comm->team, result)
                             : 1U + (result->least_gpu < result->greatest_gpu);
    if ((facts->traits & GPMPI_HAS_DEVICE) && (facts->gpus > 1 || facts->many_hosts))
        recall_refusals(facts, comm, result->placement);
}

gpmpi_status gpmpi_coll_vote(gpmpi_dispatch_state *work)
{
    gpmpi_comm *comm = work->comm;
    gpmpi_operation *operation = &work->operation;
    gpmpi_facts *facts = &work->facts;
    make_vote(work);
    const gpmpi_status status = comm->team ? vote_on_team(work, comm->team) : vote_over_mpi(work);
    if (status != GPMPI_OK || work->skipped)
        return status;
    adopt_result(facts, comm, &operation->result);
    const gpmpi_layout *reduced = operation->operands.reduced_type;
    operation->sync_deferred = (facts->traits & GPMPI_HAS_DEFERRED_SYNC) != 0;
    operation->chunk_bytes =
        gpmpi_select_chunk(facts, operation->result.block, reduced ? reduced->size : 1);
    return GPMPI_OK;
}

void gpmpi_coll_veto(gpmpi_comm *comm, gpmpi_backend backend, gpmpi_reason reason)
{
    comm->refused[backend] = reason;
    if (backend == GPMPI_BACKEND_DIRECT)
        atomic_store(&comm->direct_refusal, (uint8_t)reason);
}

void gpmpi_coll_note_refusal(gpmpi_dispatch_state *work)
{
    const gpmpi_reason refusal = work->operation.refusal;
    work->facts.refused[work->route.backend] = refusal;
    if (gpmpi_reason_lasts(refusal))
        gpmpi_coll_veto(work->comm, work->route.backend, refusal);
}

gpmpi_route gpmpi_coll_follow_first_rank(gpmpi_dispatch_state *work)
{
    gpmpi_comm *comm = work->comm;
    gpmpi_operation *operation = &work->operation;
    gpmpi_facts *facts = &work->facts;
    const struct gpmpi_gpu *gpu = operation->operands.gpu;
    gpmpi_vote_mode_show_gpu(comm, gpu ? gpmpi_vote_gpu_id(gpu) : 0);
    const int gpus = comm->size > 1 ? gpmpi_vote_mode_gpus(comm) : 1;
    facts->gpus = gpus > 1 ? 2 : 1;
    if (gpus > 1) {
        facts->refused[GPMPI_BACKEND_DIRECT] = (gpmpi_reason)atomic_load(&comm->direct_refusal);
        gpmpi_trial_recall_slow(comm, facts);
    }
    if ((gpus > 1 || gpus < 0) && gpmpi_runtime_has_failed_trial(GPMPI_BACKEND_DIRECT))
        facts->refused[GPMPI_BACKEND_DIRECT] = GPMPI_WHY_TRIAL_FAILED;
    facts->queue_is_full = comm->size > 1 && gpmpi_vote_mode_is_full(comm);
    gpmpi_route route =
        gpmpi_select_proposal(&comm->policy, facts, operation->status != GPMPI_OK, gpus >= 0);
    if (comm->size > 1)
        route = gpmpi_vote_mode_decide(comm, route);
    gpmpi_coll_select_exports(operation, facts);
    return gpmpi_select_adopted(&comm->policy, facts, route);
}
