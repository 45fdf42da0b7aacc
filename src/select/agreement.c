/* Decides whether and how the ranks agree on a call. A rank cannot see which kind of memory the
 * others have passed. So any route but the MPI library's own call needs agreement first. */
#include "select/select.h"

static bool has_device(const gpmpi_facts *facts)
{
    return (facts->traits & GPMPI_HAS_DEVICE) != 0;
}

/* Returns the backend that the user has asked for, if all ranks get the same answer without
 * agreeing. Rules therefore apply only if every rank knows the call's size. */
static gpmpi_route requested_by_all(const gpmpi_policy *policy, const gpmpi_facts *facts)
{
    if (!facts->size_is_known && policy->backend == GPMPI_BACKEND_HOST)
        return (gpmpi_route){GPMPI_BACKEND_HOST, GPMPI_WHY_NONE};
    return gpmpi_select_requested(policy, facts);
}

static bool is_large(const gpmpi_facts *facts)
{
    return facts->size_is_known && facts->bytes >= GPMPI_LARGE_BYTES;
}

/* Returns whether the MPI library's call, as each rank would make it alone, is ruled out. */
static bool needs_all_votes(const gpmpi_policy *policy, const gpmpi_facts *facts)
{
    const gpmpi_backend requested = requested_by_all(policy, facts).backend;
    return requested == GPMPI_BACKEND_DIRECT || requested == GPMPI_BACKEND_NCCL ||
           (requested == GPMPI_BACKEND_NATIVE && facts->mpi == GPMPI_MPI_UCC) ||
           facts->reduces_16_bit_floats || facts->form == GPMPI_PERSISTENT;
}

bool gpmpi_select_must_agree(const gpmpi_policy *policy, const gpmpi_facts *facts)
{
    return needs_all_votes(policy, facts) || (facts->form == GPMPI_BLOCKING && is_large(facts));
}

/* With GPMPI_NCCL_NONBLOCKING, the user promises that if one rank passes device buffers, all do. A
 * rank with no bytes to move cannot tell which kind the others pass. So the promise is used only if
 * every rank knows the call's size. */
bool gpmpi_select_by_promise(const gpmpi_policy *policy, const gpmpi_facts *facts,
                             gpmpi_route *route)
{
    if (!policy->nccl_nonblocking || facts->form != GPMPI_NONBLOCKING || facts->ranks == 1 ||
        facts->no_vote_reason != GPMPI_WHY_NONE || !facts->size_is_known || !has_device(facts))
        return false;
    const gpmpi_facts promised = {.coll = facts->coll,
                                  .form = facts->form,
                                  .ranks = facts->ranks,
                                  .many_hosts = facts->many_hosts,
                                  .posed_gpus = facts->posed_gpus,
                                  .size_is_known = true,
                                  .bytes = facts->bytes,
                                  .traits = facts->traits & (GPMPI_HAS_DEVICE | GPMPI_HAS_HOST_OP),
                                  .gpus = 2};
    *route = gpmpi_select_backend(policy, &promised);
    return route->backend == GPMPI_BACKEND_NCCL;
}

bool gpmpi_select_refusal_stages(const gpmpi_facts *facts, gpmpi_reason refusal)
{
    return refusal != GPMPI_WHY_ONE_GPU && (refusal != GPMPI_WHY_TRIAL_FAILED || facts->many_hosts);
}

/* Making a team waits for all ranks, so only a call that may wait for them anyway makes one. A
 * single rank waits for nobody. */
bool gpmpi_select_makes_team(const gpmpi_policy *policy, const gpmpi_facts *facts)
{
    if (facts->ranks == 1)
        return has_device(facts);
    return facts->form != GPMPI_NONBLOCKING &&
           (facts->synchronises || gpmpi_select_must_agree(policy, facts));
}

/* With a team, the vote mode counts every blocking and nonblocking call, even one that votes in any
 * case. That keeps the count equal on all ranks. */
bool gpmpi_select_needs_vote_mode(const gpmpi_policy *policy, const gpmpi_facts *facts)
{
    if (facts->no_vote_reason != GPMPI_WHY_NONE || facts->ranks == 1)
        return false;
    if (facts->has_team)
        return facts->form != GPMPI_PERSISTENT;
    return facts->form == GPMPI_BLOCKING && !facts->size_is_known &&
           !gpmpi_select_must_agree(policy, facts);
}

