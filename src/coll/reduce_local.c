/* MPI_Reduce_local. It has no communicator, so there is nothing to agree on. */
#include "coll/coll.h"
#include "coll/dispatch.h"
#include "report/report.h"
#include "runtime/aware.h"
#include "runtime/error.h"
#include "util/settings.h"

static gpmpi_status run(gpmpi_dispatch_state *work)
{
    gpmpi_operation *operation = &work->operation;
    work->facts = (gpmpi_facts){.coll = GPMPI_REDUCE_LOCAL,
                                .ranks = 1,
                                .mpi = gpmpi_aware_support(),
                                .size_is_known = true,
                                .bytes = gpmpi_operands_bytes(&operation->operands),
                                .traits = operation->operands.traits,
                                .gpus = 1};
    gpmpi_status status = gpmpi_operation_sync(operation);
    operation->synced = true;
    do {
        work->route = gpmpi_select(&gpmpi_config.policy, &work->facts);
        if (status == GPMPI_OK)
            status = gpmpi_coll_run(work);
        work->facts.refused[work->route.backend] = operation->refusal;
    } while (status == GPMPI_OK && operation->refusal != GPMPI_WHY_NONE);
    return status;
}

static bool may_be_device(const gpmpi_arguments *side)
{
    return gpmpi_block_may_be_device(side->buffer, side->count, side->type);
}

/* The operands of MPI_Reduce_local are those of an MPI_Allreduce on one rank, except that the
 * second buffer is also read. */
int gpmpi_dispatch_local(const gpmpi_call *call)
{
    gpmpi_dispatch_state work;
    gpmpi_operands *operands = &work.operation.operands;
    gpmpi_status status = GPMPI_ERR_INVALID;
    gpmpi_comm alone = {.size = 1, .peers = 1};
    gpmpi_call allreduce = *call;
    if (!gpmpi_runtime_active() || call->op == MPI_OP_NULL ||
        call->side[GPMPI_DIR_SEND].buffer == MPI_IN_PLACE)
        return gpmpi_call_issue(call);
    const gpmpi_report_call span = gpmpi_report_begin(call->kind, call->form);
    gpmpi_dispatch_state_init(&work, call);
    *operands = (gpmpi_operands){0};
    allreduce.kind = GPMPI_ALLREDUCE;
    if (span.start_ns != 0 || may_be_device(&call->side[GPMPI_DIR_SEND]) ||
        may_be_device(&call->side[GPMPI_DIR_RECV]))
        status = gpmpi_operands_make(operands, &allreduce, &alone);
    if (status == GPMPI_ERR_INVALID || !(operands->traits & GPMPI_HAS_DEVICE)) {
        status = GPMPI_OK;
        work.operation.code = gpmpi_call_issue(call);
    } else if (status == GPMPI_OK) {
        status = run(&work);
    }
    gpmpi_report_end(&span, work.route, gpmpi_operands_bytes(operands));
    gpmpi_operands_free(operands);
    return status == GPMPI_OK ? work.operation.code
                              : gpmpi_error_raise(MPI_COMM_NULL, "MPI_Reduce_local", status);
}
