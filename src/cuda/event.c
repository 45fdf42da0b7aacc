#include "cuda/event.h"

#include "cuda/retry.h"
#include "report/report.h"
#include "util/settings.h"

static _Thread_local struct {
    uint32_t depth;
    const gpmpi_gpu *idle_gpu;
} sharing;

static CUevent take_spare(gpmpi_gpu *gpu)
{
    pthread_mutex_lock(&gpu->lock);
    CUevent handle = gpu->event_count > 0 ? gpu->events[--gpu->event_count] : NULL;
    pthread_mutex_unlock(&gpu->lock);
    return handle;
}

/* Gives `handle` an event, unless it has one. */
static CUresult make(CUevent *handle, gpmpi_gpu *gpu)
{
    CUevent made = NULL;
    if (*handle || (*handle = take_spare(gpu)))
        return CUDA_SUCCESS;
    const CUresult result = gpmpi_cu.cuEventCreate(&made, CU_EVENT_DISABLE_TIMING);
    if (result == CUDA_SUCCESS)
        *handle = made;
    return result;
}

gpmpi_status gpmpi_event_record(gpmpi_event *event, gpmpi_gpu *gpu, CUstream stream)
{
    *event = (gpmpi_event){.gpu = gpu};
    gpmpi_status status = gpmpi_driver_check(make(&event->handle, gpu), "cuEventCreate");
    if (status == GPMPI_OK)
        status = GPMPI_CU(cuEventRecord, event->handle, stream);
    if (status != GPMPI_OK)
        gpmpi_event_drop(event);
    return status;
}

/* The query only saves recording an event. It cannot be polled instead, since it says busy while
 * any blocking stream is.
 *
 * It would invalidate a capture on a blocking stream, which another thread can begin between the
 * two calls here. So once a capture has been seen, this context's stream is never queried again. */
static bool legacy_stream_is_idle(gpmpi_gpu *gpu)
{
    CUstreamCaptureStatus capture = CU_STREAM_CAPTURE_STATUS_NONE;
    CUresult result = gpmpi_cu.cuStreamIsCapturing(CU_STREAM_LEGACY, &capture);
    if (result != CUDA_ERROR_STREAM_CAPTURE_IMPLICIT) {
        result = gpmpi_cu.cuStreamQuery(CU_STREAM_LEGACY);
        if (result == CUDA_ERROR_STREAM_CAPTURE_IMPLICIT)
            gpmpi_idle_warn_of_capture();
    }
    if (result == CUDA_ERROR_STREAM_CAPTURE_IMPLICIT)
        atomic_store_explicit(&gpu->has_captured, true, memory_order_relaxed);
    return result == CUDA_SUCCESS;
}

static bool may_query_legacy_stream(const gpmpi_gpu *gpu)
{
    return gpmpi_config.sync == GPMPI_SYNC_DEFAULT_STREAM && !gpmpi_config.capture_safe &&
           !atomic_load_explicit(&gpu->has_captured, memory_order_relaxed);
}

bool gpmpi_event_application_is_idle(gpmpi_gpu *gpu)
{
    return may_query_legacy_stream(gpu) && legacy_stream_is_idle(gpu);
}

/* Both streams are blocking ones, so an event on either follows the legacy stream's work. An event
 * on a stream that is being captured would become part of the graph. */
static CUstream named_stream(const gpmpi_gpu *gpu)
{
    CUstreamCaptureStatus capture = CU_STREAM_CAPTURE_STATUS_NONE;
    if (gpmpi_config.sync != GPMPI_SYNC_PER_THREAD)
        return gpu->blocking_stream;
    (void)gpmpi_cu.cuStreamIsCapturing(CU_STREAM_PER_THREAD, &capture);
    return capture == CU_STREAM_CAPTURE_STATUS_NONE ? CU_STREAM_PER_THREAD : gpu->blocking_stream;
}

static gpmpi_status synchronise(bool whole_context)
{
    const gpmpi_status status =
        whole_context ? gpmpi_driver_check(gpmpi_cu.cuCtxSynchronize(), "cuCtxSynchronize")
                      : GPMPI_CU(cuStreamSynchronize, CU_STREAM_LEGACY);
    gpmpi_report_stream_is_busy();
    return status;
}

/* It waits instead of recording if the GPU is too full for an event, or if the driver is older than
 * the CUDA 12.5 that can record a whole context. */
static gpmpi_status record_or_wait(CUevent *handle, gpmpi_gpu *gpu, bool *recorded)
{
    const bool whole_context = gpmpi_config.sync == GPMPI_SYNC_DEVICE;
    const bool too_old = whole_context && !gpmpi_cu.cuCtxRecordEvent;
    const CUresult made = too_old ? CUDA_SUCCESS : make(handle, gpu);
    if (too_old || made == CUDA_ERROR_OUT_OF_MEMORY)
        return synchronise(whole_context);
    gpmpi_status status = gpmpi_driver_check(made, "cuEventCreate");
    if (status == GPMPI_OK)
        status = whole_context ? GPMPI_CU(cuCtxRecordEvent, gpu->context, *handle)
                               : GPMPI_CU(cuEventRecord, *handle, named_stream(gpu));
    *recorded = status == GPMPI_OK;
    return status;
}

