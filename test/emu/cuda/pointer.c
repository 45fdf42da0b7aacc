/* What the driver says about a pointer. */
#include <string.h>

#include "share.h"

/* Only the addresses matter. */
static struct CUmemPoolHandle_st default_pools[EMU_MAX_DEVICES];

static unsigned memory_type(const emu_range *range)
{
    return emu_kind_is_host(range->kind) || range->on_host ? CU_MEMORYTYPE_HOST
                                                           : CU_MEMORYTYPE_DEVICE;
}

/* Attributes of four bytes. Returns false for any other. */
static bool narrow_attribute(const emu_range *range, CUpointer_attribute attribute, uint32_t *value)
{
    switch (attribute) {
    case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
        *value = range ? memory_type(range) : 0;
        return true;
    case CU_POINTER_ATTRIBUTE_IS_MANAGED:
        *value = range && range->kind == EMU_MANAGED;
        return true;
    case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL:
        *value = (uint32_t)(range ? range->device : CU_DEVICE_INVALID);
        return true;
    case CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE:
        *value = range && range->kind == EMU_DEVICE;
        return true;
    case CU_POINTER_ATTRIBUTE_MAPPED:
        *value = range != NULL;
        return true;
    case CU_POINTER_ATTRIBUTE_SYNC_MEMOPS:
        *value = 0;
        return true;
    default:
        return false;
    }
}

/* Attributes of eight bytes, likewise. */
static bool wide_attribute(const emu_range *range, CUpointer_attribute attribute, uint64_t address,
                           uint64_t *value)
{
    switch (attribute) {
    case CU_POINTER_ATTRIBUTE_CONTEXT:
        *value = (uintptr_t)range->context;
        return true;
    case CU_POINTER_ATTRIBUTE_BUFFER_ID:
        *value = range->id;
        return true;
    case CU_POINTER_ATTRIBUTE_DEVICE_POINTER:
        *value = range->id ? address : 0;
        return true;
    case CU_POINTER_ATTRIBUTE_HOST_POINTER:
        *value = range->id && emu_kind_is_hidden(range->kind) && !range->open_to_cpu ? 0 : address;
        return true;
    case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR:
        *value = range->kind == EMU_VMM ? range->reserved_base : range->base;
        return true;
    case CU_POINTER_ATTRIBUTE_RANGE_SIZE:
        *value = range->kind == EMU_VMM ? range->reserved_bytes : range->bytes;
        return true;
    case CU_POINTER_ATTRIBUTE_MAPPING_BASE_ADDR:
        *value = range->base;
        return true;
    case CU_POINTER_ATTRIBUTE_MAPPING_SIZE:
        *value = range->bytes;
        return true;
    case CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE:
        *value = (uintptr_t)(range->kind == EMU_POOL && !range->pool ? &default_pools[range->device]
                                                                     : range->pool);
        return true;
    case CU_POINTER_ATTRIBUTE_ALLOWED_HANDLE_TYPES:
        *value = range->handle_types;
        return true;
    default:
        return false;
    }
}

static CUresult get_attribute(const emu_range *range, CUpointer_attribute attribute,
                              uint64_t address, void *data)
{
    static const emu_range unknown;
    uint32_t narrow;
    uint64_t wide;
    if (!data)
        return CUDA_ERROR_INVALID_VALUE;
    /* The driver leaves these as they were for a pointer that it does not know. */
    if (!range && (attribute == CU_POINTER_ATTRIBUTE_RANGE_START_ADDR ||
                   attribute == CU_POINTER_ATTRIBUTE_RANGE_SIZE))
        return CUDA_SUCCESS;
    if (narrow_attribute(range, attribute, &narrow))
        memcpy(data, &narrow, sizeof narrow);
    else if (wide_attribute(range ? range : &unknown, attribute, address, &wide))
        memcpy(data, &wide, sizeof wide);
    else
        return CUDA_ERROR_INVALID_VALUE;
    return CUDA_SUCCESS;
}

