#include "select/select.h"

#include "backend/backend.h"

static gpmpi_supports *const supports[GPMPI_BACKENDS] = {
#define X(id, name) [GPMPI_BACKEND_##id] = gpmpi_##name##_supports,
    GPMPI_BACKEND_LIST(X)
#undef X
};

gpmpi_route gpmpi_select_requested(const gpmpi_policy *policy, const gpmpi_facts *facts)
{
    const uint64_t least = facts->bytes, most = facts->size_is_known ? least : UINT64_MAX - 1;
    if (policy->backend != GPMPI_BACKEND_HOST)
        return (gpmpi_route){policy->backend, GPMPI_WHY_SETTING};
    for (size_t i = 0; i < policy->rule_count; i++) {
        const gpmpi_rule *rule = &policy->rules[i];
        if (!(rule->colls >> facts->coll & 1) || rule->to <= least || most < rule->from)
            continue;
        if (rule->from <= least && most < rule->to)
            return (gpmpi_route){rule->backend, GPMPI_WHY_RULE};
        break; /* the rule matches some of the possible sizes and not others */
    }
    return (gpmpi_route){GPMPI_BACKEND_HOST, GPMPI_WHY_NONE};
}

gpmpi_reason gpmpi_select_obstacle(const gpmpi_policy *policy, const gpmpi_facts *facts,
                                   gpmpi_backend backend)
{
    const gpmpi_reason reason = supports[backend](policy, facts);
    return reason != GPMPI_WHY_NONE ? reason : facts->refused[backend];
}

static gpmpi_route preferred_on_one_gpu(const gpmpi_facts *facts)
{
    const bool may_stage = facts->form == GPMPI_BLOCKING && facts->ranks > 1 &&
                           facts->bytes < GPMPI_BOUNCE_FROM_BYTES &&
                           !(facts->traits & (GPMPI_HAS_MPS | GPMPI_HAS_GPU_OP));
    if (may_stage && (facts->traits & GPMPI_HAS_HOST))
        return (gpmpi_route){GPMPI_BACKEND_STAGED, GPMPI_WHY_HOST_PEER};
    if (may_stage && (facts->traits & GPMPI_HAS_UNMAPPABLE))
        return (gpmpi_route){GPMPI_BACKEND_STAGED, GPMPI_WHY_UNMAPPABLE};
    if (may_stage && (facts->traits & GPMPI_HAS_NEW))
        return (gpmpi_route){GPMPI_BACKEND_STAGED, GPMPI_WHY_NEW_BUFFER};
    return (gpmpi_route){GPMPI_BACKEND_DIRECT, GPMPI_WHY_SHARED_GPU};
}

/* Whether NCCL's rings and trees beat `direct`, in which each GPU uses all its links at once. */
static bool suits_nccl_on_one_host(const gpmpi_facts *facts)
{
    const gpmpi_pattern pattern = gpmpi_collectives[facts->coll].pattern;
    return facts->bytes >= GPMPI_NCCL_ON_HOST_BYTES &&
           !(facts->traits & (GPMPI_HAS_HOST | GPMPI_HAS_GAPS)) &&
           (pattern == GPMPI_PATTERN_BCAST || pattern == GPMPI_PATTERN_ALLGATHER ||
            pattern == GPMPI_PATTERN_REDUCE || pattern == GPMPI_PATTERN_ALLREDUCE ||
            pattern == GPMPI_PATTERN_REDUCE_SCATTER);
}

/* The routes to try, best first. GPMPI_BACKEND_STAGED stands for the MPI library's own call, on
 * host copies or not. */
typedef struct choices {
    gpmpi_route route[2];
    uint32_t count;
} choices;

static void add(choices *list, gpmpi_backend backend, gpmpi_reason reason)
{
    list->route[list->count++] = (gpmpi_route){backend, reason};
}

static void add_defaults_between_gpus(choices *list, const gpmpi_policy *policy,
                                      const gpmpi_facts *facts)
{
    const bool blocking = facts->form == GPMPI_BLOCKING;
    const bool small =
        blocking && facts->bytes < GPMPI_LARGE_BYTES && !(facts->traits & GPMPI_HAS_GPU_OP);
    if (facts->many_hosts) {
        add(list, small ? GPMPI_BACKEND_STAGED : GPMPI_BACKEND_NCCL,
            small ? GPMPI_WHY_SMALL : GPMPI_WHY_MANY_GPUS);
        return;
    }
    const bool nccl_first =
        !facts->posed_gpus && (blocking ? suits_nccl_on_one_host(facts) : policy->nccl_nonblocking);
    if (nccl_first)
        add(list, GPMPI_BACKEND_NCCL, GPMPI_WHY_MANY_GPUS);
    add(list, GPMPI_BACKEND_DIRECT, GPMPI_WHY_MANY_GPUS);
    if (!nccl_first && blocking && !small)
        add(list, GPMPI_BACKEND_NCCL, GPMPI_WHY_MANY_GPUS);
}

