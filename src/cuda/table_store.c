#include "cuda/table_store.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "cuda/pin.h"
#include "cuda/retry.h"
#include "util/arith.h"

#define BLOCK_BYTES (2 * GPMPI_MIB) /* a larger table gets a block of a larger power of two */
#define ALIGNMENT 256

/* The driver gives a copy of this size from pinned memory to a copy engine. A smaller one would
 * make a GPU that processes share switch to this one's context. */
#define LEAST_COPY_BYTES (32 * GPMPI_KIB)

/* A block of BLOCK_BYTES has a mirror in host memory. A copy from there may cover neighbouring
 * tables, since it does not change them. And a table that returns to its place needs no copy at
 * all. */
typedef struct gpmpi_table_block {
    struct gpmpi_table_block *next;
    gpmpi_gpu *gpu;
    CUdeviceptr address;
    gpmpi_pin mirror;
    uint64_t mirrored; /* the GPU's bytes below this offset equal the mirror's */
    gpmpi_extents extents;
} block;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* guards all blocks */
static block *blocks;

static uint64_t block_bytes_for(uint64_t bytes)
{
    uint64_t size = BLOCK_BYTES;
    while (size < bytes)
        size *= 2;
    return size;
}

static gpmpi_status add_block(gpmpi_gpu *gpu, uint64_t bytes)
{
    block *made = calloc(1, sizeof *made);
    void *pages = made && bytes == BLOCK_BYTES ? gpmpi_pages_map(BLOCK_BYTES) : NULL;
    const gpmpi_status status = made && (pages || bytes > BLOCK_BYTES)
                                    ? GPMPI_CU(cuMemAlloc, &made->address, bytes)
                                    : GPMPI_ERR_MEMORY;
    if (status != GPMPI_OK) {
        if (pages)
            munmap(pages, BLOCK_BYTES);
        free(made);
        return status;
    }
    made->gpu = gpu;
    made->mirror = (gpmpi_pin){pages, BLOCK_BYTES, NULL};
    made->extents.bytes = bytes;
    made->next = blocks;
    blocks = made;
    return GPMPI_OK;
}

static block *find_room(const gpmpi_gpu *gpu, uint64_t bytes, gpmpi_extent *extent)
{
    block *found = blocks;
    while (found && (found->gpu != gpu || found->extents.bytes != block_bytes_for(bytes) ||
                     !gpmpi_extents_take(&found->extents, bytes, bytes, extent)))
        found = found->next;
    return found;
}

/* It waits for the copy: the first kernel to read the table may be another process's, which this
 * stream does not order. */
static gpmpi_status copy(const block *to, uint64_t offset, const void *source, uint64_t bytes)
{
    const gpmpi_status status = GPMPI_CU(cuMemcpyAsync, to->address + offset, gpmpi_address(source),
                                         bytes, to->gpu->stream);
    return status == GPMPI_OK ? gpmpi_stream_synchronize(to->gpu->stream) : status;
}

static gpmpi_status upload(block *to, uint64_t offset, const void *source, uint64_t bytes)
{
    char *mirror = to->mirror.pages;
    if (!mirror)
        return copy(to, offset, source, bytes);
    if (offset + bytes <= to->mirrored && memcmp(mirror + offset, source, bytes) == 0)
        return GPMPI_OK;
    memcpy(mirror + offset, source, bytes);
    const uint64_t low = gpmpi_min(gpmpi_min(offset, to->mirrored), BLOCK_BYTES - LEAST_COPY_BYTES);
    const uint64_t high = gpmpi_max(offset + bytes, low + LEAST_COPY_BYTES);
    (void)gpmpi_pin_ensure(&to->mirror, to->gpu); /* a copy from pageable memory is only slower */
    const gpmpi_status status = copy(to, low, mirror + low, high - low);
    to->mirrored = status == GPMPI_OK ? gpmpi_max(to->mirrored, high) : low;
    return status;
}

gpmpi_status gpmpi_table_store_put(gpmpi_stored_table *stored, gpmpi_gpu *gpu, const void *source,
                                   uint64_t bytes, CUdeviceptr *address)
{
    const uint64_t room = gpmpi_round_up(bytes, ALIGNMENT);
    gpmpi_status status = GPMPI_OK;
    pthread_mutex_lock(&lock);
    block *found = find_room(gpu, room, &stored->extent);
    if (!found && (status = add_block(gpu, block_bytes_for(room))) == GPMPI_OK)
        found = find_room(gpu, room, &stored->extent);
    if (found) {
        *address = found->address + stored->extent.offset;
        status = upload(found, stored->extent.offset, source, bytes);
        if (status != GPMPI_OK)
            gpmpi_extents_give(&found->extents, &stored->extent);
    }
    stored->block = status == GPMPI_OK ? found : NULL;
    pthread_mutex_unlock(&lock);
    return status;
}

void gpmpi_table_store_remove(gpmpi_stored_table *stored)
{
    pthread_mutex_lock(&lock);
    gpmpi_extents_give(&stored->block->extents, &stored->extent);
    pthread_mutex_unlock(&lock);
    stored->block = NULL;
}

static void destroy(block *gone)
{
    gpmpi_guard guard;
    if (gpmpi_gpu_enter_to_free(gone->gpu, &guard)) {
        (void)GPMPI_CU(cuMemFree, gone->address);
        gpmpi_gpu_leave(&guard);
    }
    if (gone->mirror.pages && gpmpi_pin_drop(&gone->mirror))
        munmap(gone->mirror.pages, BLOCK_BYTES);
    free(gone);
}

/* The blocks are destroyed outside the lock, because that waits for the device's running work. */
void gpmpi_table_store_trim(void)
{
    block *empty = NULL;
    pthread_mutex_lock(&lock);
    for (block **link = &blocks, *one; (one = *link);) {
        if (one->extents.taken) {
            link = &one->next;
            continue;
        }
        *link = one->next;
        one->next = empty;
        empty = one;
    }
    pthread_mutex_unlock(&lock);
    for (block *next; empty; empty = next) {
        next = empty->next;
        destroy(empty);
    }
}
