#include "p2p/receive.h"

#include "p2p/describe.h"
#include "p2p/library.h"
#include "p2p/pair.h"
#include "runtime/comm_id.h"
#include "runtime/runtime.h"
#include "runtime/wait.h"
#include "select/select.h"

#define PROGRESS_BUDGET 16 /* receives that one call of gpmpi_receive_progress looks at */

static uint64_t watched_receives;

static void note_call(gpmpi_receive *receive, const gpmpi_p2p_call *call, const gpmpi_comm *comm)
{
    receive->side = call->recv;
    receive->handle = call->comm;
    receive->comm = comm;
    receive->form = call->form;
    receive->replace = call->replace;
    receive->type_reference = MPI_DATATYPE_NULL;
    receive->request = MPI_REQUEST_NULL;
}

gpmpi_status gpmpi_receive_describe(gpmpi_receive *receive, const gpmpi_p2p_call *call,
                                    const gpmpi_comm *comm)
{
    note_call(receive, call, comm);
    return gpmpi_p2p_describe(&receive->data, call, &call->recv, comm);
}

void gpmpi_receive_describe_host(gpmpi_receive *receive, const gpmpi_p2p_call *call,
                                 const gpmpi_comm *comm)
{
    const gpmpi_p2p_side *side = &call->recv;
    note_call(receive, call, comm);
    (void)gpmpi_block_describe(&receive->data.block, gpmpi_address(side->buffer), side->count,
                               side->type);
}

static gpmpi_route select_route(const gpmpi_receive *receive, uint64_t bytes, gpmpi_reason obstacle)
{
    const gpmpi_host_copy *data = &receive->data;
    const gpmpi_route route =
        gpmpi_select_message(&receive->comm->policy, bytes, obstacle, data->obstacle);
    return route.backend == GPMPI_BACKEND_NATIVE && data->copy.data
               ? (gpmpi_route){GPMPI_BACKEND_STAGED, obstacle}
               : route;
}

/* Whether the library gets the device buffer, unless something else is still using it. */
static bool is_native(const gpmpi_receive *receive)
{
    return receive->data.obstacle == GPMPI_WHY_NONE && !receive->replace &&
           receive->form != GPMPI_PERSISTENT &&
           select_route(receive, receive->data.block.bytes, GPMPI_WHY_POINT_TO_POINT).backend ==
               GPMPI_BACKEND_NATIVE;
}

/* A CUDA-aware library may write a device buffer at any time, so it gets one only if nothing else
 * can still be using it. */
static gpmpi_status open_data(gpmpi_receive *receive)
{
    receive->data.staged = receive->mark.queue || !is_native(receive);
    const gpmpi_status status =
        gpmpi_host_copy_open(&receive->data, true, &receive->side.buffer, &receive->side.type);
    if (status == GPMPI_OK && !receive->data.copy.data)
        receive->type_reference = gpmpi_library_type_reference(&receive->side);
    return status;
}

gpmpi_status gpmpi_receive_open(gpmpi_receive *receive)
{
    gpmpi_layout_hold(receive->data.block.layout);
    receive->opened = true;
    if (gpmpi_irregular_is(&receive->data.block) && receive->failure == GPMPI_OK &&
        !(receive->irregular = gpmpi_irregular_create(&receive->side)))
        return GPMPI_ERR_MEMORY;
    if (receive->form != GPMPI_PERSISTENT)
        return GPMPI_OK;
    const gpmpi_status status = open_data(receive);
    if (status == GPMPI_OK)
        receive->status.MPI_ERROR =
            gpmpi_library_post_receive(&receive->side, true, receive->handle, &receive->request);
    return status;
}

void gpmpi_receive_close(gpmpi_receive *receive)
{
    if (!receive->opened)
        return;
    if (receive->request != MPI_REQUEST_NULL)
        GPMPI_REAL(Request_free)(&receive->request);
    gpmpi_host_copy_close(&receive->data);
    gpmpi_library_free_type_reference(receive->type_reference);
    gpmpi_irregular_destroy(receive->irregular);
    gpmpi_layout_release(receive->data.block.layout);
}

