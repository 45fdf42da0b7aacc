/* Buffers of every kind of memory, between guard zones. */
#include "harness.h"

#include <stdlib.h>
#include <string.h>

enum {
    GUARD = 256,
    GUARD_BYTE = 0xC3
};

const char *mem_name(mem_kind kind)
{
    static const char *const names[] = {"device",        "pool",    "vmm",    "shareable-pool",
                                        "shareable-vmm", "managed", "pinned", "host"};
    return names[kind];
}

mem_kind mem_named(const char *name)
{
    for (mem_kind kind = 0; kind < MEM_KINDS; kind++)
        if (strcmp(mem_name(kind), name) == 0)
            return kind;
    test_abort("%s is no kind of memory", name);
}

bool mem_is_device(mem_kind kind)
{
    return kind < MEM_PINNED;
}

bool mem_is_mappable(mem_kind kind)
{
    return kind == MEM_DEVICE || kind == MEM_SHAREABLE_POOL || kind == MEM_SHAREABLE_VMM;
}

bool mem_has_chunks(mem_kind kind)
{
    return kind == MEM_VMM || kind == MEM_SHAREABLE_VMM;
}

static bool host_can_touch(const test_buffer *buffer)
{
    return buffer->kind >= MEM_MANAGED;
}

static size_t round_up(size_t value, size_t unit)
{
    return (value + unit - 1) / unit * unit;
}

static CUmemLocation current_device(void)
{
    CUmemLocation location = {.type = CU_MEM_LOCATION_TYPE_DEVICE};
    CU(cuCtxGetDevice(&location.id));
    return location;
}

static CUmemAllocationProp chunk_properties(mem_kind kind)
{
    return (CUmemAllocationProp){.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                 .requestedHandleTypes =
                                     kind == MEM_VMM ? CU_MEM_HANDLE_TYPE_NONE
                                                     : CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR,
                                 .location = current_device()};
}

