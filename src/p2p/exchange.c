#include "p2p/exchange.h"

#include <stdlib.h>
#include <string.h>

#include "backend/direct/messages/jobs.h"
#include "report/report.h"
#include "runtime/error.h"
#include "runtime/runtime.h"
#include "runtime/spares.h"
#include "runtime/wait.h"
#include "select/thresholds.h"

static gpmpi_spares spares;

gpmpi_exchange *gpmpi_exchange_allocate(void)
{
    return gpmpi_spares_allocate(&spares, sizeof(gpmpi_exchange));
}

void gpmpi_exchange_free(gpmpi_exchange *exchange)
{
    gpmpi_spares_free(&spares, exchange);
}

static void clear(gpmpi_exchange *exchange, const gpmpi_p2p_call *call, gpmpi_comm *comm)
{
    memset(exchange, 0, offsetof(gpmpi_exchange, send));
    exchange->comm = comm;
    exchange->kind = call->kind;
    exchange->form = call->form;
    exchange->sends = call->kind != GPMPI_RECV;
    exchange->receives = call->kind != GPMPI_SEND;
    if (exchange->sends)
        memset(&exchange->send, 0, sizeof exchange->send);
    if (exchange->receives)
        memset(&exchange->receive, 0, offsetof(gpmpi_receive, incoming));
}

gpmpi_status gpmpi_exchange_describe(gpmpi_exchange *exchange, const gpmpi_p2p_call *call,
                                     gpmpi_comm *comm)
{
    clear(exchange, call, comm);
    gpmpi_status status =
        exchange->sends ? gpmpi_send_describe(&exchange->send, call, comm) : GPMPI_OK;
    if (status == GPMPI_OK && exchange->receives)
        status = gpmpi_receive_describe(&exchange->receive, call, comm);
    /* Managed memory may count as device memory one moment, and as host memory the next. The
     * library would then write the buffer before the send has read it. */
    const gpmpi_block *sent = &exchange->send.data.block;
    gpmpi_block *received = &exchange->receive.data.block;
    if (status == GPMPI_OK && call->replace && sent->layout && received->layout)
        received->memory = sent->memory;
    return status;
}

/* The library's first error, which it has raised itself. */
static int library_code(const gpmpi_exchange *exchange)
{
    if (exchange->receives && exchange->receive.status.MPI_ERROR != MPI_SUCCESS)
        return exchange->receive.status.MPI_ERROR;
    return exchange->sends ? exchange->send.code : MPI_SUCCESS;
}

static gpmpi_status open_halves(gpmpi_exchange *exchange)
{
    gpmpi_comm_hold(exchange->comm);
    const gpmpi_status status = exchange->sends ? gpmpi_send_open(&exchange->send) : GPMPI_OK;
    return status == GPMPI_OK && exchange->receives ? gpmpi_receive_open(&exchange->receive)
                                                    : status;
}

static void release(gpmpi_request *request)
{
    gpmpi_exchange *exchange = (gpmpi_exchange *)request;
    if (exchange->sends)
        gpmpi_send_close(&exchange->send);
    if (exchange->receives)
        gpmpi_receive_close(&exchange->receive);
    gpmpi_comm_release(exchange->comm);
    gpmpi_exchange_free(exchange);
}

static bool is_running(const gpmpi_exchange *exchange)
{
    return exchange->sent == GPMPI_PENDING || exchange->received == GPMPI_PENDING;
}

/* The send goes first, so that a receive into the same buffer can wait for it. */
static void start_halves(gpmpi_exchange *exchange)
{
    gpmpi_send *send = &exchange->send;
    gpmpi_receive *receive = &exchange->receive;
    exchange->sent = exchange->received = GPMPI_OK;
    exchange->finished_ns = 0;
    gpmpi_p2p_begin_posts();
    if (exchange->sends && (exchange->sent = gpmpi_send_start(send)) == GPMPI_OK &&
        (send->active || send->message))
        exchange->sent = GPMPI_PENDING;
    if (exchange->receives && (!exchange->sends || exchange->sent == GPMPI_PENDING)) {
        if (exchange->sends && receive->replace && send->message)
            receive->may_write = &send->state->buffer_is_free;
        exchange->received = gpmpi_receive_start(receive);
    }
    gpmpi_p2p_end_posts();
}

