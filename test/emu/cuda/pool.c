/* Memory pools that the program creates, and their sharing between processes. A pool keeps no freed
 * memory, and its record is never reused. */
#include <string.h>

#include "share.h"

typedef struct exported {
    uint64_t pool, base, bytes;
    emu_block block;
} exported;

_Static_assert(sizeof(exported) <= sizeof(CUmemPoolPtrExportData), "it must fit");

static CUmemoryPool pools;

static bool is_live(CUmemoryPool pool)
{
    CUmemoryPool found = pools;
    while (found && found != pool)
        found = found->next;
    return found && found->references > 0;
}

static CUmemoryPool add(emu_shared shared)
{
    CUmemoryPool pool = emu_new(sizeof *pool);
    *pool = (struct CUmemPoolHandle_st){.next = pools, .shared = shared, .references = 1};
    pools = pool;
    return pool;
}

static CUresult create(CUmemoryPool *pool, const CUmemPoolProps *properties)
{
    static uint64_t made;
    if (!pool || !properties || properties->allocType != CU_MEM_ALLOCATION_TYPE_PINNED ||
        properties->location.type != CU_MEM_LOCATION_TYPE_DEVICE ||
        !emu_device_valid(properties->location.id))
        return CUDA_ERROR_INVALID_VALUE;
    *pool = add((emu_shared){.pool = ++made, .gpu = emu_device_gpu(properties->location.id)});
    (*pool)->handle_types = properties->handleTypes;
    return CUDA_SUCCESS;
}

static CUresult destroy(CUmemoryPool pool)
{
    if (!is_live(pool))
        return CUDA_ERROR_INVALID_VALUE;
    if (--pool->references == 0 && pool->imported)
        emu_count.imported_pools--;
    return CUDA_SUCCESS;
}

static CUresult export_pool(void *descriptor, CUmemoryPool pool, CUmemAllocationHandleType type)
{
    if (!is_live(pool))
        return CUDA_ERROR_INVALID_VALUE;
    pool->exported = true;
    return emu_descriptor_make(descriptor, type, pool->handle_types, pool->shared);
}

/* As in CUDA, a second import gives the same pool, which must then be destroyed twice. */
static CUresult import_pool(CUmemoryPool *pool, void *descriptor, CUmemAllocationHandleType type)
{
    emu_shared shared;
    const CUresult result = emu_descriptor_read(descriptor, type, &shared);
    if (result != CUDA_SUCCESS || !pool || shared.pool == 0)
        return result != CUDA_SUCCESS ? result : CUDA_ERROR_INVALID_VALUE;
    for (*pool = pools; *pool; *pool = (*pool)->next) {
        if ((*pool)->references > 0 && (*pool)->shared.owner == shared.owner &&
            (*pool)->shared.pool == shared.pool) {
            (*pool)->references++;
            return CUDA_SUCCESS;
        }
    }
    *pool = add(shared);
    (*pool)->imported = true;
    emu_count.imported_pools++;
    return CUDA_SUCCESS;
}

static CUresult set_access(CUmemoryPool pool, const CUmemAccessDesc *list, size_t count)
{
    CUresult result = is_live(pool) && list ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
    for (size_t i = 0; i < count && result == CUDA_SUCCESS; i++)
        if ((result = emu_check_access(list[i].location.id, pool->shared.gpu)) == CUDA_SUCCESS)
            pool->access |= UINT64_C(1) << list[i].location.id;
    return result;
}

static CUresult export_pointer(CUmemPoolPtrExportData *data, uint64_t address)
{
    const emu_range *range = emu_space_find(address);
    if (!data || !range || range->base != address || !range->pool || !range->pool->exported)
        return CUDA_ERROR_INVALID_VALUE;
    const exported made = {range->pool->shared.pool, range->base, range->bytes, range->block};
    memcpy(data, &made, sizeof made);
    return CUDA_SUCCESS;
}

/* As in CUDA, an allocation at a place that is still imported gets the earlier address, and one
 * free ends both. Here that address keeps the earlier bytes, so that such a mistake shows. */
static CUresult import_pointer(CUdeviceptr *address, CUmemoryPool pool,
                               const CUmemPoolPtrExportData *data)
{
    exported wanted;
    if (!address || !data || !is_live(pool) || !pool->imported)
        return CUDA_ERROR_INVALID_VALUE;
    memcpy(&wanted, data, sizeof wanted);
    for (size_t i = 0; i < emu_space_count(); i++)
        if (emu_space_at(i)->pool == pool && emu_space_at(i)->owner_base == wanted.base)
            return EMU_GIVE(address, emu_space_at(i)->base);
    if (wanted.pool != pool->shared.pool || !emu_job_import(wanted.block))
        return CUDA_ERROR_INVALID_VALUE;
    *address = emu_space_place(EMU_IMPORTED, wanted.bytes);
    return emu_space_add((emu_range){.base = *address,
                                     .bytes = wanted.bytes,
                                     .kind = EMU_POOL,
                                     .device = emu_device_of_gpu(pool->shared.gpu),
                                     .gpu = pool->shared.gpu,
                                     .block = wanted.block,
                                     .access = pool->access,
                                     .pool = pool,
                                     .owner = pool->shared.owner,
                                     .owner_base = wanted.base});
}

CUresult cuMemPoolCreate(CUmemoryPool *pool, const CUmemPoolProps *properties)
{
    return EMU_ENTER(EMU_FAILABLE) ? emu_leave(create(pool, properties)) : emu_refusal();
}

CUresult cuMemPoolDestroy(CUmemoryPool pool)
{
    return EMU_ENTER(EMU_INIT) ? emu_leave(destroy(pool)) : emu_refusal();
}

CUresult cuMemAllocFromPoolAsync(CUdeviceptr *address, size_t bytes, CUmemoryPool pool,
                                 CUstream stream)
{
    return EMU_ENTER(EMU_FAILABLE)
               ? emu_leave(is_live(pool) && !pool->imported
                               ? emu_allocate_async(address, bytes, pool, stream)
                               : CUDA_ERROR_INVALID_VALUE)
               : emu_refusal();
}

CUresult cuMemPoolExportToShareableHandle(void *descriptor, CUmemoryPool pool,
                                          CUmemAllocationHandleType type, unsigned long long flags)
{
    return EMU_ENTER(EMU_FAILABLE)
               ? emu_leave(flags ? CUDA_ERROR_INVALID_VALUE : export_pool(descriptor, pool, type))
               : emu_refusal();
}

CUresult cuMemPoolImportFromShareableHandle(CUmemoryPool *pool, void *descriptor,
                                            CUmemAllocationHandleType type,
                                            unsigned long long flags)
{
    return EMU_ENTER(EMU_FAILABLE)
               ? emu_leave(flags ? CUDA_ERROR_INVALID_VALUE : import_pool(pool, descriptor, type))
               : emu_refusal();
}

CUresult cuMemPoolSetAccess(CUmemoryPool pool, const CUmemAccessDesc *list, size_t count)
{
    return EMU_ENTER(EMU_FAILABLE) ? emu_leave(set_access(pool, list, count)) : emu_refusal();
}

CUresult cuMemPoolExportPointer(CUmemPoolPtrExportData *data, CUdeviceptr address)
{
    return EMU_ENTER(EMU_FAILABLE) ? emu_leave(export_pointer(data, address)) : emu_refusal();
}

CUresult cuMemPoolImportPointer(CUdeviceptr *address, CUmemoryPool pool,
                                CUmemPoolPtrExportData *data)
{
    return EMU_ENTER(EMU_FAILABLE) ? emu_leave(import_pointer(address, pool, data)) : emu_refusal();
}
