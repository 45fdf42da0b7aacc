#include "backend/direct/messages/batch.h"

#include "cuda/memcpy.h"
#include "cuda/retry.h"
#include "util/clock.h"

/* A kernel that faults never sets its completion flag, so the stream is asked this often. */
#define QUERY_PERIOD_NS (500 * GPMPI_US)

STAILQ_HEAD(copy_list, gpmpi_copy);

static struct copy_list waiting = STAILQ_HEAD_INITIALIZER(waiting);
static struct copy_list running = STAILQ_HEAD_INITIALIZER(running);
static uint64_t launch_by_ns; /* when the waiting copies must go */

void gpmpi_batch_add(gpmpi_copy *copy)
{
    if (STAILQ_EMPTY(&waiting))
        launch_by_ns = gpmpi_messages.now_ns + gpmpi_messages.thresholds->gather_ns;
    if (copy->urgent)
        launch_by_ns = 0;
    copy->status = GPMPI_PENDING;
    copy->ends_launch = false;
    gpmpi_messages.copies++;
    STAILQ_INSERT_TAIL(&waiting, copy, link);
}

static bool is_contiguous(const gpmpi_copy *copy)
{
    return !copy->from.view.shape && !copy->to.view.shape;
}

static bool has_host_end(const gpmpi_copy *copy)
{
    return copy->from.on_host || copy->to.on_host;
}

static bool is_small_from_host(const gpmpi_copy *copy)
{
    return copy->from.on_host && copy->bytes < GPMPI_INLINE_COPY_BYTES;
}

/* What the contiguous copies of one launch have in common. */
typedef struct plain_copies {
    uint32_t count;
    bool avoid_switch; /* a kernel would cost a context switch, and none of them needs one */
} plain_copies;

static plain_copies survey(const struct copy_list *copies)
{
    plain_copies plain = {.avoid_switch = true};
    uint32_t small_copies = 0;
    const gpmpi_copy *copy;
    STAILQ_FOREACH (copy, copies, link) {
        plain.count += is_contiguous(copy);
        plain.avoid_switch &= is_contiguous(copy) && copy->may_switch && has_host_end(copy);
        small_copies += is_small_from_host(copy);
    }
    plain.avoid_switch &= small_copies <= GPMPI_SMALL_COPIES;
    return plain;
}

/* One kernel beats several small copies by the driver, but not a single one across the host's link.
 */
static bool prefers_driver(const gpmpi_copy *copy, plain_copies plain)
{
    if (!has_host_end(copy))
        return false;
    return copy->bytes >= gpmpi_messages.thresholds->copy_engine_bytes || plain.count == 1 ||
           (copy->to.on_host ? copy->may_switch : plain.avoid_switch);
}

/* Loading the kernels waits for the application's own, which may in turn be waiting for this
 * message. So contiguous copies do without kernels until the context has been seen idle. */
static gpmpi_status start_plain_copies(const struct copy_list *copies, gpmpi_launch *launch,
                                       bool *used_driver)
{
    const plain_copies plain = survey(copies);
    int has_kernels = -1;
    gpmpi_status status = GPMPI_OK;
    gpmpi_memcpy_batch batch;
    batch.stream = launch->stream;
    batch.count = 0;
    const gpmpi_copy *copy;
    STAILQ_FOREACH (copy, copies, link)
        if (has_kernels < 0 && is_contiguous(copy) && !prefers_driver(copy, plain))
            has_kernels = gpmpi_module_obstacle(launch->gpu, GPMPI_IDLE_POLL) == GPMPI_WHY_NONE;
    STAILQ_FOREACH (copy, copies, link) {
        const uint64_t to = copy->to.view.address, from = copy->from.view.address;
        if (!is_contiguous(copy) || status != GPMPI_OK)
            continue;
        if (has_kernels > 0 && !prefers_driver(copy, plain)) {
            gpmpi_launch_copy(launch, copy->bytes, &copy->from.view, &copy->to.view, 1);
            continue;
        }
        *used_driver = true;
        status = plain.avoid_switch && is_small_from_host(copy)
                     ? gpmpi_memcpy_to_gpu(launch->gpu, to, from, copy->bytes, launch->stream)
                     : gpmpi_memcpy_batch_add(&batch, to, from, copy->bytes);
    }
    return status == GPMPI_OK ? gpmpi_memcpy_batch_flush(&batch) : status;
}

