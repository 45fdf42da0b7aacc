/* Maps the chunks and the pools of other ranks, from their file descriptors. */
#include <stdlib.h>
#include <unistd.h>

#include "shm/shareable.h"
#include "util/arith.h"

#define BY_DESCRIPTOR CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR

typedef struct gpmpi_mapped_chunk {
    uint64_t tag; /* 0 if nothing is mapped */
    uint64_t address, bytes;
} mapped_chunk;

/* An imported pool keeps all its memory allocated, so it lives only while some allocation from it
 * is mapped. */
typedef struct gpmpi_imported_pool {
    struct gpmpi_imported_pool *next;
    uint64_t id; /* the `pool` of the owner's entries */
    const gpmpi_gpu *gpu;
    CUmemoryPool handle;
    uint32_t allocations;
} imported_pool;

static CUmemAccessDesc access_for(const gpmpi_gpu *gpu)
{
    return (CUmemAccessDesc){{CU_MEM_LOCATION_TYPE_DEVICE, gpu->device},
                             CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
}

static void unmap_chunk(mapped_chunk *chunk)
{
    (void)GPMPI_CU(cuMemUnmap, chunk->address, chunk->bytes);
    *chunk = (mapped_chunk){0};
}

void gpmpi_chunks_unmap(gpmpi_shareable_peer *owner, uint16_t index)
{
    for (uint32_t slot = 0; owner->chunks && slot < GPMPI_EXPORTED_CHUNKS; slot++)
        if (owner->chunks[slot].tag != 0 && (uint16_t)owner->chunks[slot].tag == index)
            unmap_chunk(&owner->chunks[slot]);
}

void gpmpi_chunks_unmap_withdrawn(gpmpi_shareable_peer *owner)
{
    for (uint32_t slot = 0; owner->chunks && slot < GPMPI_EXPORTED_CHUNKS; slot++)
        if (owner->chunks[slot].tag != 0 &&
            owner->chunks[slot].tag != atomic_load(&owner->table->chunk_tag[slot]))
            unmap_chunk(&owner->chunks[slot]);
}

/* The mapping alone keeps the memory allocated, so the handle is released at once. */
static gpmpi_status map_descriptor(int descriptor, const mapped_chunk *chunk, const gpmpi_gpu *gpu)
{
    const CUmemAccessDesc access = access_for(gpu);
    CUmemGenericAllocationHandle handle = 0;
    gpmpi_status status = GPMPI_CU(cuMemImportFromShareableHandle, &handle,
                                   gpmpi_pointer((uint64_t)descriptor), BY_DESCRIPTOR);
    if (status != GPMPI_OK)
        return status;
    status = GPMPI_CU(cuMemMap, chunk->address, chunk->bytes, 0, handle, 0);
    (void)GPMPI_CU(cuMemRelease, handle);
    if (status != GPMPI_OK)
        return status;
    status = GPMPI_CU(cuMemSetAccess, chunk->address, chunk->bytes, &access, 1);
    if (status != GPMPI_OK)
        (void)GPMPI_CU(cuMemUnmap, chunk->address, chunk->bytes);
    return status;
}

/* A chunk that the application has unmapped meanwhile is no part of the call, and is left out. */
static gpmpi_status map_chunk(gpmpi_shareable_peer *owner, uint32_t slot, uint64_t tag,
                              uint64_t shift, const gpmpi_gpu *gpu)
{
    gpmpi_descriptor_reply reply;
    int descriptor = -1;
    gpmpi_status status = gpmpi_descriptor_fetch(
        &owner->table->socket, (gpmpi_descriptor_request){(uint16_t)tag, tag}, &reply, &descriptor);
    if (descriptor < 0)
        return status;
    /* The owner has withdrawn whatever had this slot or these addresses before. */
    gpmpi_chunks_unmap_withdrawn(owner);
    const mapped_chunk chunk = {tag, reply.base + shift, reply.bytes};
    status = map_descriptor(descriptor, &chunk, gpu);
    close(descriptor);
    if (status == GPMPI_OK)
        owner->chunks[slot] = chunk;
    return status;
}

gpmpi_status gpmpi_chunks_map(gpmpi_shareable_peer *owner, uint16_t index, uint64_t shift,
                              const gpmpi_gpu *gpu)
{
    gpmpi_status status = GPMPI_OK;
    if (!owner->chunks && !(owner->chunks = calloc(GPMPI_EXPORTED_CHUNKS, sizeof *owner->chunks)))
        return GPMPI_ERR_MEMORY;
    for (uint32_t slot = 0; slot < GPMPI_EXPORTED_CHUNKS && status == GPMPI_OK; slot++) {
        const uint64_t tag = atomic_load(&owner->table->chunk_tag[slot]);
        if (tag != 0 && (uint16_t)tag == index && tag != owner->chunks[slot].tag)
            status = map_chunk(owner, slot, tag, shift, gpu);
    }
    return status;
}

static void release_pool(gpmpi_shareable_peer *owner, imported_pool *pool)
{
    if (--pool->allocations > 0)
        return;
    imported_pool **link = &owner->pools;
    while (*link != pool)
        link = &(*link)->next;
    *link = pool->next;
    if (pool->handle)
        (void)GPMPI_CU(cuMemPoolDestroy, pool->handle);
    free(pool);
}

/* Returns the pool's record, held. A new one has no handle yet. */
static imported_pool *hold_pool(gpmpi_shareable_peer *owner, uint64_t id, const gpmpi_gpu *gpu)
{
    imported_pool *pool = owner->pools;
    while (pool && (pool->id != id || pool->gpu != gpu))
        pool = pool->next;
    if (!pool) {
        if (!(pool = malloc(sizeof *pool)))
            return NULL;
        *pool = (imported_pool){.next = owner->pools, .id = id, .gpu = gpu};
        owner->pools = pool;
    }
    pool->allocations++;
    return pool;
}

static gpmpi_status import_pool(imported_pool *pool, int descriptor)
{
    const CUmemAccessDesc access = access_for(pool->gpu);
    CUmemoryPool handle = NULL;
    const gpmpi_status status = GPMPI_CU(cuMemPoolImportFromShareableHandle, &handle,
                                         gpmpi_pointer((uint64_t)descriptor), BY_DESCRIPTOR, 0);
    if (status != GPMPI_OK)
        return status;
    pool->handle = handle;
    return GPMPI_CU(cuMemPoolSetAccess, handle, &access, 1);
}

gpmpi_status gpmpi_pooled_map(gpmpi_shareable_peer *owner, uint16_t index, const gpmpi_gpu *gpu,
                              imported_pool **pool, CUdeviceptr *address)
{
    const struct gpmpi_export_entry *entry = &owner->table->entry[index];
    const gpmpi_descriptor_request request = {index, atomic_load(&entry->id)};
    gpmpi_descriptor_reply reply;
    int descriptor = -1;
    (void)gpmpi_descriptor_fetch(&owner->table->socket, request, &reply, &descriptor);
    if (descriptor < 0)
        return GPMPI_ERR_PEER;
    *pool = hold_pool(owner, entry->pool, gpu);
    gpmpi_status status = *pool ? GPMPI_OK : GPMPI_ERR_MEMORY;
    if (*pool && !(*pool)->handle)
        status = import_pool(*pool, descriptor);
    close(descriptor);
    if (status == GPMPI_OK)
        status = GPMPI_CU(cuMemPoolImportPointer, address, (*pool)->handle, &reply.pointer);
    if (status != GPMPI_OK && *pool)
        release_pool(owner, *pool);
    return status;
}

/* On a pool's memory, cuMemFree waits for no kernel. */
void gpmpi_pooled_unmap(gpmpi_shareable_peer *owner, imported_pool *pool, CUdeviceptr address,
                        uint64_t id)
{
    if (!gpmpi_pointer_is_freed(address, id))
        (void)GPMPI_CU(cuMemFree, address);
    release_pool(owner, pool);
}
