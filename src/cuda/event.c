#include "cuda/event.h"

#include "cuda/retry.h"
#include "util/settings.h"

gpmpi_status gpmpi_event_record(gpmpi_event *event, gpmpi_gpu *gpu, CUstream stream)
{
    pthread_mutex_lock(&gpu->lock);
    CUevent handle = gpu->event_count > 0 ? gpu->events[--gpu->event_count] : NULL;
    pthread_mutex_unlock(&gpu->lock);
    gpmpi_status status =
        handle ? GPMPI_OK : GPMPI_CU(cuEventCreate, &handle, CU_EVENT_DISABLE_TIMING);
    if (status != GPMPI_OK)
        return status;
    *event = (gpmpi_event){gpu, handle};
    status = GPMPI_CU(cuEventRecord, handle, stream);
    if (status != GPMPI_OK)
        gpmpi_event_drop(event);
    return status;
}

/* The query only saves recording an event when the legacy default stream is idle. It cannot be
 * polled instead, since it says busy while any blocking stream is. It is skipped while the
 * application captures a graph, because it would end the capture. */
static gpmpi_status record_after_legacy_stream(gpmpi_event *event, gpmpi_gpu *gpu)
{
    CUstreamCaptureStatus capture = CU_STREAM_CAPTURE_STATUS_NONE;
    if (gpmpi_cu.cuStreamIsCapturing(CU_STREAM_LEGACY, &capture) !=
            CUDA_ERROR_STREAM_CAPTURE_IMPLICIT &&
        gpmpi_cu.cuStreamQuery(CU_STREAM_LEGACY) == CUDA_SUCCESS)
        return GPMPI_OK;
    return gpmpi_event_record(event, gpu, gpu->blocking_stream);
}

static gpmpi_status record_after_application(gpmpi_event *event, gpmpi_gpu *gpu)
{
    gpmpi_guard guard;
    gpmpi_status status = gpmpi_gpu_enter(gpu, &guard);
    if (status != GPMPI_OK)
        return status;
    if (gpmpi_config.sync == GPMPI_SYNC_DEVICE)
        status = gpmpi_driver_check(gpmpi_cu.cuCtxSynchronize(), "cuCtxSynchronize");
    else
        status = record_after_legacy_stream(event, gpu);
    gpmpi_gpu_leave(&guard);
    return status;
}

gpmpi_status gpmpi_event_after_application(gpmpi_event *event, gpmpi_gpu *gpu)
{
    *event = (gpmpi_event){0};
    if (!gpu || gpmpi_config.sync == GPMPI_SYNC_NONE)
        return GPMPI_OK;
    return GPMPI_RETRY(record_after_application(event, gpu));
}

gpmpi_status gpmpi_event_test(gpmpi_event *event)
{
    if (!event->handle)
        return GPMPI_OK;
    CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED; /* as in gpmpi_gpu_enter */
    const bool relaxed = gpmpi_cu.cuThreadExchangeStreamCaptureMode(&mode) == CUDA_SUCCESS;
    const gpmpi_status status =
        GPMPI_RETRY(gpmpi_query_status(gpmpi_cu.cuEventQuery(event->handle), "cuEventQuery"));
    if (relaxed)
        (void)gpmpi_cu.cuThreadExchangeStreamCaptureMode(&mode);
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