/* Strided copies have a kernel of their own, so they all come after the contiguous ones. */
static gpmpi_status start_copies(const struct copy_list *copies, gpmpi_copy *last)
{
    gpmpi_gpu *gpu = last->gpu;
    bool used_driver = false;
    gpmpi_launch launch;
    gpmpi_launch_begin(&launch, gpu, gpu->stream);
    gpmpi_status status = start_plain_copies(copies, &launch, &used_driver);
    const gpmpi_copy *copy;
    STAILQ_FOREACH (copy, copies, link)
        if (!is_contiguous(copy) && status == GPMPI_OK)
            gpmpi_launch_copy(&launch, copy->bytes, &copy->from.view, &copy->to.view, 1);
    if (status == GPMPI_OK)
        status = gpmpi_launch_end(&launch, &last->launch_id);
    /* The last kernel's flag covers everything before it on the stream. */
    if (status == GPMPI_OK && used_driver && last->launch_id == 0)
        status = gpmpi_event_record(&last->event, gpu, gpu->stream);
    if (status != GPMPI_OK) /* what did start must be over before its buffers are used again */
        (void)gpmpi_stream_synchronize(gpu->stream);
    return status;
}

/* Launches the first waiting copy, and those that follow it on the same GPU. */
static void launch_next(void)
{
    struct copy_list copies = STAILQ_HEAD_INITIALIZER(copies);
    gpmpi_copy *last = STAILQ_FIRST(&waiting);
    for (gpmpi_copy *copy; (copy = STAILQ_FIRST(&waiting)) && copy->gpu == last->gpu; last = copy) {
        STAILQ_REMOVE_HEAD(&waiting, link);
        STAILQ_INSERT_TAIL(&copies, copy, link);
    }
    gpmpi_guard guard;
    last->ends_launch = true;
    last->launch_id = 0;
    last->queried_ns = gpmpi_messages.now_ns;
    last->event = (gpmpi_event){0};
    last->launch_status = gpmpi_gpu_enter(last->gpu, &guard);
    if (last->launch_status == GPMPI_OK) {
        last->launch_status = start_copies(&copies, last);
        gpmpi_gpu_leave(&guard);
    }
    STAILQ_CONCAT(&running, &copies);
}

static gpmpi_status query_stream(gpmpi_gpu *gpu)
{
    gpmpi_guard guard;
    gpmpi_status status = gpmpi_gpu_enter(gpu, &guard);
    if (status != GPMPI_OK)
        return status;
    status = gpmpi_query_status(gpmpi_cu.cuStreamQuery(gpu->stream), "cuStreamQuery");
    gpmpi_gpu_leave(&guard);
    return status;
}

/* A launcher may have nothing of its own in a launch, so its program is free to destroy the context
 * meanwhile. */
static gpmpi_status test_launch(gpmpi_copy *last)
{
    if (last->launch_status != GPMPI_OK)
        return last->launch_status;
    if (last->launch_id == 0)
        return gpmpi_gpu_alive(last->gpu) ? gpmpi_event_test(&last->event) : GPMPI_ERR_CUDA;
    if (gpmpi_launch_test(last->gpu->flag, last->launch_id))
        return GPMPI_OK;
    if (gpmpi_messages.now_ns < last->queried_ns + QUERY_PERIOD_NS)
        return GPMPI_PENDING;
    last->queried_ns = gpmpi_messages.now_ns;
    return gpmpi_gpu_alive(last->gpu) ? GPMPI_RETRY(query_stream(last->gpu)) : GPMPI_ERR_CUDA;
}

/* Mappings go first, since an owner may free its buffer as soon as it hears. */
static void finish_launch(const gpmpi_copy *last, gpmpi_status status)
{
    const gpmpi_copy *end = STAILQ_NEXT(last, link);
    gpmpi_location_lock();
    for (gpmpi_copy *copy = STAILQ_FIRST(&running); copy != end; copy = STAILQ_NEXT(copy, link)) {
        gpmpi_location_unmap(&copy->from);
        gpmpi_location_unmap(&copy->to);
    }
    gpmpi_location_unlock();
    for (gpmpi_copy *copy; (copy = STAILQ_FIRST(&running)) != end;) {
        STAILQ_REMOVE_HEAD(&running, link);
        copy->status = status;
        if (copy->finished)
            copy->finished(copy);
    }
}

static void test_launches(void)
{
    static gpmpi_copy *oldest_last; /* of the oldest launch, once it has been looked up */
    while (!STAILQ_EMPTY(&running)) {
        if (!oldest_last)
            oldest_last = STAILQ_FIRST(&running);
        while (!oldest_last->ends_launch)
            oldest_last = STAILQ_NEXT(oldest_last, link);
        const gpmpi_status status = test_launch(oldest_last);
        if (status == GPMPI_PENDING)
            return;
        finish_launch(oldest_last, status);
        oldest_last = NULL;
    }
}

void gpmpi_batch_progress(bool launch)
{
    while (!STAILQ_EMPTY(&waiting) && (launch || gpmpi_messages.now_ns >= launch_by_ns))
        launch_next();
    test_launches();
}

bool gpmpi_batch_pending(void)
{
    return !STAILQ_EMPTY(&waiting) || !STAILQ_EMPTY(&running);
}

void gpmpi_batch_finish(void)
{
    while (gpmpi_batch_pending()) {
        gpmpi_messages.now_ns = gpmpi_now_ns();
        gpmpi_batch_progress(true);
    }
}
