/* The plan for collectives that NCCL can do in one call, but only on whole buffers with adjacent
 * blocks. */
#include "backend/nccl/plan.h"

/* Returns the start of a side. If the side is not significant on this rank, it returns the other
 * side's address, which NCCL will not use. */
static void *start_of(const gpmpi_operands *operands, gpmpi_direction dir)
{
    const gpmpi_side *side = &operands->side[operands->side[dir].blocks > 0 ? dir : !dir];
    return gpmpi_pointer(gpmpi_block_start(&side->first));
}

/* Returns false if the loaded NCCL has no function for this call. */
static bool find_function(const gpmpi_nccl_task *task, gpmpi_nccl_function *function)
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
    if (!find_function(task, &function))
        return false;
    gpmpi_plan_call(task, GPMPI_PHASE_EXCHANGE,
                    (gpmpi_nccl_call){.function = function,
                                      .peer = (uint32_t)operands->root,
                                      .sendbuf = start_of(operands, GPMPI_DIR_SEND),
                                      .recvbuf = start_of(operands, GPMPI_DIR_RECV),
                                      .bytes = task->chunk,
                                      .reduction = gpmpi_nccl_reduction(operands->kernel)});
    return true;
}
