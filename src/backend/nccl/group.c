#include "backend/nccl/group.h"

#include <stdlib.h>

#include "util/hash.h"

#define FIRST_CAPACITY 16

bool gpmpi_nccl_group_add(gpmpi_nccl_group *group, const gpmpi_nccl_call *call)
{
    if (group->count == group->capacity) {
        const size_t capacity = group->capacity > 0 ? 2 * group->capacity : FIRST_CAPACITY;
        gpmpi_nccl_call *grown = realloc(group->calls, capacity * sizeof *grown);
        if (!grown)
            return false;
        group->calls = grown;
        group->capacity = capacity;
    }
    group->calls[group->count++] = *call;
    return true;
}

uint64_t gpmpi_nccl_group_pattern(const gpmpi_nccl_group *group)
{
    uint64_t pattern = 0;
    for (size_t i = 0; i < group->count; i++) {
        const gpmpi_nccl_call *call = &group->calls[i];
        pattern = gpmpi_hash(pattern, (uint64_t)call->function << 32 | call->peer);
        if (call->function >= GPMPI_NCCL_BROADCAST)
            pattern =
                gpmpi_hash(gpmpi_hash(pattern, call->bytes),
                           (uint64_t)call->reduction.type << 32 | (uint64_t)call->reduction.op);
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

static ncclResult_t issue(const gpmpi_nccl_call *call, ncclComm_t comm, cudaStream_t stream)
{
    const gpmpi_nccl_library *nccl = &gpmpi_nccl;
    const void *sendbuf = call->sendbuf;
    void *recvbuf = call->recvbuf;
    const bool reduces = call->function >= GPMPI_NCCL_REDUCE;
    const size_t count = reduces ? call->bytes / call->reduction.width : call->bytes;
    const ncclDataType_t type = reduces ? call->reduction.type : ncclUint8;
    const int peer = (int)call->peer;
    switch (call->function) {
    case GPMPI_NCCL_SEND:
        return nccl->ncclSend(sendbuf, count, type, peer, comm, stream);
    case GPMPI_NCCL_RECEIVE:
        return nccl->ncclRecv(recvbuf, count, type, peer, comm, stream);
    case GPMPI_NCCL_ALLTOALL:
        return nccl->ncclAlltoAll(sendbuf, recvbuf, count, type, comm, stream);
    case GPMPI_NCCL_GATHER:
        return nccl->ncclGather(sendbuf, recvbuf, count, type, peer, comm, stream);
    case GPMPI_NCCL_SCATTER:
        return nccl->ncclScatter(sendbuf, recvbuf, count, type, peer, comm, stream);
    case GPMPI_NCCL_BROADCAST:
        return nccl->ncclBroadcast(sendbuf, recvbuf, count, type, peer, comm, stream);
    case GPMPI_NCCL_ALLGATHER:
        return nccl->ncclAllGather(sendbuf, recvbuf, count, type, comm, stream);
    case GPMPI_NCCL_REDUCE:
        return nccl->ncclReduce(sendbuf, recvbuf, count, type, call->reduction.op, peer, comm,
                                stream);
    case GPMPI_NCCL_ALLREDUCE:
        return nccl->ncclAllReduce(sendbuf, recvbuf, count, type, call->reduction.op, comm, stream);
    default:
        return nccl->ncclReduceScatter(sendbuf, recvbuf, count, type, call->reduction.op, comm,
                                       stream);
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
