#include "p2p/send.h"

#include "p2p/describe.h"
#include "p2p/library.h"
#include "p2p/pair.h"
#include "runtime/comm_id.h"
#include "runtime/real.h"
#include "runtime/wait.h"
#include "select/select.h"
#include "util/log.h"
#include "util/prefetch.h"

gpmpi_status gpmpi_send_describe(gpmpi_send *send, const gpmpi_p2p_call *call,
                                 const gpmpi_comm *comm)
{
    const gpmpi_p2p_side *side = &call->send;
    send->side = *side;
    send->mode = call->mode;
    send->handle = call->comm;
    send->comm = comm;
    send->receiver = gpmpi_comm_host_rank(comm, side->peer);
    send->persistent = call->form == GPMPI_PERSISTENT;
    send->replace = call->replace;
    send->type_reference = MPI_DATATYPE_NULL;
    send->empty = send->full = MPI_REQUEST_NULL;
    if (side->tag < 0 || side->tag > gpmpi_p2p.tag_limit)
        return GPMPI_ERR_INVALID;
    return gpmpi_p2p_describe(&send->data, call, side, comm);
}

static bool is_empty(const gpmpi_send *send)
{
    return send->side.count == 0 || (send->data.block.layout && send->data.block.bytes == 0);
}

static gpmpi_reason find_obstacle(const gpmpi_send *send)
{
    if (send->receiver < 0)
        return GPMPI_WHY_POINT_TO_POINT;
    if (!send->data.block.layout) /* past gpmpi's limits, but the library takes device memory */
        return GPMPI_WHY_IRREGULAR;
    return gpmpi_pair_obstacle(send->comm, (uint32_t)send->receiver, send->side.tag);
}

static void select_route(gpmpi_send *send, gpmpi_reason obstacle)
{
    gpmpi_host_copy *data = &send->data;
    const bool needs_copy = data->obstacle == GPMPI_WHY_NONE && send->replace;
    send->route = gpmpi_select_message(&send->comm->policy, data->block.bytes, obstacle,
                                       needs_copy ? GPMPI_WHY_MPI_LIMIT : data->obstacle);
    data->staged = send->route.backend == GPMPI_BACKEND_STAGED;
}

/* A receiver that has only just started CUDA begins to listen in its next call. One that never
 * starts CUDA is waited for only once. */
static void await_listener(gpmpi_send *send)
{
    const uint64_t patience = gpmpi_select_listener_patience(send->data.block.bytes);
    if (patience == 0 || atomic_exchange(&gpmpi_messages.peers[send->receiver].waited_for, true))
        return;
    for (gpmpi_wait wait = {0}; send->route.reason == GPMPI_WHY_NO_GPU && wait.waited_ns < patience;
         gpmpi_wait_pause(&wait))
        select_route(send, find_obstacle(send));
}

bool gpmpi_send_select(gpmpi_send *send, bool may_wait)
{
    select_route(send, find_obstacle(send));
    if (may_wait && send->route.reason == GPMPI_WHY_NO_GPU)
        await_listener(send);
    return send->route.backend == GPMPI_BACKEND_DIRECT;
}

/* Whether the send must be able to complete before any receive is posted. */
static bool is_eager(const gpmpi_send *send)
{
    return send->mode == GPMPI_SEND_BUFFERED ||
           (send->mode != GPMPI_SEND_SYNCHRONOUS && send->data.block.bytes <= GPMPI_EAGER_BYTES);
}

/* A synchronous placeholder tells its sender when a receive has matched. */
static int make_empty_request(gpmpi_send *send)
{
    const gpmpi_p2p_side empty = {NULL, 0, MPI_BYTE, send->side.peer, send->side.tag};
    gpmpi_send_mode mode = is_eager(send) ? GPMPI_SEND_STANDARD : GPMPI_SEND_SYNCHRONOUS;
    if (send->mode == GPMPI_SEND_BUFFERED)
        mode = GPMPI_SEND_BUFFERED;
    return gpmpi_library_send(&empty, mode, send->persistent, send->handle, &send->empty);
}

/* A receive is about to overwrite the buffer, so the library gets a packed copy. */
static gpmpi_status copy_irregular(gpmpi_send *send)
{
    send->irregular = gpmpi_irregular_create(&send->side);
    gpmpi_status status =
        send->irregular ? gpmpi_irregular_reserve(send->irregular, UINT64_MAX) : GPMPI_ERR_MEMORY;
    if (status == GPMPI_OK)
        status = gpmpi_wait_application(send->data.block.memory.gpu);
    if (status != GPMPI_OK)
        return status;
    send->side = gpmpi_irregular_packed_side(send->irregular);
    return gpmpi_irregular_pack(send->irregular);
}

