/* MPI_Reduce_local. An operand that is not on the GPU passes through pinned memory, in chunks. */
#include "backend/direct/local.h"
#include "backend/direct/roles.h"
#include "cuda/retry.h"

#define CHUNK_BYTES (4096 * GPMPI_COARSE_GRAIN)

typedef struct operand {
    const gpmpi_block *block;
    gpmpi_shape shape;
    gpmpi_buffer buffer; /* pinned memory, if the kernel does not access the block directly */
} operand;

static gpmpi_view view_of(operand *part, uint64_t from)
{
    if (part->buffer.data)
        return (gpmpi_view){.address = gpmpi_address(part->buffer.data)};
    return (gpmpi_view){gpmpi_block_start(part->block), from,
                        gpmpi_block_shape(part->block, &part->shape) ? &part->shape : NULL, 0};
}

/* If `gpu` is NULL, the calling thread reduces. */
static gpmpi_status reduce(gpmpi_gpu *gpu, gpmpi_kernel kernel, uint64_t bytes,
                           const gpmpi_view views[3])
{
    gpmpi_event event = {0};
    gpmpi_launch launch;
    gpmpi_guard guard;
    gpmpi_status status = gpu ? gpmpi_gpu_enter(gpu, &guard) : GPMPI_OK;
    if (status != GPMPI_OK)
        return status;
    gpmpi_launch_begin(&launch, gpu, gpu ? gpu->stream : NULL);
    gpmpi_launch_reduce(&launch, kernel, false, bytes, views, 2, 1);
    status = gpmpi_launch_end(&launch, NULL);
    if (!gpu)
        return status;
    if (status == GPMPI_OK && gpmpi_event_record(&event, gpu, gpu->stream) != GPMPI_OK)
        status = gpmpi_stream_synchronize(gpu->stream);
    gpmpi_gpu_leave(&guard);
    return status == GPMPI_OK ? gpmpi_wait_event(&event) : status;
}

static gpmpi_status reduce_chunk(operand parts[2], gpmpi_gpu *gpu, gpmpi_kernel kernel,
                                 uint64_t from, uint64_t bytes)
{
    const gpmpi_view views[] = {view_of(&parts[0], from), view_of(&parts[1], from),
                                view_of(&parts[1], from)};
    gpmpi_copier copier = {0};
    for (int i = 0; i < 2; i++)
        if (parts[i].buffer.data)
            gpmpi_copier_pack(&copier, parts[i].block, from, bytes,
                              gpmpi_packed_address_in(&parts[i].buffer, 0));
    gpmpi_status status = gpmpi_copier_wait(&copier);
    if (status == GPMPI_OK)
        status = reduce(gpu, kernel, bytes, views);
    if (status != GPMPI_OK || !parts[1].buffer.data)
        return status;
    gpmpi_copier_unpack(&copier, parts[1].block, from, bytes,
                        gpmpi_packed_address_in(&parts[1].buffer, 0));
    return gpmpi_copier_wait(&copier);
}

gpmpi_status gpmpi_direct_reduce_local(const gpmpi_block *in, const gpmpi_block *inout,
                                       gpmpi_kernel kernel, bool must_serve, gpmpi_reason *refusal)
{
    gpmpi_gpu *gpu = inout->memory.gpu ? inout->memory.gpu : in->memory.gpu;
    operand parts[2] = {{.block = in}, {.block = inout}};
    uint64_t chunk = in->bytes;
    *refusal = gpu ? gpmpi_module_obstacle(gpu, GPMPI_IDLE_WAIT_ONCE) : GPMPI_WHY_NO_RESOURCES;
    const bool on_host = *refusal != GPMPI_WHY_NONE;
    if (on_host && !must_serve)
        return GPMPI_OK;
    bool ready = true;
    for (int i = 0; i < 2 && ready; i++) {
        if (!on_host && parts[i].block->memory.gpu == gpu)
            continue;
        chunk = gpmpi_min(chunk, CHUNK_BYTES);
        ready = gpmpi_pool_get(&parts[i].buffer, chunk, gpu) == GPMPI_OK &&
                (on_host || parts[i].buffer.pinned);
    }
    gpmpi_status status = GPMPI_OK;
    for (uint64_t from = 0; ready && status == GPMPI_OK && from < in->bytes; from += chunk)
        status = reduce_chunk(parts, on_host ? NULL : gpu, kernel, from,
                              gpmpi_clip(in->bytes, from, chunk));
    for (int i = 0; i < 2; i++)
        gpmpi_pool_put(&parts[i].buffer);
    *refusal = ready ? GPMPI_WHY_NONE : GPMPI_WHY_NO_RESOURCES;
    return status;
}
