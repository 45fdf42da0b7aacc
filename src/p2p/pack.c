/* MPI_Pack and MPI_Unpack, with device memory on either side. */
#include "p2p/message.h"

#include "backend/staged/host_copy.h"
#include "report/report.h"
#include "runtime/error.h"
#include "runtime/runtime.h"
#include "runtime/wait.h"
#include "util/arith.h"
#include "util/log.h"

typedef struct packing {
    /* `data` is the unpacked buffer. `packed` is the part of the packed buffer that this call reads
     * or writes. */
    gpmpi_host_copy data, packed;
    /* The size of the data when packed. */
    int64_t bytes;
} packing;

/* Sets `work->bytes`. */
static gpmpi_status measure(packing *work, const gpmpi_pack_call *call)
{
    MPI_Count one = 0;
    MPI_Aint external = 0;
    if (call->representation) {
        if (PMPI_Pack_external_size(call->representation, 1, call->type, &external) != MPI_SUCCESS)
            return GPMPI_ERR_MPI;
        one = external;
    } else {
        PMPI_Type_size_x(call->type, &one);
    }
    return __builtin_mul_overflow(call->count, one, &work->bytes) ? GPMPI_ERR_BUFFER : GPMPI_OK;
}

static gpmpi_status describe(packing *work, const gpmpi_pack_call *call)
{
    if (call->position < 0 || call->size < 0 || call->count <= 0 || !call->packed ||
        (!call->representation && call->comm == MPI_COMM_NULL))
        return GPMPI_ERR_INVALID;
    gpmpi_status status =
        gpmpi_host_copy_describe(&work->data, call->buffer, call->count, call->type);
    if (status == GPMPI_OK)
        status = measure(work, call);
    if (status != GPMPI_OK)
        return status;
    const uint64_t room =
        gpmpi_clip((uint64_t)call->size, (uint64_t)call->position, (uint64_t)work->bytes);
    return gpmpi_host_copy_describe(&work->packed, (char *)call->packed + call->position,
                                    (int64_t)room, MPI_BYTE);
}

/* Whether the GPU can do the packing, without the MPI library. In the native representation, MPICH
 * and Open MPI pack only the data's bytes, in type map order. gpmpi's copier (datatype/copier.h)
 * produces the same bytes. */
static bool stays_on_gpu(const packing *work, const gpmpi_pack_call *call)
{
    const gpmpi_memory *data = &work->data.block.memory;
    return !call->representation && work->data.block.layout && data->kind != GPMPI_MEMORY_MIXED &&
           data->gpu == work->packed.block.memory.gpu;
}

static gpmpi_status move_on_gpu(const packing *work, const gpmpi_pack_call *call)
{
    const gpmpi_block *data = &work->data.block;
    const gpmpi_packed_address place = {work->packed.block.buffer, true};
    gpmpi_copier copier = {.status = gpmpi_wait_application(data->memory.gpu)};
    if (call->kind == GPMPI_PACK)
        gpmpi_copier_pack(&copier, data, 0, data->bytes, place);
    else
        gpmpi_copier_unpack(&copier, data, 0, data->bytes, place);
    return gpmpi_copier_wait(&copier);
}

/* Has the MPI library pack or unpack, on host copies of the device buffers. Returns the library's
 * code, and sets `*status` to gpmpi's status. */
static int move_through_host(packing *work, const gpmpi_pack_call *call, gpmpi_status *status)
{
    gpmpi_host_copy *from = call->kind == GPMPI_PACK ? &work->data : &work->packed;
    gpmpi_host_copy *to = call->kind == GPMPI_PACK ? &work->packed : &work->data;
    MPI_Datatype byte = MPI_BYTE;
    gpmpi_pack_call part = *call;
    part.packed = (char *)call->packed + call->position;
    part.size = work->bytes;
    part.position = 0;
    int code = MPI_SUCCESS;
    work->data.staged = work->packed.staged = true;
    *status = gpmpi_host_copy_open(&work->data, false, &part.buffer, &part.type);
    if (*status == GPMPI_OK)
        *status = gpmpi_host_copy_open(&work->packed, false, &part.packed, &byte);
    if (*status == GPMPI_OK)
        *status = gpmpi_host_copy_load(from);
    if (*status == GPMPI_OK)
        *status = gpmpi_host_copy_expect(to);
    if (*status == GPMPI_OK)
        code = part.issue(&part);
    if (*status == GPMPI_OK && code == MPI_SUCCESS) {
        gpmpi_host_copy_unload(to, to->block.bytes);
        *status = gpmpi_host_copy_wait(to);
    }
    gpmpi_host_copy_close(from);
    gpmpi_host_copy_close(to);
    return code;
}

/* Raises MPI_ERR_TRUNCATE for a packed buffer that is too short. Not every MPI library checks the
 * size, and one that does not would fault on device memory. */
static int refuse_short(const packing *work, const gpmpi_pack_call *call)
{
    GPMPI_ERROR("%s: the data takes %lld bytes, and the packed buffer has %lld left", call->name,
                (long long)work->bytes, (long long)work->packed.block.bytes);
    if (call->comm != MPI_COMM_NULL)
        PMPI_Comm_call_errhandler(call->comm, MPI_ERR_TRUNCATE);
    else if (gpmpi_process.world != MPI_COMM_NULL)
        PMPI_Comm_call_errhandler(MPI_COMM_WORLD, MPI_ERR_TRUNCATE);
    return MPI_ERR_TRUNCATE;
}

static int move(packing *work, gpmpi_pack_call *call)
{
    if (work->packed.block.bytes < (uint64_t)work->bytes)
        return refuse_short(work, call);
    int code = MPI_SUCCESS;
    gpmpi_status status = GPMPI_OK;
    if (!stays_on_gpu(work, call) || move_on_gpu(work, call) != GPMPI_OK)
        code = move_through_host(work, call, &status);
    if (code == MPI_SUCCESS && status == GPMPI_OK)
        call->position += work->bytes;
    return code != MPI_SUCCESS ? code : gpmpi_error_raise(call->comm, call->name, status);
}

int gpmpi_p2p_pack(gpmpi_pack_call *call)
{
    packing work = {0};
    const gpmpi_status status = describe(&work, call);
    if (status != GPMPI_OK && status != GPMPI_ERR_INVALID)
        return gpmpi_error_raise(call->comm, call->name, status);
    if (status == GPMPI_ERR_INVALID ||
        !(gpmpi_host_copy_on_device(&work.data) || gpmpi_host_copy_on_device(&work.packed)))
        return call->issue(call);
    const gpmpi_report_call span = gpmpi_report_begin(call->kind, GPMPI_BLOCKING);
    const int code = move(&work, call);
    /* A datatype past gpmpi's limits gets here in device memory only if the library takes that. */
    const gpmpi_route route = gpmpi_host_copy_on_device(&work.data) && !work.data.block.layout
                                  ? (gpmpi_route){GPMPI_BACKEND_NATIVE, GPMPI_WHY_MPI_IS_AWARE}
                                  : (gpmpi_route){GPMPI_BACKEND_STAGED, GPMPI_WHY_POINT_TO_POINT};
    gpmpi_report_end(&span, route, (uint64_t)work.bytes);
    return code;
}
