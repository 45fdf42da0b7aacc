#include "cuda/pool.h"

#include <stdlib.h>
#include <sys/mman.h>

#include "cuda/gpu.h"
#include "cuda/pin.h"
#include "topo/topo.h"
#include "util/arith.h"

#define ALIGNMENT 256

/* Each is mapped and pinned when first needed, so small messages never pay for the large one. One
 * buffer cannot span two: the driver refuses a copy that crosses registrations. */
typedef struct gpmpi_region {
    gpmpi_extents extents;
    gpmpi_pin pin;
} gpmpi_region;

static gpmpi_region regions[] = {{.extents.bytes = 4 * GPMPI_MIB},
                                 {.extents.bytes = 32 * GPMPI_MIB},
                                 {.extents.bytes = 68 * GPMPI_MIB}};
#define REGIONS (sizeof regions / sizeof *regions)

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static bool take(gpmpi_region *region, gpmpi_buffer *buffer, uint64_t bytes, gpmpi_gpu *gpu,
                 bool high)
{
    if (!gpmpi_extents_take(&region->extents, bytes, bytes, &buffer->extent))
        return false;
    if (high)
        gpmpi_extents_raise(&region->extents, &buffer->extent);
    if (!region->pin.pages) {
        region->pin.bytes = region->extents.bytes;
        region->pin.pages = gpmpi_pages_map(region->pin.bytes);
        if (!region->pin.pages) {
            gpmpi_extents_give(&region->extents, &buffer->extent);
            return false;
        }
        if (gpu)
            gpmpi_topo_place(region->pin.pages, region->pin.bytes, gpmpi_gpu_numa_node(gpu));
    }
    buffer->region = region;
    buffer->data = (char *)region->pin.pages + buffer->extent.offset;
    buffer->pinned = gpu && gpmpi_pin_ensure(&region->pin, gpu);
    return true;
}

static gpmpi_status get(gpmpi_buffer *buffer, uint64_t bytes, gpmpi_gpu *gpu, bool high)
{
    *buffer = (gpmpi_buffer){0};
    bytes = gpmpi_round_up(gpmpi_max(bytes, 1), ALIGNMENT);
    pthread_mutex_lock(&lock);
    for (size_t i = 0; i < REGIONS && !take(&regions[i], buffer, bytes, gpu, high); i++)
        continue;
    pthread_mutex_unlock(&lock);
    if (!buffer->data)
        buffer->data = aligned_alloc(ALIGNMENT, bytes);
    return buffer->data ? GPMPI_OK : GPMPI_ERR_MEMORY;
}

gpmpi_status gpmpi_pool_get(gpmpi_buffer *buffer, uint64_t bytes, gpmpi_gpu *gpu)
{
    return get(buffer, bytes, gpu, false);
}

gpmpi_status gpmpi_pool_get_for_receive(gpmpi_buffer *buffer, uint64_t bytes, gpmpi_gpu *gpu)
{
    return get(buffer, bytes, gpu, true);
}

void gpmpi_pool_refresh(gpmpi_buffer *buffer, gpmpi_gpu *gpu)
{
    if (!buffer->region)
        return;
    pthread_mutex_lock(&lock);
    buffer->pinned = gpu && gpmpi_pin_ensure(&buffer->region->pin, gpu);
    pthread_mutex_unlock(&lock);
}

void gpmpi_pool_put(gpmpi_buffer *buffer)
{
    if (buffer->region) {
        pthread_mutex_lock(&lock);
        gpmpi_extents_give(&buffer->region->extents, &buffer->extent);
        pthread_mutex_unlock(&lock);
    } else {
        free(buffer->data);
    }
    *buffer = (gpmpi_buffer){0};
}

void gpmpi_pool_trim(void)
{
    pthread_mutex_lock(&lock);
    for (gpmpi_region *region = regions; region < regions + REGIONS; region++) {
        if (region->pin.pages && !region->extents.taken && gpmpi_pin_drop(&region->pin)) {
            munmap(region->pin.pages, region->pin.bytes);
            region->pin.pages = NULL;
        }
    }
    pthread_mutex_unlock(&lock);
}
