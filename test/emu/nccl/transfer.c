/* What NCCL's kernel does: a batch's collectives one after another, then its sends and receives
 * all at once. Nothing is buffered, so each holds its stream until its peers have come. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "comm.h"

#define REDUCE_BYTES (UINT64_C(256) << 10)

/* NCCL connects for each algorithm at its first use, and picks the algorithm by size. */
#define LARGE_BYTES (UINT64_C(1) << 20)

/* A batch may span communicators, but a thread can sleep on one futex only. */
#define SHORT_WAIT_NS 5000000L

static emu_channel *channel_of(const emu_call *call)
{
    int own = call->comm->rank, peer = call->arguments.root;
    emu_control *control = call->comm->control;
    return call->arguments.function == EMU_SEND ? &control->channel[own][peer]
                                                : &control->channel[peer][own];
}

static bool takes_small(ncclComm_t comm, int peer)
{
    return comm->control->slot[peer].connected[false];
}

static bool takes_large(ncclComm_t comm, int peer)
{
    return comm->control->slot[peer].connected[true];
}

static bool is_large(const emu_call *call)
{
    return emu_call_block(call) >= LARGE_BYTES;
}

static bool will_receive(ncclComm_t comm, int peer)
{
    return peer == comm->rank || comm->control->channel[comm->rank][peer].receives;
}

static bool will_send(ncclComm_t comm, int peer)
{
    return peer == comm->rank || comm->control->channel[peer][comm->rank].sends;
}

static bool await_all(ncclComm_t comm, bool (*ready)(ncclComm_t comm, int peer))
{
    for (int peer = 0; peer < comm->ranks; peer++)
        if (!emu_control_await(comm, peer, ready))
            return false;
    return true;
}

static atomic_bool *connection_of(const emu_call *call)
{
    if (!emu_call_is_p2p(call))
        return &call->comm->control->slot[call->comm->rank].connected[is_large(call)];
    return call->arguments.function == EMU_SEND ? &channel_of(call)->sends
                                                : &channel_of(call)->receives;
}

static void announce_connection(const emu_call *call)
{
    if (!atomic_exchange(connection_of(call), true))
        emu_control_wake(call->comm);
}

static bool await_connection(const emu_call *call)
{
    if (!emu_call_is_p2p(call))
        return await_all(call->comm, is_large(call) ? takes_large : takes_small);
    return emu_control_await(call->comm, call->arguments.root,
                             call->arguments.function == EMU_SEND ? will_receive : will_send);
}

bool emu_transfer_is_new(const emu_batch *batch)
{
    for (size_t i = 0; i < batch->count; i++)
        if (!*connection_of(&batch->call[i]))
            return true;
    return false;
}

static const char *connection_name(const emu_call *call)
{
    if (emu_call_is_p2p(call) || call->arguments.function >= EMU_ALLTOALL)
        return "p2p";
    return is_large(call) ? "large" : "small";
}

bool emu_transfer_fails_to_connect(const emu_batch *batch)
{
    const char *failing = emu_env_is_victim() ? emu_env_text("EMU_NCCL_CONNECT_ERROR") : NULL;
    bool fails = false;
    for (const emu_call *call = batch->call; failing && call < batch->call + batch->count; call++)
        fails |= strstr(failing, connection_name(call)) && !*connection_of(call);
    for (size_t i = 0; fails && i < batch->count; i++)
        announce_connection(&batch->call[i]);
    return fails;
}

bool emu_transfer_connect(const emu_batch *batch)
{
    for (size_t i = 0; i < batch->count; i++)
        announce_connection(&batch->call[i]);
    for (size_t i = 0; i < batch->count; i++)
        if (!await_connection(&batch->call[i]))
            return false;
    return true;
}

static void give_up(ncclComm_t comm)
{
    comm->fault = ncclInvalidUsage;
    comm->control->misused = true;
    emu_control_wake(comm);
}

static bool has_caught_up(ncclComm_t comm, int peer)
{
    return comm->control->slot[peer].stage >= comm->control->slot[comm->rank].stage;
}

