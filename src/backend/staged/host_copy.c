/* Opens, fills and delivers host copies. */
#include "backend/staged/host_copy.h"

#include "cuda/retry.h"
#include "report/report.h"
#include "runtime/aware.h"
#include "runtime/wait.h"
#include "util/arith.h"
#include "util/settings.h"

/* The deliveries that this thread has queued. It is initialised whenever it is empty. */
static _Thread_local TAILQ_HEAD(, gpmpi_host_copy) batch;

static void leave_batch(gpmpi_host_copy *copy)
{
    if (copy->stage != GPMPI_DELIVERY_QUEUED)
        return;
    TAILQ_REMOVE(&batch, copy, in_batch);
    copy->stage = GPMPI_DELIVERY_WAITING;
}

gpmpi_status gpmpi_host_copy_describe(gpmpi_host_copy *copy, const void *buffer, int64_t count,
                                      MPI_Datatype type)
{
    const gpmpi_status status = gpmpi_block_make(&copy->block, buffer, count, type);
    if (!gpmpi_host_copy_on_device(copy) || (status != GPMPI_OK && status != GPMPI_ERR_LIMIT))
        return status == GPMPI_ERR_LIMIT ? GPMPI_OK : status;
    copy->obstacle = gpmpi_block_native_obstacle(&copy->block);
    return copy->obstacle == GPMPI_WHY_NONE ? GPMPI_OK : status;
}

bool gpmpi_host_copy_is_busy(gpmpi_host_copy *copy)
{
    copy->marked = gpmpi_event_after_application(&copy->event, copy->block.memory.gpu) == GPMPI_OK;
    return !copy->marked || copy->event.handle;
}

static bool take_scratch(gpmpi_host_copy *copy)
{
    const gpmpi_block *block = &copy->block;
    if (block->memory.kind == GPMPI_MEMORY_MIXED ||
        gpmpi_aware_gpu_obstacle(block->memory.gpu) != GPMPI_WHY_NONE ||
        !gpmpi_scratch_get(&copy->scratch, block->memory.gpu, block->bytes, block->bytes))
        return false;
    copy->copy = (gpmpi_buffer){.data = gpmpi_pointer(copy->scratch.address), .pinned = true};
    return true;
}

static void refresh_pool(gpmpi_host_copy *copy)
{
    if (!copy->on_gpu)
        gpmpi_pool_refresh(&copy->copy, copy->block.memory.gpu);
}

gpmpi_status gpmpi_host_copy_open(gpmpi_host_copy *copy, bool receives, void **buffer,
                                  MPI_Datatype *type)
{
    if (gpmpi_host_copy_is_skipped(copy))
        return GPMPI_OK;
    if (!copy->block.layout)
        return copy->block.count == 0 ? GPMPI_OK : GPMPI_ERR_LIMIT;
    gpmpi_status status = (receives ? gpmpi_layout_packed_type : gpmpi_layout_packed_send_type)(
        copy->block.layout, *type, type);
    copy->on_gpu = copy->on_gpu && status == GPMPI_OK && take_scratch(copy);
    if (status == GPMPI_OK && !copy->on_gpu)
        status = (receives ? gpmpi_pool_get_for_receive : gpmpi_pool_get_untouched)(
            &copy->copy, copy->block.bytes, copy->block.memory.gpu);
    if (status != GPMPI_OK)
        return status;
    gpmpi_layout_hold(copy->block.layout);
    *buffer = copy->copy.data;
    return GPMPI_OK;
}

void gpmpi_host_copy_close(gpmpi_host_copy *copy)
{
    if (!copy->copy.data) {
        gpmpi_event_drop(&copy->event);
        return;
    }
    leave_batch(copy);
    if (copy->stage == GPMPI_DELIVERY_COPYING) /* the GPU may still be reading the buffer */
        (void)gpmpi_copier_wait(&copy->copier);
    copy->stage = GPMPI_DELIVERY_NONE;
    gpmpi_event_drop(&copy->event);
    if (copy->on_gpu) {
        gpmpi_scratch_put(&copy->scratch);
        copy->copy = (gpmpi_buffer){0};
    }
    gpmpi_pool_put(&copy->copy);
    gpmpi_layout_release(copy->block.layout);
}

