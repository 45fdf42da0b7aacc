/* Virtual memory management: reservations, physical chunks, and mappings of one in the other. */
#include <stdlib.h>

#include "space.h"

#define GRANULE (UINT64_C(2) << 20)

typedef struct reservation {
    struct reservation *next;
    uint64_t base, bytes;
} reservation;

typedef struct chunk {
    struct chunk *next;
    CUmemGenericAllocationHandle handle;
    emu_block block;
    uint64_t bytes;
    CUdevice device;
    uint64_t handle_types;
} chunk;

static reservation *reservations; /* sorted */
static chunk *chunks;

static bool is_granular(uint64_t bytes)
{
    return bytes > 0 && bytes % GRANULE == 0;
}

static CUresult reserve(CUdeviceptr *address, uint64_t bytes, uint64_t alignment)
{
    emu_span zone = emu_space_vmm_zone();
    if (!address || !is_granular(bytes) || (alignment & (alignment - 1)))
        return CUDA_ERROR_INVALID_VALUE;
    if (bytes > zone.bytes || alignment > zone.bytes)
        return CUDA_ERROR_OUT_OF_MEMORY;
    alignment = alignment > GRANULE ? alignment : GRANULE;
    uint64_t base = emu_round_up(zone.base, alignment);
    reservation **link = &reservations;
    for (; *link && (*link)->base < base + bytes; link = &(*link)->next)
        base = emu_round_up((*link)->base + (*link)->bytes, alignment);
    if (base + bytes > zone.base + zone.bytes)
        return CUDA_ERROR_OUT_OF_MEMORY;
    reservation *added = emu_new(sizeof *added);
    *added = (reservation){*link, base, bytes};
    *link = added;
    *address = base;
    return CUDA_SUCCESS;
}

static reservation **reservation_around(uint64_t address, uint64_t bytes)
{
    reservation **link = &reservations;
    while (*link && (address < (*link)->base || address + bytes > (*link)->base + (*link)->bytes))
        link = &(*link)->next;
    return link;
}

static CUresult unreserve(uint64_t base, uint64_t bytes)
{
    reservation **link = reservation_around(base, bytes);
    reservation *found = *link;
    if (!found || found->bytes != bytes || emu_space_overlap(base, bytes))
        return CUDA_ERROR_INVALID_VALUE;
    *link = found->next;
    free(found);
    return CUDA_SUCCESS;
}

static CUresult check_location(CUmemLocation location)
{
    if (location.type != CU_MEM_LOCATION_TYPE_DEVICE)
        return CUDA_ERROR_INVALID_VALUE;
    return emu_device_valid(location.id) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}

static CUresult create(CUmemGenericAllocationHandle *handle, uint64_t bytes,
                       const CUmemAllocationProp *properties)
{
    if (!handle || !is_granular(bytes) || !properties ||
        properties->type != CU_MEM_ALLOCATION_TYPE_PINNED)
        return CUDA_ERROR_INVALID_VALUE;
    CUresult result = check_location(properties->location);
    if (result != CUDA_SUCCESS)
        return result;
    CUdevice device = properties->location.id;
    emu_block block;
    if (!emu_job_allocate(emu_device_gpu(device), bytes, &block))
        return CUDA_ERROR_OUT_OF_MEMORY;
    chunk *added = emu_new(sizeof *added);
    *added = (chunk){chunks, block.offset, block, bytes, device, properties->requestedHandleTypes};
    chunks = added;
    *handle = added->handle;
    return CUDA_SUCCESS;
}

static chunk **find_chunk(CUmemGenericAllocationHandle handle)
{
    chunk **link = &chunks;
    while (*link && (*link)->handle != handle)
        link = &(*link)->next;
    return link;
}

static CUresult release(CUmemGenericAllocationHandle handle)
{
    chunk **link = find_chunk(handle);
    chunk *found = *link;
    if (!found)
        return CUDA_ERROR_INVALID_VALUE;
    *link = found->next;
    emu_job_release(found->block);
    free(found);
    return CUDA_SUCCESS;
}

static CUresult map(uint64_t base, uint64_t bytes, uint64_t offset,
                    CUmemGenericAllocationHandle handle)
{
    const reservation *around = *reservation_around(base, bytes);
    const chunk *source = *find_chunk(handle);
    if (!around || !source || base % GRANULE || emu_space_overlap(base, bytes))
        return CUDA_ERROR_INVALID_VALUE;
    if (offset != 0 || bytes != source->bytes)
        return CUDA_ERROR_NOT_SUPPORTED;
    emu_job_hold(source->block);
    return emu_space_add((emu_range){.base = base,
                                     .bytes = bytes,
                                     .kind = EMU_VMM,
                                     .device = source->device,
                                     .gpu = emu_device_gpu(source->device),
                                     .handle_types = source->handle_types,
                                     .block = source->block,
                                     .reserved_base = around->base,
                                     .reserved_bytes = around->bytes});
}

