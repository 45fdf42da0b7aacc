/* Chooses how to make each copy: by memcpy, by cuMemcpyAsync, or by a kernel. */
#include "datatype/copier.h"

#include <string.h>

#include "cuda/launch.h"
#include "cuda/memcpy.h"
#include "cuda/retry.h"
#include "cuda/table.h"
#include "runtime/wait.h"
#include "util/arith.h"

#define BOUNCE_BYTES GPMPI_POOL_BOUNCE_BYTES

/* In a list, contiguous blocks up to this size share a kernel. For a larger one the driver call
 * costs little beside the transfer, and a copy engine leaves the multiprocessors free. */
#define SHARED_COPY_BYTES (256 * GPMPI_KIB)

/* A copy that goes run by run asks again after this many whether the kernels can be loaded. */
#define RUNS_FOR_EACH_TEST 1024

/* One pack or unpack. */
typedef struct transfer {
    gpmpi_copier *copier;
    const gpmpi_block *block;
    gpmpi_packed_address place;
    uint64_t from, bytes;
    bool pack;
} transfer;

static void note(gpmpi_copier *copier, gpmpi_status status)
{
    if (copier->status == GPMPI_OK)
        copier->status = status;
}

static CUstream stream_of(const gpmpi_copier *copier)
{
    return copier->on_blocking_stream ? copier->gpu->blocking_stream : copier->gpu->stream;
}

/* This function, and the others down to copy_on_gpu, need the copier's GPU to be entered. */
static void issue_copy(gpmpi_copier *copier)
{
    const uint64_t bytes = copier->bytes;
    CUstream stream = stream_of(copier);
    copier->bytes = 0;
    if (bytes == 0 || copier->status != GPMPI_OK)
        return;
    note(copier, copier->to_gpu && copier->copies++ < GPMPI_SMALL_COPIES
                     ? gpmpi_memcpy_to_gpu(copier->gpu, copier->to, copier->from, bytes, stream)
                     : GPMPI_CU(cuMemcpyAsync, copier->to, copier->from, bytes, stream));
}

static bool is_on_gpu(const gpmpi_block *block)
{
    return block->memory.kind != GPMPI_MEMORY_MANAGED && block->memory.kind != GPMPI_MEMORY_MIXED;
}

static void add_copy(const transfer *work, uint64_t address, uint64_t done, uint64_t bytes)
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
        copier->to_gpu = !work->pack && work->place.visible && is_on_gpu(work->block);
    }
    copier->bytes += bytes;
}

/* Makes a copy for each allocation that the run lies in. */
static void add_copies(const transfer *work, uint64_t address, uint64_t done, uint64_t bytes)
{
    gpmpi_memory memory;
    while (work->block->memory.kind == GPMPI_MEMORY_MIXED &&
           gpmpi_pointer_classify(address, &memory) == GPMPI_OK && memory.gpu) {
        const uint64_t inside = memory.base + memory.size - address;
        if (inside == 0 || inside >= bytes)
            break;
        add_copy(work, address, done, inside);
        address += inside;
        done += inside;
        bytes -= inside;
    }
    add_copy(work, address, done, bytes);
}

static gpmpi_status copy_run(void *context, int64_t offset, uint64_t done, uint64_t bytes)
{
    const transfer *work = context;
    add_copies(work, gpmpi_block_start(work->block) + (uint64_t)offset, done, bytes);
    return work->copier->status;
}

/* `shape` is NULL for a contiguous block. */
static gpmpi_status add_to_launch(gpmpi_launch *launch, const transfer *work,
                                  const gpmpi_shape *shape)
{
    gpmpi_view spread = {gpmpi_block_start(work->block), work->from, shape, 0};
    const gpmpi_view packed = {.address = work->place.address};
    if (shape && shape->runs > 0) {
        const gpmpi_status status =
            gpmpi_table_get(&work->block->layout->tables, launch->gpu, shape, &spread.table);
        if (status != GPMPI_OK)
            return status;
    }
    gpmpi_launch_copy(launch, work->bytes, work->pack ? &spread : &packed,
                      work->pack ? &packed : &spread, 1);
    return GPMPI_OK;
}

static gpmpi_status copy_by_kernel(const transfer *work, const gpmpi_shape *shape)
{
    gpmpi_gpu *gpu = work->copier->gpu;
    gpmpi_launch launch;
    issue_copy(work->copier);
    gpmpi_launch_begin(&launch, gpu, gpu->stream);
    const gpmpi_status status = add_to_launch(&launch, work, shape);
    return status == GPMPI_OK ? gpmpi_launch_end(&launch, NULL) : status;
}