static bool barrier(ncclComm_t comm)
{
    comm->control->slot[comm->rank].stage++;
    emu_control_wake(comm);
    return await_all(comm, has_caught_up);
}

static bool all_agree(const emu_call *call)
{
    const emu_arguments *own = &call->arguments;
    for (int peer = 0; peer < call->comm->ranks; peer++) {
        const emu_arguments *other = &call->comm->control->slot[peer].arguments;
        if (own->function == other->function && own->type == other->type && own->op == other->op &&
            own->root == other->root && own->count == other->count)
            continue;
        (void)emu_nccl_error(ncclInvalidUsage,
                             "%s of %" PRIu64 " elements does not match rank %d's %s of %" PRIu64
                             " in kind, count, type, op or root",
                             emu_call_pattern(call)->name, own->count, peer,
                             emu_call_pattern(&(emu_call){.arguments = *other})->name,
                             other->count);
        give_up(call->comm);
        return false;
    }
    return true;
}

/* From the last rank down: NCCL promises no order, so nothing may count on rank order. */
static void reduce_inputs(const emu_call *call, uint64_t offset)
{
    ncclComm_t comm = call->comm;
    const uint64_t block = emu_call_block(call), size = emu_type_size(call->arguments.type);
    void *piece = emu_new(block < REDUCE_BYTES ? block : REDUCE_BYTES);
    for (uint64_t at = 0; at < block; at += REDUCE_BYTES) {
        uint64_t bytes = block - at < REDUCE_BYTES ? block - at : REDUCE_BYTES;
        char *into = (char *)call->receive + at;
        emu_outbox_read(comm, comm->ranks - 1, EMU_EVERYONE, offset + at, into, bytes);
        for (int from = comm->ranks - 2; from >= 0; from--) {
            emu_outbox_read(comm, from, EMU_EVERYONE, offset + at, piece, bytes);
            emu_reduce(call->arguments.type, call->arguments.op, into, piece, bytes / size);
        }
    }
    free(piece);
}

static void collect(const emu_call *call)
{
    ncclComm_t comm = call->comm;
    const emu_pattern *pattern = emu_call_pattern(call);
    const uint64_t block = emu_call_block(call);
    const uint64_t offset = pattern->send_wide ? block * (uint64_t)comm->rank : 0;
    if (pattern->reduces)
        reduce_inputs(call, offset);
    else if (pattern->from_root)
        emu_outbox_read(comm, call->arguments.root, EMU_EVERYONE, offset, call->receive, block);
    else
        for (int from = 0; from < comm->ranks; from++)
            emu_outbox_read(comm, from, EMU_EVERYONE, offset,
                            (char *)call->receive + block * (uint64_t)from, block);
}

static bool run_collective(const emu_call *call)
{
    ncclComm_t comm = call->comm;
    if (emu_control_stopped(comm))
        return false;
    comm->control->slot[comm->rank].arguments = call->arguments;
    emu_outbox_write(comm, EMU_EVERYONE, call->send, emu_call_send_bytes(call));
    if (!barrier(comm) || !all_agree(call))
        return false;
    if (emu_call_receive_bytes(call))
        collect(call);
    if (emu_call_receive_bytes(call) && emu_env_is_victim() && emu_env_number("EMU_NCCL_WRONG", 0))
        ((unsigned char *)call->receive)[emu_call_receive_bytes(call) - 1] ^= 1;
    emu_network_carry(comm, emu_call_receive_bytes(call));
    if (!barrier(comm))
        return false;
    emu_outbox_clear(comm, EMU_EVERYONE, emu_call_send_bytes(call));
    return true;
}

static void advance_send(emu_call *call)
{
    emu_channel *channel = channel_of(call);
    if (call->progress == EMU_WAITING) {
        channel->bytes = emu_call_block(call);
        emu_outbox_write(call->comm, call->arguments.root, call->send, channel->bytes);
        channel->posted++;
        call->progress = EMU_POSTED;
        emu_control_wake(call->comm);
    } else if (channel->taken == channel->posted) {
        emu_outbox_clear(call->comm, call->arguments.root, channel->bytes);
        call->progress = EMU_DONE;
    }
}

