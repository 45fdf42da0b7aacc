/* Which buffers the MPI library cannot take as they are. */
#include "p2p/message.h"

#include "datatype/block.h"
#include "runtime/aware.h"

/* Returns whether the CPU would fault on a buffer. If so, it has filled in `block`. */
static bool is_device_only(gpmpi_block *block, const void *buffer, int64_t count, MPI_Datatype type)
{
    if (!gpmpi_runtime_active() || !gpmpi_block_may_be_device(buffer, count, type) ||
        gpmpi_block_make(block, buffer, count, type) == GPMPI_ERR_INVALID ||
        block->memory.kind == GPMPI_MEMORY_HOST)
        return false;
    /* The host can touch managed memory, so a program that uses it works without gpmpi too. */
    return !gpmpi_block_is_managed(block);
}

bool gpmpi_p2p_is_device_only(const void *buffer, int64_t bytes)
{
    gpmpi_block block;
    return is_device_only(&block, buffer, bytes, MPI_BYTE);
}

bool gpmpi_p2p_unreachable(const void *buffer, int64_t count, MPI_Datatype type)
{
    gpmpi_block block;
    if (!is_device_only(&block, buffer, count, type))
        return false;
    const gpmpi_reason obstacle = gpmpi_aware_gpu_obstacle(block.memory.gpu);
    return obstacle == GPMPI_WHY_MPI_NOT_AWARE || obstacle == GPMPI_WHY_TRIAL_FAILED;
}
