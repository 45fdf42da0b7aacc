#include "core/glance.h"

#include "core/block.h"
#include "core/op.h"
#include "cuda/driver.h"

static bool root_is_valid(const gpmpi_call *call, const gpmpi_comm *comm)
{
    return (call->root >= 0 && call->root < (int)comm->peers) ||
           (comm->inter && (call->root == MPI_ROOT || call->root == MPI_PROC_NULL));
}

/* The size comes from a side that counts on this rank: the one that is never MPI_IN_PLACE here. */
static bool measure(const gpmpi_call *call, const gpmpi_comm *comm, const gpmpi_row *row,
                    gpmpi_glance *glance)
{
    const bool root = call->root == (int)comm->rank;
    const gpmpi_way way =
        (row->flow == GPMPI_FLOW_GATHER && !root) || (row->flow == GPMPI_FLOW_SCATTER && root)
            ? GPMPI_OUT
            : GPMPI_IN;
    const gpmpi_arguments *side = &call->side[way];
    const gpmpi_layout *layout = gpmpi_layout_predefined(side->type);
    uint64_t count = (uint64_t)side->count;
    MPI_Count size = layout ? (MPI_Count)layout->size : 0;
    if (row->split[way] > GPMPI_SPLIT_EACH) {
        if (!side->counts)
            return false;
        for (uint32_t i = 0; i < comm->size; i++)
            count += (uint64_t)gpmpi_call_count_at(call, way, i);
    } else if (row->split[GPMPI_OUT] == GPMPI_SPLIT_EACH ||
               row->split[GPMPI_IN] == GPMPI_SPLIT_EACH) {
        count *= comm->size;
    }
    if ((int64_t)count < 0)
        return false;
    if (!layout && count > 0 &&
        (side->type == MPI_DATATYPE_NULL || PMPI_Type_size_x(side->type, &size) != MPI_SUCCESS))
        return false;
    glance->bytes = count * (uint64_t)size;
    glance->halves = gpmpi_row_folds(row) && gpmpi_op_on_halves(layout);
    return true;
}

static bool side_may_be_device(const gpmpi_call *call, const gpmpi_comm *comm, gpmpi_way way)
{
    const gpmpi_arguments *side = &call->side[way];
    /* In place, even the first rank of an Exscan reads its receive buffer. */
    const bool read = way == GPMPI_IN && call->kind == GPMPI_EXSCAN &&
                      call->side[GPMPI_OUT].buffer == MPI_IN_PLACE;
    if (side->buffer == MPI_IN_PLACE || !(read || gpmpi_side_counts(call, comm, way)))
        return false;
    return gpmpi_rows[call->kind].split[way] > GPMPI_SPLIT_EACH ||
           gpmpi_block_may_be_device(side->buffer, side->count, side->type);
}

bool gpmpi_glance_at(const gpmpi_call *call, const gpmpi_comm *comm, gpmpi_glance *glance)
{
    const gpmpi_row *row = &gpmpi_rows[call->kind];
    *glance = (gpmpi_glance){0};
    if ((gpmpi_row_rooted(row) && !root_is_valid(call, comm)) ||
        (gpmpi_row_folds(row) && call->op == MPI_OP_NULL) ||
        (row->flow == GPMPI_FLOW_NEIGHBORS && !comm->has_topology) ||
        (call->form != GPMPI_BLOCKING && !call->request) ||
        (row->sized && !comm->inter && !measure(call, comm, row, glance)))
        return false;
    /* A warm call is described in any case, so the driver is not asked twice. */
    glance->may_be_device =
        gpmpi_driver_started() && (comm->gate.warm || side_may_be_device(call, comm, GPMPI_OUT) ||
                                   side_may_be_device(call, comm, GPMPI_IN));
    return true;
}
