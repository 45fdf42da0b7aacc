#include "p2p/staged.h"

#include <stdlib.h>

#include "backend/staged/host_copy.h"
#include "p2p/describe.h"
#include "p2p/library.h"
#include "report/report.h"
#include "request/request.h"
#include "runtime/error.h"
#include "runtime/real.h"
#include "select/select.h"
#include "util/settings.h"

/* The state of one staged call. A blocking call keeps it on the stack, and does not use
 * `request`. */
typedef struct transfer {
    gpmpi_request request;
    gpmpi_kind kind;
    /* Set if the call has a device buffer. The report counts only such calls. */
    bool counted;
    gpmpi_host_copy send, recv;
    const gpmpi_policy *policy; /* valid only until the MPI call returns */
    gpmpi_reason obstacle;      /* why `direct` does not serve the call */
    gpmpi_route route;
    /* References that keep the call's datatypes alive (see p2p/library.h). */
    MPI_Datatype type_references[2];
    int type_reference_count;
    /* The library's two requests for an MPI_Isendrecv, indexed by RECV and SEND. */
    MPI_Request halves[2];
    MPI_Status received;
    int send_code;
} transfer;

enum {
    RECV,
    SEND
};

static bool on_device(const transfer *work)
{
    return gpmpi_host_copy_on_device(&work->send) || gpmpi_host_copy_on_device(&work->recv);
}

static bool has_copy(const transfer *work)
{
    return work->send.copy.data || work->recv.copy.data;
}

static bool needs_type_reference(const gpmpi_host_copy *copy, const gpmpi_p2p_side *side)
{
    return gpmpi_host_copy_is_skipped(copy) && gpmpi_library_needs_type_reference(side);
}

static void keep_type(transfer *work, const gpmpi_host_copy *copy, const gpmpi_p2p_side *side)
{
    if (needs_type_reference(copy, side))
        work->type_references[work->type_reference_count++] = gpmpi_library_type_reference(side);
}

/* The buffer whose route the report shows. */
static const gpmpi_host_copy *reported(const transfer *work)
{
    return gpmpi_host_copy_on_device(&work->send) ? &work->send : &work->recv;
}

/* Decides what the library gets for one buffer. It may write a receive's buffer at any time, and a
 * nonblocking receive must not wait for the application's work, so that may need a copy too. */
static void select_route(transfer *work, gpmpi_host_copy *copy, const gpmpi_p2p_call *call)
{
    if (!gpmpi_host_copy_on_device(copy))
        return;
    /* The halves of an MPI_Isendrecv_replace are posted apart, and must not share a buffer. */
    const bool needs_copy = copy == &work->send && call->replace &&
                            call->form == GPMPI_NONBLOCKING && copy->block.layout &&
                            copy->obstacle == GPMPI_WHY_NONE;
    gpmpi_route route = gpmpi_select_message(work->policy, copy->block.bytes, work->obstacle,
                                             needs_copy ? GPMPI_WHY_MPI_LIMIT : copy->obstacle);
    if (route.backend == GPMPI_BACKEND_NATIVE && copy == &work->recv &&
        call->form == GPMPI_NONBLOCKING && copy->block.layout && gpmpi_host_copy_is_busy(copy))
        route = (gpmpi_route){GPMPI_BACKEND_STAGED, work->obstacle};
    copy->staged = route.backend == GPMPI_BACKEND_STAGED;
    copy->on_gpu = copy->staged && copy->block.layout && call->form != GPMPI_PERSISTENT &&
                   gpmpi_select_gpu_copy(work->policy, copy->block.bytes);
    if (copy == reported(work))
        work->route = route;
}

static gpmpi_status open_both(transfer *work, gpmpi_p2p_call *call)
{
    select_route(work, &work->send, call);
    select_route(work, &work->recv, call);
    if (call->form != GPMPI_BLOCKING) {
        keep_type(work, &work->send, &call->send);
        keep_type(work, &work->recv, &call->recv);
    }
    gpmpi_status status =
        gpmpi_host_copy_open(&work->send, false, &call->send.buffer, &call->send.type);
    if (status == GPMPI_OK)
        status = gpmpi_host_copy_open(&work->recv, true, &call->recv.buffer, &call->recv.type);
    if (reported(work)->on_gpu)
        work->route = (gpmpi_route){GPMPI_BACKEND_NATIVE, GPMPI_WHY_GPU_COPY};
    return status;
}

static void close_both(transfer *work)
{
    gpmpi_host_copy_close(&work->send);
    gpmpi_host_copy_close(&work->recv);
}

static gpmpi_status ready_both(transfer *work)
{
    gpmpi_event_begin_sharing();
    gpmpi_status status = gpmpi_host_copy_load(&work->send);
    if (status == GPMPI_OK)
        status = gpmpi_host_copy_expect(&work->recv);
    gpmpi_event_end_sharing();
    return status;
}

/* The size that the report shows. */
static uint64_t bytes_of(const transfer *work)
{
    return work->send.block.bytes ? work->send.block.bytes : work->recv.block.bytes;
}

