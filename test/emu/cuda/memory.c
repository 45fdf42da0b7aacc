/* Device, pool, managed and pinned allocations, and registered host memory. */
#include <string.h>
#include <sys/mman.h>

#include "share.h"

/* New memory is not zero. Only its start is spoilt, so that a huge allocation stays sparse. */
#define POISON 0xA5
#define POISONED_BYTES (UINT64_C(16) << 10)

static void poison(uint64_t base, uint64_t bytes)
{
    emu_span span;
    if (emu_space_span(NULL, base, bytes, &span))
        memset(emu_pointer(base + span.shift), POISON,
               bytes < POISONED_BYTES ? bytes : POISONED_BYTES);
}

static emu_range range_in(CUcontext context, emu_kind kind, uint64_t base, uint64_t bytes)
{
    return (emu_range){.base = base,
                       .bytes = bytes,
                       .kind = kind,
                       .context = kind == EMU_POOL ? NULL : context,
                       .device = context->device,
                       .gpu = emu_device_gpu(context->device)};
}

static CUresult allocate(CUcontext context, emu_kind kind, CUdeviceptr *address, uint64_t bytes)
{
    if (!address || bytes == 0)
        return CUDA_ERROR_INVALID_VALUE;
    emu_range range = range_in(context, kind, emu_space_place(kind, bytes), bytes);
    if (kind != EMU_MANAGED && !emu_job_allocate(range.gpu, bytes, &range.block))
        return CUDA_ERROR_OUT_OF_MEMORY;
    CUresult result = emu_space_add(range);
    if (result == CUDA_SUCCESS) {
        poison(range.base, bytes);
        *address = range.base;
    }
    return result;
}

static emu_range *starting_at(uint64_t base, unsigned kinds)
{
    emu_range *range = emu_space_find(base);
    return range && range->base == base && (kinds >> range->kind & 1) && !range->freeing ? range
                                                                                         : NULL;
}

/* As in CUDA, this first waits for all the work of the context, unless the memory is a pool's. */
static CUresult release(uint64_t base, unsigned kinds, CUresult if_unknown)
{
    emu_range *range = starting_at(base, kinds);
    if (range && range->context) {
        emu_queue_hold_up(range->context);
        emu_queue_drain_context(range->context);
        range = starting_at(base, kinds);
    }
    if (!range)
        return if_unknown;
    emu_space_remove(range);
    return CUDA_SUCCESS;
}

#define FREEABLE (1U << EMU_DEVICE | 1U << EMU_POOL | 1U << EMU_MANAGED)

CUresult emu_allocate_async(CUdeviceptr *address, uint64_t bytes, CUmemoryPool pool,
                            CUstream stream)
{
    CUresult result = emu_stream_use(&stream);
    if (result != CUDA_SUCCESS || bytes == 0)
        return result != CUDA_SUCCESS ? result : EMU_GIVE(address, 0);
    result = allocate(stream->handle.context, EMU_POOL, address, bytes);
    if (result == CUDA_SUCCESS && pool) {
        emu_space_find(*address)->pool = pool;
        emu_space_find(*address)->handle_types = pool->handle_types;
    }
    return result;
}

static CUresult free_in_turn(void *argument, CUcontext context)
{
    (void)context;
    pthread_mutex_lock(&emu_lock);
    emu_range *range = emu_space_find(*(uint64_t *)argument);
    if (range && range->freeing)
        emu_space_remove(range);
    return emu_leave(CUDA_SUCCESS);
}

/* On an idle stream the address is free again at once, as it is for a pool's next allocation. */
static CUresult free_async(uint64_t base, CUstream stream)
{
    CUresult result = emu_stream_use(&stream);
    if (result != CUDA_SUCCESS || !base)
        return result;
    emu_range *range = starting_at(base, FREEABLE);
    if (!range)
        return CUDA_ERROR_INVALID_VALUE;
    range->freeing = true;
    result = emu_queue_submit(stream, NULL, NULL);
    if (result != CUDA_SUCCESS)
        return result;
    if (emu_queue_idle(stream))
        return emu_queue_run(stream, free_in_turn, &base);
    uint64_t *argument = emu_new(sizeof *argument);
    *argument = base;
    return emu_queue_submit(stream, free_in_turn, argument);
}

static CUresult allocate_pinned(void **pointer, uint64_t bytes)
{
    if (!pointer || bytes == 0)
        return EMU_GIVE(pointer, NULL);
    void *start = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (start == MAP_FAILED)
        return CUDA_ERROR_OUT_OF_MEMORY;
    if (emu_space_overlap((uintptr_t)start, bytes))
        emu_die("host memory at %p was unmapped while it was registered", start);
    *pointer = start;
    return emu_space_add(range_in(emu_context_current(), EMU_PINNED, (uintptr_t)start, bytes));
}