static CUresult get_one(void *data, CUpointer_attribute attribute, uint64_t address)
{
    const emu_range *range = emu_space_find(address);
    return range ? get_attribute(range, attribute, address, data) : CUDA_ERROR_INVALID_VALUE;
}

/* Unlike the single form, this succeeds for a pointer that the driver does not know. */
static CUresult get_many(unsigned count, const CUpointer_attribute *attributes, void **data,
                         uint64_t address)
{
    const emu_range *range = emu_space_find(address);
    CUresult result = count && attributes && data ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
    for (unsigned i = 0; i < count && result == CUDA_SUCCESS; i++)
        result = get_attribute(range, attributes[i], address, data[i]);
    return result;
}

static CUresult address_range(CUdeviceptr *base, size_t *bytes, uint64_t address)
{
    const emu_range *range = emu_space_find(address);
    if (!range)
        return CUDA_ERROR_NOT_FOUND;
    if (base)
        *base = range->base;
    if (bytes)
        *bytes = range->bytes;
    return CUDA_SUCCESS;
}

CUresult cuPointerGetAttribute(void *data, CUpointer_attribute attribute, CUdeviceptr address)
{
    return EMU_ENTER(EMU_INIT) ? emu_leave(get_one(data, attribute, address)) : emu_refusal();
}

CUresult cuPointerGetAttributes(unsigned count, CUpointer_attribute *attributes, void **data,
                                CUdeviceptr address)
{
    return EMU_ENTER(EMU_INIT) ? emu_leave(get_many(count, attributes, data, address))
                               : emu_refusal();
}

CUresult cuDeviceGetDefaultMemPool(CUmemoryPool *pool, CUdevice device)
{
    return EMU_ENTER(EMU_INIT)
               ? emu_leave(emu_device_valid(device) ? EMU_GIVE(pool, &default_pools[device])
                                                    : CUDA_ERROR_INVALID_DEVICE)
               : emu_refusal();
}

CUresult cuMemGetAddressRange(CUdeviceptr *base, size_t *bytes, CUdeviceptr address)
{
    return EMU_ENTER(EMU_CONTEXT) ? emu_leave(address_range(base, bytes, address)) : emu_refusal();
}

/* Advice covers the whole allocation, and only a preferred location is noted. */
static CUresult advise(uint64_t address, CUmem_advise advice, bool for_gpu)
{
    emu_range *range = emu_space_find(address);
    if (!range || range->kind != EMU_MANAGED)
        return CUDA_ERROR_INVALID_VALUE;
    if (advice == CU_MEM_ADVISE_SET_PREFERRED_LOCATION)
        range->prefers_gpu = for_gpu;
    return CUDA_SUCCESS;
}

#if CUDA_VERSION >= 13000
CUresult cuMemAdvise(CUdeviceptr address, size_t bytes, CUmem_advise advice, CUmemLocation location)
{
    const bool for_gpu = location.type == CU_MEM_LOCATION_TYPE_DEVICE;
#else
CUresult cuMemAdvise(CUdeviceptr address, size_t bytes, CUmem_advise advice, CUdevice device)
{
    const bool for_gpu = device >= 0;
#endif
    (void)bytes;
    return EMU_ENTER(EMU_CONTEXT) ? emu_leave(advise(address, advice, for_gpu)) : emu_refusal();
}

static CUresult range_attribute(int *device, size_t size, CUmem_range_attribute attribute,
                                uint64_t address)
{
    const emu_range *range = emu_space_find(address);
    if (!range || range->kind != EMU_MANAGED || size != sizeof *device ||
        attribute != CU_MEM_RANGE_ATTRIBUTE_PREFERRED_LOCATION)
        return CUDA_ERROR_INVALID_VALUE;
    return EMU_GIVE(device, range->prefers_gpu ? range->device : CU_DEVICE_INVALID);
}

CUresult cuMemRangeGetAttribute(void *data, size_t size, CUmem_range_attribute attribute,
                                CUdeviceptr address, size_t bytes)
{
    (void)bytes;
    return EMU_ENTER(EMU_CONTEXT) ? emu_leave(range_attribute(data, size, attribute, address))
                                  : emu_refusal();
}
