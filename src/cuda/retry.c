#include "cuda/retry.h"

#include "cuda/pool.h"

bool gpmpi_retry_prepare(gpmpi_status status)
{
    if (status == GPMPI_ERR_MEMORY)
        gpmpi_pool_trim_if_idle();
    return status == GPMPI_ERR_MEMORY || status == GPMPI_ERR_CUDA;
}