gpmpi_status gpmpi_host_copy_refresh(gpmpi_host_copy *copy)
{
    return copy->copy.data ? gpmpi_block_classify(&copy->block, NULL) : GPMPI_OK;
}

static gpmpi_status pack(gpmpi_host_copy *copy)
{
    gpmpi_copier_pack(&copy->copier, &copy->block, 0, copy->block.bytes,
                      gpmpi_packed_address_in(&copy->copy, 0));
    return gpmpi_copier_wait(&copy->copier);
}

/* Whether the pack can go on the blocking stream, where the GPU itself waits for the application's
 * work. That saves asking the driver first. For pageable or managed memory the driver may make the
 * calling thread wait too, and MPI would not progress meanwhile. GPMPI_REPORT must see the wait, to
 * time it. */
static bool may_use_blocking_stream(const gpmpi_host_copy *copy)
{
    gpmpi_shape shape;
    return copy->copy.pinned && copy->block.memory.kind == GPMPI_MEMORY_IPC &&
           gpmpi_config.sync == GPMPI_SYNC_DEFAULT_STREAM && !gpmpi_report_is_on() &&
           !gpmpi_block_shape(&copy->block, &shape);
}

/* A pack or unpack changes nothing that it reads, so one that failed can be repeated. */
gpmpi_status gpmpi_host_copy_load(gpmpi_host_copy *copy)
{
    refresh_pool(copy);
    copy->copier.on_blocking_stream = may_use_blocking_stream(copy);
    if (copy->copier.on_blocking_stream && pack(copy) == GPMPI_OK)
        return GPMPI_OK;
    const gpmpi_status status = gpmpi_wait_application(copy->block.memory.gpu);
    if (status != GPMPI_OK || !copy->copy.data)
        return status;
    return GPMPI_RETRY(pack(copy));
}

/* Without a host copy, the MPI library may write the buffer at any time after the receive is
 * posted. So the application's work must finish first. */
gpmpi_status gpmpi_host_copy_expect(gpmpi_host_copy *copy)
{
    const bool marked = copy->marked;
    copy->marked = false;
    if (!copy->copy.data)
        return marked ? gpmpi_wait_event(&copy->event)
                      : gpmpi_wait_application(copy->block.memory.gpu);
    if (marked)
        return GPMPI_OK;
    gpmpi_event_drop(&copy->event);
    return gpmpi_event_after_application(&copy->event, copy->block.memory.gpu);
}

bool gpmpi_host_copy_must_wait(gpmpi_host_copy *copy)
{
    return gpmpi_event_is_pending(&copy->event);
}

static bool has_data(const MPI_Status *status)
{
    int class = MPI_SUCCESS;
    int cancelled = 0;
    if (status->MPI_ERROR != MPI_SUCCESS)
        PMPI_Error_class(status->MPI_ERROR, &class);
    if (class != MPI_SUCCESS && class != MPI_ERR_TRUNCATE)
        return false;
    PMPI_Test_cancelled(status, &cancelled);
    return !cancelled;
}

/* A status holds a number of bytes, whatever the datatype. After truncation that may be the number
 * that was sent, which is more than arrived. */
uint64_t gpmpi_host_copy_received(const gpmpi_host_copy *copy, const MPI_Status *status)
{
    MPI_Count bytes = 0;
    if (!copy->copy.data || !has_data(status))
        return 0;
    PMPI_Get_elements_x(status, MPI_BYTE, &bytes);
    return bytes > 0 ? gpmpi_min((uint64_t)bytes, copy->block.bytes) : 0;
}

void gpmpi_host_copy_arrived(gpmpi_host_copy *copy, uint64_t bytes)
{
    leave_batch(copy);
    copy->stage = GPMPI_DELIVERY_NONE;
    if (!copy->copy.data || bytes == 0)
        return;
    refresh_pool(copy);
    copy->unpack =
        (gpmpi_unpack){NULL, &copy->block, bytes, gpmpi_packed_address_in(&copy->copy, 0)};
    copy->stage = GPMPI_DELIVERY_WAITING;
    copy->retried = false;
}

