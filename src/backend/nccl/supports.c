/* Which calls `nccl` can serve. */
#include "backend/backend.h"

gpmpi_reason gpmpi_nccl_supports(const gpmpi_policy *policy, const gpmpi_facts *facts)
{
    if (facts->traits & GPMPI_HAS_HOST_OP)
        return GPMPI_WHY_HOST_OP;
    if (facts->traits & GPMPI_HAS_IRREGULAR)
        return GPMPI_WHY_IRREGULAR;
    if ((facts->gpus <= 1 && !facts->many_hosts) || facts->posed_gpus)
        return GPMPI_WHY_ONE_GPU;
    if (facts->form != GPMPI_BLOCKING && !policy->nccl_nonblocking)
        return GPMPI_WHY_NOT_BLOCKING;
    if (facts->traits & GPMPI_HAS_NO_GPU)
        return GPMPI_WHY_NO_GPU;
    if (facts->traits & GPMPI_HAS_NCCL_BUSY)
        return GPMPI_WHY_NCCL_BUSY;
    if (facts->form == GPMPI_PERSISTENT && (facts->traits & GPMPI_HAS_HOST))
        /* The ranks cannot agree on bounce buffers in MPI_Start. */
        return GPMPI_WHY_NOT_BLOCKING;
    return GPMPI_WHY_NONE;
}
