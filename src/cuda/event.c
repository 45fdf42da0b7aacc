#include "cuda/event.h"

#include "cuda/retry.h"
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

/* Records the work on `stream`, or if that is NULL, the work on all streams of the context. */
static gpmpi_status record(CUevent *handle, gpmpi_gpu *gpu, CUstream stream)
{
    if (!*handle && !(*handle = take_spare(gpu))) {
        CUevent made = NULL;
        const gpmpi_status status = GPMPI_CU(cuEventCreate, &made, CU_EVENT_DISABLE_TIMING);
        if (status != GPMPI_OK)
            return status;
        *handle = made;
    }
    return stream ? GPMPI_CU(cuEventRecord, *handle, stream)
                  : GPMPI_CU(cuCtxRecordEvent, gpu->context, *handle);
}

gpmpi_status gpmpi_event_record(gpmpi_event *event, gpmpi_gpu *gpu, CUstream stream)
{
    *event = (gpmpi_event){gpu, NULL};
    const gpmpi_status status = record(&event->handle, gpu, stream);
    if (status != GPMPI_OK)
        gpmpi_event_drop(event);
    return status;
}

/* The query only saves recording an event. It cannot be polled instead, since it says busy while
 * any blocking stream is. It is skipped while the application captures a graph, because it would
 * end the capture. */
static bool legacy_stream_is_idle(void)
{
    CUstreamCaptureStatus capture = CU_STREAM_CAPTURE_STATUS_NONE;
    return gpmpi_cu.cuStreamIsCapturing(CU_STREAM_LEGACY, &capture) !=
               CUDA_ERROR_STREAM_CAPTURE_IMPLICIT &&
           gpmpi_cu.cuStreamQuery(CU_STREAM_LEGACY) == CUDA_SUCCESS;
}

gpmpi_status gpmpi_event_record_application(CUevent *handle, gpmpi_gpu *gpu, bool ask_first,
                                            bool *recorded)
{
    const bool whole_context = gpmpi_config.sync == GPMPI_SYNC_DEVICE;
    gpmpi_guard guard;
    *recorded = false;
    gpmpi_status status = gpmpi_gpu_enter(gpu, &guard);
    if (status != GPMPI_OK)
        return status;
    if (whole_context && !gpmpi_cu.cuCtxRecordEvent) { /* before CUDA 12.5 it can only wait */
        status = gpmpi_driver_check(gpmpi_cu.cuCtxSynchronize(), "cuCtxSynchronize");
    } else if (whole_context || !ask_first || !legacy_stream_is_idle()) {
        status = record(handle, gpu, whole_context ? NULL : gpu->blocking_stream);
        *recorded = status == GPMPI_OK &&
                    !(whole_context && ask_first && gpmpi_event_query(*handle) == GPMPI_OK);
    }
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

gpmpi_status gpmpi_event_after_application(gpmpi_event *event, gpmpi_gpu *gpu)
{
    bool recorded = false;
    *event = (gpmpi_event){gpu, NULL};
    if (!gpu || gpu == sharing.idle_gpu || gpmpi_config.sync == GPMPI_SYNC_NONE)
        return GPMPI_OK;
    const gpmpi_status status =
        GPMPI_RETRY(gpmpi_event_record_application(&event->handle, gpu, true, &recorded));
    if (!recorded)
        gpmpi_event_drop(event);
    if (!recorded && status == GPMPI_OK && sharing.depth > 0)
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

gpmpi_status gpmpi_event_test(gpmpi_event *event)
{
    if (!event->handle)
        return GPMPI_OK;
    const gpmpi_status status = gpmpi_event_query(event->handle);
    if (status != GPMPI_PENDING)
        gpmpi_event_drop(event);
    return status;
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
