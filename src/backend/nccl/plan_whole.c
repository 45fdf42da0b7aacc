/* The collectives that NCCL has only for whole buffers, whose blocks lie in a row. */
#include "backend/nccl/plan.h"

/* A side that does not count lends NCCL the other's address, which it does not use. */
static void *start_of(const gpmpi_operands *operands, gpmpi_way way)
{
    const gpmpi_side *side = &operands->side[operands->side[way].blocks > 0 ? way : !way];
    return gpmpi_pointer(gpmpi_block_start(&side->first));
}

/* False if the loaded NCCL has no call that fits. */
static bool find_verb(const gpmpi_relay *relay, gpmpi_verb *verb)
{
    switch (relay->operands->kind) {
    case GPMPI_ALLGATHER:
        *verb = GPMPI_VERB_ALLGATHER;
        return true;
    case GPMPI_REDUCE_SCATTER_BLOCK:
        *verb = GPMPI_VERB_REDUCE_SCATTER;
        return true;
    case GPMPI_ALLTOALL:
        *verb = GPMPI_VERB_ALLTOALL;
        break;
    case GPMPI_GATHER:
        *verb = GPMPI_VERB_GATHER;
        break;
    case GPMPI_SCATTER:
        *verb = GPMPI_VERB_SCATTER;
        break;
    default:
        return false;
    }
    return gpmpi_nccl.ncclAlltoAll && !relay->in_place;
}

bool gpmpi_plan_whole(gpmpi_relay *relay)
{
    const gpmpi_operands *operands = relay->operands;
    gpmpi_verb verb;
    if (!find_verb(relay, &verb))
        return false;
    gpmpi_plan_order(relay, GPMPI_PHASE_EXCHANGE,
                     (gpmpi_order){.verb = verb,
                                   .peer = (uint32_t)operands->root,
                                   .out = start_of(operands, GPMPI_OUT),
                                   .in = start_of(operands, GPMPI_IN),
                                   .bytes = relay->chunk,
                                   .how = gpmpi_nccl_reduction(operands->kernel)});
    return true;
}
