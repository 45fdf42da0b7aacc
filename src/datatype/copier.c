#include "datatype/copier.h"

#include <string.h>

#include "cuda/launch.h"
#include "cuda/retry.h"
#include "cuda/table.h"
#include "runtime/wait.h"
#include "util/arith.h"

#define BOUNCE_BYTES GPMPI_POOL_BOUNCE_BYTES

typedef struct move {
    gpmpi_copier *copier;
    const gpmpi_block *block;
    gpmpi_packed_address place;
    uint64_t from, bytes;
    bool pack;
} move;

static void note(gpmpi_copier *copier, gpmpi_status status)
{
    if (copier->status == GPMPI_OK)
        copier->status = status;
}

static CUstream stream_of(const gpmpi_copier *copier)
{
    return copier->on_blocking_stream ? copier->gpu->blocking_stream : copier->gpu->stream;
}

/* Here and below, the copier's GPU has been entered. */
static void issue_copy(gpmpi_copier *copier)
{
    if (copier->bytes > 0 && copier->status == GPMPI_OK)
        note(copier,
             GPMPI_CU(cuMemcpyAsync, copier->to, copier->from, copier->bytes, stream_of(copier)));
    copier->bytes = 0;
}

static void add_copy(const move *work, uint64_t address, uint64_t done, uint64_t bytes)
{
    gpmpi_copier *copier = work->copier;
    const uint64_t packed = work->place.address + done;
    const uint64_t to = work->pack ? packed : address, from = work->pack ? address : packed;
    /* The driver refuses a copy that runs from one allocation into the next. */
    const bool joins = copier->bytes > 0 && to == copier->to + copier->bytes &&
                       from == copier->from + copier->bytes && work->block->memory.size > 0 &&
                       address - copier->bytes >= work->block->memory.base;
    if (!joins) {
        issue_copy(copier);
        copier->to = to;
        copier->from = from;
    }
    copier->bytes += bytes;
}

static gpmpi_status copy_run(void *context, int64_t offset, uint64_t done, uint64_t bytes)
{
    const move *work = context;
    add_copy(work, gpmpi_block_start(work->block) + (uint64_t)offset, done, bytes);
    return work->copier->status;
}

static gpmpi_status launch_move(const move *work, const gpmpi_shape *shape)
{
    gpmpi_gpu *gpu = work->copier->gpu;
    gpmpi_view spread = {gpmpi_block_start(work->block), work->from, shape, 0};
    const gpmpi_view packed = {.address = work->place.address};
    gpmpi_launch launch;
    if (shape->runs > 0) {
        const gpmpi_status status =
            gpmpi_table_get(&work->block->layout->tables, gpu, shape, &spread.table);
        if (status != GPMPI_OK)
            return status;
    }
    issue_copy(work->copier);
    gpmpi_launch_begin(&launch, gpu, gpu->stream);
    gpmpi_launch_copy(&launch, work->bytes, work->pack ? &spread : &packed,
                      work->pack ? &packed : &spread, 1);
    return gpmpi_launch_end(&launch, NULL);
}

/* Kernels cannot reach pageable memory, so its bytes pass through a pinned buffer, piece by
 * piece. */
static gpmpi_status bounce_move(const move *work, const gpmpi_shape *shape)
{
    gpmpi_gpu *gpu = work->copier->gpu;
    gpmpi_buffer bounce;
    gpmpi_status status = GPMPI_OK;
    if (!gpmpi_pool_get_bounce(&bounce, gpu))
        return GPMPI_ERR_MEMORY;
    for (uint64_t done = 0; status == GPMPI_OK && done < work->bytes; done += BOUNCE_BYTES) {
        const move piece = {work->copier,
                            work->block,
                            gpmpi_packed_address_in(&bounce, 0),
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
    gpmpi_pool_put_bounce(&bounce);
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
        (!work->copier->nonblocking || gpmpi_launch_prepare_if_idle(work->copier->gpu)) &&
        (work->place.visible ? launch_move(work, &shape) : bounce_move(work, &shape)) == GPMPI_OK)
        return;
    note(work->copier, gpmpi_shape_walk(&shape, work->from, work->bytes, copy_run, work));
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

static bool enter(gpmpi_copier *copier, gpmpi_guard *guard)
{
    const gpmpi_status status = GPMPI_RETRY(gpmpi_gpu_enter(copier->gpu, guard));
    note(copier, status);
    return status == GPMPI_OK;
}

static void finish_now(gpmpi_copier *copier)
{
    gpmpi_guard guard;
    if (enter(copier, &guard)) {
        issue_copy(copier);
        note(copier, GPMPI_CU(cuStreamSynchronize, stream_of(copier)));
        gpmpi_gpu_leave(&guard);
    }
    copier->gpu = NULL;
    copier->bytes = 0;
}

static void add_move(move *work)
{
    gpmpi_copier *copier = work->copier;
    gpmpi_guard guard;
    if (work->bytes == 0 || copier->status != GPMPI_OK)
        return;
    if (work->block->memory.kind == GPMPI_MEMORY_HOST) {
        move_on_host(work);
        return;
    }
    if (copier->gpu && copier->gpu != work->block->memory.gpu)
        finish_now(copier);
    copier->gpu = work->block->memory.gpu;
    if (enter(copier, &guard)) {
        move_on_gpu(work);
        gpmpi_gpu_leave(&guard);
    }
}

void gpmpi_copier_pack(gpmpi_copier *copier, const gpmpi_block *block, uint64_t from,
                       uint64_t bytes, gpmpi_packed_address place)
{
    add_move(&(move){copier, block, place, from, bytes, true});
}

void gpmpi_copier_unpack(gpmpi_copier *copier, const gpmpi_block *block, uint64_t from,
                         uint64_t bytes, gpmpi_packed_address place)
{
    add_move(&(move){copier, block, place, from, bytes, false});
}

void gpmpi_copier_flush(gpmpi_copier *copier)
{
    gpmpi_guard guard;
    if (copier->bytes > 0 && enter(copier, &guard)) {
        issue_copy(copier);
        gpmpi_gpu_leave(&guard);
    }
}

/* Even after a failure, moves in flight must end before their memory is given back. */
gpmpi_status gpmpi_copier_test(gpmpi_copier *copier)
{
    gpmpi_guard guard;
    if (copier->gpu && !copier->event.handle && enter(copier, &guard)) {
        issue_copy(copier);
        if (gpmpi_event_record(&copier->event, copier->gpu, stream_of(copier)) != GPMPI_OK)
            finish_now(copier);
        gpmpi_gpu_leave(&guard);
    }
    gpmpi_status status = gpmpi_event_test(&copier->event);
    if (status == GPMPI_PENDING)
        return status;
    if (copier->status != GPMPI_OK)
        status = copier->status;
    *copier = (gpmpi_copier){0};
    return status;
}

gpmpi_status gpmpi_copier_wait(gpmpi_copier *copier)
{
    gpmpi_wait wait = {0};
    gpmpi_status status;
    while ((status = gpmpi_copier_test(copier)) == GPMPI_PENDING)
        gpmpi_wait_pause(&wait);
    return status;
}
