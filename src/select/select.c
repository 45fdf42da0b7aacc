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

/* Returns the default route, for a call with device memory that no setting or rule names. */
static gpmpi_route preferred(const gpmpi_facts *facts)
{
    if (facts->gpus <= 1 && !facts->many_hosts)
        return preferred_on_one_gpu(facts);
    if (facts->form == GPMPI_BLOCKING && facts->bytes < GPMPI_LARGE_BYTES &&
        !(facts->traits & GPMPI_HAS_GPU_OP))
        return (gpmpi_route){GPMPI_BACKEND_STAGED, GPMPI_WHY_SMALL};
    return (gpmpi_route){GPMPI_BACKEND_NCCL, GPMPI_WHY_MANY_GPUS};
}

gpmpi_route gpmpi_select(const gpmpi_policy *policy, const gpmpi_facts *facts)
{
    if (!(facts->traits & GPMPI_HAS_DEVICE))
        return (gpmpi_route){GPMPI_BACKEND_HOST, GPMPI_WHY_HOST_MEMORY};
    const gpmpi_route choices[] = {gpmpi_select_requested(policy, facts), preferred(facts)};
    gpmpi_reason first = GPMPI_WHY_NONE;
    for (size_t i = 0; i < 2; i++) {
        if (choices[i].backend == GPMPI_BACKEND_HOST)
            continue;
        const gpmpi_reason reason = gpmpi_select_obstacle(policy, facts, choices[i].backend);
        if (reason == GPMPI_WHY_NONE && first != GPMPI_WHY_NONE)
            return (gpmpi_route){choices[i].backend, first};
        /* An op with no GPU kernel would be staged at any size, so that is the better reason to
         * report. */
        if (reason == GPMPI_WHY_NONE && i == 1 && (facts->traits & GPMPI_HAS_HOST_OP))
            return (gpmpi_route){GPMPI_BACKEND_STAGED, GPMPI_WHY_HOST_OP};
        if (reason == GPMPI_WHY_NONE)
            return choices[i];
        if (first == GPMPI_WHY_NONE)
            first = reason;
    }
    return (gpmpi_route){GPMPI_BACKEND_STAGED, first};
}
