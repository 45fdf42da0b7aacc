/* cuMemset. Even the forms without a stream return before device memory is filled. */
#include <string.h>

#include "space.h"

typedef struct fill {
    uint64_t address, bytes;
    uint32_t value, unit;
} fill;

static CUresult paint(void *argument, CUcontext context)
{
    const fill *job = argument;
    char *to = emu_kernel_view(NULL, job->address, job->bytes);
    if (!to) {
        emu_say("the memory of a memset went away before the memset ran");
        return CUDA_ERROR_ILLEGAL_ADDRESS;
    }
    const emu_link out = emu_space_link(context, job->address);
    emu_link_charge(0, out == EMU_LINK_NONE ? 0 : job->bytes);
    if (out == EMU_LINK_BROKEN)
        return CUDA_SUCCESS;
    if (job->unit == 1) {
        memset(to, (int)job->value, job->bytes);
        return CUDA_SUCCESS;
    }
    memcpy(to, &job->value, job->unit);
    for (uint64_t done = job->unit; done < job->bytes; done *= 2)
        memcpy(to + done, to, done < job->bytes - done ? done : job->bytes - done);
    return CUDA_SUCCESS;
}

static CUresult start(fill job, CUstream stream, bool async)
{
    CUresult result = emu_stream_use(&stream);
    if (result != CUDA_SUCCESS || job.bytes == 0)
        return result;
    emu_span span;
    if (job.address % job.unit || !emu_space_span(NULL, job.address, job.bytes, &span))
        return CUDA_ERROR_INVALID_VALUE;
    if (!async && span.shift == 0)
        return emu_queue_run(stream, paint, &job);
    fill *queued = emu_new(sizeof *queued);
    *queued = job;
    return emu_queue_submit(stream, paint, queued);
}

CUresult cuMemsetD8(CUdeviceptr address, unsigned char value, size_t count)
{
    return EMU_ENTER(EMU_WORK) ? emu_leave(start((fill){address, count, value, 1}, NULL, false))
                               : emu_refusal();
}

CUresult cuMemsetD8Async(CUdeviceptr address, unsigned char value, size_t count, CUstream stream)
{
    return EMU_ENTER(EMU_WORK) ? emu_leave(start((fill){address, count, value, 1}, stream, true))
                               : emu_refusal();
}

CUresult cuMemsetD16(CUdeviceptr address, unsigned short value, size_t count)
{
    return EMU_ENTER(EMU_WORK) ? emu_leave(start((fill){address, 2 * count, value, 2}, NULL, false))
                               : emu_refusal();
}

CUresult cuMemsetD16Async(CUdeviceptr address, unsigned short value, size_t count, CUstream stream)
{
    return EMU_ENTER(EMU_WORK)
               ? emu_leave(start((fill){address, 2 * count, value, 2}, stream, true))
               : emu_refusal();
}

CUresult cuMemsetD32(CUdeviceptr address, unsigned value, size_t count)
{
    return EMU_ENTER(EMU_WORK) ? emu_leave(start((fill){address, 4 * count, value, 4}, NULL, false))
                               : emu_refusal();
}

CUresult cuMemsetD32Async(CUdeviceptr address, unsigned value, size_t count, CUstream stream)
{
    return EMU_ENTER(EMU_WORK)
               ? emu_leave(start((fill){address, 4 * count, value, 4}, stream, true))
               : emu_refusal();
}