static void advance_receive(emu_call *call)
{
    emu_channel *channel = channel_of(call);
    if (channel->taken == channel->posted)
        return;
    if (channel->bytes != emu_call_block(call)) {
        (void)emu_nccl_error(ncclInvalidUsage,
                             "ncclRecv of %" PRIu64
                             " bytes does not match rank %d's ncclSend of %" PRIu64,
                             emu_call_block(call), call->arguments.root, channel->bytes);
        give_up(call->comm);
        return;
    }
    emu_outbox_read(call->comm, call->arguments.root, call->comm->rank, 0, call->receive,
                    channel->bytes);
    emu_network_carry(call->comm, channel->bytes);
    channel->taken++;
    call->progress = EMU_DONE;
    emu_control_wake(call->comm);
}

/* Calls in one direction between two ranks go in order. */
static bool is_next(const emu_batch *batch, const emu_call *call)
{
    for (const emu_call *other = batch->call; other < call; other++)
        if (other->progress != EMU_DONE && other->arguments.function == call->arguments.function &&
            channel_of(other) == channel_of(call))
            return false;
    return call->progress != EMU_DONE;
}

static void advance(emu_call *call)
{
    bool gone = call->comm->control->slot[call->arguments.root].gone;
    if (call->arguments.function == EMU_SEND)
        advance_send(call);
    else
        advance_receive(call);
    if (gone && call->progress != EMU_DONE)
        emu_control_note_gone(call->comm, call->arguments.root);
}

static void run_exchanges(emu_batch *batch)
{
    for (emu_call *call = batch->call, *end = call + batch->count; call < end; call++) {
        while (call->progress != EMU_DONE) {
            uint32_t seen = call->comm->control->changes;
            for (emu_call *other = call; other < end; other++) {
                if (emu_control_stopped(other->comm))
                    return;
                if (is_next(batch, other))
                    advance(other);
            }
            if (call->progress != EMU_DONE)
                emu_control_sleep(call->comm, seen, SHORT_WAIT_NS);
        }
    }
}

/* Turns the call's buffers into the host's view of them. */
static bool translate(emu_call *call, CUcontext context)
{
    uint64_t sent = emu_call_send_bytes(call), received = emu_call_receive_bytes(call);
    call->send = emu_kernel_view(context, (uintptr_t)call->send, sent);
    call->receive = emu_kernel_view(context, (uintptr_t)call->receive, received);
    if ((!sent || call->send) && (!received || call->receive))
        return true;
    emu_say("NCCL: a buffer of %s went away before it ran", emu_call_pattern(call)->name);
    return false;
}

static bool never(ncclComm_t comm, int peer)
{
    (void)comm;
    (void)peer;
    return false;
}

/* After a network error, NCCL's kernel waits until the communicator is aborted. */
static void stall(ncclComm_t comm)
{
    comm->fault = ncclSystemError;
    (void)emu_control_await(comm, comm->rank, never);
}

/* An aborted kernel stops waiting, and takes whatever it finds for its peers' data. The root of a
 * broadcast or a scatter has no such data. */
static void spoil(const emu_call *call)
{
    const bool is_source =
        emu_call_pattern(call)->from_root && call->arguments.root == call->comm->rank;
    if (call->comm->aborted && call->progress != EMU_DONE && !is_source && call->receive)
        memset(call->receive, 0xEE, emu_call_receive_bytes(call));
}

CUresult emu_transfer_run(void *argument, CUcontext context)
{
    emu_batch *batch = argument;
    if (batch->stalls) {
        stall(batch->call[0].comm);
        return CUDA_SUCCESS;
    }
    for (emu_call *call = batch->call; call < batch->call + batch->count; call++) {
        if (!translate(call, context))
            return CUDA_ERROR_ILLEGAL_ADDRESS;
        if (emu_call_is_p2p(call))
            continue;
        if (!run_collective(call)) {
            spoil(call);
            return CUDA_SUCCESS;
        }
        call->progress = EMU_DONE;
    }
    run_exchanges(batch);
    for (size_t i = 0; i < batch->count; i++)
        spoil(&batch->call[i]);
    return CUDA_SUCCESS;
}