/* Starts the unpack, unless the application's work is still running. */
static void try_unpack(gpmpi_host_copy *copy, bool nonblocking)
{
    const gpmpi_status status = gpmpi_event_test(&copy->event);
    if (status == GPMPI_PENDING)
        return;
    copy->copier = (gpmpi_copier){.status = status, .nonblocking = nonblocking};
    gpmpi_copier_unpack(&copy->copier, &copy->block, 0, copy->unpack.bytes, copy->unpack.place);
    copy->stage = GPMPI_DELIVERY_COPYING;
}

/* Prepares a failed delivery's second try, and returns GPMPI_PENDING; or returns the error. The
 * failure may have been the event's, so this marks the application's work anew. */
static gpmpi_status retry(gpmpi_host_copy *copy, gpmpi_status failure)
{
    if (copy->retried || !gpmpi_retry_prepare(failure))
        return failure;
    copy->retried = true;
    const gpmpi_status status = gpmpi_event_after_application(&copy->event, copy->block.memory.gpu);
    if (status != GPMPI_OK)
        return status;
    copy->stage = GPMPI_DELIVERY_WAITING;
    return GPMPI_PENDING;
}

static gpmpi_status advance(gpmpi_host_copy *copy, bool nonblocking)
{
    if (copy->stage == GPMPI_DELIVERY_WAITING)
        try_unpack(copy, nonblocking);
    if (copy->stage != GPMPI_DELIVERY_COPYING)
        return copy->stage == GPMPI_DELIVERY_NONE ? GPMPI_OK : GPMPI_PENDING;
    const gpmpi_status status = gpmpi_copier_test(&copy->copier);
    if (status == GPMPI_PENDING)
        return status;
    copy->stage = GPMPI_DELIVERY_NONE;
    return status == GPMPI_OK ? GPMPI_OK : retry(copy, status);
}

gpmpi_status gpmpi_host_copy_test(gpmpi_host_copy *copy)
{
    leave_batch(copy);
    return advance(copy, true);
}

void gpmpi_host_copy_unload(gpmpi_host_copy *copy, uint64_t bytes)
{
    gpmpi_host_copy_arrived(copy, bytes);
    if (copy->stage == GPMPI_DELIVERY_NONE)
        return;
    if (TAILQ_EMPTY(&batch))
        TAILQ_INIT(&batch);
    TAILQ_INSERT_TAIL(&batch, copy, in_batch);
    copy->stage = GPMPI_DELIVERY_QUEUED;
}

/* Makes the first try of every queued delivery, and waits for them all. If that fails, each keeps
 * the error in its own copier, where `advance` finds it. The queue is emptied first, because a
 * wait lets MPI progress, which may complete other receives on this thread. */
static void deliver_batch(void)
{
    gpmpi_host_copy *first = TAILQ_FIRST(&batch);
    gpmpi_copier copier = {0};
    TAILQ_INIT(&batch);
    for (gpmpi_host_copy *copy = first, *next; copy; copy = next) {
        next = TAILQ_NEXT(copy, in_batch);
        copy->unpack.next = next ? &next->unpack : NULL;
        if (copier.status == GPMPI_OK)
            copier.status = gpmpi_wait_event(&copy->event);
        gpmpi_event_drop(&copy->event);
    }
    gpmpi_copier_unpack_list(&copier, &first->unpack);
    const gpmpi_status status = gpmpi_copier_wait(&copier);
    for (gpmpi_host_copy *copy = first; copy; copy = TAILQ_NEXT(copy, in_batch)) {
        copy->copier = (gpmpi_copier){.status = status};
        copy->stage = status == GPMPI_OK ? GPMPI_DELIVERY_NONE : GPMPI_DELIVERY_COPYING;
    }
}

gpmpi_status gpmpi_host_copy_wait(gpmpi_host_copy *copy)
{
    gpmpi_wait wait = {0};
    gpmpi_status status;
    if (copy->stage == GPMPI_DELIVERY_QUEUED)
        deliver_batch();
    while ((status = advance(copy, false)) == GPMPI_PENDING)
        gpmpi_wait_pause(&wait);
    return status;
}