static gpmpi_status open_data(gpmpi_send *send)
{
    if (send->replace && gpmpi_irregular_is(&send->data.block))
        return copy_irregular(send);
    send->data.forced = send->replace && send->side.peer != MPI_PROC_NULL;
    const gpmpi_status status =
        gpmpi_host_copy_open(&send->data, false, &send->side.buffer, &send->side.type);
    if (status == GPMPI_OK && !send->data.copy.data)
        send->type_reference = gpmpi_library_type_reference(&send->side);
    return status;
}

/* The program may free the communicator or the datatype of a persistent request, so the library's
 * requests for both routes are made now. */
gpmpi_status gpmpi_send_open(gpmpi_send *send)
{
    gpmpi_layout_hold(send->data.block.layout);
    send->opened = true;
    if (!send->persistent)
        return GPMPI_OK;
    send->code = make_empty_request(send);
    if (send->code != MPI_SUCCESS || is_empty(send))
        return GPMPI_OK;
    const gpmpi_status status = open_data(send);
    if (status == GPMPI_OK)
        send->code = gpmpi_library_send(&send->side, send->mode, true, send->handle, &send->full);
    return status;
}

/* `message` has its record, if it has one. */
static void send_empty(gpmpi_send *send, gpmpi_outgoing *message)
{
    send->code = send->persistent ? GPMPI_REAL(Start)(&send->empty) : make_empty_request(send);
    send->active = send->code == MPI_SUCCESS ? &send->empty : NULL;
    if (message && !send->active)
        gpmpi_outgoing_refused(message);
}

static gpmpi_envelope envelope_of(const gpmpi_send *send)
{
    return (gpmpi_envelope){send->comm->id, (int32_t)send->comm->rank, send->side.tag,
                            (uint32_t)send->receiver};
}

/* Here and in start_direct, the lock keeps records in the order of their empty messages. */
static gpmpi_status start_empty(gpmpi_send *send)
{
    const gpmpi_envelope envelope = envelope_of(send);
    gpmpi_p2p_lock();
    const bool counted = gpmpi_pair_count_sent(envelope.receiver);
    gpmpi_outgoing *logged = counted ? NULL : gpmpi_outgoing_log_empty(&envelope);
    const bool ready = counted || logged;
    if (ready)
        send_empty(send, logged);
    if (counted && send->code != MPI_SUCCESS)
        gpmpi_pair_uncount_sent(envelope.receiver);
    gpmpi_p2p_unlock();
    return ready ? GPMPI_OK : GPMPI_ERR_MEMORY;
}

/* Without memory for a record it leaves `message` NULL, and the send can still be staged. */
static gpmpi_status start_direct(gpmpi_send *send)
{
    const gpmpi_block *block = &send->data.block;
    gpmpi_outgoing_setup setup = {
        .envelope = envelope_of(send),
        .block = block,
        .exports = gpmpi_select_message_exports(send->route, block->bytes, send->persistent),
        .reason = send->route.reason,
        .must_copy = send->replace};
    send->untaken_since_ns = send->check_ns = 0;
    gpmpi_prefetch_for_writing(&gpmpi_mailbox_of(setup.envelope.receiver)->inbox);
    gpmpi_p2p_lock();
    gpmpi_p2p_watch();
    const gpmpi_status status = gpmpi_p2p_arrive(block->memory.gpu, false, &setup.mark);
    send->message = status == GPMPI_OK ? gpmpi_outgoing_start(&setup) : NULL;
    if (send->message) {
        send_empty(send, send->message);
        send->state = gpmpi_outgoing_state_of(send->message);
    } else {
        gpmpi_mark_drop(&setup.mark);
    }
    gpmpi_p2p_unlock();
    return status;
}

static gpmpi_status start_in_library(gpmpi_send *send)
{
    gpmpi_status status = send->persistent ? GPMPI_OK : open_data(send);
    if (status == GPMPI_OK)
        status = gpmpi_host_copy_load(&send->data);
    if (status != GPMPI_OK)
        return status;
    send->code = send->persistent ? GPMPI_REAL(Start)(&send->full)
                                  : gpmpi_library_send(&send->side, send->mode, false, send->handle,
                                                       &send->full);
    send->active = send->code == MPI_SUCCESS ? &send->full : NULL;
    return GPMPI_OK;
}