static void start_delivery(gpmpi_request *request, const MPI_Status *status)
{
    gpmpi_host_copy *copy = &((transfer *)request)->recv;
    gpmpi_host_copy_unload(copy, gpmpi_host_copy_received(copy, status));
}

/* Makes this call's route the one that gpmpi_last_route returns. It does not count the call,
 * because the report counted it when the program posted it. */
static void recall_route(const transfer *work)
{
    if (work->counted && work->request.active && !work->request.freed)
        gpmpi_report_recall(work->route);
}

static gpmpi_status finish_delivery(gpmpi_request *request, const MPI_Status *status)
{
    (void)status;
    recall_route((const transfer *)request);
    return gpmpi_host_copy_wait(&((transfer *)request)->recv);
}

static gpmpi_status deliver(transfer *work, MPI_Status status, int code)
{
    status.MPI_ERROR = code;
    start_delivery(&work->request, &status);
    return finish_delivery(&work->request, &status);
}

static int run_blocking(transfer *work, gpmpi_p2p_call *call)
{
    int code = MPI_SUCCESS;
    gpmpi_status status = open_both(work, call);
    if (status == GPMPI_OK)
        status = ready_both(work);
    if (status == GPMPI_OK) {
        if (work->recv.copy.data && call->status == MPI_STATUS_IGNORE)
            call->status = &work->received;
        /* A call that fails may leave the status unset. It must then show that 0 bytes arrived. */
        if (work->recv.copy.data && call->status)
            PMPI_Status_set_elements_x(call->status, MPI_BYTE, 0);
        /* MPI_Sendrecv_replace becomes MPI_Sendrecv if there is a host copy. The two sides no
         * longer share a buffer: each has its own host copy, or only one of them touches the
         * buffer. */
        code = call->replace && has_copy(work) ? gpmpi_library_sendrecv(call) : call->issue(call);
        if (work->recv.copy.data && call->status)
            status = deliver(work, *call->status, code);
    }
    close_both(work);
    return code != MPI_SUCCESS ? code : gpmpi_error_raise(call->comm, call->name, status);
}

static gpmpi_status restart(gpmpi_request *request)
{
    transfer *work = (transfer *)request;
    if (!work->counted)
        return GPMPI_OK;
    const gpmpi_report_call span = gpmpi_report_begin(work->kind, GPMPI_PERSISTENT);
    gpmpi_status status =
        gpmpi_host_copy_refresh(work->kind == GPMPI_SEND ? &work->send : &work->recv);
    if (status == GPMPI_OK)
        status = ready_both(work);
    request->row = gpmpi_report_end(&span, work->route, bytes_of(work));
    return status;
}

static void release(gpmpi_request *request)
{
    transfer *work = (transfer *)request;
    recall_route(work);
    close_both(work);
    for (int i = 0; i < work->type_reference_count; i++)
        gpmpi_library_free_type_reference(work->type_references[i]);
    free(work);
}

static bool would_wait(gpmpi_request *request)
{
    return gpmpi_host_copy_must_wait(&((transfer *)request)->recv);
}

static const gpmpi_request_ops wrapped_ops = {.start = restart,
                                              .would_wait = would_wait,
                                              .prepare = start_delivery,
                                              .finish = finish_delivery,
                                              .release = release};

/* post_wrapped and post_halves take `work` over: each puts it behind the program's request, or
 * releases it. They return the library's code, and set `*status` to gpmpi's status. */
static int post_wrapped(transfer *work, const gpmpi_p2p_call *call, gpmpi_status *status)
{
    const int code = call->issue(call);
    if (code != MPI_SUCCESS ||
        !(has_copy(work) || work->type_reference_count > 0 || work->request.persistent)) {
        release(&work->request);
        return code;
    }
    work->request.distinct = call->kind == GPMPI_RECV;
    *status = gpmpi_request_wrap(&work->request, call->request);
    return MPI_SUCCESS;
}

#if GPMPI_HAVE_MPI4_CALLS
/* MPICH 4.0 leaves the status of MPI_Isendrecv unset, so gpmpi could not tell how many bytes have
 * arrived. gpmpi therefore posts an MPI_Irecv and an MPI_Isend, the call's two "halves", and gives
 * the program an own request (request/request.h). */
static bool test_half(MPI_Request *half, MPI_Status *status, int *code)
{
    int complete = *half == MPI_REQUEST_NULL;
    if (!complete)
        *code = GPMPI_REAL(Test)(half, &complete, status);
    return complete || *code != MPI_SUCCESS;
}

static gpmpi_status test_halves(gpmpi_request *request)
{
    transfer *work = (transfer *)request;
    MPI_Status *received = &work->received;
    const bool sent = test_half(&work->halves[SEND], MPI_STATUS_IGNORE, &work->send_code);
    if (!test_half(&work->halves[RECV], received, &received->MPI_ERROR) || !sent)
        return GPMPI_PENDING;
    if (gpmpi_host_copy_received(&work->recv, received) > 0 && !request->freed &&
        would_wait(request))
        return GPMPI_PENDING;
    const gpmpi_status status = deliver(work, *received, received->MPI_ERROR);
    if (received->MPI_ERROR == MPI_SUCCESS)
        received->MPI_ERROR = work->send_code;
    return status;
}

