#include "core/mover.h"

#include <string.h>

#include "core/wait.h"
#include "cuda/launch.h"
#include "cuda/table.h"
#include "util/arith.h"

#define BOUNCE_BYTES (4 * GPMPI_MIB)

typedef struct move {
    gpmpi_mover *mover;
    const gpmpi_block *block;
    gpmpi_place place;
    uint64_t from, bytes;
    bool pack;
} move;

static void note(gpmpi_mover *mover, gpmpi_status status)
{
    if (mover->status == GPMPI_OK)
        mover->status = status;
}

static CUstream stream_of(const gpmpi_mover *mover)
{
    return mover->gated ? mover->gpu->gate : mover->gpu->stream;
}

/* Here and below, the mover's GPU has been entered. */
static void issue_copy(gpmpi_mover *mover)
{
    if (mover->bytes > 0 && mover->status == GPMPI_OK)
        note(mover,
             GPMPI_CU(cuMemcpyAsync, mover->to, mover->from, mover->bytes, stream_of(mover)));
    mover->bytes = 0;
}

static void add_copy(const move *work, uint64_t address, uint64_t done, uint64_t bytes)
{
    gpmpi_mover *mover = work->mover;
    const uint64_t packed = work->place.address + done;
    const uint64_t to = work->pack ? packed : address, from = work->pack ? address : packed;
    /* The driver refuses a copy that runs from one allocation into the next. */
    const bool joins = mover->bytes > 0 && to == mover->to + mover->bytes &&
                       from == mover->from + mover->bytes && work->block->memory.size > 0 &&
                       address - mover->bytes >= work->block->memory.base;
    if (!joins) {
        issue_copy(mover);
        mover->to = to;
        mover->from = from;
    }
    mover->bytes += bytes;
}

static gpmpi_status copy_run(void *context, int64_t offset, uint64_t done, uint64_t bytes)
{
    const move *work = context;
    add_copy(work, gpmpi_block_start(work->block) + (uint64_t)offset, done, bytes);
    return work->mover->status;
}

static gpmpi_status launch_move(const move *work, const gpmpi_shape *shape)
{
    gpmpi_gpu *gpu = work->mover->gpu;
    gpmpi_view spread = {gpmpi_block_start(work->block), work->from, shape, 0};
    const gpmpi_view packed = {.address = work->place.address};
    gpmpi_launch launch;
    if (shape->runs > 0) {
        const gpmpi_status status =
            gpmpi_table_get(&work->block->layout->tables, gpu, shape, &spread.table);
        if (status != GPMPI_OK)
            return status;
    }
    issue_copy(work->mover);
    gpmpi_launch_begin(&launch, gpu, gpu->stream);
    gpmpi_launch_copy(&launch, work->bytes, work->pack ? &spread : &packed,
                      work->pack ? &packed : &spread, 1);
    return gpmpi_launch_end(&launch, NULL);
}

/* Kernels cannot reach pageable memory, so its bytes pass through a pinned buffer, piece by
 * piece. */
static gpmpi_status bounce_move(const move *work, const gpmpi_shape *shape)
{
    gpmpi_gpu *gpu = work->mover->gpu;
    gpmpi_buffer bounce;
    gpmpi_status status = gpmpi_pool_get(&bounce, gpmpi_min(work->bytes, BOUNCE_BYTES), gpu);
    if (status == GPMPI_OK && !bounce.pinned)
        status = GPMPI_ERR_MEMORY;
    for (uint64_t done = 0; status == GPMPI_OK && done < work->bytes; done += BOUNCE_BYTES) {
        const move piece = {work->mover,
                            work->block,
                            gpmpi_place_in(&bounce, 0),
                            work->from + done,
                            gpmpi_min(work->bytes - done, BOUNCE_BYTES),
                            work->pack};
        void *packed = gpmpi_pointer(work->place.address + done);
        if (!work->pack)
            memcpy(bounce.data, packed, piece.bytes);
        status = launch_move(&piece, shape);
        if (status == GPMPI_OK)
            status = GPMPI_CU(cuStreamSynchronize, gpu->stream);
        if (status == GPMPI_OK && work->pack)
            memcpy(packed, bounce.data, piece.bytes);
    }
    gpmpi_pool_put(&bounce);
    return status;
}

