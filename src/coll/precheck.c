#include "coll/precheck.h"

#include "backend/operands.h"
#include "cuda/driver.h"
#include "datatype/block.h"
#include "datatype/op.h"
#include "runtime/runtime.h"

static bool root_is_valid(const gpmpi_call *call, const gpmpi_comm *comm)
{
    return (call->root >= 0 && call->root < (int)comm->peers) ||
           (comm->inter && (call->root == MPI_ROOT || call->root == MPI_PROC_NULL));
}

/* Computes the call's size from a side that is significant on this rank, and that cannot be
 * MPI_IN_PLACE here. Returns false for invalid arguments. */
static bool measure(const gpmpi_call *call, const gpmpi_comm *comm, const gpmpi_collective *coll,
                    gpmpi_precheck *precheck)
{
    const bool root = call->root == (int)comm->rank;
    const gpmpi_direction dir = (coll->pattern == GPMPI_PATTERN_GATHER && !root) ||
                                        (coll->pattern == GPMPI_PATTERN_SCATTER && root)
                                    ? GPMPI_DIR_SEND
                                    : GPMPI_DIR_RECV;
    const gpmpi_arguments *side = &call->side[dir];
    const gpmpi_layout *layout = gpmpi_layout_predefined(side->type);
    uint64_t count = (uint64_t)side->count;
    MPI_Count size = layout ? (MPI_Count)layout->size : 0;
    if (coll->split[dir] > GPMPI_SPLIT_EACH) {
        if (!side->counts)
            return false;
        for (uint32_t i = 0; i < comm->size; i++)
            count += (uint64_t)gpmpi_call_count_at(call, dir, i);
    } else if (coll->split[GPMPI_DIR_SEND] == GPMPI_SPLIT_EACH ||
               coll->split[GPMPI_DIR_RECV] == GPMPI_SPLIT_EACH) {
        count *= comm->size;
    }
    if ((int64_t)count < 0)
        return false;
    if (!layout && count > 0 &&
        (side->type == MPI_DATATYPE_NULL || PMPI_Type_size_x(side->type, &size) != MPI_SUCCESS))
        return false;
    precheck->bytes = count * (uint64_t)size;
    precheck->reduces_16_bit_floats = gpmpi_coll_reduces(coll) && gpmpi_op_on_16_bit_floats(layout);
    return true;
}

static bool side_may_be_device(const gpmpi_call *call, const gpmpi_comm *comm, gpmpi_direction dir)
{
    const gpmpi_arguments *side = &call->side[dir];
    /* With MPI_IN_PLACE, even rank 0 of an MPI_Exscan reads its receive buffer. */
    const bool read = dir == GPMPI_DIR_RECV && call->kind == GPMPI_EXSCAN &&
                      call->side[GPMPI_DIR_SEND].buffer == MPI_IN_PLACE;
    if (side->buffer == MPI_IN_PLACE || !(read || gpmpi_side_is_significant(call, comm, dir)))
        return false;
    /* To UCC even an empty buffer has a kind of memory. */
    return gpmpi_collectives[call->kind].split[dir] > GPMPI_SPLIT_EACH ||
           (gpmpi_process.has_ucc && !gpmpi_coll_uniform(&gpmpi_collectives[call->kind])) ||
           gpmpi_block_may_be_device(side->buffer, side->count, side->type);
}

bool gpmpi_precheck_call(const gpmpi_call *call, const gpmpi_comm *comm, gpmpi_precheck *precheck)
{
    const gpmpi_collective *coll = &gpmpi_collectives[call->kind];
    *precheck = (gpmpi_precheck){0};
    if ((gpmpi_coll_rooted(coll) && !root_is_valid(call, comm)) ||
        (gpmpi_coll_reduces(coll) && call->op == MPI_OP_NULL) ||
        (coll->pattern == GPMPI_PATTERN_NEIGHBORS && !comm->has_topology) ||
        (call->form != GPMPI_BLOCKING && !call->request) ||
        (coll->sized && !comm->inter && !measure(call, comm, coll, precheck)))
        return false;
    /* On a warm communicator, dispatch classifies the buffers in any case. Skipping the check here
     * avoids asking the driver twice. */
    precheck->may_be_device =
        gpmpi_driver_started() &&
        (comm->vote_mode.warm || side_may_be_device(call, comm, GPMPI_DIR_SEND) ||
         side_may_be_device(call, comm, GPMPI_DIR_RECV));
    return true;
}
