/* Staging a call in one piece, in any of its three forms. */
#include <stdlib.h>

#include "backend/staged/staged.h"
#include "backend/staged/staging.h"
#include "report/report.h"
#include "request/request.h"

typedef struct pending {
    gpmpi_request request;
    gpmpi_operands operands;
    gpmpi_staging staging;
    gpmpi_route route;
    uint64_t bytes;
} pending;

static gpmpi_status move(gpmpi_staging *staging, gpmpi_direction dir)
{
    gpmpi_staging_start(staging, dir);
    return gpmpi_staging_finish(staging, dir);
}

static gpmpi_status make(gpmpi_staging *staging, const gpmpi_call *call,
                         const gpmpi_operands *operands)
{
    const gpmpi_status status = gpmpi_staging_make(staging, call, operands, GPMPI_WHOLE);
    if (!gpmpi_pool_make_room(status))
        return status;
    gpmpi_staging_free(staging);
    return gpmpi_staging_make(staging, call, operands, GPMPI_WHOLE);
}

static gpmpi_status run_blocking(const gpmpi_call *call, const gpmpi_operands *operands, int *code)
{
    gpmpi_staging staging;
    gpmpi_status status = make(&staging, call, operands);
    if (status == GPMPI_OK)
        status = move(&staging, GPMPI_DIR_SEND);
    if (status == GPMPI_OK && (*code = gpmpi_call_issue(&staging.call)) == MPI_SUCCESS)
        status = move(&staging, GPMPI_DIR_RECV);
    gpmpi_staging_free(&staging);
    return status;
}

static gpmpi_status start(gpmpi_request *request)
{
    pending *call = (pending *)request;
    const gpmpi_report_call span = gpmpi_report_begin(call->operands.kind, GPMPI_PERSISTENT);
    gpmpi_status status = gpmpi_operands_classify(&call->operands);
    if (status == GPMPI_OK)
        status = gpmpi_operands_await(&call->operands, false);
    for (gpmpi_direction dir = GPMPI_DIR_SEND; dir <= GPMPI_DIR_RECV; dir++)
        gpmpi_pool_refresh(&call->staging.copy[dir].packed, call->operands.gpu);
    if (status == GPMPI_OK)
        status = move(&call->staging, GPMPI_DIR_SEND);
    gpmpi_report_end(&span, call->route, call->bytes);
    return status;
}

static gpmpi_status finish(gpmpi_request *request, const MPI_Status *status)
{
    return status->MPI_ERROR == MPI_SUCCESS ? move(&((pending *)request)->staging, GPMPI_DIR_RECV)
                                            : GPMPI_OK;
}

static void release(gpmpi_request *request)
{
    pending *call = (pending *)request;
    gpmpi_staging_free(&call->staging);
    gpmpi_operands_release(&call->operands);
    free(call);
}

static const gpmpi_request_ops ops = {.start = start, .finish = finish, .release = release};

gpmpi_status gpmpi_staged_whole(const gpmpi_call *call, gpmpi_operands *operands, gpmpi_route route,
                                uint64_t bytes, int *code)
{
    if (call->form == GPMPI_BLOCKING)
        return run_blocking(call, operands, code);
    pending *open = malloc(sizeof *open);
    if (!open && gpmpi_pool_make_room(GPMPI_ERR_MEMORY))
        open = malloc(sizeof *open);
    if (!open)
        return GPMPI_ERR_MEMORY;
    open->request = (gpmpi_request){
        .ops = &ops, .comm = call->comm, .persistent = call->form == GPMPI_PERSISTENT};
    open->route = route;
    open->bytes = bytes;
    gpmpi_operands_keep(&open->operands, operands);
    *call->request = MPI_REQUEST_NULL;
    gpmpi_status status = make(&open->staging, call, &open->operands);
    if (status == GPMPI_OK && call->form == GPMPI_NONBLOCKING)
        status = move(&open->staging, GPMPI_DIR_SEND);
    if (status == GPMPI_OK && (*code = gpmpi_call_issue(&open->staging.call)) == MPI_SUCCESS)
        return gpmpi_request_wrap(&open->request, call->request);
    release(&open->request);
    return status;
}