gpmpi_status gpmpi_send_start(gpmpi_send *send)
{
    send->code = MPI_SUCCESS;
    if (send->receiver >= 0 && is_empty(send))
        return start_empty(send);
    if (send->persistent) { /* the memory at its address may be another allocation by now */
        const gpmpi_status status =
            send->data.block.layout ? gpmpi_block_classify(&send->data.block, NULL) : GPMPI_OK;
        if (status != GPMPI_OK)
            return status;
        (void)gpmpi_send_select(send, false);
    }
    if (gpmpi_host_copy_on_device(&send->data) && send->route.backend == GPMPI_BACKEND_DIRECT) {
        const gpmpi_status status = start_direct(send);
        if (status != GPMPI_OK || send->message)
            return status;
        select_route(send, GPMPI_WHY_NO_RESOURCES);
    }
    return start_in_library(send);
}

static void test_in_library(gpmpi_send *send)
{
    int complete = 0;
    send->code = GPMPI_REAL(Test)(send->active, &complete, MPI_STATUS_IGNORE);
    if (complete || send->code != MPI_SUCCESS)
        send->active = NULL;
}

/* The receiver has not taken the data. The send must not depend on it for long if it is eager, or
 * if its receive has been matched, for the receiver may be busy until the send has completed. */
static gpmpi_need await_receiver(gpmpi_send *send)
{
    const uint64_t now = gpmpi_p2p_now();
    const bool eager = is_eager(send);
    if (!eager && send->active)
        return GPMPI_NEEDS_RECEIVER;
    if (send->untaken_since_ns == 0)
        send->untaken_since_ns = now;
    const uint64_t waited = now - send->untaken_since_ns;
    if (eager) {
        const bool lags = gpmpi_messages.peers[send->receiver].buffered > 0;
        if (gpmpi_p2p_should_buffer() && (lags || waited >= GPMPI_EAGER_PATIENCE_NS))
            gpmpi_outgoing_buffer(send->message);
        return GPMPI_NEEDS_BUFFER;
    }
    if (waited < GPMPI_ANNOUNCE_NS)
        return GPMPI_NEEDS_RECEIVER;
    const bool bound = gpmpi_outgoing_announce_match(send->message);
    if (waited >= gpmpi_select_matched_patience(send->data.block.bytes, bound))
        gpmpi_outgoing_buffer(send->message);
    return GPMPI_NEEDS_RECEIVER;
}

static void check_receiver(gpmpi_send *send)
{
    if (!gpmpi_p2p_time_to_check(&send->check_ns) || gpmpi_arena_alive((uint32_t)send->receiver))
        return;
    if (gpmpi_outgoing_abandon(send->message, GPMPI_ERR_PEER))
        GPMPI_ERROR("rank %d has died before it received a message", send->side.peer);
}

static gpmpi_status test_direct(gpmpi_send *send)
{
    gpmpi_outgoing_advance(send->message);
    if (send->code != MPI_SUCCESS)
        (void)gpmpi_outgoing_abandon(send->message, GPMPI_ERR_MPI);
    if (send->state->status == GPMPI_PENDING) {
        const gpmpi_need need = gpmpi_outgoing_need(send->message);
        gpmpi_p2p_need(need == GPMPI_NEEDS_BUFFER ? await_receiver(send) : need);
        check_receiver(send);
        return GPMPI_PENDING;
    }
    if (send->state->status == GPMPI_ERR_PEER && send->active) { /* it will never be matched */
        GPMPI_REAL(Request_free)(send->active);
        send->active = NULL;
    }
    send->route.reason = send->state->reason;
    return send->state->status;
}

gpmpi_status gpmpi_send_test(gpmpi_send *send)
{
    if (send->active)
        test_in_library(send);
    const gpmpi_status status = send->message ? test_direct(send) : GPMPI_OK;
    if (status == GPMPI_PENDING || !send->active)
        return status;
    gpmpi_p2p_need(GPMPI_NEEDS_RECEIVER);
    return GPMPI_PENDING;
}

void gpmpi_send_end(gpmpi_send *send)
{
    if (send->message)
        gpmpi_outgoing_release(send->message);
    send->message = NULL;
}

void gpmpi_send_close(gpmpi_send *send)
{
    if (!send->opened)
        return;
    if (send->empty != MPI_REQUEST_NULL)
        GPMPI_REAL(Request_free)(&send->empty);
    if (send->full != MPI_REQUEST_NULL)
        GPMPI_REAL(Request_free)(&send->full);
    gpmpi_host_copy_close(&send->data);
    gpmpi_library_free_type_reference(send->type_reference);
    gpmpi_irregular_destroy(send->irregular);
    gpmpi_layout_release(send->data.block.layout);
}
