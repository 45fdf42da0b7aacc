/* The collectives that NCCL has only for whole buffers, whose blocks lie in a row. */
#include "backend/nccl/plan.h"

/* A side that does not count lends NCCL the other's address, which it does not use. */
static void *start_of(const gpmpi_operands *operands, gpmpi_way way)
{
    const gpmpi_side *side = &operands->side[operands->side[way].blocks > 0 ? way : !way];
    return gpmpi_pointer(gpmpi_block_start(&side->first));
}

static bool has_call(const gpmpi_relay *relay)
{
    switch (relay->operands->kind) {
    case GPMPI_ALLGATHER:
    case GPMPI_REDUCE_SCATTER_BLOCK:
        return true;
    case GPMPI_ALLTOALL:
    case GPMPI_GATHER:
    case GPMPI_SCATTER:
        return gpmpi_nccl.ncclAlltoAll && !relay->in_place;
    default:
        return false;
    }
}

static ncclResult_t call(const gpmpi_relay *relay)
{
    const gpmpi_operands *operands = relay->operands;
    const gpmpi_reduction how = gpmpi_nccl_reduction(operands->kernel);
    const void *out = start_of(operands, GPMPI_OUT);
    void *in = start_of(operands, GPMPI_IN);
    ncclComm_t comm = relay->team->clique->comm;
    CUstream stream = relay->gpu->nccl_stream;
    const size_t bytes = relay->chunk;
    switch (operands->kind) {
    case GPMPI_ALLGATHER:
        return gpmpi_nccl.ncclAllGather(out, in, bytes, ncclUint8, comm, stream);
    case GPMPI_ALLTOALL:
        return gpmpi_nccl.ncclAlltoAll(out, in, bytes, ncclUint8, comm, stream);
    case GPMPI_GATHER:
        return gpmpi_nccl.ncclGather(out, in, bytes, ncclUint8, operands->root, comm, stream);
    case GPMPI_SCATTER:
        return gpmpi_nccl.ncclScatter(out, in, bytes, ncclUint8, operands->root, comm, stream);
    default:
        return gpmpi_nccl.ncclReduceScatter(out, in, bytes / how.width, how.type, how.op, comm,
                                            stream);
    }
}

bool gpmpi_plan_whole(gpmpi_relay *relay)
{
    if (!has_call(relay))
        return false;
    if (gpmpi_plan_calls(relay, GPMPI_PHASE_EXCHANGE, relay->chunk))
        gpmpi_plan_check(relay, call(relay));
    return true;
}