gpmpi_status gpmpi_event_record_application(CUevent *handle, gpmpi_gpu *gpu, bool ask_first,
                                            bool *recorded)
{
    gpmpi_guard guard;
    *recorded = false;
    gpmpi_status status = gpmpi_gpu_enter(gpu, &guard);
    if (status != GPMPI_OK)
        return status;
    const bool asks_stream = ask_first && may_query_legacy_stream(gpu);
    if (!asks_stream || !legacy_stream_is_idle(gpu))
        status = record_or_wait(handle, gpu, recorded);
    if (*recorded && ask_first && !asks_stream)
        *recorded = gpmpi_event_query(*handle) != GPMPI_OK;
    gpmpi_gpu_leave(&guard);
    return status;
}

void gpmpi_event_begin_sharing(void)
{
    sharing.depth++;
}

void gpmpi_event_end_sharing(void)
{
    if (--sharing.depth == 0)
        sharing.idle_gpu = NULL;
}

static gpmpi_status mark(gpmpi_event *event, gpmpi_gpu *gpu, bool ask_first)
{
    bool recorded = false;
    *event = (gpmpi_event){.gpu = gpu, .after_application = true};
    const gpmpi_status status =
        GPMPI_RETRY(gpmpi_event_record_application(&event->handle, gpu, ask_first, &recorded));
    if (!recorded)
        gpmpi_event_drop(event);
    return status;
}

/* Recording a spare event harms no capture, so it needs no gpmpi_gpu_enter. */
gpmpi_status gpmpi_event_mark_application(gpmpi_event *event, gpmpi_gpu *gpu)
{
    *event = (gpmpi_event){.gpu = gpu, .handle = take_spare(gpu), .after_application = true};
    if (event->handle && GPMPI_CU(cuEventRecord, event->handle, gpu->blocking_stream) == GPMPI_OK)
        return GPMPI_OK;
    gpmpi_event_drop(event);
    return mark(event, gpu, false);
}

gpmpi_status gpmpi_event_after_application(gpmpi_event *event, gpmpi_gpu *gpu)
{
    *event = (gpmpi_event){0};
    if (!gpu || gpu == sharing.idle_gpu || gpmpi_config.sync == GPMPI_SYNC_NONE)
        return GPMPI_OK;
    const gpmpi_status status = mark(event, gpu, true);
    if (!event->handle && status == GPMPI_OK && sharing.depth > 0)
        sharing.idle_gpu = gpu;
    return status;
}

gpmpi_status gpmpi_event_query(CUevent handle)
{
    CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED; /* as in gpmpi_gpu_enter */
    const bool relaxed = gpmpi_cu.cuThreadExchangeStreamCaptureMode(&mode) == CUDA_SUCCESS;
    const gpmpi_status status =
        GPMPI_RETRY(gpmpi_query_status(gpmpi_cu.cuEventQuery(handle), "cuEventQuery"));
    if (relaxed)
        (void)gpmpi_cu.cuThreadExchangeStreamCaptureMode(&mode);
    return status;
}

static gpmpi_status poll(gpmpi_event *event, bool keeps_failure)
{
    if (!event->handle)
        return GPMPI_OK;
    const gpmpi_status status = gpmpi_event_query(event->handle);
    if (status == GPMPI_PENDING && event->after_application)
        gpmpi_report_stream_is_busy();
    if (status == GPMPI_OK || (status != GPMPI_PENDING && !keeps_failure))
        gpmpi_event_drop(event);
    return status;
}

gpmpi_status gpmpi_event_test(gpmpi_event *event)
{
    return poll(event, false);
}

bool gpmpi_event_is_pending(gpmpi_event *event)
{
    return poll(event, true) == GPMPI_PENDING;
}

void gpmpi_event_drop(gpmpi_event *event)
{
    gpmpi_gpu *gpu = event->gpu;
    if (!event->handle)
        return;
    pthread_mutex_lock(&gpu->lock);
    const bool kept = gpu->event_count < GPMPI_SPARE_EVENTS;
    if (kept)
        gpu->events[gpu->event_count++] = event->handle;
    pthread_mutex_unlock(&gpu->lock);
    if (!kept)
        (void)GPMPI_CU(cuEventDestroy, event->handle);
    *event = (gpmpi_event){0};
}

void gpmpi_event_drop_all(gpmpi_gpu *gpu, gpmpi_event *const *events, uint32_t count)
{
    pthread_mutex_lock(&gpu->lock);
    for (uint32_t i = 0; i < count && gpu->event_count < GPMPI_SPARE_EVENTS; i++) {
        if (events[i]->handle)
            gpu->events[gpu->event_count++] = events[i]->handle;
        *events[i] = (gpmpi_event){0};
    }
    pthread_mutex_unlock(&gpu->lock);
    for (uint32_t i = 0; i < count; i++)
        gpmpi_event_drop(events[i]);
}
