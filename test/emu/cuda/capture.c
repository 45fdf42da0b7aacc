/* Stream capture, as far as a bystander can disturb it. Captured work is dropped, not replayed. */
#include <stdlib.h>

#include "driver.h"

typedef struct emu_capture {
    struct emu_capture *next;
    CUstream stream;
    CUstreamCaptureMode mode;
    pthread_t thread;
    bool invalidated;
} capture;

static capture *captures;
static _Thread_local CUstreamCaptureMode thread_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;

static CUresult invalidate(capture *victim, CUresult error)
{
    if (!victim->invalidated)
        emu_say("%s invalidated a stream capture", emu_function());
    victim->invalidated = true;
    return error;
}

static bool forbids_unsafe_calls(const capture *active)
{
    if (thread_mode == CU_STREAM_CAPTURE_MODE_RELAXED)
        return false;
    if (pthread_equal(active->thread, pthread_self()))
        return active->mode != CU_STREAM_CAPTURE_MODE_RELAXED;
    return active->mode == CU_STREAM_CAPTURE_MODE_GLOBAL &&
           thread_mode == CU_STREAM_CAPTURE_MODE_GLOBAL;
}

static bool blocks_legacy(const capture *active, CUcontext context)
{
    return active->stream->handle.context == context && emu_stream_is_blocking(active->stream);
}

CUresult emu_capture_check_unsafe(void)
{
    CUresult result = CUDA_SUCCESS;
    for (capture *active = captures; active; active = active->next)
        if (forbids_unsafe_calls(active))
            result = invalidate(active, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    return result;
}

CUresult emu_capture_check_legacy(CUcontext context)
{
    CUresult result = CUDA_SUCCESS;
    for (capture *active = captures; active; active = active->next)
        if (blocks_legacy(active, context))
            result = invalidate(active, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
    return result;
}

CUresult emu_capture_check_context(CUcontext context)
{
    CUresult result = CUDA_SUCCESS;
    for (capture *active = captures; active; active = active->next)
        if (active->stream->handle.context == context)
            result = invalidate(active, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    return result;
}

CUresult emu_capture_check_wait(CUstream stream)
{
    if (!stream->capture)
        return CUDA_SUCCESS;
    return invalidate(stream->capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
}

CUresult emu_capture_add(CUstream stream)
{
    return stream->capture->invalidated ? CUDA_ERROR_STREAM_CAPTURE_INVALIDATED : CUDA_SUCCESS;
}

static void discard(capture **link)
{
    capture *ended = *link;
    *link = ended->next;
    ended->stream->capture = NULL;
    free(ended);
}

void emu_capture_forget(CUcontext context)
{
    for (capture **link = &captures; *link;) {
        if ((*link)->stream->handle.context == context)
            discard(link);
        else
            link = &(*link)->next;
    }
}

static CUresult begin(CUstream stream, CUstreamCaptureMode mode)
{
    CUresult result = emu_stream_resolve(&stream);
    if (result != CUDA_SUCCESS)
        return result;
    if (emu_stream_is_legacy(stream))
        return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
    if (stream->capture)
        return CUDA_ERROR_ILLEGAL_STATE;
    stream->capture = emu_new(sizeof(capture));
    *stream->capture = (capture){captures, stream, mode, pthread_self(), false};
    captures = stream->capture;
    return CUDA_SUCCESS;
}

static CUresult end(CUstream stream, CUgraph *graph)
{
    CUresult result = emu_stream_resolve(&stream);
    if (result != CUDA_SUCCESS)
        return result;
    capture **link = &captures;
    while (*link && (*link)->stream != stream)
        link = &(*link)->next;
    if (!*link)
        return CUDA_ERROR_ILLEGAL_STATE;
    if ((*link)->mode != CU_STREAM_CAPTURE_MODE_RELAXED &&
        !pthread_equal((*link)->thread, pthread_self()))
        return CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD;
    result = emu_capture_add(stream);
    discard(link);
    if (graph)
        *graph = result == CUDA_SUCCESS ? emu_graph_new() : NULL;
    return result;
}

/* Asking about the legacy stream during a blocking stream's capture is an error that harms none. */
static CUresult is_capturing(CUstream stream, CUstreamCaptureStatus *status)
{
    CUresult result = emu_stream_resolve(&stream);
    if (result != CUDA_SUCCESS)
        return result;
    if (emu_stream_is_legacy(stream))
        for (const capture *active = captures; active; active = active->next)
            if (blocks_legacy(active, stream->handle.context))
                return CUDA_ERROR_STREAM_CAPTURE_IMPLICIT;
    if (!stream->capture)
        return EMU_GIVE(status, CU_STREAM_CAPTURE_STATUS_NONE);
    return EMU_GIVE(status, stream->capture->invalidated ? CU_STREAM_CAPTURE_STATUS_INVALIDATED
                                                         : CU_STREAM_CAPTURE_STATUS_ACTIVE);
}

static CUresult exchange_mode(CUstreamCaptureMode *mode)
{
    if (!mode || *mode > CU_STREAM_CAPTURE_MODE_RELAXED)
        return CUDA_ERROR_INVALID_VALUE;
    CUstreamCaptureMode previous = thread_mode;
    thread_mode = *mode;
    *mode = previous;
    return CUDA_SUCCESS;
}

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode mode)
{
    return EMU_ENTER(EMU_INIT) ? emu_leave(begin(stream, mode)) : emu_refusal();
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph *graph)
{
    return EMU_ENTER(EMU_INIT) ? emu_leave(end(stream, graph)) : emu_refusal();
}

CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus *status)
{
    return EMU_ENTER(EMU_INIT) ? emu_leave(is_capturing(stream, status)) : emu_refusal();
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode)
{
    return EMU_ENTER(EMU_INIT) ? emu_leave(exchange_mode(mode)) : emu_refusal();
}