/* Across hosts, or with no shared memory, a vote is an MPI reduction. A nonblocking call cannot
 * wait for that reduction, and a small call is not worth its cost. */
static gpmpi_reason why_no_vote_over_mpi(const gpmpi_policy *policy, const gpmpi_facts *facts)
{
    if (facts->form == GPMPI_PERSISTENT && policy->nccl_nonblocking)
        return GPMPI_WHY_NONE;
    if (facts->form != GPMPI_BLOCKING)
        return facts->many_hosts ? GPMPI_WHY_NOT_BLOCKING : GPMPI_WHY_NO_SHARED_MEMORY;
    if (gpmpi_select_must_agree(policy, facts) || (!facts->size_is_known && facts->warm))
        return GPMPI_WHY_NONE;
    if (!facts->many_hosts || facts->has_no_arena)
        return facts->ranks > GPMPI_DIRECT_RANKS ? GPMPI_WHY_TOO_MANY_RANKS
                                                 : GPMPI_WHY_NO_SHARED_MEMORY;
    return facts->size_is_known ? GPMPI_WHY_SMALL : GPMPI_WHY_COLD;
}

static gpmpi_reason why_no_agreement(const gpmpi_policy *policy, const gpmpi_facts *facts)
{
    if (facts->no_vote_reason != GPMPI_WHY_NONE)
        return facts->no_vote_reason;
    if (facts->ranks == 1 && !has_device(facts))
        return GPMPI_WHY_HOST_MEMORY;
    if (!facts->has_team)
        return why_no_vote_over_mpi(policy, facts);
    return facts->ranks == 1 || facts->warm || gpmpi_select_must_agree(policy, facts)
               ? GPMPI_WHY_NONE
               : GPMPI_WHY_COLD;
}

gpmpi_agreement gpmpi_select_agreement(const gpmpi_policy *policy, const gpmpi_facts *facts,
                                       gpmpi_reason *reason)
{
    *reason = why_no_agreement(policy, facts);
    if (*reason != GPMPI_WHY_NONE)
        return GPMPI_AGREE_NONE;
    return facts->form == GPMPI_NONBLOCKING ? GPMPI_AGREE_FIRST_RANK : GPMPI_AGREE_BY_VOTE;
}

/* A rank with no bytes to move cannot tell whether the call is a host call, unless no rank has any.
 * An op that MPI libraries get wrong must reach a kernel if any rank has device memory. */
bool gpmpi_select_abstains(const gpmpi_policy *policy, const gpmpi_facts *facts)
{
    return !has_device(facts) && gpmpi_select_may_skip_vote(facts) &&
           ((facts->traits & GPMPI_HAS_HOST) || facts->size_is_known) &&
           !(facts->traits & GPMPI_HAS_GPU_OP) && facts->bytes <= GPMPI_ABSTAIN_BYTES &&
           !needs_all_votes(policy, facts);
}

gpmpi_route gpmpi_select_skipped(const gpmpi_policy *policy, const gpmpi_facts *facts)
{
    return gpmpi_select_adopted(policy, facts,
                                (gpmpi_route){GPMPI_BACKEND_STAGED, GPMPI_WHY_HOST_PEER});
}

gpmpi_route gpmpi_select_unagreed(const gpmpi_policy *policy, const gpmpi_facts *facts,
                                  gpmpi_reason reason)
{
    if (!has_device(facts))
        return (gpmpi_route){GPMPI_BACKEND_HOST, GPMPI_WHY_HOST_MEMORY};
    return gpmpi_select_in_library(policy, facts, requested_by_all(policy, facts), reason);
}