static void unlist(gpmpi_receive *receive)
{
    gpmpi_match_remove(&receive->posted);
    watched_receives -= receive->watched;
    gpmpi_messages.device_receives -= receive->watched && receive->data.block.memory.gpu;
    receive->watched = false;
}

static void note_library_result(gpmpi_receive *receive, int code)
{
    unlist(receive);
    receive->status.MPI_ERROR = code;
    receive->stage = GPMPI_RECEIVE_ARRIVED;
}

static void post_in_library(gpmpi_receive *receive)
{
    const int code =
        receive->form == GPMPI_PERSISTENT
            ? GPMPI_REAL(Start)(&receive->request)
            : gpmpi_library_post_receive(&receive->side, false, receive->handle, &receive->request);
    receive->stage = GPMPI_RECEIVE_POSTED;
    receive->active = code == MPI_SUCCESS;
    if (!receive->active)
        note_library_result(receive, code);
}

/* Returns false if there is no memory. */
static bool add_to_lists(gpmpi_receive *receive)
{
    const gpmpi_p2p_side *side = &receive->side;
    return !gpmpi_comm_may_be_on_host(receive->comm, side->peer) ||
           gpmpi_match_post(&receive->posted,
                            (gpmpi_match_key){receive->comm->id, side->peer, side->tag});
}

/* The lock keeps the order in the lists equal to the library's. */
static gpmpi_status post(gpmpi_receive *receive)
{
    const gpmpi_block *block = &receive->data.block;
    const bool blocking = receive->form == GPMPI_BLOCKING;
    if (!blocking && !add_to_lists(receive))
        return GPMPI_ERR_MEMORY;
    receive->watched = (block->memory.gpu || block->bytes >= GPMPI_WATCHED_HOST_BYTES) &&
                       atomic_load_explicit(&gpmpi_p2p.tracking, memory_order_relaxed) &&
                       gpmpi_comm_may_be_on_host(receive->comm, receive->side.peer);
    if (receive->watched) {
        watched_receives++;
        gpmpi_messages.device_receives += block->memory.gpu != NULL;
        gpmpi_p2p_watch();
    }
    if (!blocking)
        post_in_library(receive);
    return GPMPI_OK;
}

/* The caller holds the lock. */
static gpmpi_status prepare(gpmpi_receive *receive)
{
    gpmpi_block *block = &receive->data.block;
    receive->status.MPI_ERROR = MPI_SUCCESS;
    receive->stage = GPMPI_RECEIVE_PROBING;
    receive->failure = GPMPI_OK;
    receive->cancelled = false;
    receive->check_ns = 0;
    /* The memory at a persistent request's address may be another allocation by now. */
    gpmpi_status status = receive->form == GPMPI_PERSISTENT && receive->data.copy.data
                              ? gpmpi_block_classify(block, NULL)
                              : GPMPI_OK;
    if (status == GPMPI_OK && block->memory.gpu)
        status = gpmpi_p2p_arrive(block->memory.gpu, is_native(receive), &receive->mark);
    if (receive->mark.queue)
        gpmpi_p2p_watch();
    return status;
}

gpmpi_status gpmpi_receive_start(gpmpi_receive *receive)
{
    /* A datatype past the limits gets no host copy, so the library may write the buffer at once. */
    gpmpi_status status =
        receive->irregular ? gpmpi_wait_application(receive->data.block.memory.gpu) : GPMPI_OK;
    gpmpi_p2p_lock();
    if (status == GPMPI_OK)
        status = prepare(receive);
    if (status == GPMPI_OK && receive->form == GPMPI_NONBLOCKING)
        status = open_data(receive);
    if (status == GPMPI_OK)
        status = post(receive);
    if (status == GPMPI_OK && receive->status.MPI_ERROR == MPI_SUCCESS)
        status = GPMPI_PENDING;
    else
        gpmpi_mark_drop(&receive->mark);
    gpmpi_p2p_unlock();
    return status;
}

