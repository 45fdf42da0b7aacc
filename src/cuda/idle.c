/* Tests a context for idleness with an event from cuCtxRecordEvent. */
#include "cuda/idle.h"

#include "util/arith.h"
#include "util/clock.h"

#define FIRST_BACKOFF_NS (250 * GPMPI_US)
#define LAST_BACKOFF_NS (256 * GPMPI_MS)

/* A test polls for POLL_NS, and for one part in POLL_SHARE of the interval before it. */
#define POLL_NS (100 * GPMPI_US)
#define POLL_SHARE 256

static void drop_event(gpmpi_idle_probe *probe)
{
    if (probe->event)
        (void)GPMPI_CU(cuEventDestroy, probe->event);
    probe->event = NULL;
}

/* The legacy stream reports a capture on any blocking stream. No call reports the others. */
static bool is_capturing(void)
{
    CUstreamCaptureStatus capture = CU_STREAM_CAPTURE_STATUS_NONE;
    return gpmpi_cu.cuStreamIsCapturing(CU_STREAM_LEGACY, &capture) != CUDA_SUCCESS ||
           capture != CU_STREAM_CAPTURE_STATUS_NONE;
}

/* Returns CUDA_SUCCESS if the context is idle, and CUDA_ERROR_NOT_READY if it is busy. */
static CUresult record_and_poll(gpmpi_idle_probe *probe, CUcontext context)
{
    CUevent event = NULL;
    CUresult result = gpmpi_cu.cuEventCreate(&event, CU_EVENT_DISABLE_TIMING);
    if (result != CUDA_SUCCESS)
        return result;
    probe->event = event;
    result = gpmpi_cu.cuCtxRecordEvent(context, event);
    if (result != CUDA_SUCCESS)
        return result;
    const uint64_t deadline = gpmpi_now_ns() + POLL_NS + probe->backoff_ns / POLL_SHARE;
    do
        result = gpmpi_cu.cuEventQuery(event);
    while (result == CUDA_ERROR_NOT_READY && gpmpi_now_ns() < deadline);
    return result;
}

/* While the last event is pending, the context is busy, and no new event is needed. Once it has
 * completed, only a new one can show that nothing has started since. */
static bool test(gpmpi_idle_probe *probe, CUcontext context)
{
    if (gpmpi_now_ns() < probe->next_ns ||
        (probe->event && gpmpi_cu.cuEventQuery(probe->event) == CUDA_ERROR_NOT_READY) ||
        is_capturing())
        return false;
    drop_event(probe);
    const CUresult result =
        gpmpi_cu.cuCtxRecordEvent ? record_and_poll(probe, context) : CUDA_ERROR_NOT_SUPPORTED;
    if (result != CUDA_ERROR_NOT_READY)
        drop_event(probe);
    /* The interval also grows after a success, in case what the caller then does keeps failing. */
    probe->backoff_ns =
        gpmpi_min(gpmpi_max(2 * probe->backoff_ns, FIRST_BACKOFF_NS), LAST_BACKOFF_NS);
    probe->next_ns = gpmpi_now_ns() + probe->backoff_ns;
    return result == CUDA_ERROR_NOT_SUPPORTED ||
           (result != CUDA_ERROR_NOT_READY &&
            gpmpi_driver_check(result, "the test for an idle context") == GPMPI_OK);
}

bool gpmpi_idle_test(gpmpi_idle_probe *probe, CUcontext context)
{
    if (atomic_exchange_explicit(&probe->in_use, true, memory_order_acquire))
        return false;
    const bool idle = test(probe, context);
    atomic_store_explicit(&probe->in_use, false, memory_order_release);
    return idle;
}

void gpmpi_idle_forget(gpmpi_idle_probe *probe)
{
    drop_event(probe);
    probe->next_ns = probe->backoff_ns = 0;
}