/* A nonblocking call cannot wait for a vote, so it is either `direct` or the library's own call. */
gpmpi_route gpmpi_select_proposal(const gpmpi_policy *policy, const gpmpi_facts *facts, bool failed,
                                  bool gpus_known)
{
    const gpmpi_route requested = requested_by_all(policy, facts);
    const bool wants_direct = requested.backend == GPMPI_BACKEND_DIRECT;
    gpmpi_facts own = *facts;
    own.refused[GPMPI_BACKEND_NCCL] = GPMPI_WHY_NOT_BLOCKING;
    if (failed || !has_device(facts)) {
        /* If the user has asked for `direct`, a rank with host buffers must assume that another
         * rank has device buffers. */
        if (!failed && wants_direct &&
            gpmpi_select_obstacle(policy, &own, GPMPI_BACKEND_DIRECT) == GPMPI_WHY_NONE)
            return requested;
        return (gpmpi_route){GPMPI_BACKEND_STAGED, GPMPI_WHY_HOST_PEER};
    }
    if (!gpus_known && !wants_direct && !facts->reduces_16_bit_floats)
        return (gpmpi_route){GPMPI_BACKEND_STAGED, GPMPI_WHY_COLD};
    return gpmpi_select_backend(policy, &own);
}

gpmpi_route gpmpi_select_adopted(const gpmpi_policy *policy, const gpmpi_facts *facts,
                                 gpmpi_route proposal)
{
    if (proposal.backend == GPMPI_BACKEND_DIRECT)
        return proposal;
    return gpmpi_select_unagreed(
        policy, facts, facts->traits & GPMPI_HAS_HOST_OP ? GPMPI_WHY_HOST_OP : proposal.reason);
}

static bool may_select_nccl(const gpmpi_policy *policy, const gpmpi_facts *facts)
{
    if (facts->ranks == 1)
        return false;
    if (facts->form == GPMPI_PERSISTENT)
        return policy->nccl_nonblocking;
    return !facts->size_is_known || is_large(facts) || (facts->traits & GPMPI_HAS_GPU_OP) ||
           requested_by_all(policy, facts).backend == GPMPI_BACKEND_NCCL;
}

uint32_t gpmpi_select_candidates(const gpmpi_policy *policy, const gpmpi_facts *facts)
{
    return may_select_nccl(policy, facts) ? UINT32_MAX : ~(UINT32_C(1) << GPMPI_BACKEND_NCCL);
}

/* A vote through MPI is expensive, so without a team only large calls count as useful. Nor does one
 * that leads to `native`, which needs no vote except under UCC. */
bool gpmpi_select_vote_was_useful(const gpmpi_facts *facts, gpmpi_route route)
{
    const bool needless = route.backend == GPMPI_BACKEND_NATIVE && facts->mpi != GPMPI_MPI_UCC;
    return has_device(facts) && (facts->has_team || (is_large(facts) && !needless));
}

gpmpi_route gpmpi_select_predict(const gpmpi_policy *policy, const gpmpi_facts *facts,
                                 gpmpi_agreement *agreement)
{
    gpmpi_route route;
    gpmpi_reason reason = GPMPI_WHY_NONE;
    gpmpi_facts voted = *facts;
    voted.size_is_known = voted.voted = true;
    *agreement = GPMPI_AGREE_NONE;
    if (gpmpi_select_by_promise(policy, facts, &route)) {
        reason = gpmpi_select_obstacle(policy, facts, route.backend);
        if (reason == GPMPI_WHY_NONE)
            return route;
        if (gpmpi_select_refusal_stages(facts, reason))
            return gpmpi_select_unagreed(policy, facts, reason);
    }
    *agreement = gpmpi_select_agreement(policy, facts, &reason);
    gpmpi_facts host_rank = *facts;
    host_rank.traits &= ~(uint32_t)GPMPI_HAS_DEVICE;
    if (*agreement == GPMPI_AGREE_BY_VOTE && (facts->traits & GPMPI_HAS_HOST) &&
        gpmpi_select_abstains(policy, &host_rank)) {
        *agreement = GPMPI_AGREE_NONE;
        return gpmpi_select_skipped(policy, facts);
    }
    if (*agreement == GPMPI_AGREE_BY_VOTE)
        return gpmpi_select(policy, &voted);
    if (*agreement == GPMPI_AGREE_NONE)
        return gpmpi_select_unagreed(policy, facts, reason);
    return gpmpi_select_adopted(policy, facts, gpmpi_select_proposal(policy, facts, false, true));
}
