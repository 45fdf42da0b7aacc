#include "space.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

/* Allocations, imports and VMM reservations each have a zone, so that none takes the address that
 * another has just freed. All of it, twice over, must fit in what ThreadSanitizer leaves to
 * mmap. */
#define ZONE (UINT64_C(64) << 30)
#define DEVICE_RANGE (3 * ZONE)
#define LARGE_PAGE (UINT64_C(2) << 20)
#define ANONYMOUS (MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE)
#define READ_WRITE (PROT_READ | PROT_WRITE)

_Atomic uint64_t emu_space_epoch;

static uint64_t device_base;
static emu_range *ranges; /* sorted, and disjoint */
static size_t count, capacity;
static uint64_t last_id;

void emu_space_reserve(void)
{
    void *start = mmap(NULL, 2 * DEVICE_RANGE + LARGE_PAGE, PROT_NONE, ANONYMOUS, -1, 0);
    if (start == MAP_FAILED)
        emu_die("cannot reserve addresses for device memory: %m");
    device_base = emu_round_up((uintptr_t)start, LARGE_PAGE);
}

bool emu_space_is_device(uint64_t address)
{
    return address - device_base < DEVICE_RANGE;
}

emu_span emu_space_vmm_zone(void)
{
    return (emu_span){device_base + 2 * ZONE, ZONE, DEVICE_RANGE, EMU_LINK_NONE};
}

/* The index of the first range that ends above `address`. */
static size_t first_above(uint64_t address)
{
    size_t low = 0, high = count;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (ranges[middle].base + ranges[middle].bytes > address)
            high = middle;
        else
            low = middle + 1;
    }
    return low;
}

emu_range *emu_space_overlap(uint64_t address, uint64_t bytes)
{
    size_t i = first_above(address);
    bool hit = i < count && (ranges[i].base <= address || ranges[i].base - address < bytes);
    return hit ? &ranges[i] : NULL;
}

emu_range *emu_space_find(uint64_t address)
{
    return emu_space_overlap(address, 1);
}

size_t emu_space_count(void)
{
    return count;
}

emu_range *emu_space_at(size_t index)
{
    return &ranges[index];
}

/* A page is left free after each range, so that an overrun never lands in a neighbour. CUDA leaves
 * none, and nor does this under EMU_ADJACENT. */
uint64_t emu_space_place(emu_kind kind, uint64_t bytes)
{
    if (bytes > ZONE)
        return 0;
    uint64_t zone = device_base + (kind == EMU_IMPORTED ? ZONE : 0);
    uint64_t gap = emu_env_number("EMU_ADJACENT", 0) ? 0 : EMU_PAGE;
    uint64_t needed = emu_round_up(bytes, EMU_PAGE) + gap;
    uint64_t address = zone;
    for (size_t i = first_above(zone); i < count && ranges[i].base < address + needed; i++)
        address = emu_round_up(ranges[i].base + ranges[i].bytes, EMU_PAGE) + gap;
    return address + needed <= zone + ZONE ? address : 0;
}

static bool remap(uint64_t address, uint64_t bytes, int protection, const emu_block *block)
{
    int flags = MAP_FIXED | (block ? MAP_SHARED : ANONYMOUS);
    return mmap(emu_pointer(address), bytes, protection, flags, block ? emu_job_file() : -1,
                block ? (off_t)block->offset : 0) != MAP_FAILED;
}

static bool map(const emu_range *range)
{
    if (range->kind == EMU_MANAGED)
        return remap(range->base, range->bytes, READ_WRITE, NULL);
    return emu_kind_is_host(range->kind) ||
           remap(range->base + DEVICE_RANGE, range->bytes, READ_WRITE, &range->block);
}

static void unmap(const emu_range *range)
{
    if (range->kind == EMU_PINNED) {
        munmap(emu_pointer(range->base), range->bytes);
    } else if (range->kind == EMU_MANAGED) {
        remap(range->base, range->bytes, PROT_NONE, NULL);
    } else if (range->kind != EMU_REGISTERED) {
        /* Still writable: a kernel under way must live to notice the new epoch and fault. */
        remap(range->base + DEVICE_RANGE, range->bytes, READ_WRITE, NULL);
        if (range->open_to_cpu)
            remap(range->base, range->bytes, PROT_NONE, NULL);
        if (range->kind == EMU_DEVICE)
            emu_job_withdraw(range->block);
        emu_job_release(range->block);
    }
}