/* `record` is NULL if the message really is empty. */
static void bind(gpmpi_receive *receive, gpmpi_record *record)
{
    static const gpmpi_block nothing;
    const gpmpi_block *block = &receive->data.block;
    unlist(receive);
    receive->stage = GPMPI_RECEIVE_ARRIVED;
    if (!record)
        return;
    if (receive->irregular && receive->failure == GPMPI_OK) {
        receive->failure = gpmpi_irregular_reserve(receive->irregular, record->bytes);
        block = &receive->irregular->packed;
    }
    receive->stage = GPMPI_RECEIVE_DIRECT;
    receive->sent_bytes = record->bytes;
    receive->incoming.block = block->layout && receive->failure == GPMPI_OK ? block : &nothing;
    receive->incoming.mark = &receive->mark;
    receive->incoming.may_write = receive->may_write;
    receive->incoming.exports =
        gpmpi_select_message_exports(select_route(receive, record->bytes, GPMPI_WHY_NONE),
                                     record->bytes, receive->form == GPMPI_PERSISTENT);
    gpmpi_incoming_start(&receive->incoming, record);
}

static void bind_and_watch(gpmpi_receive *receive, gpmpi_record *record)
{
    if (record) {
        (void)gpmpi_p2p_now();
        gpmpi_p2p_watch();
    }
    bind(receive, record);
}

/* Even after a failure the record must be taken, or its sender would wait for ever. */
void gpmpi_receive_start_matched(gpmpi_receive *receive, gpmpi_record *record,
                                 const MPI_Status *status)
{
    const gpmpi_status failure = receive->failure;
    gpmpi_p2p_lock();
    receive->failure = failure == GPMPI_OK ? prepare(receive) : failure;
    receive->status = *status;
    receive->status.MPI_ERROR = MPI_SUCCESS;
    bind_and_watch(receive, record);
    gpmpi_p2p_unlock();
}

static gpmpi_match_key key_of(const gpmpi_comm *comm, const MPI_Status *status)
{
    return (gpmpi_match_key){comm->id, status->MPI_SOURCE, status->MPI_TAG};
}

gpmpi_record *gpmpi_receive_claim(const gpmpi_comm *comm, const MPI_Status *status)
{
    gpmpi_record *record = gpmpi_match_take(key_of(comm, status));
    if (record && record->bytes > 0)
        return record;
    if (record)
        gpmpi_record_set_done(record);
    else
        gpmpi_pair_count_received((uint32_t)gpmpi_comm_host_rank(comm, status->MPI_SOURCE));
    return NULL;
}

/* The library has completed the request of a posted receive, and `status` has the result. */
static void note_completion(gpmpi_receive *receive)
{
    const int code = receive->status.MPI_ERROR;
    if (code == MPI_SUCCESS && receive->posted.entry &&
        gpmpi_p2p_request_may_have_placeholder(receive->comm, &receive->status))
        receive->stage = GPMPI_RECEIVE_EMPTY;
    else
        note_library_result(receive, code);
}

bool gpmpi_receive_start_posted(gpmpi_receive *receive, MPI_Request request,
                                const MPI_Status *status)
{
    gpmpi_p2p_lock();
    const bool listed = add_to_lists(receive);
    if (listed) {
        receive->request = request;
        receive->stage = GPMPI_RECEIVE_POSTED;
        receive->active = !status;
    }
    if (listed && status) {
        receive->status = *status;
        note_completion(receive);
    }
    gpmpi_p2p_unlock();
    return listed;
}

static void test_in_library(gpmpi_receive *receive)
{
    int complete = 0;
    receive->active = false; /* the library may call an error handler, which may call MPI */
    const int code = GPMPI_REAL(Test)(&receive->request, &complete, &receive->status);
    receive->active = !complete && code == MPI_SUCCESS;
    receive->status.MPI_ERROR = code;
    if (!receive->active && receive->stage == GPMPI_RECEIVE_POSTED)
        note_completion(receive);
}

static bool resolve(gpmpi_receive *receive);

/* If the key has several records, the receives posted before `own` that could have matched one must
 * take theirs first. All of them have matched something, or `own`'s message would have gone to
 * them. One that is not complete yet makes `own` wait. */
static bool settle_before(gpmpi_match_key key, const gpmpi_receive *own)
{
    if (!gpmpi_match_collect())
        return false;
    while (gpmpi_match_records(key) > 1) {
        gpmpi_receive *earliest = (gpmpi_receive *)gpmpi_match_earliest(key);
        if (!earliest || earliest == own)
            break;
        if (!resolve(earliest))
            return false;
    }
    return true;
}