static gpmpi_status outcome_of(const gpmpi_exchange *exchange)
{
    return exchange->received != GPMPI_OK ? exchange->received : exchange->sent;
}

/* A launcher that left other ranks' copies to its progress thread would delay them. */
static bool stays_for_jobs(gpmpi_exchange *exchange)
{
    if (!gpmpi_jobs_running())
        return false;
    if (exchange->finished_ns == 0)
        exchange->finished_ns = gpmpi_p2p_now();
    gpmpi_p2p_need(GPMPI_NEEDS_COPY);
    return gpmpi_p2p_now() < exchange->finished_ns + GPMPI_STAY_NS;
}

/* Returns whether both halves are over. `status` is then set. */
static bool advance(gpmpi_exchange *exchange)
{
    gpmpi_p2p_lock_for_test();
    if (exchange->received == GPMPI_PENDING)
        exchange->received = gpmpi_receive_test(&exchange->receive);
    if (exchange->sent == GPMPI_PENDING)
        exchange->sent = gpmpi_send_test(&exchange->send);
    const bool over = !is_running(exchange) && !stays_for_jobs(exchange);
    if (over && exchange->sends)
        gpmpi_send_end(&exchange->send);
    gpmpi_p2p_unlock();
    if (!over)
        return false;
    if (exchange->receives)
        exchange->status = exchange->receive.status;
    else
        exchange->status = (MPI_Status){.MPI_SOURCE = MPI_ANY_SOURCE, .MPI_TAG = MPI_ANY_TAG};
    exchange->status.MPI_ERROR = library_code(exchange);
    return true;
}

/* Calls on host memory alone are not counted. Of two device buffers, the report shows the send's.
 */
static const gpmpi_host_copy *reported_buffer(const gpmpi_exchange *exchange, gpmpi_route *route)
{
    if (exchange->sends && gpmpi_host_copy_on_device(&exchange->send.data)) {
        *route = exchange->send.route;
        return &exchange->send.data;
    }
    *route = exchange->receives ? exchange->receive.route : (gpmpi_route){0};
    return exchange->receives && gpmpi_host_copy_on_device(&exchange->receive.data)
               ? &exchange->receive.data
               : NULL;
}

static bool is_reported(const gpmpi_exchange *exchange)
{
    gpmpi_route route;
    return reported_buffer(exchange, &route) != NULL;
}

static gpmpi_report_row report(const gpmpi_exchange *exchange, const gpmpi_report_call *span)
{
    gpmpi_route route;
    const gpmpi_host_copy *buffer = reported_buffer(exchange, &route);
    if (route.reason == GPMPI_WHY_NONE) /* it failed before its way was known */
        route = (gpmpi_route){route.backend == GPMPI_BACKEND_HOST ? GPMPI_BACKEND_STAGED
                                                                  : route.backend,
                              GPMPI_WHY_POINT_TO_POINT};
    return gpmpi_report_end(span, route, buffer ? buffer->block.bytes : 0);
}

static void wait_until_over(gpmpi_exchange *exchange)
{
    for (gpmpi_wait wait = {0};; gpmpi_wait_pause(&wait)) {
        const bool over = advance(exchange);
        gpmpi_p2p_progress(true);
        if (over)
            return;
    }
}

static int raise_outcome(const gpmpi_p2p_call *call, int code, gpmpi_status status)
{
    return code != MPI_SUCCESS ? code : gpmpi_error_raise(call->comm, call->name, status);
}

/* `start` takes the exchange and its second argument. */
typedef void starter(gpmpi_exchange *exchange, const void *argument);

