/* Virtual memory management: reservations, physical chunks, and mappings of one in the other. */
#include <stdlib.h>

#include "share.h"

#define GRANULE (UINT64_C(2) << 20)
#define HOST_NUMA 3 /* CU_MEM_LOCATION_TYPE_HOST_NUMA, from CUDA 12.2 */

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
    long owner; /* the exporting process, if it is imported */
    bool on_host;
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
    emu_count.reservations++;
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
    emu_count.reservations--;
    free(found);
    return CUDA_SUCCESS;
}

static CUresult check_location(CUmemLocation location)
{
    if (location.type != CU_MEM_LOCATION_TYPE_DEVICE)
        return CUDA_ERROR_INVALID_VALUE;
    return emu_device_valid(location.id) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}

/* Each handle holds the block once. */
static CUresult add_chunk(CUmemGenericAllocationHandle *handle, chunk made)
{
    chunk *added = emu_new(sizeof *added);
    *added = made;
    added->next = chunks;
    *handle = added->handle = made.block.offset;
    chunks = added;
    return CUDA_SUCCESS;
}

/* A chunk that is located on the host takes room on the first GPU. */
static CUresult create(CUmemGenericAllocationHandle *handle, uint64_t bytes,
                       const CUmemAllocationProp *properties)
{
    if (!handle || !is_granular(bytes) || !properties ||
        properties->type != CU_MEM_ALLOCATION_TYPE_PINNED)
        return CUDA_ERROR_INVALID_VALUE;
    const bool on_host = (int)properties->location.type == HOST_NUMA;
    CUresult result = on_host ? CUDA_SUCCESS : check_location(properties->location);
    if (result != CUDA_SUCCESS)
        return result;
    CUdevice device = on_host ? 0 : properties->location.id;
    emu_block block;
    if (!emu_job_allocate(emu_device_gpu(device), bytes, &block))
        return CUDA_ERROR_OUT_OF_MEMORY;
    return add_chunk(handle, (chunk){.block = block,
                                     .bytes = bytes,
                                     .device = device,
                                     .handle_types = properties->requestedHandleTypes,
                                     .on_host = on_host});
}

static CUresult retain(CUmemGenericAllocationHandle *handle, uint64_t address)
{
    const emu_range *range = emu_space_find(address);
    if (!handle || !range || range->kind != EMU_VMM)
        return CUDA_ERROR_INVALID_VALUE;
    emu_job_hold(range->block);
    return add_chunk(handle, (chunk){.block = range->block,
                                     .bytes = range->bytes,
                                     .device = range->device,
                                     .handle_types = range->handle_types,
                                     .owner = range->owner,
                                     .on_host = range->on_host});
}

/* As in CUDA, an imported chunk has no handle type, and so cannot be exported again. */
static CUresult import(CUmemGenericAllocationHandle *handle, void *descriptor,
                       CUmemAllocationHandleType type)
{
    emu_shared shared;
    const CUresult result = emu_descriptor_read(descriptor, type, &shared);
    if (result != CUDA_SUCCESS)
        return result;
    if (!handle || shared.pool != 0 || !emu_job_import(shared.block))
        return CUDA_ERROR_INVALID_VALUE;
    return add_chunk(handle, (chunk){.block = shared.block,
                                     .bytes = shared.bytes,
                                     .device = emu_device_of_gpu(shared.gpu),
                                     .owner = shared.owner});
}

static chunk **find_chunk(CUmemGenericAllocationHandle handle)
{
    chunk **link = &chunks;
    while (*link && (*link)->handle != handle)
        link = &(*link)->next;
    return link;
}

static CUresult export(void *descriptor, CUmemGenericAllocationHandle handle,
                       CUmemAllocationHandleType type)
{
    const chunk *found = *find_chunk(handle);
    if (!found)
        return CUDA_ERROR_INVALID_VALUE;
    return emu_descriptor_make(descriptor, type, found->handle_types,
                               (emu_shared){.block = found->block,
                                            .bytes = found->bytes,
                                            .gpu = emu_device_gpu(found->device)});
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
                                     .owner = source->owner,
                                     .on_host = source->on_host,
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
    if (range->on_host && (int)access->location.type == HOST_NUMA) {
        emu_space_open_to_cpu(range);
        return CUDA_SUCCESS;
    }
    CUresult result = check_location(access->location);
    if (result != CUDA_SUCCESS)
        return result;
    CUdevice device = access->location.id;
    if (!range->on_host && emu_check_access(device, range->gpu) != CUDA_SUCCESS)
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

CUresult cuMemRetainAllocationHandle(CUmemGenericAllocationHandle *handle, void *address)
{
    return EMU_ENTER(EMU_FAILABLE) ? emu_leave(retain(handle, (uintptr_t)address)) : emu_refusal();
}

CUresult cuMemExportToShareableHandle(void *descriptor, CUmemGenericAllocationHandle handle,
                                      CUmemAllocationHandleType type, unsigned long long flags)
{
    return EMU_ENTER(EMU_FAILABLE)
               ? emu_leave(flags ? CUDA_ERROR_INVALID_VALUE : export(descriptor, handle, type))
               : emu_refusal();
}

CUresult cuMemImportFromShareableHandle(CUmemGenericAllocationHandle *handle, void *descriptor,
                                        CUmemAllocationHandleType type)
{
    return EMU_ENTER(EMU_FAILABLE) ? emu_leave(import(handle, descriptor, type)) : emu_refusal();
}