bool gpmpi_receive_settle(gpmpi_match_key key)
{
    return settle_before(key, NULL);
}

/* Returns whether the receive now knows its message. */
static bool resolve(gpmpi_receive *receive)
{
    if (receive->active)
        test_in_library(receive);
    if (receive->stage == GPMPI_RECEIVE_EMPTY &&
        settle_before(key_of(receive->comm, &receive->status), receive))
        bind_and_watch(receive, gpmpi_receive_claim(receive->comm, &receive->status));
    return receive->stage > GPMPI_RECEIVE_EMPTY;
}

void gpmpi_receive_progress(void)
{
    const uint32_t posted = atomic_load_explicit(&gpmpi_match_posted, memory_order_relaxed);
    if (posted > 0)
        (void)gpmpi_match_collect();
    for (uint64_t left = gpmpi_min(posted, PROGRESS_BUDGET);
         left > 0 && gpmpi_match_all_records() > 0; left--) {
        gpmpi_receive *receive = (gpmpi_receive *)gpmpi_match_next_posted();
        if (!receive)
            return;
        if (!receive->tested)
            (void)resolve(receive);
        receive->tested = false;
    }
}

static void bind_posted(gpmpi_posted *posted, gpmpi_record *record)
{
    const bool is_empty = record->bytes == 0;
    if (is_empty)
        gpmpi_record_set_done(record);
    bind((gpmpi_receive *)posted, is_empty ? NULL : record);
}

void gpmpi_receive_deduce(void)
{
    static uint64_t seen;
    const uint64_t matches =
        atomic_load_explicit(&gpmpi_messages.mailbox->matches, memory_order_acquire);
    if (matches == seen || !gpmpi_match_collect())
        return;
    seen = matches;
    gpmpi_match_deduce(bind_posted);
}

bool gpmpi_receive_any_watched(void)
{
    return watched_receives > 0;
}

static void receive_probed_data(gpmpi_receive *receive)
{
    MPI_Count bytes = 0;
    PMPI_Get_elements_x(&receive->status, MPI_BYTE, &bytes);
    if (receive->side.peer != MPI_PROC_NULL) {
        receive->side.peer = receive->status.MPI_SOURCE;
        receive->side.tag = receive->status.MPI_TAG;
    }
    receive->failure = open_data(receive);
    if (receive->failure != GPMPI_OK)
        note_library_result(receive, MPI_SUCCESS);
    else if ((uint64_t)bytes <= receive->data.block.bytes && bytes > (MPI_Count)GPMPI_KIB)
        post_in_library(receive); /* it may take long, and other threads need the lock */
    else
        note_library_result(
            receive, gpmpi_library_receive(&receive->side, receive->handle, &receive->status));
}

/* Whether another thread could take a message between this thread's probe and its receive. Only
 * tracked receives hold the lock. */
static bool may_lose(const gpmpi_receive *receive, const MPI_Status *probed)
{
    return !gpmpi_runtime_is_serial() && probed->MPI_SOURCE != MPI_PROC_NULL &&
           (gpmpi_comm_host_rank(receive->comm, probed->MPI_SOURCE) < 0 ||
            gpmpi_pair_has_untracked(gpmpi_messages.mailbox, receive->comm, probed->MPI_TAG));
}

static void stop_probing(gpmpi_receive *receive)
{
    receive->failure = open_data(receive);
    if (receive->failure == GPMPI_OK && !add_to_lists(receive))
        receive->failure = GPMPI_ERR_MEMORY;
    if (receive->failure == GPMPI_OK)
        post_in_library(receive);
    else
        note_library_result(receive, MPI_SUCCESS);
}

static void probe(gpmpi_receive *receive)
{
    const gpmpi_p2p_side *side = &receive->side;
    MPI_Status *status = &receive->status;
    gpmpi_probe_result result;
    int code = gpmpi_library_probe(side->peer, side->tag, receive->handle, &result, status);
    if (result == GPMPI_PROBE_FAILED) {
        PMPI_Status_set_elements_x(status, MPI_BYTE, 0);
        note_library_result(receive, code);
    }
    if (result != GPMPI_PROBE_FOUND)
        return;
    if (may_lose(receive, status)) {
        stop_probing(receive);
    } else if (!gpmpi_p2p_may_be_placeholder(receive->comm, status)) {
        receive_probed_data(receive);
    } else if (gpmpi_receive_settle(key_of(receive->comm, status))) {
        code = GPMPI_REAL(Recv)(NULL, 0, MPI_BYTE, status->MPI_SOURCE, status->MPI_TAG,
                                receive->handle, status);
        note_library_result(receive, code);
        if (code == MPI_SUCCESS)
            bind_and_watch(receive, gpmpi_receive_claim(receive->comm, status));
    }
}

