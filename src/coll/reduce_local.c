/* MPI_Reduce_local: no communicator, so nothing to agree. */
#include "backend/direct/direct.h"
#include "backend/staged/staged.h"
#include "coll/dispatch.h"
#include "runtime/error.h"
#include "runtime/runtime.h"
#include "select/select.h"
#include "util/settings.h"

static gpmpi_status run(const gpmpi_call *call, gpmpi_operands *operands, gpmpi_route *route,
                        int *code)
{
    const gpmpi_block *in = &operands->side[GPMPI_DIR_SEND].first,
                      *inout = &operands->side[GPMPI_DIR_RECV].first;
    gpmpi_facts facts = {.coll = GPMPI_REDUCE_LOCAL,
                         .bytes = in->bytes,
                         .ranks = 1,
                         .gpus = 1,
                         .traits = operands->traits};
    gpmpi_status status = gpmpi_operands_await(operands, false);
    *route = gpmpi_select(&gpmpi_config.policy, &facts);
    if (status == GPMPI_OK && route->backend == GPMPI_BACKEND_DIRECT) {
        status = gpmpi_direct_reduce_local(in, inout, operands->kernel,
                                           &facts.refused[GPMPI_BACKEND_DIRECT]);
        *route = gpmpi_select(&gpmpi_config.policy, &facts);
    }
    if (status == GPMPI_OK && route->backend == GPMPI_BACKEND_STAGED)
        status = gpmpi_staged_whole(call, operands, *route, in->bytes, code);
    return status;
}

/* Its buffers are those of a one-rank Allreduce, except that the second is read as well. */
int gpmpi_dispatch_local(const gpmpi_call *call)
{
    const gpmpi_arguments *side = call->side;
    gpmpi_route route = {GPMPI_BACKEND_HOST, GPMPI_WHY_HOST_MEMORY};
    gpmpi_status status = GPMPI_ERR_INVALID;
    gpmpi_operands operands = {0};
    gpmpi_comm alone = {.size = 1, .peers = 1};
    gpmpi_call like = *call;
    int code = MPI_SUCCESS;
    if (!gpmpi_runtime_active() || call->op == MPI_OP_NULL ||
        side[GPMPI_DIR_SEND].buffer == MPI_IN_PLACE)
        return gpmpi_call_issue(call);
    const gpmpi_report_call span = gpmpi_report_begin(call->kind, call->form);
    like.kind = GPMPI_ALLREDUCE;
    if (span.start_ns != 0 ||
        gpmpi_block_may_be_device(side[0].buffer, side[0].count, side[0].type) ||
        gpmpi_block_may_be_device(side[1].buffer, side[1].count, side[1].type))
        status = gpmpi_operands_make(&operands, &like, &alone);
    if (status == GPMPI_ERR_INVALID || !(operands.traits & GPMPI_HAS_DEVICE)) {
        status = GPMPI_OK;
        code = gpmpi_call_issue(call);
    } else if (status == GPMPI_OK) {
        status = run(call, &operands, &route, &code);
    }
    gpmpi_report_end(&span, route, operands.side[GPMPI_DIR_SEND].bytes);
    gpmpi_operands_free(&operands);
    return status == GPMPI_OK ? code : gpmpi_error_raise(MPI_COMM_NULL, "MPI_Reduce_local", status);
}
