/* How the NCCL stand-in puts its work on streams. */
#include <stdlib.h>

#include "driver.h"

CUcontext emu_current_gpu(int *gpu)
{
    if (!EMU_ENTER(EMU_CONTEXT))
        return NULL;
    CUcontext context = emu_context_current();
    *gpu = emu_device_gpu(context->device);
    (void)emu_leave(CUDA_SUCCESS);
    return context;
}

static CUresult resolve(CUcontext context, emu_joint_stream *streams, size_t count)
{
    CUresult result = emu_context_check(context);
    for (size_t i = 0; i < count && result == CUDA_SUCCESS; i++) {
        result = emu_stream_use_in(context, &streams[i].stream);
        if (result == CUDA_SUCCESS && streams[i].stream->handle.context != context)
            result = CUDA_ERROR_INVALID_HANDLE;
    }
    return result;
}

static CUresult submit(CUcontext context, emu_joint_stream *streams, size_t count, emu_task *task,
                       void *argument)
{
    CUresult result = resolve(context, streams, count);
    if (result != CUDA_SUCCESS) {
        free(argument);
        return result;
    }
    CUstream first = streams[0].stream;
    for (size_t i = 0; i < count; i++) {
        emu_queue_order(first, streams[i].stream, streams[i].stream->issued);
        if (streams[i].mark->stream)
            emu_queue_order(first, streams[i].mark->stream, streams[i].mark->ticket);
    }
    result = emu_queue_submit(first, task, argument);
    for (size_t i = 0; i < count; i++) {
        emu_queue_order(streams[i].stream, first, first->issued);
        *streams[i].mark = (emu_mark){first, first->issued};
    }
    return result;
}

CUresult emu_submit_joint(CUcontext context, emu_joint_stream *streams, size_t count,
                          emu_task *task, void *argument)
{
    if (EMU_ENTER(EMU_INIT))
        return emu_leave(submit(context, streams, count, task, argument));
    free(argument);
    return emu_refusal();
}

void emu_await_mark(const emu_mark *mark)
{
    pthread_mutex_lock(&emu_lock);
    if (mark->stream)
        emu_queue_await(mark->stream, mark->ticket);
    pthread_mutex_unlock(&emu_lock);
}
