/* Events. A recorded event is a ticket of a stream. An event of a whole context has a hidden stream
 * of its own, which waits for the others. */
#include "driver.h"

#define CONTEXT_EVENTS_VERSION 12050
#if CUDA_VERSION < CONTEXT_EVENTS_VERSION
__attribute__((visibility("default"))) CUresult cuCtxRecordEvent(CUcontext context, CUevent event);
#endif

struct CUevent_st {
    emu_handle handle;
    unsigned flags;
    CUstream stream; /* NULL until recorded */
    uint64_t ticket;
    bool captured;
    _Atomic uint64_t time;
};

static CUresult create(CUevent *event, unsigned flags)
{
    if (!event ||
        flags > (CU_EVENT_BLOCKING_SYNC | CU_EVENT_DISABLE_TIMING | CU_EVENT_INTERPROCESS))
        return CUDA_ERROR_INVALID_VALUE;
    *event = emu_handle_new(sizeof **event, "event", &emu_count.events);
    (*event)->flags = flags;
    return CUDA_SUCCESS;
}

static CUresult destroy(CUevent event)
{
    if (!emu_handle_check(event))
        return CUDA_ERROR_INVALID_HANDLE;
    emu_handle_kill(&event->handle);
    return event->handle.context->fault;
}

static bool is_timed(CUevent event)
{
    return !(event->flags & CU_EVENT_DISABLE_TIMING);
}

static CUresult stamp(void *argument, CUcontext context)
{
    (void)context;
    (*(CUevent *)argument)->time = emu_now();
    return CUDA_SUCCESS;
}

static CUresult record(CUevent event, CUstream stream)
{
    CUresult result = emu_stream_use(&stream);
    if (result != CUDA_SUCCESS)
        return result;
    if (!emu_handle_check(event) || event->handle.context != stream->handle.context)
        return CUDA_ERROR_INVALID_HANDLE;
    if (is_timed(event)) {
        CUevent *argument = emu_new(sizeof(CUevent));
        *argument = event;
        result = emu_queue_submit(stream, stamp, argument);
    } else {
        result = emu_queue_submit(stream, NULL, NULL);
    }
    event->stream = stream;
    event->ticket = stream->issued;
    event->captured = stream->capture != NULL;
    return result;
}

static CUresult record_context(CUcontext context, CUevent event)
{
    if (emu_env_number("EMU_DRIVER_VERSION", CONTEXT_EVENTS_VERSION) < CONTEXT_EVENTS_VERSION)
        return CUDA_ERROR_NOT_SUPPORTED;
    CUresult result = emu_context_check(context);
    if (result == CUDA_SUCCESS)
        result = emu_capture_check_context(context);
    if (result != CUDA_SUCCESS)
        return result;
    if (!emu_handle_check(event) || event->handle.context != context)
        return CUDA_ERROR_INVALID_HANDLE;
    event->stream = emu_stream_new(context, CU_STREAM_NON_BLOCKING, NULL);
    emu_queue_order_context(event->stream);
    event->ticket = event->stream->issued;
    event->captured = false;
    return CUDA_SUCCESS;
}

static CUresult await(CUevent event, bool block)
{
    if (!emu_handle_check(event))
        return CUDA_ERROR_INVALID_HANDLE;
    if (event->captured)
        return CUDA_ERROR_CAPTURED_EVENT;
    if (block && event->stream)
        emu_queue_await(event->stream, event->ticket);
    if (event->handle.context->fault != CUDA_SUCCESS)
        return event->handle.context->fault;
    bool pending = !block && event->stream && event->stream->done < event->ticket;
    return pending ? CUDA_ERROR_NOT_READY : CUDA_SUCCESS;
}

static CUresult wait_event(CUstream stream, CUevent event)
{
    CUresult result = emu_stream_use(&stream);
    if (result != CUDA_SUCCESS)
        return result;
    if (!emu_handle_check(event))
        return CUDA_ERROR_INVALID_HANDLE;
    if (stream->capture)
        return emu_capture_add(stream);
    if (event->captured)
        return CUDA_ERROR_NOT_SUPPORTED;
    if (event->stream)
        emu_queue_order(stream, event->stream, event->ticket);
    return CUDA_SUCCESS;
}

static CUresult elapsed(float *milliseconds, CUevent start, CUevent end)
{
    CUresult result = await(start, false);
    if (result == CUDA_SUCCESS)
        result = await(end, false);
    if (result != CUDA_SUCCESS)
        return result;
    if (!start->stream || !end->stream || !is_timed(start) || !is_timed(end))
        return CUDA_ERROR_INVALID_HANDLE;
    return EMU_GIVE(milliseconds, (float)(int64_t)(end->time - start->time) / 1e6F);
}

CUresult cuEventCreate(CUevent *event, unsigned flags)
{
    return EMU_ENTER(EMU_WORK | EMU_TAKES_ROOM) ? emu_leave(create(event, flags)) : emu_refusal();
}

CUresult cuEventDestroy(CUevent event)
{
    return EMU_ENTER(EMU_INIT) ? emu_leave(destroy(event)) : emu_refusal();
}

CUresult cuEventRecord(CUevent event, CUstream stream)
{
    return EMU_ENTER(EMU_FAILABLE) ? emu_leave(record(event, stream)) : emu_refusal();
}

CUresult cuCtxRecordEvent(CUcontext context, CUevent event)
{
    return EMU_ENTER(EMU_FAILABLE) ? emu_leave(record_context(context, event)) : emu_refusal();
}

CUresult cuEventQuery(CUevent event)
{
    return EMU_ENTER(EMU_UNSAFE) ? emu_leave_query(await(event, false)) : emu_refusal();
}

CUresult cuEventSynchronize(CUevent event)
{
    return EMU_ENTER(EMU_FAILABLE | EMU_UNSAFE) ? emu_leave(await(event, true)) : emu_refusal();
}

CUresult cuEventElapsedTime(float *milliseconds, CUevent start, CUevent end)
{
    return EMU_ENTER(EMU_INIT) ? emu_leave(elapsed(milliseconds, start, end)) : emu_refusal();
}

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned flags)
{
    return EMU_ENTER(EMU_FAILABLE)
               ? emu_leave(flags ? CUDA_ERROR_INVALID_VALUE : wait_event(stream, event))
               : emu_refusal();
}
