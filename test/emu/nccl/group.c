/* Groups, and the launch of their calls. A call outside a group is a group of one. */
#include <stdlib.h>
#include <string.h>

#include "comm.h"

/* How long a non-blocking communicator keeps its work off the stream. */
#define DEFER_NS 100000

static _Thread_local int depth;
static _Thread_local ncclResult_t first_error;
static _Thread_local emu_batch *open_batch;
static _Thread_local ncclResult_t (*deferred)(ncclComm_t comm);
static _Thread_local ncclComm_t deferred_comm;
static _Thread_local long own_launches;

long emu_nccl_thread_launches(void)
{
    return own_launches;
}

static size_t batch_bytes(size_t count)
{
    return sizeof(emu_batch) + count * sizeof(emu_call);
}

static void append(const emu_call *call)
{
    size_t count = open_batch ? open_batch->count : 0;
    emu_batch *grown = realloc(open_batch, batch_bytes(count + 1));
    if (!grown)
        emu_die("out of host memory");
    grown->count = count + 1;
    grown->stalls = false;
    grown->call[count] = *call;
    open_batch = grown;
}

static bool stalls(void)
{
    static _Atomic uint64_t launches;
    uint64_t nth = emu_env_number("EMU_NCCL_ASYNC_ERROR", 0);
    if (nth == 0 || ++launches != nth || !emu_env_is_victim())
        return false;
    emu_say("injected failure in NCCL's work, launch %llu", (unsigned long long)nth);
    return true;
}

static ncclResult_t submit(const emu_batch *batch)
{
    if (emu_transfer_fails_to_connect(batch))
        return emu_nccl_error(ncclUnhandledCudaError, "injected failure to connect");
    if (!emu_transfer_connect(batch))
        return ncclInternalError;
    emu_joint_stream *streams = emu_new(batch->count * sizeof *streams);
    for (size_t i = 0; i < batch->count; i++)
        streams[i] = (emu_joint_stream){batch->call[i].stream, &batch->call[i].comm->last};
    emu_batch *queued =
        memcpy(emu_new(batch_bytes(batch->count)), batch, batch_bytes(batch->count));
    queued->stalls = stalls();
    CUresult result = emu_submit_joint(batch->call[0].comm->context, streams, batch->count,
                                       emu_transfer_run, queued);
    free(streams);
    if (result != CUDA_SUCCESS)
        return emu_nccl_error(ncclUnhandledCudaError, "cannot launch: CUDA error %d", (int)result);
    return ncclSuccess;
}

static bool is_first_use(const emu_batch *batch, size_t index)
{
    for (size_t i = 0; i < index; i++)
        if (batch->call[i].comm == batch->call[index].comm)
            return false;
    return true;
}

/* Once for each communicator: its owner may make the next call as soon as it sees the state. */
static void set_states(const emu_batch *batch, ncclResult_t state)
{
    for (size_t i = 0; i < batch->count; i++)
        if (is_first_use(batch, i))
            batch->call[i].comm->state = state;
}

static void *submit_later(void *batch)
{
    emu_sleep(DEFER_NS);
    set_states(batch, submit(batch));
    free(batch);
    return NULL;
}

static ncclResult_t submit_now(const emu_batch *batch)
{
    const bool waits = emu_transfer_is_new(batch);
    if (waits)
        emu_comm_begin_wait(batch->call[0].comm);
    const ncclResult_t result = submit(batch);
    if (waits)
        emu_comm_end_wait(batch->call[0].comm);
    own_launches++;
    return result;
}

static ncclResult_t check_batch(const emu_batch *batch)
{
    for (size_t i = 1; i < batch->count; i++) {
        ncclComm_t first = batch->call[0].comm;
        if (batch->call[i].comm->blocking != first->blocking)
            return emu_nccl_error(ncclInvalidArgument,
                                  "a group mixes blocking and non-blocking communicators");
        if (batch->call[i].comm->context != first->context)
            emu_die("the stand-in cannot run a group on several GPUs");
    }
    return ncclSuccess;
}

static ncclResult_t close_group(void)
{
    emu_batch *batch = open_batch;
    ncclResult_t result = first_error;
    open_batch = NULL;
    first_error = ncclSuccess;
    if (deferred && result == ncclSuccess)
        result = deferred(deferred_comm);
    deferred = NULL;
    if (!batch)
        return result;
    if (result == ncclSuccess)
        result = check_batch(batch);
    if (result == ncclSuccess && !batch->call[0].comm->blocking) {
        set_states(batch, ncclInProgress);
        emu_detach(submit_later, batch);
        return ncclInProgress;
    }
    if (result == ncclSuccess)
        result = submit_now(batch);
    free(batch);
    return result;
}

/* An error in one call drops its whole group. An empty collective is dropped; an empty send is
 * not. */
ncclResult_t emu_group_add(const emu_call *call, ncclResult_t checked)
{
    if (checked == ncclSuccess && (call->arguments.count > 0 || emu_call_is_p2p(call)))
        append(call);
    if (first_error == ncclSuccess)
        first_error = checked;
    return depth > 0 ? checked : close_group();
}

bool emu_group_defer(ncclResult_t (*rest)(ncclComm_t comm), ncclComm_t comm)
{
    if (depth == 0)
        return false;
    if (deferred)
        emu_die("the stand-in can start or abort only one communicator in a group");
    deferred = rest;
    deferred_comm = comm;
    return true;
}

ncclResult_t ncclGroupStart(void)
{
    if (EMU_NCCL_FAILS(false))
        return ncclSystemError;
    depth++;
    return ncclSuccess;
}

ncclResult_t ncclGroupEnd(void)
{
    if (depth == 0)
        return emu_nccl_error(ncclInvalidUsage, "ncclGroupEnd was called outside a group");
    if (deferred != emu_comm_reclaim && EMU_NCCL_FAILS(true))
        first_error = ncclSystemError;
    return --depth > 0 ? ncclSuccess : close_group();
}