/* Run by run is slow, but needs no kernel, table or pinned memory, and serves mixed memory. */
static void move_on_gpu(move *work)
{
    gpmpi_shape shape;
    if (!gpmpi_block_shape(work->block, &shape)) {
        add_copy(work, gpmpi_block_start(work->block) + work->from, 0, work->bytes);
        return;
    }
    if (work->block->memory.kind != GPMPI_MEMORY_MIXED &&
        (work->place.visible ? launch_move(work, &shape) : bounce_move(work, &shape)) == GPMPI_OK)
        return;
    note(work->mover, gpmpi_shape_walk(&shape, work->from, work->bytes, copy_run, work));
}

static void move_on_host(const move *work)
{
    char *start = gpmpi_pointer(gpmpi_block_start(work->block));
    void *packed = gpmpi_pointer(work->place.address);
    gpmpi_shape shape;
    if (!gpmpi_block_shape(work->block, &shape))
        memcpy(work->pack ? packed : start + work->from, work->pack ? start + work->from : packed,
               work->bytes);
    else if (work->pack)
        gpmpi_shape_pack(&shape, start, work->from, work->bytes, packed);
    else
        gpmpi_shape_unpack(&shape, start, work->from, work->bytes, packed);
}

/* Entering a context fails before it has done anything, so it can be tried again. */
static bool enter(gpmpi_mover *mover, gpmpi_guard *guard)
{
    gpmpi_status status = gpmpi_gpu_enter(mover->gpu, guard);
    if (status != GPMPI_OK)
        status = gpmpi_gpu_enter(mover->gpu, guard);
    note(mover, status);
    return status == GPMPI_OK;
}

static void finish_now(gpmpi_mover *mover)
{
    gpmpi_guard guard;
    if (enter(mover, &guard)) {
        issue_copy(mover);
        note(mover, GPMPI_CU(cuStreamSynchronize, stream_of(mover)));
        gpmpi_gpu_leave(&guard);
    }
    mover->gpu = NULL;
    mover->bytes = 0;
}

static void add_move(move *work)
{
    gpmpi_mover *mover = work->mover;
    gpmpi_guard guard;
    if (work->bytes == 0 || mover->status != GPMPI_OK)
        return;
    if (work->block->memory.kind == GPMPI_MEMORY_HOST) {
        move_on_host(work);
        return;
    }
    if (mover->gpu && mover->gpu != work->block->memory.gpu)
        finish_now(mover);
    mover->gpu = work->block->memory.gpu;
    if (enter(mover, &guard)) {
        move_on_gpu(work);
        gpmpi_gpu_leave(&guard);
    }
}

void gpmpi_mover_pack(gpmpi_mover *mover, const gpmpi_block *block, uint64_t from, uint64_t bytes,
                      gpmpi_place place)
{
    add_move(&(move){mover, block, place, from, bytes, true});
}

void gpmpi_mover_unpack(gpmpi_mover *mover, const gpmpi_block *block, uint64_t from, uint64_t bytes,
                        gpmpi_place place)
{
    add_move(&(move){mover, block, place, from, bytes, false});
}

void gpmpi_mover_flush(gpmpi_mover *mover)
{
    gpmpi_guard guard;
    if (mover->bytes > 0 && enter(mover, &guard)) {
        issue_copy(mover);
        gpmpi_gpu_leave(&guard);
    }
}

/* Even after a failure, moves in flight must end before their memory is given back. */
gpmpi_status gpmpi_mover_test(gpmpi_mover *mover)
{
    gpmpi_guard guard;
    if (mover->gpu && !mover->fence.event && enter(mover, &guard)) {
        issue_copy(mover);
        if (gpmpi_fence_record(&mover->fence, mover->gpu, stream_of(mover)) != GPMPI_OK)
            finish_now(mover);
        gpmpi_gpu_leave(&guard);
    }
    gpmpi_status status = gpmpi_fence_test(&mover->fence);
    if (status == GPMPI_PENDING)
        return status;
    if (mover->status != GPMPI_OK)
        status = mover->status;
    *mover = (gpmpi_mover){0};
    return status;
}

gpmpi_status gpmpi_mover_wait(gpmpi_mover *mover)
{
    gpmpi_wait wait = {0};
    gpmpi_status status;
    while ((status = gpmpi_mover_test(mover)) == GPMPI_PENDING)
        gpmpi_wait_pause(&wait);
    return status;
}
