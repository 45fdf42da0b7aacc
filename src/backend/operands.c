#include "backend/operands.h"

#include <stdlib.h>

#include "cuda/gpu.h"
#include "runtime/aware.h"
#include "runtime/wait.h"
#include "util/arith.h"

static uint32_t count_blocks(const gpmpi_operands *operands, gpmpi_direction dir)
{
    const gpmpi_split split = operands->coll->split[dir];
    if (operands->coll->pattern == GPMPI_PATTERN_NEIGHBORS)
        return operands->comm->degree[dir];
    if (split == GPMPI_SPLIT_ONE || split == GPMPI_SPLIT_OWN)
        return 1;
    /* On an intercommunicator, a reduce-scatter's counts are those of the local group. */
    return operands->coll->pattern == GPMPI_PATTERN_REDUCE_SCATTER ? operands->comm->size
                                                                   : operands->comm->peers;
}

/* A datatype that exceeds gpmpi's limits is no error in host memory. The caller must still describe
 * the other blocks, which may be device memory. */
static gpmpi_status describe_block(gpmpi_operands *operands, gpmpi_block *block, uint64_t buffer,
                                   int64_t count, MPI_Datatype type)
{
    const gpmpi_status status = gpmpi_block_describe(block, buffer, count, type);
    if (status != GPMPI_ERR_LIMIT || block->memory.kind != GPMPI_MEMORY_HOST)
        return status;
    operands->opaque = true;
    return GPMPI_OK;
}

static gpmpi_status describe_list(gpmpi_operands *operands, const gpmpi_call *call,
                                  gpmpi_direction dir, gpmpi_direction given, uint64_t buffer)
{
    const gpmpi_arguments *arguments = &call->side[given];
    const gpmpi_split split = operands->coll->split[dir];
    gpmpi_side *side = &operands->side[dir];
    int64_t next = 0;
    if (side->blocks == 0)
        return GPMPI_OK;
    if (!arguments->counts || (split != GPMPI_SPLIT_LISTED && !arguments->displs) ||
        (split == GPMPI_SPLIT_TYPED && !arguments->types))
        return GPMPI_ERR_INVALID;
    side->list = calloc(side->blocks, sizeof *side->list);
    if (!side->list)
        return GPMPI_ERR_MEMORY;
    for (uint32_t i = 0; i < side->blocks; i++) {
        gpmpi_block *block = &side->list[i];
        const int64_t count = gpmpi_call_count_at(call, given, i);
        const int64_t displ =
            split == GPMPI_SPLIT_LISTED ? next : gpmpi_call_displ_at(call, given, i);
        const bool typed = split == GPMPI_SPLIT_TYPED;
        const gpmpi_status status =
            describe_block(operands, block, buffer + (typed ? (uint64_t)displ : 0), count,
                           typed ? arguments->types[i] : arguments->type);
        if (status != GPMPI_OK)
            return status;
        next += count;
        if (typed || !block->layout)
            continue;
        if (block->bytes > 0 && buffer == 0 && block->layout->predefined)
            return GPMPI_ERR_INVALID;
        block->buffer += (uint64_t)displ * (uint64_t)block->layout->extent;
    }
    return GPMPI_OK;
}

/* Describes side `dir` from the call's arguments for side `given`. The two differ only with
 * MPI_IN_PLACE. */
static gpmpi_status describe_side(gpmpi_operands *operands, const gpmpi_call *call,
                                  gpmpi_direction dir, gpmpi_direction given)
{
    const gpmpi_arguments *arguments = &call->side[given];
    const gpmpi_split split = operands->coll->split[dir];
    const uint64_t buffer = gpmpi_address(arguments->buffer);
    gpmpi_side *side = &operands->side[dir];
    if (arguments->buffer == MPI_IN_PLACE)
        return GPMPI_ERR_INVALID;
    side->blocks = count_blocks(operands, dir);
    if (operands->coll->pattern == GPMPI_PATTERN_NEIGHBORS)
        side->links = operands->comm->links[dir];
    if (split > GPMPI_SPLIT_OWN)
        return describe_list(operands, call, dir, given, buffer);
    if (split == GPMPI_SPLIT_OWN && !arguments->counts)
        return GPMPI_ERR_INVALID;
    const int64_t count = split == GPMPI_SPLIT_OWN
                              ? gpmpi_call_count_at(call, given, operands->comm->rank)
                              : arguments->count;
    const gpmpi_status status =
        describe_block(operands, &side->first, buffer, count, arguments->type);
    if (split == GPMPI_SPLIT_EACH && side->first.layout)
        side->stride = (int64_t)((uint64_t)count * (uint64_t)side->first.layout->extent);
    return status;
}