static const gpmpi_request_ops halves_ops = {.test = test_halves, .release = release};

static int post_halves(transfer *work, const gpmpi_p2p_call *call, gpmpi_status *status)
{
    const gpmpi_p2p_side *send = &call->send, *recv = &call->recv;
    work->request.ops = &halves_ops;
    work->request.result = &work->received;
    work->halves[RECV] = work->halves[SEND] = MPI_REQUEST_NULL;
    int code = gpmpi_library_post_receive(recv, false, call->comm, &work->halves[RECV]);
    if (code == MPI_SUCCESS)
        code =
            gpmpi_library_send(send, GPMPI_SEND_STANDARD, false, call->comm, &work->halves[SEND]);
    if (code == MPI_SUCCESS)
        *status = gpmpi_request_own(&work->request, call->request);
    if (code == MPI_SUCCESS && *status == GPMPI_OK)
        return MPI_SUCCESS;
    for (int half = RECV; half <= SEND; half++) {
        if (work->halves[half] != MPI_REQUEST_NULL)
            GPMPI_REAL(Cancel)(&work->halves[half]);
        GPMPI_REAL(Wait)(&work->halves[half], MPI_STATUS_IGNORE);
    }
    release(&work->request);
    return code;
}
#endif

static int post(transfer *work, const gpmpi_p2p_call *call, gpmpi_status *status)
{
#if GPMPI_HAVE_MPI4_CALLS
    if (call->kind == GPMPI_SENDRECV && (has_copy(work) || (work->counted && !call->replace)))
        return post_halves(work, call, status);
#endif
    return post_wrapped(work, call, status);
}

static int run_with_request(transfer *described, gpmpi_p2p_call *call)
{
    if (!call->request)
        return call->issue(call);
    *call->request = MPI_REQUEST_NULL;
    transfer *work = malloc(sizeof *work);
    if (!work)
        return gpmpi_error_raise(call->comm, call->name, GPMPI_ERR_MEMORY);
    *work = *described;
    work->request.ops = &wrapped_ops;
    work->request.comm = call->comm;
    work->request.persistent = call->form == GPMPI_PERSISTENT;
    work->request.reaping = call->kind == GPMPI_SEND ? GPMPI_REAP_LAZILY : GPMPI_REAP_PROMPTLY;
    int code = MPI_SUCCESS;
    gpmpi_status status = open_both(work, call);
    described->route = work->route;
    if (status == GPMPI_OK && call->form == GPMPI_NONBLOCKING)
        status = ready_both(work);
    if (status == GPMPI_OK)
        code = post(work, call, &status);
    else
        release(&work->request);
    return code != MPI_SUCCESS ? code : gpmpi_error_raise(call->comm, call->name, status);
}

/* Makes a call on host memory in the library. gpmpi wraps the call's request only if it must hold a
 * reference to a datatype. */
static int run_on_host(transfer *work, gpmpi_p2p_call *call)
{
    const bool keeps =
        call->form != GPMPI_BLOCKING && (needs_type_reference(&work->send, &call->send) ||
                                         needs_type_reference(&work->recv, &call->recv));
    return keeps ? run_with_request(work, call) : call->issue(call);
}

int gpmpi_p2p_stage(gpmpi_p2p_call *call, const gpmpi_comm *comm, gpmpi_reason obstacle)
{
    transfer work = {.kind = call->kind,
                     .policy = comm ? &comm->policy : &gpmpi_config.policy,
                     .obstacle = obstacle,
                     .route = {GPMPI_BACKEND_STAGED, obstacle}};
    gpmpi_status status = gpmpi_p2p_describe(&work.send, call, &call->send, comm);
    if (status == GPMPI_OK)
        status = gpmpi_p2p_describe(&work.recv, call, &call->recv, comm);
    if (status != GPMPI_OK && status != GPMPI_ERR_INVALID)
        return gpmpi_error_raise(call->comm, call->name, status);
    if (status == GPMPI_ERR_INVALID)
        return call->issue(call);
    work.counted = on_device(&work);
    if (!work.counted)
        return run_on_host(&work, call);
    /* The report counts a persistent request at each MPI_Start, and not here. */
    if (call->form == GPMPI_PERSISTENT)
        return run_with_request(&work, call);
    const gpmpi_report_call span = gpmpi_report_begin(call->kind, call->form);
    const int code =
        call->form == GPMPI_BLOCKING ? run_blocking(&work, call) : run_with_request(&work, call);
    const gpmpi_report_row row = gpmpi_report_end(&span, work.route, bytes_of(&work));
    if (row == 0 || call->form == GPMPI_BLOCKING || code != MPI_SUCCESS)
        return code;
    return gpmpi_error_raise(call->comm, call->name,
                             gpmpi_request_set_row(call->request, call->comm, false, row));
}