void emu_space_open_to_cpu(emu_range *range)
{
    range->open_to_cpu = remap(range->base, range->bytes, READ_WRITE, &range->block);
}

CUresult emu_space_add(emu_range range)
{
    if (!range.base || !map(&range)) {
        if (emu_kind_is_hidden(range.kind))
            emu_job_release(range.block);
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    if (count == capacity) {
        capacity = 2 * capacity + 64;
        emu_range *grown = realloc(ranges, capacity * sizeof *ranges);
        if (!grown)
            emu_die("out of host memory");
        ranges = grown;
    }
    size_t i = first_above(range.base);
    memmove(&ranges[i + 1], &ranges[i], (count++ - i) * sizeof *ranges);
    range.id = ++last_id;
    ranges[i] = range;
    return CUDA_SUCCESS;
}

void emu_space_remove(emu_range *range)
{
    atomic_fetch_add(&emu_space_epoch, 1);
    unmap(range);
    memmove(range, range + 1, (--count - (size_t)(range - ranges)) * sizeof *ranges);
}

void emu_space_remove_all(CUcontext context)
{
    for (size_t i = count; i-- > 0;)
        if (ranges[i].context == context)
            emu_space_remove(&ranges[i]);
}

static bool reachable(const emu_range *range, CUcontext context)
{
    if (range->kind == EMU_VMM)
        return context ? range->access >> context->device & 1 : range->access != 0;
    if (!context || !emu_kind_is_hidden(range->kind) || range->context == context)
        return true;
    if (range->kind == EMU_POOL)
        return range->owner ? range->access >> context->device & 1
                            : range->device == context->device;
    return range->kind == EMU_DEVICE && (context->peers >> range->device & 1);
}

/* Adjacent VMM chunks join up; nothing else does. */
static bool joins(const emu_range *range, const emu_range *next)
{
    return range->kind == EMU_VMM && next->base == range->base + range->bytes &&
           next->kind == EMU_VMM;
}

bool emu_space_span(CUcontext context, uint64_t address, uint64_t bytes, emu_span *span)
{
    const emu_range *range = emu_space_find(address);
    if (!range || !reachable(range, context))
        return false;
    *span = (emu_span){range->base, range->bytes, 0, EMU_LINK_NONE};
    if (emu_kind_is_hidden(range->kind)) {
        span->shift = DEVICE_RANGE;
        if (context)
            span->link = emu_link_between(emu_device_gpu(context->device), range->gpu);
    }
    for (; range + 1 < ranges + count && joins(range, range + 1) && reachable(range + 1, context);
         range++)
        span->bytes += range[1].bytes;
    return bytes <= span->bytes - (address - span->base);
}

emu_link emu_space_link(CUcontext context, uint64_t address)
{
    emu_span span;
    pthread_mutex_lock(&emu_lock);
    bool mapped = emu_space_span(context, address, 1, &span);
    pthread_mutex_unlock(&emu_lock);
    return mapped ? span.link : EMU_LINK_NONE;
}

emu_memory emu_memory_at(uint64_t address)
{
    emu_memory memory = {0};
    pthread_mutex_lock(&emu_lock);
    const emu_range *range = emu_space_find(address);
    if (range)
        memory = (emu_memory){!emu_kind_is_host(range->kind), range->kind == EMU_VMM,
                              emu_kind_is_hidden(range->kind) ? DEVICE_RANGE : 0};
    pthread_mutex_unlock(&emu_lock);
    return memory;
}

void *emu_kernel_view(CUcontext context, CUdeviceptr address, size_t bytes)
{
    emu_span span;
    pthread_mutex_lock(&emu_lock);
    bool found = emu_space_span(context, address, bytes, &span);
    pthread_mutex_unlock(&emu_lock);
    return found ? emu_pointer(address + span.shift) : NULL;
}
