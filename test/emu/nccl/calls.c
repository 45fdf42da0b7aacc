/* The calls that move data, and the checks of their arguments. */
#include "comm.h"

#define FIRST_WITH_ALLTOALL 22800

static const emu_pattern patterns[] = {
    [EMU_SEND] = {.name = "ncclSend"},
    [EMU_RECV] = {.name = "ncclRecv"},
    [EMU_ALLREDUCE] = {"ncclAllReduce", .reduces = true},
    [EMU_REDUCE] = {"ncclReduce", .to_root = true, .reduces = true},
    [EMU_BROADCAST] = {"ncclBroadcast", .from_root = true},
    [EMU_ALLGATHER] = {"ncclAllGather", .receive_wide = true},
    [EMU_REDUCE_SCATTER] = {"ncclReduceScatter", .send_wide = true, .reduces = true},
    [EMU_ALLTOALL] = {"ncclAlltoAll", .send_wide = true, .receive_wide = true},
    [EMU_GATHER] = {"ncclGather", .to_root = true, .receive_wide = true},
    [EMU_SCATTER] = {"ncclScatter", .from_root = true, .send_wide = true},
};

const emu_pattern *emu_call_pattern(const emu_call *call)
{
    return &patterns[call->arguments.function];
}

uint64_t emu_call_block(const emu_call *call)
{
    return call->arguments.count * emu_type_size(call->arguments.type);
}

static uint64_t buffer_bytes(const emu_call *call, bool root_only, bool wide)
{
    if (root_only && call->comm->rank != call->arguments.root)
        return 0;
    return emu_call_block(call) * (uint64_t)(wide ? call->comm->ranks : 1);
}

uint64_t emu_call_send_bytes(const emu_call *call)
{
    const emu_pattern *pattern = emu_call_pattern(call);
    return call->arguments.function == EMU_RECV
               ? 0
               : buffer_bytes(call, pattern->from_root, pattern->send_wide);
}

uint64_t emu_call_receive_bytes(const emu_call *call)
{
    const emu_pattern *pattern = emu_call_pattern(call);
    return call->arguments.function == EMU_SEND
               ? 0
               : buffer_bytes(call, pattern->to_root, pattern->receive_wide);
}

static bool reachable(const emu_call *call, const void *buffer, uint64_t bytes)
{
    return bytes == 0 || emu_kernel_view(call->comm->context, (uintptr_t)buffer, bytes);
}

/* Buffers overlap only in place: the narrow one is this rank's block of the wide one. */
static bool overlap_is_legal(const emu_call *call)
{
    const emu_pattern *pattern = emu_call_pattern(call);
    uint64_t send = (uintptr_t)call->send, receive = (uintptr_t)call->receive;
    uint64_t sent = emu_call_send_bytes(call), received = emu_call_receive_bytes(call);
    if (!sent || !received || send + sent <= receive || receive + received <= send)
        return true;
    uint64_t own = emu_call_block(call) * (uint64_t)call->comm->rank;
    return call->arguments.function != EMU_ALLTOALL &&
           send + (pattern->send_wide ? own : 0) == receive + (pattern->receive_wide ? own : 0);
}

static const char *complaint(const emu_call *call)
{
    uint64_t size = emu_type_size(call->arguments.type);
    if (call->comm->finalized)
        return "the communicator is finalized";
    if (size == 0)
        return "no such datatype";
    if (call->arguments.op > ncclMin)
        return "the stand-in has sum, product, maximum and minimum only";
    if (call->arguments.root < 0 || call->arguments.root >= call->comm->ranks)
        return "the root or peer is not a rank";
    if (!reachable(call, call->send, emu_call_send_bytes(call)))
        return "the GPU cannot reach all of the send buffer";
    if (!reachable(call, call->receive, emu_call_receive_bytes(call)))
        return "the GPU cannot reach all of the receive buffer";
    if (emu_call_pattern(call)->reduces &&
        ((emu_call_send_bytes(call) && (uintptr_t)call->send % size) ||
         (emu_call_receive_bytes(call) && (uintptr_t)call->receive % size)))
        return "a buffer is not aligned for its datatype";
    return overlap_is_legal(call) ? NULL : "the buffers overlap, but not in place";
}

