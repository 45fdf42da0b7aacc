#include "backend/nccl/group.h"

#include <stdlib.h>

#include "util/hash.h"

#define FIRST_ROOM 16

bool gpmpi_nccl_group_add(gpmpi_nccl_group *group, const gpmpi_nccl_call *order)
{
    if (group->count == group->room) {
        const size_t room = group->room > 0 ? 2 * group->room : FIRST_ROOM;
        gpmpi_nccl_call *grown = realloc(group->calls, room * sizeof *grown);
        if (!grown)
            return false;
        group->calls = grown;
        group->room = room;
    }
    group->calls[group->count++] = *order;
    return true;
}

uint64_t gpmpi_nccl_group_pattern(const gpmpi_nccl_group *group)
{
    uint64_t pattern = 0;
    for (size_t i = 0; i < group->count; i++) {
        const gpmpi_nccl_call *order = &group->calls[i];
        pattern = gpmpi_hash(pattern, (uint64_t)order->function << 32 | order->peer);
        if (order->function >= GPMPI_NCCL_BROADCAST)
            pattern = gpmpi_hash(gpmpi_hash(pattern, order->bytes),
                                 (uint64_t)order->how.type << 32 | (uint64_t)order->how.op);
    }
    return pattern | UINT64_C(1) << 63;
}

uint64_t gpmpi_nccl_group_load(const gpmpi_nccl_group *group, uint32_t ranks)
{
    uint64_t load = 0;
    for (size_t i = 0; i < group->count; i++) {
        const gpmpi_nccl_function function = group->calls[i].function;
        load += function >= GPMPI_NCCL_ALLTOALL && function <= GPMPI_NCCL_SCATTER
                    ? 2 * (uint64_t)ranks
                    : 1;
    }
    return load;
}

static ncclResult_t issue(const gpmpi_nccl_call *order, ncclComm_t comm, cudaStream_t stream)
{
    const gpmpi_nccl_library *nccl = &gpmpi_nccl;
    const void *out = order->out;
    void *in = order->in;
    const bool folds = order->function >= GPMPI_NCCL_REDUCE;
    const size_t count = folds ? order->bytes / order->how.width : order->bytes;
    const ncclDataType_t type = folds ? order->how.type : ncclUint8;
    const int peer = (int)order->peer;
    switch (order->function) {
    case GPMPI_NCCL_SEND:
        return nccl->ncclSend(out, count, type, peer, comm, stream);
    case GPMPI_NCCL_RECEIVE:
        return nccl->ncclRecv(in, count, type, peer, comm, stream);
    case GPMPI_NCCL_ALLTOALL:
        return nccl->ncclAlltoAll(out, in, count, type, comm, stream);
    case GPMPI_NCCL_GATHER:
        return nccl->ncclGather(out, in, count, type, peer, comm, stream);
    case GPMPI_NCCL_SCATTER:
        return nccl->ncclScatter(out, in, count, type, peer, comm, stream);
    case GPMPI_NCCL_BROADCAST:
        return nccl->ncclBroadcast(out, in, count, type, peer, comm, stream);
    case GPMPI_NCCL_ALLGATHER:
        return nccl->ncclAllGather(out, in, count, type, comm, stream);
    case GPMPI_NCCL_REDUCE:
        return nccl->ncclReduce(out, in, count, type, order->how.op, peer, comm, stream);
    case GPMPI_NCCL_ALLREDUCE:
        return nccl->ncclAllReduce(out, in, count, type, order->how.op, comm, stream);
    default:
        return nccl->ncclReduceScatter(out, in, count, type, order->how.op, comm, stream);
    }
}

ncclResult_t gpmpi_nccl_group_issue(const gpmpi_nccl_group *group, ncclComm_t comm,
                                    cudaStream_t stream)
{
    ncclResult_t result = ncclSuccess;
    for (size_t i = 0; i < group->count && !gpmpi_nccl_failed(result); i++)
        result = issue(&group->calls[i], comm, stream);
    return result;
}