static int run_blocking(gpmpi_exchange *exchange, const gpmpi_p2p_call *call, starter *start,
                        const void *argument)
{
    const bool reported = is_reported(exchange);
    const gpmpi_report_call span =
        reported ? gpmpi_report_begin(call->kind, call->form) : (gpmpi_report_call){0};
    exchange->sent = open_halves(exchange);
    if (exchange->sent == GPMPI_OK)
        start(exchange, argument);
    wait_until_over(exchange);
    const int code = exchange->status.MPI_ERROR;
    if (exchange->receives && call->status != MPI_STATUS_IGNORE) {
        exchange->status.MPI_ERROR = call->status->MPI_ERROR; /* which MPI leaves as it is */
        *call->status = exchange->status;
    }
    if (reported)
        report(exchange, &span);
    const gpmpi_status status = outcome_of(exchange);
    release(&exchange->request);
    return raise_outcome(call, code, status);
}

/* A message's route is known only at its end, so that is when a request is counted. */
static gpmpi_status test(gpmpi_request *request)
{
    gpmpi_exchange *exchange = (gpmpi_exchange *)request;
    if (!advance(exchange))
        return GPMPI_PENDING;
    if (is_reported(exchange)) {
        gpmpi_report_call span = gpmpi_report_begin(exchange->kind, exchange->form);
        span.unseen = request->freed;
        request->row = report(exchange, &span);
        if (request->row != 0)
            gpmpi_report_add_time(request->row, exchange->start_time, false);
    }
    return outcome_of(exchange);
}

/* The program may know that a receive which it has freed is matched, and then expects the data. */
static gpmpi_status reap(gpmpi_request *request)
{
    const gpmpi_exchange *exchange = (const gpmpi_exchange *)request;
    for (gpmpi_wait wait = {0};; gpmpi_wait_pause(&wait)) {
        const gpmpi_status status = test(request);
        gpmpi_p2p_lock();
        const bool due =
            exchange->received == GPMPI_PENDING && gpmpi_receive_is_due(&exchange->receive);
        gpmpi_p2p_unlock();
        if (!due)
            return status;
        gpmpi_p2p_progress(false);
    }
}

static gpmpi_status restart(gpmpi_request *request)
{
    gpmpi_exchange *exchange = (gpmpi_exchange *)request;
    const uint64_t start_ns = gpmpi_report_clock();
    start_halves(exchange);
    if (start_ns != 0)
        exchange->start_time = gpmpi_report_time_since(start_ns);
    /* If the library has failed, the request completes with its error. */
    return is_running(exchange) ? GPMPI_OK : outcome_of(exchange);
}

/* Another thread may be waiting for the request. The lock keeps that from ending it meanwhile. */
static void cancel(gpmpi_request *request)
{
    gpmpi_exchange *exchange = (gpmpi_exchange *)request;
    gpmpi_p2p_lock();
    if (exchange->receives)
        gpmpi_receive_cancel(&exchange->receive);
    gpmpi_p2p_unlock();
}

/* The library writes a host receive's buffer by itself, unless the message is a placeholder. */
static bool any_placeholder(void)
{
    gpmpi_p2p_lock();
    const bool any =
        atomic_load(&gpmpi_p2p.enabled) &&
        (!gpmpi_match_collect() || gpmpi_match_all_records() > 0 || gpmpi_incoming_pending());
    gpmpi_p2p_unlock();
    return any;
}

static gpmpi_reaping reaping_of(const gpmpi_exchange *exchange)
{
    if (!exchange->receives)
        return GPMPI_REAP_LAZILY;
    return gpmpi_host_copy_on_device(&exchange->receive.data) ? GPMPI_REAP_PROMPTLY
                                                              : GPMPI_REAP_WHEN_DUE;
}

static const gpmpi_request_ops ops = {.start = restart,
                                      .cancel = cancel,
                                      .any_due = any_placeholder,
                                      .test = test,
                                      .progress = gpmpi_p2p_progress,
                                      .reap = reap,
                                      .release = release};

static void set_up_request(gpmpi_exchange *exchange, MPI_Comm comm)
{
    gpmpi_request *request = &exchange->request;
    request->ops = &ops;
    request->comm = comm;
    request->persistent = exchange->form == GPMPI_PERSISTENT;
    request->result = &exchange->status;
    request->reaping = reaping_of(exchange);
    request->cancelled_at_end = request->reaping == GPMPI_REAP_WHEN_DUE;
    /* After MPI_Buffer_detach or a flush, the program may write the buffer of a buffered send. The
     * library's call waits only for the placeholder. */
    request->completed_by_free = exchange->sends && exchange->send.mode == GPMPI_SEND_BUFFERED;
}