static gpmpi_status describe_in_place(gpmpi_operands *operands, const gpmpi_call *call)
{
    gpmpi_side *send = &operands->side[GPMPI_DIR_SEND], *recv = &operands->side[GPMPI_DIR_RECV];
    const gpmpi_pattern pattern = operands->coll->pattern;
    const uint32_t rank = operands->comm->rank;
    if (operands->comm->inter || pattern == GPMPI_PATTERN_BCAST ||
        pattern == GPMPI_PATTERN_NEIGHBORS ||
        (gpmpi_coll_rooted(operands->coll) && call->root != (int)rank))
        return GPMPI_ERR_INVALID;
    if (pattern == GPMPI_PATTERN_SCATTER) {
        send->skip = (int32_t)rank;
        return describe_side(operands, call, GPMPI_DIR_SEND, GPMPI_DIR_SEND);
    }
    const gpmpi_status status = gpmpi_side_is_significant(call, operands->comm, GPMPI_DIR_RECV)
                                    ? describe_side(operands, call, GPMPI_DIR_RECV, GPMPI_DIR_RECV)
                                    : GPMPI_OK;
    if (status != GPMPI_OK)
        return status;
    if (pattern == GPMPI_PATTERN_ALLGATHER) {
        send->blocks = 1;
        send->first = gpmpi_side_block(recv, rank);
    }
    if (pattern == GPMPI_PATTERN_ALLTOALL)
        send->skip = (int32_t)rank;
    if (!gpmpi_coll_reduces(operands->coll))
        recv->skip = (int32_t)rank;
    if (pattern == GPMPI_PATTERN_GATHER || pattern == GPMPI_PATTERN_ALLGATHER)
        return GPMPI_OK;
    return describe_side(operands, call, GPMPI_DIR_SEND, GPMPI_DIR_RECV);
}

static gpmpi_status describe(gpmpi_operands *operands, const gpmpi_call *call)
{
    const gpmpi_direction may_be_in_place =
        operands->coll->pattern == GPMPI_PATTERN_SCATTER ? GPMPI_DIR_RECV : GPMPI_DIR_SEND;
    gpmpi_status status = GPMPI_OK;
    operands->in_place = call->side[may_be_in_place].buffer == MPI_IN_PLACE &&
                         gpmpi_side_is_significant(call, operands->comm, may_be_in_place);
    if (operands->in_place)
        return describe_in_place(operands, call);
    for (gpmpi_direction dir = GPMPI_DIR_SEND; dir <= GPMPI_DIR_RECV && status == GPMPI_OK; dir++)
        if (gpmpi_side_is_significant(call, operands->comm, dir))
            status = describe_side(operands, call, dir, dir);
    return status;
}

/* UCC's kernels fault on elements that are not aligned. */
static bool is_misaligned(const gpmpi_operands *operands, const gpmpi_block *block)
{
    return operands->reduced_type && block->buffer % block->layout->size != 0;
}

static uint32_t library_traits(const gpmpi_operands *operands, const gpmpi_block *block)
{
    const gpmpi_reason obstacle = gpmpi_block_native_obstacle(block);
    if (obstacle == GPMPI_WHY_NONE)
        return is_misaligned(operands, block) ? GPMPI_HAS_MPI_LIMIT : 0U;
    return obstacle == GPMPI_WHY_TRIAL_FAILED ? GPMPI_HAS_MPI_FAULT : GPMPI_HAS_MPI_LIMIT;
}

