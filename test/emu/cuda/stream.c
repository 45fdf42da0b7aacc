/* Streams as the application sees them, and host functions. */
#include <sched.h>

#include "driver.h"

#define GREATEST_PRIORITY (-5)
#define PER_THREAD_SLOTS 64

CUstream emu_stream_new(CUcontext context, unsigned flags, long *count)
{
    CUstream stream = emu_handle_new(sizeof *stream, "stream", count);
    stream->handle.context = context;
    stream->flags = flags;
    pthread_cond_init(&stream->wake, NULL);
    return stream;
}

bool emu_stream_is_legacy(CUstream stream)
{
    return stream == stream->handle.context->legacy;
}

bool emu_stream_is_blocking(CUstream stream)
{
    return !(stream->flags & CU_STREAM_NON_BLOCKING);
}

static CUstream per_thread_stream(CUcontext context)
{
    static _Thread_local CUstream own[PER_THREAD_SLOTS];
    CUstream *vacant = NULL;
    for (CUstream *slot = own; slot < own + PER_THREAD_SLOTS; slot++) {
        if (!*slot || (*slot)->handle.dead)
            vacant = slot;
        else if ((*slot)->handle.context == context)
            return *slot;
    }
    if (!vacant)
        emu_die("a thread has per-thread streams in more than %d contexts", PER_THREAD_SLOTS);
    *vacant = emu_stream_new(context, CU_STREAM_DEFAULT, NULL);
    return *vacant;
}

static bool is_default_name(CUstream stream)
{
    return !stream || stream == CU_STREAM_LEGACY || stream == CU_STREAM_PER_THREAD;
}

static CUresult resolve_in(CUcontext context, CUstream *stream)
{
    if (!is_default_name(*stream)) {
        emu_handle_check(*stream);
        return (*stream)->handle.context->fault;
    }
    CUresult result = emu_context_check(context);
    if (result != CUDA_SUCCESS)
        return result;
    if (!context->legacy)
        context->legacy = emu_stream_new(context, CU_STREAM_DEFAULT, NULL);
    *stream = *stream == CU_STREAM_PER_THREAD ? per_thread_stream(context) : context->legacy;
    return CUDA_SUCCESS;
}

CUresult emu_stream_resolve(CUstream *stream)
{
    return resolve_in(emu_context_current(), stream);
}

CUresult emu_stream_use(CUstream *stream)
{
    return emu_stream_use_in(emu_context_current(), stream);
}

CUresult emu_stream_use_in(CUcontext context, CUstream *stream)
{
    CUresult result = resolve_in(context, stream);
    if (result == CUDA_SUCCESS && emu_stream_is_legacy(*stream))
        result = emu_capture_check_legacy((*stream)->handle.context);
    return result;
}

CUresult emu_leave_query(CUresult result)
{
    (void)emu_leave(result);
    if (result == CUDA_ERROR_NOT_READY)
        sched_yield();
    return result;
}

static CUresult create(CUstream *stream, unsigned flags)
{
    if (!stream || flags > CU_STREAM_NON_BLOCKING)
        return CUDA_ERROR_INVALID_VALUE;
    *stream = emu_stream_new(emu_context_current(), flags, &emu_count.streams);
    return CUDA_SUCCESS;
}

/* Work already queued still runs. */
static CUresult destroy(CUstream stream)
{
    if (is_default_name(stream))
        return CUDA_ERROR_INVALID_HANDLE;
    emu_handle_check(stream);
    emu_handle_kill(&stream->handle);
    pthread_cond_signal(&stream->wake);
    return stream->handle.context->fault;
}

static CUresult await(CUstream stream, bool block)
{
    CUresult result = emu_stream_use(&stream);
    if (result == CUDA_SUCCESS)
        result = emu_capture_check_wait(stream);
    if (result != CUDA_SUCCESS)
        return result;
    if (!block)
        return emu_queue_idle(stream) ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
    emu_queue_drain(stream);
    return stream->handle.context->fault;
}

static CUresult get_context(CUstream stream, CUcontext *context)
{
    CUresult result = emu_stream_resolve(&stream);
    return result == CUDA_SUCCESS ? EMU_GIVE(context, stream->handle.context) : result;
}

static CUresult get_flags(CUstream stream, unsigned *flags)
{
    CUresult result = emu_stream_resolve(&stream);
    return result == CUDA_SUCCESS ? EMU_GIVE(flags, stream->flags) : result;
}

static CUresult priority_range(int *least, int *greatest)
{
    if (least)
        *least = 0;
    if (greatest)
        *greatest = GREATEST_PRIORITY;
    return CUDA_SUCCESS;
}

typedef struct host_call {
    CUhostFn function;
    void *data;
} host_call;

static CUresult call_host(void *argument, CUcontext context)
{
    (void)context;
    const host_call *call = argument;
    call->function(call->data);
    return CUDA_SUCCESS;
}

static CUresult launch_host(CUstream stream, CUhostFn function, void *data)
{
    CUresult result = function ? emu_stream_use(&stream) : CUDA_ERROR_INVALID_VALUE;
    if (result != CUDA_SUCCESS)
        return result;
    host_call *call = emu_new(sizeof *call);
    *call = (host_call){function, data};
    return emu_queue_submit(stream, call_host, call);
}

CUresult cuStreamCreate(CUstream *stream, unsigned flags)
{
    return EMU_ENTER(EMU_WORK | EMU_TAKES_ROOM) ? emu_leave(create(stream, flags)) : emu_refusal();
}

CUresult cuStreamCreateWithPriority(CUstream *stream, unsigned flags, int priority)
{
    (void)priority;
    return EMU_ENTER(EMU_WORK | EMU_TAKES_ROOM) ? emu_leave(create(stream, flags)) : emu_refusal();
}

CUresult cuStreamDestroy(CUstream stream)
{
    return EMU_ENTER(EMU_INIT) ? emu_leave(destroy(stream)) : emu_refusal();
}

CUresult cuStreamQuery(CUstream stream)
{
    return EMU_ENTER(EMU_UNSAFE) ? emu_leave_query(await(stream, false)) : emu_refusal();
}

CUresult cuStreamSynchronize(CUstream stream)
{
    return EMU_ENTER(EMU_FAILABLE | EMU_UNSAFE) ? emu_leave(await(stream, true)) : emu_refusal();
}

CUresult cuStreamGetCtx(CUstream stream, CUcontext *context)
{
    return EMU_ENTER(EMU_INIT) ? emu_leave(get_context(stream, context)) : emu_refusal();
}

CUresult cuStreamGetFlags(CUstream stream, unsigned *flags)
{
    return EMU_ENTER(EMU_INIT) ? emu_leave(get_flags(stream, flags)) : emu_refusal();
}

CUresult cuCtxGetStreamPriorityRange(int *least, int *greatest)
{
    return EMU_ENTER(EMU_CONTEXT) ? emu_leave(priority_range(least, greatest)) : emu_refusal();
}

CUresult cuLaunchHostFunc(CUstream stream, CUhostFn function, void *data)
{
    return EMU_ENTER(EMU_FAILABLE) ? emu_leave(launch_host(stream, function, data)) : emu_refusal();
}
