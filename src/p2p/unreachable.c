/* Which buffers the MPI library cannot take as they are. */
#include "p2p/message.h"

#include "cuda/driver.h"
#include "datatype/block.h"
#include "runtime/runtime.h"

/* The host can touch managed memory, so a program that uses it works without gpmpi too. */
static bool is_managed(uint64_t address)
{
    unsigned managed = 0;
    CUpointer_attribute attribute = CU_POINTER_ATTRIBUTE_IS_MANAGED;
    void *answer = &managed;
    return gpmpi_cu.cuPointerGetAttributes(1, &attribute, &answer, address) == CUDA_SUCCESS &&
           managed;
}

bool gpmpi_p2p_unreachable(const void *buffer, int64_t count, MPI_Datatype type)
{
    if (!gpmpi_runtime_active() || gpmpi_process.mpi_is_aware ||
        !gpmpi_block_may_be_device(buffer, count, type))
        return false;
    gpmpi_block block;
    if (gpmpi_block_make(&block, buffer, count, type) == GPMPI_ERR_INVALID ||
        block.memory.kind == GPMPI_MEMORY_HOST)
        return false;
    return block.memory.kind != GPMPI_MEMORY_DEVICE || !is_managed(gpmpi_block_start(&block));
}