/* Kernels cannot reach pageable memory, so its bytes pass through a pinned buffer, piece by
 * piece. */
static gpmpi_status copy_through_bounce(const transfer *work, const gpmpi_shape *shape)
{
    gpmpi_gpu *gpu = work->copier->gpu;
    gpmpi_buffer bounce;
    gpmpi_status status = GPMPI_OK;
    if (!gpmpi_pool_get_bounce(&bounce, gpu))
        return GPMPI_ERR_MEMORY;
    for (uint64_t done = 0; status == GPMPI_OK && done < work->bytes; done += BOUNCE_BYTES) {
        const transfer piece = {work->copier,
                                work->block,
                                gpmpi_packed_address_in(&bounce, 0),
                                work->from + done,
                                gpmpi_min(work->bytes - done, BOUNCE_BYTES),
                                work->pack};
        void *packed = gpmpi_pointer(work->place.address + done);
        if (!work->pack)
            memcpy(bounce.data, packed, piece.bytes);
        status = copy_by_kernel(&piece, shape);
        const gpmpi_status waited =
            gpmpi_stream_synchronize(gpu->stream); /* even after a failure */
        status = status == GPMPI_OK ? waited : status;
        if (status == GPMPI_OK && work->pack)
            memcpy(packed, bounce.data, piece.bytes);
    }
    gpmpi_pool_put_bounce(&bounce);
    return status;
}

static gpmpi_reason kernel_obstacle(const gpmpi_copier *copier)
{
    return gpmpi_module_obstacle(copier->gpu,
                                 copier->nonblocking ? GPMPI_IDLE_POLL : GPMPI_IDLE_WAIT_ONCE);
}

/* Copies run by run for as long as the application's kernels keep gpmpi's from loading, and leaves
 * the rest in `work`. Its own copies must finish before each test, or they would look like those
 * kernels. Returns whether kernels can make the rest. */
static bool copy_while_busy(transfer *work, const gpmpi_shape *shape)
{
    gpmpi_copier *copier = work->copier;
    gpmpi_reason obstacle;
    while ((obstacle = kernel_obstacle(copier)) == GPMPI_WHY_GPU_BUSY) {
        const uint64_t bytes = shape->leaf / gpmpi_max(shape->runs, 1) * RUNS_FOR_EACH_TEST;
        if (work->bytes <= bytes || copier->status != GPMPI_OK)
            break;
        note(copier, gpmpi_shape_walk(shape, work->from, bytes, copy_run, work));
        issue_copy(copier);
        note(copier, gpmpi_stream_synchronize(stream_of(copier)));
        work->from += bytes;
        work->bytes -= bytes;
        work->place.address += bytes;
    }
    return obstacle == GPMPI_WHY_NONE;
}

/* The last resort is a cuMemcpyAsync for each run. That is slow, but it needs no kernel, table or
 * pinned memory, and it serves a datatype that spans several kinds of memory. */
static void copy_on_gpu(transfer *work)
{
    gpmpi_shape shape;
    if (!gpmpi_block_shape(work->block, &shape)) {
        add_copies(work, gpmpi_block_start(work->block) + work->from, 0, work->bytes);
        return;
    }
    if (work->block->memory.kind != GPMPI_MEMORY_MIXED && copy_while_busy(work, &shape) &&
        (work->place.visible ? copy_by_kernel(work, &shape) : copy_through_bounce(work, &shape)) ==
            GPMPI_OK)
        return;
    note(work->copier, gpmpi_shape_walk(&shape, work->from, work->bytes, copy_run, work));
}

static void copy_on_host(const transfer *work)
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

/* Waits for the copies in flight without an event, and so without MPI progress. */
static void finish_now(gpmpi_copier *copier)
{
    gpmpi_guard guard;
    if (enter(copier, &guard)) {
        issue_copy(copier);
        note(copier, gpmpi_stream_synchronize(stream_of(copier)));
        gpmpi_gpu_leave(&guard);
    }
    copier->gpu = NULL;
    copier->bytes = 0;
}

/* One event marks the end of all the copies, so those on another GPU must finish first. */
static bool switch_to(gpmpi_copier *copier, gpmpi_gpu *gpu, gpmpi_guard *guard)
{
    if (copier->gpu && copier->gpu != gpu)
        finish_now(copier);
    copier->gpu = gpu;
    return enter(copier, guard);
}

static void add_transfer(transfer *work)
{
    gpmpi_copier *copier = work->copier;
    gpmpi_guard guard;
    if (work->bytes == 0 || copier->status != GPMPI_OK)
        return;
    if (work->block->memory.kind == GPMPI_MEMORY_HOST) {
        copy_on_host(work);
        return;
    }
    if (switch_to(copier, work->block->memory.gpu, &guard)) {
        copy_on_gpu(work);
        gpmpi_gpu_leave(&guard);
    }
}

