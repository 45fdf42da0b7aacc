#include "backend/direct/messages/copy.h"

#include "cuda/memcpy.h"
#include "cuda/retry.h"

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

bool gpmpi_copy_goes_alone(const gpmpi_copy *copy)
{
    return copy->bytes >= gpmpi_messages.thresholds->lone_copy_bytes && has_host_end(copy) &&
           !copy->is_job && is_contiguous(copy);
}

/* What the contiguous copies of one launch have in common. */
typedef struct plain_copies {
    uint32_t count;
    bool avoid_switch; /* a kernel would cost a context switch, and none of them needs one */
} plain_copies;

static plain_copies survey(const gpmpi_copy_list *copies)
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

/* The driver may copy only to or from the host, since between device buffers it runs a kernel of
 * its own. It is faster than gpmpi's kernel for a large copy, for a single one, and where it saves
 * a context switch. A job keeps to the kernel: its launcher may destroy the context meanwhile, and
 * unlike an event, a completion flag can be polled without the driver. */
static bool prefers_driver(const gpmpi_copy *copy, plain_copies plain)
{
    if (!has_host_end(copy) || copy->is_job)
        return false;
    return copy->bytes >= gpmpi_messages.thresholds->copy_engine_bytes || plain.count == 1 ||
           (copy->to.on_host ? copy->may_switch : plain.avoid_switch);
}

/* Loading the kernels waits for the application's own, which may in turn be waiting for this
 * message. So contiguous copies do without kernels until the context has been seen idle. */
static gpmpi_status start_plain_copies(const gpmpi_copy_list *copies, gpmpi_launch *launch,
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
gpmpi_status gpmpi_copies_start(const gpmpi_copy_list *copies, gpmpi_copy *last)
{
    gpmpi_gpu *gpu = last->gpu;
    bool used_driver = false;
    gpmpi_launch launch;
    CUstream stream = gpmpi_copy_goes_alone(last) && last->from.on_host
                          ? gpmpi_gpu_upload_stream(gpu)
                          : gpu->stream;
    gpmpi_launch_begin(&launch, gpu, stream);
    gpmpi_status status = start_plain_copies(copies, &launch, &used_driver);
    const gpmpi_copy *copy;
    STAILQ_FOREACH (copy, copies, link)
        if (!is_contiguous(copy) && status == GPMPI_OK)
            gpmpi_launch_copy(&launch, copy->bytes, &copy->from.view, &copy->to.view, 1);
    if (status == GPMPI_OK)
        status = gpmpi_launch_end(&launch, &last->launch_id);
    /* The last kernel's flag covers everything before it on the stream. */
    if (status == GPMPI_OK && used_driver && last->launch_id == 0)
        status = gpmpi_event_record(&last->event, gpu, stream);
    if (status != GPMPI_OK) /* what did start must be over before its buffers are used again */
        (void)gpmpi_stream_synchronize(stream);
    return status;
}
