/* Which buffers the MPI library cannot take as they are. */
#include "p2p/message.h"

#include "datatype/block.h"
#include "runtime/aware.h"

bool gpmpi_p2p_unreachable(const void *buffer, int64_t count, MPI_Datatype type)
{
    if (!gpmpi_runtime_active() || !gpmpi_block_may_be_device(buffer, count, type))
        return false;
    gpmpi_block block;
    if (gpmpi_block_make(&block, buffer, count, type) == GPMPI_ERR_INVALID ||
        block.memory.kind == GPMPI_MEMORY_HOST)
        return false;
    const gpmpi_reason obstacle = gpmpi_aware_gpu_obstacle(block.memory.gpu);
    if (obstacle != GPMPI_WHY_MPI_NOT_AWARE && obstacle != GPMPI_WHY_TRIAL_FAILED)
        return false;
    /* The host can touch managed memory, so a program that uses it works without gpmpi too. */
    return block.memory.kind != GPMPI_MEMORY_DEVICE ||
           !gpmpi_pointer_is_managed(gpmpi_block_start(&block));
}