void gpmpi_copier_pack(gpmpi_copier *copier, const gpmpi_block *block, uint64_t from,
                       uint64_t bytes, gpmpi_packed_address place)
{
    add_transfer(&(transfer){copier, block, place, from, bytes, true});
}

void gpmpi_copier_unpack(gpmpi_copier *copier, const gpmpi_block *block, uint64_t from,
                         uint64_t bytes, gpmpi_packed_address place)
{
    add_transfer(&(transfer){copier, block, place, from, bytes, false});
}

/* Returns the kernel whose launches on `gpu` an unpack can share, or GPMPI_KERNELS for none. For
 * the strided kernel, it also sets `shape`. */
static gpmpi_kernel kernel_for(const gpmpi_unpack *item, const gpmpi_gpu *gpu, gpmpi_shape *shape)
{
    const gpmpi_memory *memory = &item->block->memory;
    if (!gpu || memory->gpu != gpu || memory->kind == GPMPI_MEMORY_MIXED || !item->place.visible)
        return GPMPI_KERNELS;
    if (gpmpi_block_shape(item->block, shape))
        return GPMPI_KERNEL_strided;
    return item->bytes <= SHARED_COPY_BYTES ? GPMPI_KERNEL_copy : GPMPI_KERNELS;
}

/* Launches those unpacks of the list that belong to `kernel`. Returns false, with nothing started,
 * if they are to be made one by one: there are too few, or the kernels cannot be loaded
 * yet. Contiguous blocks need no kernel, so it is not worth waiting for the application. */
static bool launch_list(gpmpi_copier *copier, const gpmpi_unpack *list, gpmpi_gpu *gpu,
                        gpmpi_kernel kernel, uint32_t least)
{
    const bool strided = kernel == GPMPI_KERNEL_strided;
    gpmpi_shape shape;
    gpmpi_guard guard;
    uint32_t found = 0;
    for (const gpmpi_unpack *item = list; item && found < least; item = item->next)
        found += kernel_for(item, gpu, &shape) == kernel;
    if (found < least || copier->status != GPMPI_OK || !switch_to(copier, gpu, &guard))
        return false;
    const bool ready = (strided ? kernel_obstacle(copier)
                                : gpmpi_module_obstacle(gpu, GPMPI_IDLE_POLL)) == GPMPI_WHY_NONE;
    gpmpi_launch launch;
    issue_copy(copier);
    gpmpi_launch_begin(&launch, gpu, gpu->stream);
    for (const gpmpi_unpack *item = list; ready && item; item = item->next) {
        const transfer work = {copier, item->block, item->place, 0, item->bytes, false};
        if (kernel_for(item, gpu, &shape) == kernel)
            note(copier, add_to_launch(&launch, &work, strided ? &shape : NULL));
    }
    note(copier, gpmpi_launch_end(&launch, NULL));
    gpmpi_gpu_leave(&guard);
    return ready;
}

/* Only the blocks on the list's first GPU share launches. A rank rarely uses a second. */
void gpmpi_copier_unpack_list(gpmpi_copier *copier, const gpmpi_unpack *list)
{
    gpmpi_gpu *gpu = NULL;
    gpmpi_shape shape;
    for (const gpmpi_unpack *item = list; item && !gpu; item = item->next)
        gpu = item->block->memory.gpu;
    const bool strided = launch_list(copier, list, gpu, GPMPI_KERNEL_strided, 2);
    const bool would_switch = gpu && !strided && gpmpi_gpu_is_time_sliced(gpu);
    const bool copied = launch_list(copier, list, gpu, GPMPI_KERNEL_copy,
                                    would_switch ? GPMPI_SMALL_COPIES + 1 : 2);
    for (const gpmpi_unpack *item = list; item; item = item->next) {
        const gpmpi_kernel kernel = kernel_for(item, gpu, &shape);
        if (!(copied && kernel == GPMPI_KERNEL_copy) &&
            !(strided && kernel == GPMPI_KERNEL_strided))
            gpmpi_copier_unpack(copier, item->block, 0, item->bytes, item->place);
    }
}

void gpmpi_copier_flush(gpmpi_copier *copier)
{
    gpmpi_guard guard;
    if (copier->bytes > 0 && enter(copier, &guard)) {
        issue_copy(copier);
        gpmpi_gpu_leave(&guard);
    }
}

/* Even after a failure, the copies in flight must finish before the caller frees their memory. */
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