void test_map_chunks(CUdeviceptr range, size_t bytes, size_t chunk, mem_kind kind)
{
    const CUmemAllocationProp properties = chunk_properties(kind);
    for (size_t at = 0; at < bytes; at += chunk) {
        CUmemGenericAllocationHandle handle;
        CU(cuMemCreate(&handle, chunk, &properties, 0));
        CU(cuMemMap(range + at, chunk, 0, handle, 0));
        CU(cuMemRelease(handle));
    }
    CUmemAccessDesc access = {properties.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    CU(cuMemSetAccess(range, bytes, &access, 1));
}

static CUdeviceptr map_chunks(test_buffer *buffer)
{
    const CUmemAllocationProp properties = chunk_properties(buffer->kind);
    CU(cuMemGetAllocationGranularity(&buffer->chunk, &properties,
                                     CU_MEM_ALLOC_GRANULARITY_MINIMUM));
    buffer->capacity = round_up(buffer->capacity + GUARD, 2 * buffer->chunk);

    CUdeviceptr range;
    CU(cuMemAddressReserve(&range, buffer->capacity, 0, 0, 0));
    test_map_chunks(range, buffer->capacity, buffer->chunk, buffer->kind);
    return range;
}

CUmemoryPool test_shareable_pool(void)
{
    const CUmemPoolProps properties = {.allocType = CU_MEM_ALLOCATION_TYPE_PINNED,
                                       .handleTypes = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR,
                                       .location = current_device()};
    CUmemoryPool pool;
    CU(cuMemPoolCreate(&pool, &properties));
    return pool;
}

/* With this advice, a call's route does not depend on where the pages are at the moment. A real
 * driver has not kept it for small allocations, probably since they share pages. So each gets whole
 * pages. */
static CUdeviceptr allocate_managed(size_t least)
{
    const size_t bytes = round_up(least, 64 * KIB);
    CUdeviceptr address;
    CU(cuMemAllocManaged(&address, bytes, CU_MEM_ATTACH_GLOBAL));
#if CUDA_VERSION >= 13000
    CU(cuMemAdvise(address, bytes, CU_MEM_ADVISE_SET_PREFERRED_LOCATION, current_device()));
#else
    CU(cuMemAdvise(address, bytes, CU_MEM_ADVISE_SET_PREFERRED_LOCATION, current_device().id));
#endif
    return address;
}

static void *allocate(test_buffer *buffer)
{
    CUdeviceptr address = 0;
    void *host = NULL;
    switch (buffer->kind) {
    case MEM_DEVICE:
        CU(cuMemAlloc(&address, buffer->capacity));
        break;
    case MEM_POOL:
        CU(cuMemAllocAsync(&address, buffer->capacity, NULL));
        CU(cuStreamSynchronize(NULL));
        break;
    case MEM_SHAREABLE_POOL:
        buffer->pool = test_shareable_pool();
        CU(cuMemAllocFromPoolAsync(&address, buffer->capacity, buffer->pool, NULL));
        CU(cuStreamSynchronize(NULL));
        break;
    case MEM_VMM:
    case MEM_SHAREABLE_VMM:
        address = map_chunks(buffer);
        break;
    case MEM_MANAGED:
        address = allocate_managed(buffer->capacity);
        break;
    case MEM_PINNED:
        CU(cuMemHostAlloc(&host, buffer->capacity, 0));
        return host;
    default:
        if (posix_memalign(&host, GUARD, buffer->capacity) != 0)
            test_abort("no host memory for %zu bytes", buffer->capacity);
        return host;
    }
    return (void *)(uintptr_t)address;
}

static void set_bytes(const test_buffer *buffer, char *at, uint8_t byte, size_t bytes)
{
    if (host_can_touch(buffer))
        memset(at, byte, bytes);
    else if (bytes)
        CU(cuMemsetD8((uintptr_t)at, byte, bytes));
}

static void finish_writes(const test_buffer *buffer)
{
    if (!host_can_touch(buffer))
        CU(cuStreamSynchronize(NULL));
}

bool buffer_reshape(test_buffer *buffer, size_t size, size_t offset)
{
    size_t start = GUARD + offset;
    if (start + size + GUARD > buffer->capacity)
        return false;
    size_t centre = buffer->capacity / 2, lead = round_up(size / 2, GUARD);
    if (mem_has_chunks(buffer->kind) && lead + GUARD <= centre && size + start <= centre + lead)
        start = centre - lead + offset;
    buffer->data = buffer->base + start;
    buffer->size = size;
    set_bytes(buffer, buffer->base + start - GUARD, GUARD_BYTE, GUARD);
    set_bytes(buffer, buffer->base + start + size, GUARD_BYTE, GUARD);
    finish_writes(buffer);
    return true;
}

test_buffer buffer_new(mem_kind kind, size_t size, size_t offset)
{
    test_buffer buffer = {.kind = test_has_gpu() ? kind : MEM_HOST,
                          .capacity = GUARD + offset + size + GUARD};
    buffer.base = allocate(&buffer);
    buffer_reshape(&buffer, size, offset);
    return buffer;
}

void buffer_free(test_buffer *buffer)
{
    CUdeviceptr address = (uintptr_t)buffer->base;
    if (!address)
        return;
    switch (buffer->kind) {
    case MEM_DEVICE:
    case MEM_MANAGED:
        CU(cuMemFree(address));
        break;
    case MEM_POOL:
        CU(cuMemFreeAsync(address, NULL));
        break;
    case MEM_SHAREABLE_POOL:
        CU(cuMemFreeAsync(address, NULL));
        /* Driver 580 may hang if threads destroy pools whose frees are still pending. */
        CU(cuStreamSynchronize(NULL));
        CU(cuMemPoolDestroy(buffer->pool));
        break;
    case MEM_VMM:
    case MEM_SHAREABLE_VMM:
        for (size_t at = 0; at < buffer->capacity; at += buffer->chunk)
            CU(cuMemUnmap(address + at, buffer->chunk));
        CU(cuMemAddressFree(address, buffer->capacity));
        break;
    case MEM_PINNED:
        CU(cuMemFreeHost(buffer->base));
        break;
    default:
        free(buffer->base);
    }
    *buffer = (test_buffer){0};
}

void buffer_write(const test_buffer *buffer, size_t at, const void *from, size_t bytes)
{
    if (bytes == 0)
        return;
    if (host_can_touch(buffer))
        memcpy((char *)buffer->data + at, from, bytes);
    else
        CU(cuMemcpyHtoD((uintptr_t)buffer->data + at, from, bytes));
    finish_writes(buffer);
}

static void fetch(const test_buffer *buffer, const char *from, void *to, size_t bytes)
{
    if (bytes == 0)
        return;
    if (host_can_touch(buffer)) {
        memcpy(to, from, bytes);
        return;
    }
    CUstream stream;
    CU(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
    CU(cuMemcpyDtoHAsync(to, (uintptr_t)from, bytes, stream));
    CU(cuStreamSynchronize(stream));
    CU(cuStreamDestroy(stream));
}

void buffer_read(const test_buffer *buffer, size_t at, void *to, size_t bytes)
{
    fetch(buffer, (char *)buffer->data + at, to, bytes);
}

void buffer_put(const test_buffer *buffer, const void *from)
{
    buffer_write(buffer, 0, from, buffer->size);
}

void buffer_get(const test_buffer *buffer, void *to)
{
    buffer_read(buffer, 0, to, buffer->size);
}

void buffer_fill(const test_buffer *buffer, uint8_t byte)
{
    set_bytes(buffer, buffer->data, byte, buffer->size);
    finish_writes(buffer);
}

static bool guards_are_whole(const test_buffer *buffer, const uint8_t *before, const uint8_t *after,
                             const char *what)
{
    for (size_t i = 0; i < GUARD; i++) {
        bool under = before[GUARD - 1 - i] != GUARD_BYTE;
        if (under || after[i] != GUARD_BYTE) {
            test_fail("%s (%s, %zu bytes) was overwritten %zu bytes %s", what,
                      mem_name(buffer->kind), buffer->size, i + 1,
                      under ? "before its start" : "past its end");
            return false;
        }
    }
    return true;
}

bool buffer_expect_guards(const test_buffer *buffer, const char *what)
{
    uint8_t before[GUARD], after[GUARD];
    fetch(buffer, (char *)buffer->data - GUARD, before, GUARD);
    fetch(buffer, (char *)buffer->data + buffer->size, after, GUARD);
    return guards_are_whole(buffer, before, after, what);
}

static void describe_difference(const test_buffer *buffer, const uint8_t *got, const uint8_t *want,
                                const char *what)
{
    size_t wrong = 0, first = 0, last = 0;
    for (size_t i = 0; i < buffer->size; i++) {
        if (got[i] == want[i])
            continue;
        first = wrong++ ? first : i;
        last = i;
    }
    test_fail("%s (%s): %zu of %zu bytes are wrong, from byte %zu (0x%02x, not 0x%02x) to %zu; "
              "last route %s",
              what, mem_name(buffer->kind), wrong, buffer->size, first, got[first], want[first],
              last, test_route());
}

bool buffer_expect(const test_buffer *buffer, const void *expected, const char *what)
{
    size_t size = buffer->size;
    uint8_t *copy = test_alloc(GUARD + size + GUARD);
    fetch(buffer, (char *)buffer->data - GUARD, copy, GUARD + size + GUARD);
    bool same = size == 0 || memcmp(copy + GUARD, expected, size) == 0;
    if (!same)
        describe_difference(buffer, copy + GUARD, expected, what);
    bool whole = guards_are_whole(buffer, copy, copy + GUARD + size, what);
    free(copy);
    return same && whole;
}
