#include "select/select.h"

#include <stddef.h>

/* Below this size, memory that cannot be mapped is staged: every rank's copy to the GPU then costs
 * a context switch by any route, and `direct` would only add its launch. */
#define BOUNCE_BYTES (UINT64_C(32) << 10)

gpmpi_route gpmpi_select_requested(const gpmpi_policy *policy, gpmpi_kind coll, uint64_t bytes)
{
    if (policy->backend != GPMPI_BACKEND_HOST)
        return (gpmpi_route){policy->backend, GPMPI_WHY_SETTING};
    for (size_t i = 0; i < policy->rule_count; i++) {
        const gpmpi_rule *rule = &policy->rules[i];
        if ((rule->colls >> coll & 1) && rule->from <= bytes && bytes < rule->to)
            return (gpmpi_route){rule->backend, GPMPI_WHY_RULE};
    }
    return (gpmpi_route){GPMPI_BACKEND_HOST, GPMPI_WHY_NONE};
}

static gpmpi_reason direct_obstacle(const gpmpi_facts *facts)
{
    if (facts->many_hosts)
        return GPMPI_WHY_MANY_HOSTS;
    if (facts->ranks > GPMPI_DIRECT_RANKS)
        return GPMPI_WHY_TOO_MANY_RANKS;
    if (facts->gpus > GPMPI_DIRECT_GPUS)
        return GPMPI_WHY_NO_PEER_ACCESS;
    if (facts->gpus > 1 && facts->form != GPMPI_BLOCKING)
        return GPMPI_WHY_NOT_BLOCKING;
    return GPMPI_WHY_NONE;
}

static gpmpi_reason nccl_obstacle(const gpmpi_policy *policy, const gpmpi_facts *facts)
{
    if (facts->gpus <= 1 && !facts->many_hosts)
        return GPMPI_WHY_ONE_GPU;
    if (facts->form != GPMPI_BLOCKING && !policy->nccl_nonblocking)
        return GPMPI_WHY_NOT_BLOCKING;
    if (facts->traits & GPMPI_HAS_NO_GPU)
        return GPMPI_WHY_NO_GPU;
    if (facts->traits & GPMPI_HAS_NCCL_BUSY)
        return GPMPI_WHY_NCCL_BUSY;
    return GPMPI_WHY_NONE;
}

static gpmpi_reason obstacle(const gpmpi_policy *policy, const gpmpi_facts *facts,
                             gpmpi_backend backend)
{
    if (backend == GPMPI_BACKEND_STAGED)
        return GPMPI_WHY_NONE;
    if (facts->traits & GPMPI_HAS_HOST_OP)
        return GPMPI_WHY_HOST_OP;
    if (facts->traits & GPMPI_HAS_IRREGULAR)
        return GPMPI_WHY_IRREGULAR;
    const gpmpi_reason reason =
        backend == GPMPI_BACKEND_DIRECT ? direct_obstacle(facts) : nccl_obstacle(policy, facts);
    return reason != GPMPI_WHY_NONE ? reason : facts->refused[backend];
}

static gpmpi_route preferred_on_one_gpu(const gpmpi_facts *facts)
{
    const bool may_stage = facts->form == GPMPI_BLOCKING && facts->ranks > 1 &&
                           facts->bytes < BOUNCE_BYTES &&
                           !(facts->traits & (GPMPI_HAS_MPS | GPMPI_HAS_GPU_OP));
    if (may_stage && (facts->traits & GPMPI_HAS_HOST))
        return (gpmpi_route){GPMPI_BACKEND_STAGED, GPMPI_WHY_HOST_PEER};
    if (may_stage && (facts->traits & GPMPI_HAS_UNMAPPABLE))
        return (gpmpi_route){GPMPI_BACKEND_STAGED, GPMPI_WHY_UNMAPPABLE};
    if (may_stage && (facts->traits & GPMPI_HAS_NEW))
        return (gpmpi_route){GPMPI_BACKEND_STAGED, GPMPI_WHY_NEW_BUFFER};
    return (gpmpi_route){GPMPI_BACKEND_DIRECT, GPMPI_WHY_SHARED_GPU};
}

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
    const gpmpi_route choices[] = {gpmpi_select_requested(policy, facts->coll, facts->bytes),
                                   preferred(facts)};
    gpmpi_reason first = GPMPI_WHY_NONE;
    for (size_t i = 0; i < 2; i++) {
        if (choices[i].backend == GPMPI_BACKEND_HOST)
            continue;
        const gpmpi_reason reason = obstacle(policy, facts, choices[i].backend);
        if (reason == GPMPI_WHY_NONE && first != GPMPI_WHY_NONE)
            return (gpmpi_route){choices[i].backend, first};
        /* A host op would be staged at any size, so that is the better reason. */
        if (reason == GPMPI_WHY_NONE && i == 1 && (facts->traits & GPMPI_HAS_HOST_OP))
            return (gpmpi_route){GPMPI_BACKEND_STAGED, GPMPI_WHY_HOST_OP};
        if (reason == GPMPI_WHY_NONE)
            return choices[i];
        if (first == GPMPI_WHY_NONE)
            first = reason;
    }
    return (gpmpi_route){GPMPI_BACKEND_STAGED, first};
}
