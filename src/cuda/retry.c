#include "cuda/retry.h"

#include <sched.h>

#include "cuda/pool.h"

bool gpmpi_retry_prepare(gpmpi_status status)
{
    if (status == GPMPI_ERR_MEMORY)
        gpmpi_pool_trim_if_idle();
    return status == GPMPI_ERR_MEMORY || status == GPMPI_ERR_CUDA;
}

gpmpi_status gpmpi_stream_synchronize(CUstream stream)
{
    const gpmpi_status status = GPMPI_CU(cuStreamSynchronize, stream);
    while (status != GPMPI_OK && gpmpi_cu.cuStreamQuery(stream) == CUDA_ERROR_NOT_READY)
        sched_yield();
    return status;
}