static bool host_has_pages(uint64_t base, uint64_t bytes)
{
    uint64_t skipped = base % EMU_PAGE;
    return msync(emu_pointer(base - skipped), bytes + skipped, MS_ASYNC) == 0;
}

static CUresult register_host(uint64_t base, uint64_t bytes)
{
    if (!base || bytes == 0 || emu_space_is_device(base) || !host_has_pages(base, bytes))
        return CUDA_ERROR_INVALID_VALUE;
    const emu_range *other = emu_space_overlap(base, bytes);
    if (other)
        return other->kind == EMU_REGISTERED ? CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED
                                             : CUDA_ERROR_INVALID_VALUE;
    return emu_space_add(range_in(emu_context_current(), EMU_REGISTERED, base, bytes));
}

static CUresult device_pointer(CUdeviceptr *address, uint64_t host, unsigned flags)
{
    const emu_range *range = emu_space_find(host);
    if (flags || !range || !emu_kind_is_host(range->kind))
        return CUDA_ERROR_INVALID_VALUE;
    return EMU_GIVE(address, host);
}

static CUresult get_info(size_t *free_bytes, size_t *total_bytes)
{
    if (free_bytes)
        *free_bytes = emu_job_free_bytes(emu_device_gpu(emu_context_current()->device));
    if (total_bytes)
        *total_bytes = emu_device_memory();
    return CUDA_SUCCESS;
}

CUresult cuMemAlloc(CUdeviceptr *address, size_t bytes)
{
    return EMU_ENTER(EMU_ACQUIRE)
               ? emu_leave(allocate(emu_context_current(), EMU_DEVICE, address, bytes))
               : emu_refusal();
}

CUresult cuMemAllocManaged(CUdeviceptr *address, size_t bytes, unsigned flags)
{
    return EMU_ENTER(EMU_ACQUIRE)
               ? emu_leave(flags == CU_MEM_ATTACH_GLOBAL || flags == CU_MEM_ATTACH_HOST
                               ? allocate(emu_context_current(), EMU_MANAGED, address, bytes)
                               : CUDA_ERROR_INVALID_VALUE)
               : emu_refusal();
}

CUresult cuMemFree(CUdeviceptr address)
{
    return EMU_ENTER(EMU_CONTEXT | EMU_UNSAFE)
               ? emu_leave(address ? release(address, FREEABLE, CUDA_ERROR_INVALID_VALUE)
                                   : CUDA_SUCCESS)
               : emu_refusal();
}

CUresult cuMemAllocAsync(CUdeviceptr *address, size_t bytes, CUstream stream)
{
    return EMU_ENTER(EMU_FAILABLE) ? emu_leave(emu_allocate_async(address, bytes, NULL, stream))
                                   : emu_refusal();
}

CUresult cuMemFreeAsync(CUdeviceptr address, CUstream stream)
{
    return EMU_ENTER(EMU_INIT) ? emu_leave(free_async(address, stream)) : emu_refusal();
}

CUresult cuMemAllocHost(void **pointer, size_t bytes)
{
    return EMU_ENTER(EMU_ACQUIRE) ? emu_leave(allocate_pinned(pointer, bytes)) : emu_refusal();
}

CUresult cuMemHostAlloc(void **pointer, size_t bytes, unsigned flags)
{
    (void)flags;
    return EMU_ENTER(EMU_ACQUIRE) ? emu_leave(allocate_pinned(pointer, bytes)) : emu_refusal();
}

CUresult cuMemFreeHost(void *pointer)
{
    return EMU_ENTER(EMU_CONTEXT | EMU_UNSAFE)
               ? emu_leave(pointer ? release((uintptr_t)pointer, 1U << EMU_PINNED,
                                             CUDA_ERROR_INVALID_VALUE)
                                   : CUDA_SUCCESS)
               : emu_refusal();
}

CUresult cuMemHostRegister(void *pointer, size_t bytes, unsigned flags)
{
    (void)flags;
    return EMU_ENTER(EMU_ACQUIRE) ? emu_leave(register_host((uintptr_t)pointer, bytes))
                                  : emu_refusal();
}

CUresult cuMemHostUnregister(void *pointer)
{
    return EMU_ENTER(EMU_CONTEXT | EMU_UNSAFE)
               ? emu_leave(release((uintptr_t)pointer, 1U << EMU_REGISTERED,
                                   CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED))
               : emu_refusal();
}

CUresult cuMemHostGetDevicePointer(CUdeviceptr *address, void *pointer, unsigned flags)
{
    return EMU_ENTER(EMU_WORK) ? emu_leave(device_pointer(address, (uintptr_t)pointer, flags))
                               : emu_refusal();
}

CUresult cuMemGetInfo(size_t *free_bytes, size_t *total_bytes)
{
    return EMU_ENTER(EMU_WORK) ? emu_leave(get_info(free_bytes, total_bytes)) : emu_refusal();
}
