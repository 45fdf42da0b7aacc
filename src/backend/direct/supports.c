/* Which calls `direct` can serve. */
#include "backend/backend.h"

gpmpi_reason gpmpi_direct_supports(const gpmpi_policy *policy, const gpmpi_facts *facts)
{
    (void)policy;
    if (facts->traits & GPMPI_HAS_HOST_OP)
        return GPMPI_WHY_HOST_OP;
    if (facts->traits & GPMPI_HAS_IRREGULAR)
        return GPMPI_WHY_IRREGULAR;
    if (facts->many_hosts)
        return GPMPI_WHY_MANY_HOSTS;
    if (facts->ranks > GPMPI_DIRECT_RANKS)
        return GPMPI_WHY_TOO_MANY_RANKS;
    if (facts->gpus > GPMPI_DIRECT_GPUS)
        return GPMPI_WHY_NO_PEER_ACCESS;
    /* Between GPUs this is known before a trial is spent on it. */
    if (facts->gpus > 1 && facts->form == GPMPI_BLOCKING &&
        (facts->traits & (GPMPI_HAS_BUSY_GPU | GPMPI_HAS_GPU_OP)) == GPMPI_HAS_BUSY_GPU)
        return GPMPI_WHY_GPU_BUSY;
    if (facts->queue_is_full)
        return GPMPI_WHY_QUEUE_FULL;
    return facts->has_team || facts->coll == GPMPI_REDUCE_LOCAL ? GPMPI_WHY_NONE
                                                                : GPMPI_WHY_NO_SHARED_MEMORY;
}
