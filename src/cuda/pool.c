/* Maps the regions of host memory that staging uses, and lends out ranges of them. */
#include "cuda/pool.h"

#include <stdlib.h>
#include <sys/mman.h>

#include "cuda/gpu.h"
#include "cuda/pin.h"
#include "topo/topo.h"

#define ALIGNMENT 256
#define PAGE_BYTES (64 * GPMPI_KIB) /* whole pages on any processor */

/* A pageable region up to this size keeps its pages, which spares the next buffer the page faults.
 * A larger one returns each buffer's pages to the system. */
#define RESIDENT_BYTES (128 * GPMPI_MIB)

/* A region up to this size stays mapped while it is empty, unless it has held data. */
#define MAPPED_BYTES (16384 * GPMPI_MIB)

/* A region is mapped when a buffer first needs it, and pinned when data first goes into it. So a
 * program with small messages never pays for the large regions. A buffer cannot span two regions,
 * because the driver refuses a copy that crosses from one registration into another. */
typedef struct gpmpi_region {
    gpmpi_pin pin; /* its pages and its size */
    bool pageable; /* it is never pinned */
    gpmpi_extents extents;
} gpmpi_region;

/* The pinned regions come first. Of the pageable ones, the first has RESIDENT_BYTES, and each next
 * one twice as many, up to 1 TiB. */
static const uint64_t pinned_sizes[] = {4 * GPMPI_MIB, 32 * GPMPI_MIB, 68 * GPMPI_MIB};
#define PINNED_REGIONS (sizeof pinned_sizes / sizeof *pinned_sizes)
#define REGIONS (PINNED_REGIONS + 14)

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* guards all regions */
static gpmpi_region regions[REGIONS];
static gpmpi_region bounce_region = {.pin.bytes = GPMPI_POOL_BOUNCE_BYTES};

/* Held from gpmpi_pool_get_bounce to gpmpi_pool_put_bounce. It is taken before `lock`. */
static pthread_mutex_t bounce_lock = PTHREAD_MUTEX_INITIALIZER;

static uint64_t size_of_region(size_t index)
{
    return index < PINNED_REGIONS ? pinned_sizes[index]
                                  : RESIDENT_BYTES << (index - PINNED_REGIONS);
}

static bool returns_pages(const gpmpi_region *region)
{
    return region->pin.bytes > RESIDENT_BYTES;
}

