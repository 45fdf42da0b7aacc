#include "memory.h"

#include <stdlib.h>

#include "fail.h"
#include "gpu.h"

/* The chunk of PyTorch's expandable segments, the commonest source of cuMemCreate memory. */
#define VMM_CHUNK ((size_t)20 << 20)
#define HOST_ALIGNMENT 4096

static size_t round_up(size_t bytes, size_t unit)
{
    return (bytes + unit - 1) / unit * unit;
}

static void *allocate_device(size_t bytes)
{
    CUdeviceptr address = 0;
    BENCH_CU(cuMemAlloc, &address, bytes);
    return (void *)(uintptr_t)address;
}

static void *allocate_managed(size_t bytes)
{
    CUdeviceptr address = 0;
    BENCH_CU(cuMemAllocManaged, &address, bytes, CU_MEM_ATTACH_GLOBAL);
    return (void *)(uintptr_t)address;
}

static void release_device(const bench_buffer *buffer)
{
    BENCH_CU(cuMemFree, bench_gpu_address(buffer->data));
}

static void *allocate_pool(size_t bytes)
{
    CUdeviceptr address = 0;
    BENCH_CU(cuMemAllocAsync, &address, bytes, bench_gpu.stream);
    bench_gpu_wait();
    return (void *)(uintptr_t)address;
}

static void *allocate_pool_fd(size_t bytes)
{
    static CUmemoryPool pool;
    const CUmemPoolProps properties = {.allocType = CU_MEM_ALLOCATION_TYPE_PINNED,
                                       .handleTypes = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR,
                                       .location = {CU_MEM_LOCATION_TYPE_DEVICE, bench_gpu.device}};
    CUdeviceptr address = 0;
    if (pool == NULL)
        BENCH_CU(cuMemPoolCreate, &pool, &properties);
    BENCH_CU(cuMemAllocFromPoolAsync, &address, bytes, pool, bench_gpu.stream);
    bench_gpu_wait();
    return (void *)(uintptr_t)address;
}

static void release_pool(const bench_buffer *buffer)
{
    BENCH_CU(cuMemFreeAsync, bench_gpu_address(buffer->data), bench_gpu.stream);
    bench_gpu_wait();
}

typedef struct vmm_range {
    CUmemAllocationProp properties;
    size_t chunk, bytes;
} vmm_range;

static vmm_range vmm_range_for(size_t bytes)
{
    vmm_range range = {0};
    range.properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
    range.properties.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
    range.properties.location.id = bench_gpu.device;
    size_t granularity = 0;
    BENCH_CU(cuMemGetAllocationGranularity, &granularity, &range.properties,
             CU_MEM_ALLOC_GRANULARITY_MINIMUM);
    range.chunk = round_up(bytes < VMM_CHUNK ? bytes : VMM_CHUNK, granularity);
    range.bytes = round_up(bytes, range.chunk);
    return range;
}

static void *map_chunks(size_t bytes, CUmemAllocationHandleType handle_type)
{
    vmm_range range = vmm_range_for(bytes);
    range.properties.requestedHandleTypes = handle_type;
    CUdeviceptr address = 0;
    BENCH_CU(cuMemAddressReserve, &address, range.bytes, 0, 0, 0);
    for (size_t at = 0; at < range.bytes; at += range.chunk) {
        CUmemGenericAllocationHandle handle = 0;
        BENCH_CU(cuMemCreate, &handle, range.chunk, &range.properties, 0);
        BENCH_CU(cuMemMap, address + at, range.chunk, 0, handle, 0);
        BENCH_CU(cuMemRelease, handle); /* the mapping keeps the chunk alive */
    }
    const CUmemAccessDesc access = {range.properties.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    BENCH_CU(cuMemSetAccess, address, range.bytes, &access, 1);
    return (void *)(uintptr_t)address;
}

static void *allocate_vmm(size_t bytes)
{
    return map_chunks(bytes, CU_MEM_HANDLE_TYPE_NONE);
}

static void *allocate_vmm_fd(size_t bytes)
{
    return map_chunks(bytes, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR);
}

static void release_vmm(const bench_buffer *buffer)
{
    const vmm_range range = vmm_range_for(buffer->bytes);
    for (size_t at = 0; at < range.bytes; at += range.chunk)
        BENCH_CU(cuMemUnmap, bench_gpu_address(buffer->data) + at, range.chunk);
    BENCH_CU(cuMemAddressFree, bench_gpu_address(buffer->data), range.bytes);
}

static void *allocate_pinned(size_t bytes)
{
    void *data = NULL;
    BENCH_CU(cuMemHostAlloc, &data, bytes, 0);
    return data;
}

static void release_pinned(const bench_buffer *buffer)
{
    BENCH_CU(cuMemFreeHost, buffer->data);
}

static void *allocate_host(size_t bytes)
{
    void *data = aligned_alloc(HOST_ALIGNMENT, round_up(bytes, HOST_ALIGNMENT));
    if (data == NULL)
        bench_fail("no host memory for a buffer of %zu bytes", bytes);
    return data;
}

static void release_host(const bench_buffer *buffer)
{
    free(buffer->data);
}

const bench_memory bench_memories[BENCH_MEMORIES] = {
    [BENCH_DEVICE] = {"device", true, true, allocate_device, release_device},
    [BENCH_POOL] = {"pool", true, true, allocate_pool, release_pool},
    [BENCH_VMM] = {"vmm", true, true, allocate_vmm, release_vmm},
    [BENCH_POOL_FD] = {"pool-fd", true, true, allocate_pool_fd, release_pool},
    [BENCH_VMM_FD] = {"vmm-fd", true, true, allocate_vmm_fd, release_vmm},
    [BENCH_MANAGED] = {"managed", true, true, allocate_managed, release_device},
    [BENCH_PINNED] = {"pinned", false, true, allocate_pinned, release_pinned},
    [BENCH_HOST] = {"host", false, false, allocate_host, release_host},
};

void *bench_memory_reserve(bench_buffer *buffer, const bench_memory *memory, size_t bytes)
{
    if (bytes == 0)
        bytes = 1;
    if (buffer->memory != memory || buffer->bytes < bytes) {
        bench_memory_release(buffer);
        *buffer = (bench_buffer){memory, memory->allocate(bytes), bytes};
    }
    return buffer->data;
}

void bench_memory_release(bench_buffer *buffer)
{
    if (buffer->memory != NULL)
        buffer->memory->release(buffer);
    *buffer = (bench_buffer){0};
}