static bool is_whole_mappings(uint64_t base, uint64_t bytes)
{
    uint64_t at = base;
    while (at < base + bytes) {
        const emu_range *range = emu_space_find(at);
        if (!range || range->kind != EMU_VMM || range->base != at)
            return false;
        at += range->bytes;
    }
    return bytes > 0 && at == base + bytes;
}

static CUresult unmap(uint64_t base, uint64_t bytes)
{
    if (!is_whole_mappings(base, bytes))
        return CUDA_ERROR_INVALID_VALUE;
    for (emu_range *range; (range = emu_space_overlap(base, bytes)) != NULL;)
        emu_space_remove(range);
    return CUDA_SUCCESS;
}

static CUresult grant(emu_range *range, const CUmemAccessDesc *access)
{
    CUresult result = check_location(access->location);
    if (result != CUDA_SUCCESS)
        return result;
    CUdevice device = access->location.id;
    if (device != range->device && !emu_device_peers(device, range->device))
        return CUDA_ERROR_INVALID_DEVICE;
    range->access &= ~(UINT64_C(1) << device);
    range->access |= (uint64_t)(access->flags != CU_MEM_ACCESS_FLAGS_PROT_NONE) << device;
    return CUDA_SUCCESS;
}

static CUresult set_access(uint64_t base, uint64_t bytes, const CUmemAccessDesc *list, size_t count)
{
    if (!list || !is_whole_mappings(base, bytes))
        return CUDA_ERROR_INVALID_VALUE;
    CUresult result = CUDA_SUCCESS;
    for (uint64_t at = base; at < base + bytes; at += emu_space_find(at)->bytes)
        for (size_t i = 0; i < count && result == CUDA_SUCCESS; i++)
            result = grant(emu_space_find(at), &list[i]);
    return result;
}

CUresult cuMemGetAllocationGranularity(size_t *granularity, const CUmemAllocationProp *properties,
                                       CUmemAllocationGranularity_flags option)
{
    (void)option;
    return EMU_ENTER(EMU_INIT)
               ? emu_leave(properties ? EMU_GIVE(granularity, GRANULE) : CUDA_ERROR_INVALID_VALUE)
               : emu_refusal();
}

CUresult cuMemAddressReserve(CUdeviceptr *address, size_t bytes, size_t alignment, CUdeviceptr hint,
                             unsigned long long flags)
{
    (void)hint;
    return EMU_ENTER(EMU_FAILABLE)
               ? emu_leave(flags ? CUDA_ERROR_INVALID_VALUE : reserve(address, bytes, alignment))
               : emu_refusal();
}

CUresult cuMemAddressFree(CUdeviceptr address, size_t bytes)
{
    return EMU_ENTER(EMU_INIT) ? emu_leave(unreserve(address, bytes)) : emu_refusal();
}

CUresult cuMemCreate(CUmemGenericAllocationHandle *handle, size_t bytes,
                     const CUmemAllocationProp *properties, unsigned long long flags)
{
    return EMU_ENTER(EMU_FAILABLE)
               ? emu_leave(flags ? CUDA_ERROR_INVALID_VALUE : create(handle, bytes, properties))
               : emu_refusal();
}

CUresult cuMemRelease(CUmemGenericAllocationHandle handle)
{
    return EMU_ENTER(EMU_INIT) ? emu_leave(release(handle)) : emu_refusal();
}

CUresult cuMemMap(CUdeviceptr address, size_t bytes, size_t offset,
                  CUmemGenericAllocationHandle handle, unsigned long long flags)
{
    return EMU_ENTER(EMU_FAILABLE)
               ? emu_leave(flags ? CUDA_ERROR_INVALID_VALUE : map(address, bytes, offset, handle))
               : emu_refusal();
}

CUresult cuMemUnmap(CUdeviceptr address, size_t bytes)
{
    return EMU_ENTER(EMU_INIT) ? emu_leave(unmap(address, bytes)) : emu_refusal();
}

CUresult cuMemSetAccess(CUdeviceptr address, size_t bytes, const CUmemAccessDesc *list,
                        size_t count)
{
    return EMU_ENTER(EMU_FAILABLE) ? emu_leave(set_access(address, bytes, list, count))
                                   : emu_refusal();
}