static void note_block(gpmpi_operands *operands, gpmpi_side *side, const gpmpi_block *block)
{
    const gpmpi_memory *memory = &block->memory;
    if (block->bytes == 0)
        return;
    side->largest = gpmpi_max(side->largest, block->bytes);
    if (!block->layout->dense)
        operands->traits |= GPMPI_HAS_GAPS;
    if (memory->kind == GPMPI_MEMORY_HOST) {
        operands->traits |= GPMPI_HAS_HOST;
        return;
    }
    side->device = true;
    operands->managed |= memory->kind == GPMPI_MEMORY_MANAGED;
    operands->traits |=
        GPMPI_HAS_DEVICE | (gpmpi_memory_is_mappable(memory) ? 0U : GPMPI_HAS_UNMAPPABLE);
    if (gpmpi_aware_support() != GPMPI_MPI_HOST_ONLY)
        operands->traits |= library_traits(operands, block);
    if (!operands->gpu)
        operands->gpu = memory->gpu;
    operands->many_gpus |= memory->gpu != operands->gpu;
}

static gpmpi_status classify_block(const gpmpi_operands *operands, gpmpi_block *block,
                                   const gpmpi_memory *hint)
{
    const gpmpi_status status = gpmpi_block_classify(block, hint);
    if (status == GPMPI_OK && operands->managed_on_cpu_bytes > 0)
        gpmpi_block_leave_on_cpu(block, operands->managed_on_cpu_bytes);
    return status;
}

static gpmpi_status classify_side(gpmpi_operands *operands, gpmpi_side *side,
                                  const gpmpi_memory **hint)
{
    side->bytes = side->largest = 0;
    side->device = false;
    if (!side->list && side->blocks > 0) {
        /* The blocks of a regular side are adjacent or coincide, so one query covers them all. */
        gpmpi_block whole = side->first;
        if (side->stride != 0) {
            whole.count *= side->blocks;
            whole.bytes *= side->blocks;
        }
        const gpmpi_status status = classify_block(operands, &whole, *hint);
        side->first.memory = whole.memory;
        side->bytes = whole.bytes;
        *hint = &side->first.memory;
        note_block(operands, side, &side->first);
        return status;
    }
    for (uint32_t i = 0; i < side->blocks; i++) {
        gpmpi_block *block = &side->list[i];
        if (side->links && side->links[i].peer < 0)
            continue;
        const gpmpi_status status = classify_block(operands, block, *hint);
        if (status != GPMPI_OK)
            return status;
        if (block->bytes > 0)
            *hint = &block->memory;
        side->bytes += block->bytes;
        note_block(operands, side, block);
    }
    return GPMPI_OK;
}

gpmpi_status gpmpi_operands_classify(gpmpi_operands *operands)
{
    const gpmpi_memory *hint = NULL;
    gpmpi_status status = GPMPI_OK;
    operands->traits &= ~(uint32_t)(GPMPI_HAS_DEVICE | GPMPI_HAS_HOST | GPMPI_HAS_UNMAPPABLE |
                                    GPMPI_HAS_GAPS | GPMPI_HAS_MPI_LIMIT | GPMPI_HAS_MPI_FAULT);
    operands->gpu = NULL;
    operands->many_gpus = false;
    for (gpmpi_direction dir = GPMPI_DIR_SEND; dir <= GPMPI_DIR_RECV && status == GPMPI_OK; dir++)
        status = classify_side(operands, &operands->side[dir], &hint);
    if (operands->gpu && operands->gpu->mps)
        operands->traits |= GPMPI_HAS_MPS;
    return status;
}

static void describe_op(gpmpi_operands *operands, const gpmpi_call *call)
{
    gpmpi_layout *layout = gpmpi_layout_predefined(call->side[GPMPI_DIR_RECV].type);
    if (!layout && gpmpi_layout_get(call->side[GPMPI_DIR_RECV].type, &layout) != GPMPI_OK)
        layout = NULL;
    operands->reduced_type = layout;
    operands->op = gpmpi_op_of(call->op);
    operands->kernel = gpmpi_op_kernel(operands->op, layout);
    if (operands->kernel == GPMPI_NO_KERNEL)
        operands->traits |=
            GPMPI_HAS_HOST_OP | (layout && layout->predefined ? 0U : GPMPI_HAS_DERIVED_OP);
    else if (gpmpi_op_is_faulty_in_mpi(operands->op, layout))
        operands->traits |= GPMPI_HAS_GPU_OP;
}