/* MAP_NORESERVE lets the mapping be larger than the memory that is free. */
static void *map_sparse(uint64_t bytes)
{
    void *pages = mmap(NULL, bytes, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    return pages == MAP_FAILED ? NULL : pages;
}

static bool map(gpmpi_region *region, const gpmpi_gpu *gpu)
{
    gpmpi_pin *pin = &region->pin;
    pin->pages = returns_pages(region) ? map_sparse(pin->bytes) : gpmpi_pages_map(pin->bytes);
    region->extents.bytes = pin->bytes;
    if (pin->pages && gpu && !region->pageable)
        gpmpi_topo_place(pin->pages, pin->bytes, gpmpi_gpu_numa_node(gpu));
    return pin->pages != NULL;
}

static void unmap_if_empty(gpmpi_region *region)
{
    if (region->pin.pages && !region->extents.taken && gpmpi_pin_drop(&region->pin)) {
        munmap(region->pin.pages, region->pin.bytes);
        region->pin.pages = NULL;
    }
}

static bool take(gpmpi_region *region, gpmpi_buffer *buffer, uint64_t bytes, const gpmpi_gpu *gpu,
                 bool from_top)
{
    bytes = returns_pages(region) ? gpmpi_round_up(bytes, PAGE_BYTES)
                                  : gpmpi_round_up(bytes, ALIGNMENT);
    if ((!region->pin.pages && !map(region, gpu)) ||
        !gpmpi_extents_take(&region->extents, bytes, bytes, &buffer->extent))
        return false;
    if (from_top)
        gpmpi_extents_raise(&region->extents, &buffer->extent);
    buffer->region = region;
    buffer->data = (char *)region->pin.pages + buffer->extent.offset;
    return true;
}

static gpmpi_status get(gpmpi_buffer *buffer, uint64_t bytes, const gpmpi_gpu *gpu, bool from_top)
{
    *buffer = (gpmpi_buffer){0};
    if (bytes > PTRDIFF_MAX)
        return GPMPI_ERR_MEMORY;
    bytes = gpmpi_max(bytes, 1);
    pthread_mutex_lock(&lock);
    for (size_t i = 0; i < REGIONS; i++) {
        if (bytes > size_of_region(i) || gpmpi_extents_full(&regions[i].extents, bytes))
            continue;
        if (!regions[i].pin.pages) {
            regions[i].pin.bytes = size_of_region(i);
            regions[i].pageable = i >= PINNED_REGIONS;
        }
        if (take(&regions[i], buffer, bytes, gpu, from_top))
            break;
    }
    pthread_mutex_unlock(&lock);
    /* Under a limit on address space, the buffer may fit where a whole region does not. */
    if (!buffer->data)
        buffer->data = aligned_alloc(ALIGNMENT, gpmpi_round_up(bytes, ALIGNMENT));
    return buffer->data ? GPMPI_OK : GPMPI_ERR_MEMORY;
}

gpmpi_status gpmpi_pool_get(gpmpi_buffer *buffer, uint64_t bytes, gpmpi_gpu *gpu)
{
    const gpmpi_status status = get(buffer, bytes, gpu, false);
    gpmpi_pool_refresh(buffer, gpu);
    return status;
}

gpmpi_status gpmpi_pool_get_untouched(gpmpi_buffer *buffer, uint64_t bytes, gpmpi_gpu *gpu)
{
    return get(buffer, bytes, gpu, false);
}

gpmpi_status gpmpi_pool_get_for_receive(gpmpi_buffer *buffer, uint64_t bytes, gpmpi_gpu *gpu)
{
    return get(buffer, bytes, gpu, true);
}

void gpmpi_pool_refresh(gpmpi_buffer *buffer, gpmpi_gpu *gpu)
{
    gpmpi_region *region = buffer->region;
    if (!region)
        return;
    buffer->touched = true;
    pthread_mutex_lock(&lock);
    buffer->pinned = gpu && !region->pageable && gpmpi_pin_ensure(&region->pin, gpu);
    pthread_mutex_unlock(&lock);
}

void gpmpi_pool_put(gpmpi_buffer *buffer)
{
    gpmpi_region *region = buffer->region;
    if (region) {
        const bool frees_pages = buffer->touched && returns_pages(region);
        if (frees_pages)
            (void)madvise(buffer->data, buffer->extent.bytes, MADV_DONTNEED);
        pthread_mutex_lock(&lock);
        gpmpi_extents_give(&region->extents, &buffer->extent);
        if (frees_pages || region->pin.bytes > MAPPED_BYTES)
            unmap_if_empty(region);
        pthread_mutex_unlock(&lock);
    } else {
        free(buffer->data);
    }
    *buffer = (gpmpi_buffer){0};
}

bool gpmpi_pool_get_bounce(gpmpi_buffer *buffer, gpmpi_gpu *gpu)
{
    *buffer = (gpmpi_buffer){0};
    pthread_mutex_lock(&bounce_lock);
    pthread_mutex_lock(&lock);
    (void)take(&bounce_region, buffer, GPMPI_POOL_BOUNCE_BYTES, gpu, false);
    pthread_mutex_unlock(&lock);
    gpmpi_pool_refresh(buffer, gpu);
    if (buffer->pinned)
        return true;
    gpmpi_pool_put_bounce(buffer);
    return false;
}

void gpmpi_pool_put_bounce(gpmpi_buffer *buffer)
{
    gpmpi_pool_put(buffer);
    pthread_mutex_unlock(&bounce_lock);
}

static void trim_region(gpmpi_region *region, bool may_wait)
{
    gpmpi_guard guard;
    if (may_wait || !gpmpi_gpu_alive(region->pin.owner)) {
        unmap_if_empty(region);
    } else if (!region->extents.taken &&
               gpmpi_gpu_enter_if_idle(region->pin.owner, &guard, GPMPI_IDLE_POLL)) {
        unmap_if_empty(region);
        gpmpi_gpu_leave(&guard);
    }
}

static void trim(bool may_wait)
{
    pthread_mutex_lock(&lock);
    for (size_t i = 0; i < REGIONS; i++)
        trim_region(&regions[i], may_wait);
    trim_region(&bounce_region, may_wait);
    pthread_mutex_unlock(&lock);
}

void gpmpi_pool_trim(void)
{
    trim(true);
}

void gpmpi_pool_trim_if_idle(void)
{
    trim(false);
}