static gpmpi_status test_direct(gpmpi_receive *receive)
{
    gpmpi_incoming *incoming = &receive->incoming;
    if (gpmpi_incoming_test(incoming) == GPMPI_PENDING) {
        gpmpi_p2p_need(gpmpi_incoming_need(incoming));
        if (gpmpi_p2p_time_to_check(&receive->check_ns))
            gpmpi_incoming_check_peers(incoming);
        return GPMPI_PENDING;
    }
    if (receive->active) /* the progress thread has been quicker than the library */
        return GPMPI_PENDING;
    if (receive->irregular && incoming->status == GPMPI_OK && receive->failure == GPMPI_OK)
        receive->failure = gpmpi_irregular_unpack(receive->irregular);
    PMPI_Status_set_elements_x(&receive->status, MPI_BYTE, (MPI_Count)incoming->bytes);
    receive->route = (gpmpi_route){GPMPI_BACKEND_DIRECT, incoming->reason};
    if (incoming->status != GPMPI_OK || receive->failure != GPMPI_OK)
        return incoming->status != GPMPI_OK ? incoming->status : receive->failure;
    return incoming->bytes < receive->sent_bytes ? GPMPI_ERR_TRUNCATE : GPMPI_OK;
}

static gpmpi_status start_delivery(gpmpi_receive *receive)
{
    const uint64_t bytes = gpmpi_host_copy_received(&receive->data, &receive->status);
    if (bytes > 0 && receive->may_write && !*receive->may_write)
        return GPMPI_PENDING;
    const gpmpi_status status = bytes > 0 ? gpmpi_mark_test(&receive->mark) : GPMPI_OK;
    if (status == GPMPI_PENDING)
        return status;
    const bool on_host = gpmpi_comm_host_rank(receive->comm, receive->status.MPI_SOURCE) >= 0;
    receive->route =
        select_route(receive, bytes, on_host ? GPMPI_WHY_HOST_PEER : GPMPI_WHY_POINT_TO_POINT);
    receive->stage = GPMPI_RECEIVE_DELIVERING;
    receive->failure = status;
    gpmpi_host_copy_arrived(&receive->data, status == GPMPI_OK ? bytes : 0);
    return status;
}

static gpmpi_status deliver(gpmpi_receive *receive)
{
    gpmpi_status status = receive->failure;
    if (status != GPMPI_OK ||
        !(gpmpi_host_copy_on_device(&receive->data) || receive->data.copy.data))
        return status;
    if (receive->stage == GPMPI_RECEIVE_ARRIVED)
        status = start_delivery(receive);
    return status == GPMPI_OK ? gpmpi_host_copy_test(&receive->data) : status;
}

gpmpi_status gpmpi_receive_test(gpmpi_receive *receive)
{
    if (receive->stage == GPMPI_RECEIVE_PROBING)
        probe(receive);
    else
        (void)resolve(receive);
    receive->tested = true;
    gpmpi_status status = GPMPI_PENDING;
    if (receive->stage == GPMPI_RECEIVE_DIRECT)
        status = test_direct(receive);
    else if (receive->stage > GPMPI_RECEIVE_DIRECT && !receive->active)
        status = deliver(receive);
    if (status != GPMPI_PENDING)
        gpmpi_mark_drop(&receive->mark);
    else if (receive->stage != GPMPI_RECEIVE_DIRECT)
        gpmpi_p2p_need(GPMPI_NEEDS_SENDER);
    return status;
}

void gpmpi_receive_cancel(gpmpi_receive *receive)
{
    if (receive->active && !receive->cancelled)
        GPMPI_REAL(Cancel)(&receive->request);
    receive->cancelled = true;
}