static ncclResult_t check(const emu_call *call, const void *caller)
{
    const char *name = emu_call_pattern(call)->name;
    if (call->arguments.function >= EMU_ALLTOALL && emu_nccl_version() < FIRST_WITH_ALLTOALL)
        emu_die("NCCL %d has no %s", emu_nccl_version(), name);
    if (emu_fail_now(name, true, caller))
        return ncclSystemError;
    ncclResult_t result = emu_comm_check(call->comm, name);
    if (result != ncclSuccess)
        return result;
    const char *why = complaint(call);
    return why ? emu_nccl_error(ncclInvalidArgument, "%s: %s", name, why) : ncclSuccess;
}

static ncclResult_t issue(emu_arguments arguments, const void *send, void *receive, ncclComm_t comm,
                          CUstream stream, const void *caller)
{
    const emu_call call = {arguments, send, receive, comm, stream, EMU_WAITING};
    return emu_group_add(&call, check(&call, caller));
}

#define CALLER __builtin_return_address(0)

ncclResult_t ncclAllReduce(const void *send, void *receive, size_t count, ncclDataType_t type,
                           ncclRedOp_t op, ncclComm_t comm, cudaStream_t stream)
{
    const emu_arguments arguments = {EMU_ALLREDUCE, type, op, 0, count};
    return issue(arguments, send, receive, comm, stream, CALLER);
}

ncclResult_t ncclReduce(const void *send, void *receive, size_t count, ncclDataType_t type,
                        ncclRedOp_t op, int root, ncclComm_t comm, cudaStream_t stream)
{
    const emu_arguments arguments = {EMU_REDUCE, type, op, root, count};
    return issue(arguments, send, receive, comm, stream, CALLER);
}

ncclResult_t ncclBroadcast(const void *send, void *receive, size_t count, ncclDataType_t type,
                           int root, ncclComm_t comm, cudaStream_t stream)
{
    const emu_arguments arguments = {EMU_BROADCAST, type, ncclSum, root, count};
    return issue(arguments, send, receive, comm, stream, CALLER);
}

ncclResult_t ncclAllGather(const void *send, void *receive, size_t count, ncclDataType_t type,
                           ncclComm_t comm, cudaStream_t stream)
{
    const emu_arguments arguments = {EMU_ALLGATHER, type, ncclSum, 0, count};
    return issue(arguments, send, receive, comm, stream, CALLER);
}

ncclResult_t ncclReduceScatter(const void *send, void *receive, size_t count, ncclDataType_t type,
                               ncclRedOp_t op, ncclComm_t comm, cudaStream_t stream)
{
    const emu_arguments arguments = {EMU_REDUCE_SCATTER, type, op, 0, count};
    return issue(arguments, send, receive, comm, stream, CALLER);
}

ncclResult_t ncclAlltoAll(const void *send, void *receive, size_t count, ncclDataType_t type,
                          ncclComm_t comm, cudaStream_t stream)
{
    const emu_arguments arguments = {EMU_ALLTOALL, type, ncclSum, 0, count};
    return issue(arguments, send, receive, comm, stream, CALLER);
}

ncclResult_t ncclGather(const void *send, void *receive, size_t count, ncclDataType_t type,
                        int root, ncclComm_t comm, cudaStream_t stream)
{
    const emu_arguments arguments = {EMU_GATHER, type, ncclSum, root, count};
    return issue(arguments, send, receive, comm, stream, CALLER);
}

ncclResult_t ncclScatter(const void *send, void *receive, size_t count, ncclDataType_t type,
                         int root, ncclComm_t comm, cudaStream_t stream)
{
    const emu_arguments arguments = {EMU_SCATTER, type, ncclSum, root, count};
    return issue(arguments, send, receive, comm, stream, CALLER);
}

ncclResult_t ncclSend(const void *send, size_t count, ncclDataType_t type, int peer,
                      ncclComm_t comm, cudaStream_t stream)
{
    const emu_arguments arguments = {EMU_SEND, type, ncclSum, peer, count};
    return issue(arguments, send, NULL, comm, stream, CALLER);
}

ncclResult_t ncclRecv(void *receive, size_t count, ncclDataType_t type, int peer, ncclComm_t comm,
                      cudaStream_t stream)
{
    const emu_arguments arguments = {EMU_RECV, type, ncclSum, peer, count};
    return issue(arguments, NULL, receive, comm, stream, CALLER);
}
