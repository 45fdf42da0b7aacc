/* Tests a context for idleness with an event from cuCtxRecordEvent. */
#include "cuda/idle.h"

#include <pthread.h>
#include <sched.h>

#include "cuda/retry.h"
#include "util/arith.h"
#include "util/clock.h"
#include "util/log.h"
#include "util/settings.h"

#define FIRST_BACKOFF_NS (250 * GPMPI_US)
#define LAST_BACKOFF_NS (256 * GPMPI_MS)

/* A test polls for POLL_NS, and for one part in POLL_SHARE of the interval before it. */
#define POLL_NS (100 * GPMPI_US)
#define POLL_SHARE 256

/* Long enough for a typical kernel to end, or for several other processes' time slices. */
#define WAIT_NS (20 * GPMPI_MS)

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* guards every probe */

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
    return gpmpi_cu.cuStreamIsCapturing(CU_STREAM_LEGACY, &capture) ==
           CUDA_ERROR_STREAM_CAPTURE_IMPLICIT;
}

/* The last query starts after the deadline, even if the thread lost its CPU until then. */
static CUresult poll(CUevent event, uint64_t deadline_ns)
{
    for (;; sched_yield()) {
        const bool is_last = gpmpi_now_ns() >= deadline_ns;
        const CUresult result = gpmpi_cu.cuEventQuery(event);
        if (result != CUDA_ERROR_NOT_READY || is_last)
            return result;
    }
}

/* Returns CUDA_SUCCESS if the context is idle, and CUDA_ERROR_NOT_READY if it is busy. */
static CUresult record_and_poll(gpmpi_idle_probe *probe, CUcontext context, uint64_t deadline_ns)
{
    CUevent event = NULL;
    drop_event(probe);
    CUresult result = gpmpi_cu.cuEventCreate(&event, CU_EVENT_DISABLE_TIMING);
    if (result != CUDA_SUCCESS)
        return result;
    probe->event = event;
    result = gpmpi_cu.cuCtxRecordEvent(context, event);
    if (result == CUDA_SUCCESS)
        result = poll(event, gpmpi_max(deadline_ns,
                                       gpmpi_now_ns() + POLL_NS + probe->backoff_ns / POLL_SHARE));
    if (result != CUDA_ERROR_NOT_READY)
        drop_event(probe);
    if (result != CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED)
        return result == CUDA_ERROR_NOT_SUPPORTED ? CUDA_SUCCESS : result;
    gpmpi_idle_warn_of_capture();
    return CUDA_ERROR_NOT_READY;
}

/* While the last event is pending, the context is busy, and no new event is needed. Once it has
 * completed, only a new one can show that nothing has started since. */
static gpmpi_status test(gpmpi_idle_probe *probe, CUcontext context, gpmpi_idle_wait wait)
{
    const uint64_t now = gpmpi_now_ns();
    const bool waits = wait == GPMPI_IDLE_WAIT_ONCE && !probe->has_waited;
    const uint64_t deadline_ns = waits ? now + WAIT_NS : 0;
    probe->has_waited |= waits;
    if ((!waits && now < probe->next_ns) ||
        (probe->event && poll(probe->event, deadline_ns) == CUDA_ERROR_NOT_READY) || is_capturing())
        return GPMPI_PENDING;
    const CUresult result = record_and_poll(probe, context, deadline_ns);
    /* The interval also grows after a success, in case what the caller then does keeps failing. */
    probe->backoff_ns =
        gpmpi_min(gpmpi_max(2 * probe->backoff_ns, FIRST_BACKOFF_NS), LAST_BACKOFF_NS);
    probe->next_ns = gpmpi_now_ns() + probe->backoff_ns;
    return gpmpi_query_status(result, "the test for an idle context");
}

gpmpi_status gpmpi_idle_test(gpmpi_idle_probe *probe, CUcontext context, gpmpi_idle_wait wait)
{
    if (gpmpi_config.capture_safe || !gpmpi_cu.cuCtxRecordEvent)
        return GPMPI_OK;
    pthread_mutex_lock(&lock);
    const gpmpi_status status = test(probe, context, wait);
    pthread_mutex_unlock(&lock);
    return status;
}

void gpmpi_idle_forget(gpmpi_idle_probe *probe)
{
    pthread_mutex_lock(&lock);
    drop_event(probe);
    *probe = (gpmpi_idle_probe){0};
    pthread_mutex_unlock(&lock);
}

void gpmpi_idle_warn_of_capture(void)
{
    GPMPI_WARN_ONCE("a test for running GPU work has invalidated a graph capture of the program; "
                    "set GPMPI_CAPTURE_SAFE=1");
}
