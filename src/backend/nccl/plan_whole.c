/* The collectives that NCCL has only for whole buffers, whose blocks lie in a row. */
#include "backend/nccl/plan.h"

/* A side that does not count lends NCCL the other's address, which it does not use. */
static void *start_of(const gpmpi_operands *operands, gpmpi_direction dir)
{
    const gpmpi_side *side = &operands->side[operands->side[dir].blocks > 0 ? dir : !dir];
    return gpmpi_pointer(gpmpi_block_start(&side->first));
}

/* False if the loaded NCCL has no call that fits. */
static bool find_verb(const gpmpi_nccl_task *task, gpmpi_nccl_function *function)
{
    switch (task->operands->kind) {
    case GPMPI_ALLGATHER:
        *function = GPMPI_NCCL_ALLGATHER;
        return true;
    case GPMPI_REDUCE_SCATTER_BLOCK:
        *function = GPMPI_NCCL_REDUCE_SCATTER;
        return true;
    case GPMPI_ALLTOALL:
        *function = GPMPI_NCCL_ALLTOALL;
        break;
    case GPMPI_GATHER:
        *function = GPMPI_NCCL_GATHER;
        break;
    case GPMPI_SCATTER:
        *function = GPMPI_NCCL_SCATTER;
        break;
    default:
        return false;
    }
    return gpmpi_nccl.ncclAlltoAll && !task->in_place;
}

bool gpmpi_plan_whole(gpmpi_nccl_task *task)
{
    const gpmpi_operands *operands = task->operands;
    gpmpi_nccl_function function;
    if (!find_verb(task, &function))
        return false;
    gpmpi_plan_call(task, GPMPI_PHASE_EXCHANGE,
                    (gpmpi_nccl_call){.function = function,
                                      .peer = (uint32_t)operands->root,
                                      .out = start_of(operands, GPMPI_DIR_SEND),
                                      .in = start_of(operands, GPMPI_DIR_RECV),
                                      .bytes = task->chunk,
                                      .how = gpmpi_nccl_reduction(operands->kernel)});
    return true;
}