/* Returns whether the send and receive buffers are the same without MPI_IN_PLACE, which MPI
 * forbids. Some MPI libraries report that and some do not, so gpmpi leaves such a call to the
 * library. */
static bool aliased(const gpmpi_operands *operands, const gpmpi_call *call)
{
    const gpmpi_side *send = &operands->side[GPMPI_DIR_SEND],
                     *recv = &operands->side[GPMPI_DIR_RECV];
    if (operands->in_place || send->bytes == 0 || recv->bytes == 0 || send->list || recv->list)
        return false;
    return call->side[GPMPI_DIR_SEND].buffer == call->side[GPMPI_DIR_RECV].buffer &&
           send->first.layout == recv->first.layout && send->first.layout->predefined;
}

gpmpi_status gpmpi_operands_make(gpmpi_operands *operands, const gpmpi_call *call, gpmpi_comm *comm)
{
    const gpmpi_collective *coll = &gpmpi_collectives[call->kind];
    *operands = (gpmpi_operands){.kind = call->kind,
                                 .form = call->form,
                                 .coll = coll,
                                 .comm = comm,
                                 .root = gpmpi_coll_rooted(coll) ? call->root : 0,
                                 .op = GPMPI_OP_USER,
                                 .kernel = GPMPI_NO_KERNEL,
                                 .side = {{.skip = -1}, {.skip = -1}}};
    if (gpmpi_coll_reduces(coll))
        describe_op(operands, call);
    gpmpi_status status = describe(operands, call);
    if (status == GPMPI_OK)
        status = gpmpi_operands_classify(operands);
    if (status == GPMPI_OK && operands->opaque && operands->gpu)
        status = GPMPI_ERR_LIMIT;
    if (status != GPMPI_OK) {
        gpmpi_operands_free(operands);
        operands->traits |= GPMPI_HAS_DEVICE;
        operands->gpu = NULL;
        return status;
    }
    operands->aliased = aliased(operands, call);
    if (operands->opaque || operands->aliased)
        operands->traits |= GPMPI_HAS_IRREGULAR;
    if (operands->in_place)
        operands->traits |= GPMPI_HAS_IN_PLACE;
    return GPMPI_OK;
}

void gpmpi_operands_free(gpmpi_operands *operands)
{
    for (gpmpi_direction dir = GPMPI_DIR_SEND; dir <= GPMPI_DIR_RECV; dir++) {
        free(operands->side[dir].list);
        operands->side[dir] = (gpmpi_side){.skip = -1};
    }
}

static void each_layout(const gpmpi_operands *operands, void (*visit)(gpmpi_layout *))
{
    for (const gpmpi_side *side = operands->side; side < operands->side + 2; side++) {
        visit(side->first.layout);
        for (uint32_t i = 0; side->list && i < side->blocks; i++)
            visit(side->list[i].layout);
    }
}

void gpmpi_operands_keep(gpmpi_operands *kept, gpmpi_operands *operands)
{
    *kept = *operands;
    operands->side[GPMPI_DIR_SEND].list = operands->side[GPMPI_DIR_RECV].list = NULL;
    each_layout(kept, gpmpi_layout_hold);
    gpmpi_comm_hold(kept->comm);
}

void gpmpi_operands_release(gpmpi_operands *operands)
{
    each_layout(operands, gpmpi_layout_release);
    gpmpi_operands_free(operands);
    gpmpi_comm_release(operands->comm);
}

gpmpi_status gpmpi_operands_await(const gpmpi_operands *operands, bool others_only)
{
    gpmpi_status status = others_only ? GPMPI_OK : gpmpi_wait_application(operands->gpu);
    for (const gpmpi_side *side = operands->side; operands->many_gpus && side < operands->side + 2;
         side++) {
        for (uint32_t i = 0; i < (side->list ? side->blocks : 1) && status == GPMPI_OK; i++) {
            gpmpi_gpu *gpu = (side->list ? &side->list[i] : &side->first)->memory.gpu;
            if (gpu != operands->gpu)
                status = gpmpi_wait_application(gpu);
        }
    }
    return status;
}
