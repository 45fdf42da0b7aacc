#include "backend/direct/window/batch.h"

#include "cuda/retry.h"
#include "cuda/table.h"
#include "datatype/copier.h"
#include "runtime/wait.h"
#include "shm/arena.h"

/* A kernel that has faulted never sets its completion flag, so the stream is queried now and then.
 */
#define POLLS_FOR_EACH_QUERY 1024

static void note(gpmpi_window_batch *batch, gpmpi_status status)
{
    if (batch->status == GPMPI_OK)
        batch->status = status;
}

gpmpi_status gpmpi_window_batch_begin(gpmpi_window_batch *batch, gpmpi_gpu *gpu)
{
    batch->gpu = gpu;
    batch->status = GPMPI_RETRY(gpmpi_gpu_enter(gpu, &batch->guard));
    if (batch->status != GPMPI_OK)
        return batch->status;
    batch->has_kernels = gpmpi_module_obstacle(gpu, GPMPI_IDLE_WAIT_ONCE) == GPMPI_WHY_NONE;
    gpmpi_launch_begin(&batch->launch, gpu, gpu->stream);
    return GPMPI_OK;
}

static gpmpi_status await_launch(const gpmpi_launch *launch, uint64_t launch_id)
{
    for (gpmpi_wait wait = {0}; !gpmpi_launch_test(launch->flag, launch_id);
         gpmpi_wait_pause(&wait)) {
        if (wait.polls % POLLS_FOR_EACH_QUERY != POLLS_FOR_EACH_QUERY - 1)
            continue;
        const gpmpi_status status =
            GPMPI_RETRY(gpmpi_query_status(gpmpi_cu.cuStreamQuery(launch->stream), "a kernel"));
        if (status > GPMPI_PENDING)
            return status;
    }
    return GPMPI_OK;
}

/* Work that was queued before a failure must not outlive the call. This polls, so that MPI
 * progresses, and so that it still waits where the driver refuses to synchronise. */
static void drain(const gpmpi_window_batch *batch)
{
    for (gpmpi_wait wait = {0}; gpmpi_cu.cuStreamQuery(batch->gpu->stream) == CUDA_ERROR_NOT_READY;)
        gpmpi_wait_pause(&wait);
}

void gpmpi_window_batch_wait(gpmpi_window_batch *batch)
{
    uint64_t launch_id = 0;
    const gpmpi_status status = gpmpi_launch_end(&batch->launch, &launch_id);
    note(batch, status == GPMPI_OK ? await_launch(&batch->launch, launch_id) : status);
    if (batch->status != GPMPI_OK)
        drain(batch);
    if (launch_id != 0)
        atomic_store_explicit(gpmpi_arena_last_launcher(batch->gpu), gpmpi_host.rank + 1,
                              memory_order_relaxed);
    gpmpi_launch_begin(&batch->launch, batch->gpu, batch->gpu->stream);
}

gpmpi_status gpmpi_window_batch_end(gpmpi_window_batch *batch)
{
    gpmpi_window_batch_wait(batch);
    gpmpi_gpu_leave(&batch->guard);
    return batch->status;
}

bool gpmpi_window_batch_reaches(const gpmpi_window_batch *batch, const gpmpi_block *block)
{
    return block->memory.gpu == batch->gpu && block->memory.kind != GPMPI_MEMORY_MIXED;
}

static bool make_view(const gpmpi_window_batch *batch, const gpmpi_block *block, uint64_t from,
                      gpmpi_shape *shape, gpmpi_view *view)
{
    *view = (gpmpi_view){gpmpi_block_start(block), from, NULL, 0};
    if (!gpmpi_window_batch_reaches(batch, block))
        return false;
    view->shape = gpmpi_block_shape(block, shape) ? shape : NULL;
    return !view->shape || shape->runs == 0 ||
           gpmpi_table_get(&block->layout->tables, batch->gpu, shape, &view->table) == GPMPI_OK;
}

/* Returns whether a copier can take the block's bytes for the packed bytes of another block, and if
 * so sets `place`. */
static bool as_packed(const gpmpi_window_batch *batch, const gpmpi_block *block, uint64_t from,
                      gpmpi_packed_address *place)
{
    gpmpi_shape shape;
    *place = (gpmpi_packed_address){gpmpi_block_start(block) + from,
                                    gpmpi_window_batch_reaches(batch, block)};
    return (place->visible || block->memory.kind == GPMPI_MEMORY_HOST) &&
           !gpmpi_block_shape(block, &shape);
}

static gpmpi_status copy_without_launch(const gpmpi_window_batch *batch, const gpmpi_block *target,
                                        uint64_t target_from, const gpmpi_block *source,
                                        uint64_t source_from, uint64_t bytes)
{
    gpmpi_copier copier = {.nonblocking = true};
    gpmpi_packed_address place;
    gpmpi_buffer piece = {0};
    if (gpmpi_window_batch_reaches(batch, target) &&
        as_packed(batch, source, source_from, &place)) {
        gpmpi_copier_unpack(&copier, target, target_from, bytes, place);
        return gpmpi_copier_wait(&copier);
    }
    if (gpmpi_window_batch_reaches(batch, source) &&
        as_packed(batch, target, target_from, &place)) {
        gpmpi_copier_pack(&copier, source, source_from, bytes, place);
        return gpmpi_copier_wait(&copier);
    }
    gpmpi_status status =
        gpmpi_pool_get(&piece, gpmpi_min(bytes, GPMPI_WINDOW_PIECE_BYTES), batch->gpu);
    place = gpmpi_packed_address_in(&piece, 0);
    for (uint64_t done = 0; status == GPMPI_OK && done < bytes; done += GPMPI_WINDOW_PIECE_BYTES) {
        const uint64_t part = gpmpi_clip(bytes, done, GPMPI_WINDOW_PIECE_BYTES);
        gpmpi_copier_pack(&copier, source, source_from + done, part, place);
        if ((status = gpmpi_copier_wait(&copier)) != GPMPI_OK)
            break;
        gpmpi_copier_unpack(&copier, target, target_from + done, part, place);
        status = gpmpi_copier_wait(&copier);
    }
    gpmpi_pool_put(&piece);
    return status;
}

void gpmpi_window_batch_copy(gpmpi_window_batch *batch, const gpmpi_block *target,
                             uint64_t target_from, const gpmpi_block *source, uint64_t source_from,
                             uint64_t bytes)
{
    gpmpi_shape shapes[2];
    gpmpi_view input, output;
    if (batch->status != GPMPI_OK || bytes == 0)
        return;
    if (batch->has_kernels && make_view(batch, source, source_from, &shapes[0], &input) &&
        make_view(batch, target, target_from, &shapes[1], &output)) {
        gpmpi_launch_copy(&batch->launch, bytes, &input, &output, 1);
        return;
    }
    gpmpi_window_batch_wait(batch); /* an earlier accumulate must come first */
    note(batch,
         GPMPI_RETRY(copy_without_launch(batch, target, target_from, source, source_from, bytes)));
}