/* The handle comes first, since a message that has started cannot be taken back. If one half has
 * started and the other has failed, the request completes with the failure. */
static int run_with_request(gpmpi_exchange *exchange, const gpmpi_p2p_call *call, starter *start,
                            const void *argument)
{
    const uint64_t start_ns = gpmpi_report_clock();
    MPI_Request handle = *call->request = MPI_REQUEST_NULL;
    set_up_request(exchange, call->comm);
    gpmpi_status status = open_halves(exchange);
    if (status == GPMPI_OK && library_code(exchange) == MPI_SUCCESS)
        status = gpmpi_request_own(&exchange->request, &handle);
    if (handle != MPI_REQUEST_NULL && call->form == GPMPI_NONBLOCKING)
        start(exchange, argument);
    if (start_ns != 0)
        exchange->start_time = gpmpi_report_time_since(start_ns);
    if (handle != MPI_REQUEST_NULL && (call->form == GPMPI_PERSISTENT || is_running(exchange))) {
        *call->request = handle;
        return MPI_SUCCESS;
    }
    const int code = library_code(exchange);
    if (status == GPMPI_OK)
        status = outcome_of(exchange);
    if (handle != MPI_REQUEST_NULL)
        gpmpi_request_discard(&exchange->request);
    else
        release(&exchange->request);
    return raise_outcome(call, code, status);
}

static int run(gpmpi_exchange *described, const gpmpi_p2p_call *call, starter *start,
               const void *argument)
{
    return (call->form == GPMPI_BLOCKING ? run_blocking(described, call, start, argument)
                                         : run_with_request(described, call, start, argument));
}

static void start_unmatched(gpmpi_exchange *exchange, const void *unused)
{
    (void)unused;
    start_halves(exchange);
}

int gpmpi_exchange_run(gpmpi_exchange *described, const gpmpi_p2p_call *call)
{
    return run(described, call, start_unmatched, NULL);
}

typedef struct placeholder {
    gpmpi_record *record;
    const MPI_Status *status;
} placeholder;

static void start_matched(gpmpi_exchange *exchange, const void *argument)
{
    const placeholder *matched = argument;
    gpmpi_p2p_begin_posts();
    gpmpi_receive_start_matched(&exchange->receive, matched->record, matched->status);
    gpmpi_p2p_end_posts();
    exchange->received = GPMPI_PENDING;
}

int gpmpi_exchange_run_matched(const gpmpi_p2p_call *call, gpmpi_comm *comm, gpmpi_record *record,
                               const MPI_Status *status)
{
    gpmpi_exchange *exchange = gpmpi_exchange_allocate();
    if (!exchange)
        return gpmpi_error_raise(call->comm, call->name, GPMPI_ERR_MEMORY);
    clear(exchange, call, comm);
    exchange->sends = false;
    exchange->receive.failure = gpmpi_receive_describe(&exchange->receive, call, comm);
    return run(exchange, call, start_matched, &(const placeholder){record, status});
}

bool gpmpi_exchange_take_over(MPI_Request handle, const gpmpi_p2p_side *side, gpmpi_comm *comm,
                              MPI_Request posted, const MPI_Status *status)
{
    const gpmpi_p2p_call call = {
        .kind = GPMPI_RECV, .form = GPMPI_NONBLOCKING, .recv = *side, .comm = comm->handle};
    gpmpi_exchange *exchange = gpmpi_exchange_allocate();
    if (!exchange)
        return false;
    clear(exchange, &call, comm);
    gpmpi_receive_describe_host(&exchange->receive, &call, comm);
    (void)open_halves(exchange); /* for such a buffer it takes nothing that could fail */
    if (!gpmpi_receive_start_posted(&exchange->receive, posted, status)) {
        release(&exchange->request);
        return false;
    }
    exchange->received = GPMPI_PENDING;
    set_up_request(exchange, call.comm);
    gpmpi_request_own_handle(&exchange->request, handle);
    return true;
}