/* Whether the library's call is better on device buffers than on host copies, if it can be. */
static bool prefers_native(const gpmpi_facts *facts)
{
    return facts->mpi != GPMPI_MPI_MOVES || facts->coll == GPMPI_REDUCE_LOCAL ||
           !gpmpi_coll_reduces(&gpmpi_collectives[facts->coll]);
}

/* These reasons say only that gpmpi has nothing faster than the MPI library's call. */
static bool is_default_for_library(gpmpi_reason reason)
{
    return reason == GPMPI_WHY_SMALL || reason == GPMPI_WHY_NOT_BLOCKING;
}

/* Being slow rules a backend out only if the user has not asked for it. */
static gpmpi_reason obstacle_to_default(const gpmpi_policy *policy, const gpmpi_facts *facts,
                                        gpmpi_backend backend)
{
    const gpmpi_reason reason = gpmpi_select_obstacle(policy, facts, backend);
    if (reason != GPMPI_WHY_NONE)
        return reason;
    if (backend == GPMPI_BACKEND_NCCL && facts->nccl_over_tcp &&
        gpmpi_select_obstacle(policy, facts, GPMPI_BACKEND_NATIVE) == GPMPI_WHY_NONE)
        return GPMPI_WHY_NCCL_TCP;
    return facts->too_slow >> backend & 1 ? GPMPI_WHY_TRIAL_SLOW : GPMPI_WHY_NONE;
}

gpmpi_route gpmpi_select_in_library(const gpmpi_policy *policy, const gpmpi_facts *facts,
                                    gpmpi_route requested, gpmpi_reason reason)
{
    if (requested.backend == GPMPI_BACKEND_STAGED)
        return requested;
    if (requested.backend == GPMPI_BACKEND_NATIVE) {
        reason = gpmpi_select_obstacle(policy, facts, GPMPI_BACKEND_NATIVE);
        return reason == GPMPI_WHY_NONE ? requested : (gpmpi_route){GPMPI_BACKEND_STAGED, reason};
    }
    if (facts->mpi == GPMPI_MPI_HOST_ONLY || !prefers_native(facts))
        return (gpmpi_route){GPMPI_BACKEND_STAGED, reason};
    const gpmpi_reason obstacle = obstacle_to_default(policy, facts, GPMPI_BACKEND_NATIVE);
    if (obstacle == GPMPI_WHY_NONE)
        return (gpmpi_route){GPMPI_BACKEND_NATIVE,
                             is_default_for_library(reason) ? GPMPI_WHY_MPI_IS_AWARE : reason};
    return (gpmpi_route){GPMPI_BACKEND_STAGED, is_default_for_library(reason) ? obstacle : reason};
}

gpmpi_route gpmpi_select_backend(const gpmpi_policy *policy, const gpmpi_facts *facts)
{
    const gpmpi_route requested = gpmpi_select_requested(policy, facts);
    gpmpi_reason first = GPMPI_WHY_NONE;
    if (requested.backend != GPMPI_BACKEND_HOST) {
        first = gpmpi_select_obstacle(policy, facts, requested.backend);
        if (first == GPMPI_WHY_NONE)
            return requested.backend == GPMPI_BACKEND_NATIVE
                       ? (gpmpi_route){GPMPI_BACKEND_STAGED, requested.reason}
                       : requested;
    }
    choices list;
    list.count = 0;
    if (facts->gpus > 1 || facts->many_hosts)
        add_defaults_between_gpus(&list, policy, facts);
    else
        list.route[list.count++] = preferred_on_one_gpu(facts);
    for (const gpmpi_route *choice = list.route; choice < list.route + list.count; choice++) {
        const gpmpi_reason reason = obstacle_to_default(policy, facts, choice->backend);
        if (reason == GPMPI_WHY_NONE && first != GPMPI_WHY_NONE)
            return (gpmpi_route){choice->backend, first};
        /* An op with no GPU kernel would be staged at any size, so that is the better reason to
         * report. */
        if (reason == GPMPI_WHY_NONE)
            return facts->traits & GPMPI_HAS_HOST_OP
                       ? (gpmpi_route){GPMPI_BACKEND_STAGED, GPMPI_WHY_HOST_OP}
                       : *choice;
        if (first == GPMPI_WHY_NONE)
            first = reason;
    }
    return (gpmpi_route){GPMPI_BACKEND_STAGED, first};
}

gpmpi_route gpmpi_select(const gpmpi_policy *policy, const gpmpi_facts *facts)
{
    if (!(facts->traits & GPMPI_HAS_DEVICE))
        return (gpmpi_route){GPMPI_BACKEND_HOST, GPMPI_WHY_HOST_MEMORY};
    const gpmpi_route route = gpmpi_select_backend(policy, facts);
    return route.backend == GPMPI_BACKEND_STAGED
               ? gpmpi_select_in_library(policy, facts, gpmpi_select_requested(policy, facts),
                                         route.reason)
               : route;
}
