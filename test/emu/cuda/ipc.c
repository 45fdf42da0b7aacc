/* Legacy IPC handles for memory. */
#include <string.h>
#include <unistd.h>

#include "space.h"

typedef struct exported {
    uint64_t job;
    emu_block block;
    uint64_t base, bytes;
    int32_t owner, gpu;
} exported;

_Static_assert(sizeof(exported) <= sizeof(CUipcMemHandle), "it must fit in a CUipcMemHandle");

/* A pointer into an allocation gives the handle of the whole. */
static CUresult export(CUipcMemHandle *handle, uint64_t address)
{
    const emu_range *range = emu_space_find(address);
    if (!handle || !range || range->kind != EMU_DEVICE)
        return CUDA_ERROR_INVALID_VALUE;
    exported made;
    memset(&made, 0, sizeof made);
    made.job = emu_job_id();
    made.block.offset = range->block.offset;
    made.block.index = range->block.index;
    made.base = range->base;
    made.bytes = range->bytes;
    made.owner = getpid();
    made.gpu = range->gpu;
    memset(handle, 0, sizeof *handle);
    memcpy(handle, &made, sizeof made);
    return CUDA_SUCCESS;
}

/* This context's mapping of the allocation, or else of whatever the owner once had at its
 * addresses. */
static emu_range *earlier_import(CUcontext context, const exported *wanted)
{
    for (size_t i = 0; i < emu_space_count(); i++) {
        emu_range *range = emu_space_at(i);
        if (range->kind == EMU_IMPORTED && range->context == context &&
            range->owner == wanted->owner && range->owner_base < wanted->base + wanted->bytes &&
            wanted->base < range->owner_base + range->bytes)
            return range;
    }
    return NULL;
}

static CUresult check_route(CUcontext context, int gpu, unsigned flags)
{
    const CUdevice device = emu_device_of_gpu(gpu);
    if (device == context->device)
        return CUDA_SUCCESS;
    if (!emu_link_opens_handles(emu_device_gpu(context->device), gpu) ||
        (device < 0 && !emu_link_reaches_hidden()))
        return CUDA_ERROR_INVALID_VALUE;
    bool enabled = (flags & CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS) ||
                   (device >= 0 && (context->peers >> device & 1));
    return enabled && emu_device_peers(context->device, device)
               ? CUDA_SUCCESS
               : CUDA_ERROR_PEER_ACCESS_UNSUPPORTED;
}

/* A hidden GPU has no ordinal, so its memory takes that of the importing context. */
static CUresult map_exported(CUdeviceptr *address, const exported *wanted)
{
    CUcontext context = emu_context_current();
    const CUdevice device = emu_device_of_gpu(wanted->gpu);
    if (!emu_job_import(wanted->block))
        return CUDA_ERROR_INVALID_VALUE;
    *address = emu_space_place(EMU_IMPORTED, wanted->bytes);
    return emu_space_add((emu_range){.base = *address,
                                     .bytes = wanted->bytes,
                                     .kind = EMU_IMPORTED,
                                     .context = context,
                                     .device = device < 0 ? context->device : device,
                                     .gpu = wanted->gpu,
                                     .block = wanted->block,
                                     .owner = wanted->owner,
                                     .owner_base = wanted->base,
                                     .opens = 1});
}

static CUresult import(CUdeviceptr *address, const CUipcMemHandle *handle, unsigned flags)
{
    CUcontext context = emu_context_current();
    exported wanted;
    memcpy(&wanted, handle, sizeof wanted);
    if (!address || flags > CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS || wanted.job != emu_job_id())
        return CUDA_ERROR_INVALID_VALUE;
    if (wanted.owner == getpid())
        return CUDA_ERROR_INVALID_CONTEXT;
    CUresult result = check_route(context, wanted.gpu, flags);
    if (result != CUDA_SUCCESS)
        return result;
    emu_range *earlier = earlier_import(context, &wanted);
    if (!earlier)
        return map_exported(address, &wanted);
    if (earlier->block.offset != wanted.block.offset)
        return CUDA_ERROR_ALREADY_MAPPED;
    earlier->opens++;
    *address = earlier->base;
    return CUDA_SUCCESS;
}

static CUresult close_import(uint64_t base)
{
    emu_range *range = emu_space_find(base);
    if (!range || range->kind != EMU_IMPORTED || range->base != base)
        return CUDA_ERROR_INVALID_VALUE;
    if (range->context != emu_context_current())
        return CUDA_ERROR_INVALID_CONTEXT;
    if (--range->opens == 0)
        emu_space_remove(range);
    return CUDA_SUCCESS;
}

CUresult cuIpcGetMemHandle(CUipcMemHandle *handle, CUdeviceptr address)
{
    return EMU_ENTER(EMU_WORK) ? emu_leave(export(handle, address)) : emu_refusal();
}

CUresult cuIpcOpenMemHandle(CUdeviceptr *address, CUipcMemHandle handle, unsigned flags)
{
    return EMU_ENTER(EMU_ACQUIRE) ? emu_leave(import(address, &handle, flags)) : emu_refusal();
}

CUresult cuIpcCloseMemHandle(CUdeviceptr address)
{
    return EMU_ENTER(EMU_CONTEXT | EMU_UNSAFE | EMU_WAITS) ? emu_leave(close_import(address))
                                                           : emu_refusal();
}
