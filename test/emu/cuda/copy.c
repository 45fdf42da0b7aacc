/* Copies. They return as early as CUDA allows, so that a missing wait shows. */
#include <string.h>

#include "space.h"

/* Pageable memory up to this size is set aside, and reaches the device after the call returns. */
#define SET_ASIDE_BYTES (UINT64_C(64) << 10)

typedef enum side {
    EITHER,
    HOST,
    DEVICE,
} side;

typedef struct end {
    side side;
    uint64_t address, pitch;
    bool pageable, on_host; /* found by classify */
} end;

typedef struct copy {
    end to, from;
    uint64_t width, height;
    char set_aside[];
} copy;

static uint64_t extent(const copy *job, const end *at)
{
    return (job->height - 1) * at->pitch + job->width;
}

static bool classify(const copy *job, end *at)
{
    uint64_t bytes = extent(job, at);
    const emu_range *range = emu_space_overlap(at->address, bytes);
    at->pageable = !range;
    at->on_host = !range || emu_kind_is_host(range->kind);
    if (job->height > 1 && at->pitch < job->width)
        return false;
    if (!range)
        return at->address && at->side != DEVICE && !emu_space_is_device(at->address);
    emu_span span;
    return emu_space_span(NULL, at->address, bytes, &span) &&
           !(at->side == HOST && emu_kind_is_hidden(range->kind));
}

static char *view(const copy *job, const end *at)
{
    if (at->pageable)
        return emu_pointer(at->address);
    return emu_kernel_view(NULL, at->address, extent(job, at));
}

static CUresult move(void *argument, CUcontext context)
{
    const copy *job = argument;
    char *to = view(job, &job->to);
    const char *from = view(job, &job->from);
    if (!to || !from) {
        emu_say("the memory of a copy went away before the copy ran");
        return CUDA_ERROR_ILLEGAL_ADDRESS;
    }
    const emu_link in = emu_space_link(context, job->from.address);
    const emu_link out = emu_space_link(context, job->to.address);
    const uint64_t bytes = job->width * job->height;
    emu_link_charge(in == EMU_LINK_NONE ? 0 : bytes, out == EMU_LINK_NONE ? 0 : bytes);
    for (uint64_t row = 0; row < job->height && out != EMU_LINK_BROKEN; row++) {
        if (in == EMU_LINK_BROKEN)
            memset(to + row * job->to.pitch, EMU_BROKEN_BYTE, job->width);
        else
            memmove(to + row * job->to.pitch, from + row * job->from.pitch, job->width);
    }
    return CUDA_SUCCESS;
}

static CUresult queue(CUstream stream, const copy *job)
{
    uint64_t aside = job->from.pageable ? extent(job, &job->from) : 0;
    copy *queued = emu_new(sizeof *queued + aside);
    *queued = *job;
    if (aside) {
        memcpy(queued->set_aside, emu_pointer(job->from.address), aside);
        queued->from.address = (uintptr_t)queued->set_aside;
    }
    return emu_queue_submit(stream, move, queued);
}

/* The cases of "API synchronization behavior" in CUDA's manual. */
static bool must_block(const copy *job, bool async)
{
    if (job->to.pageable || (job->to.on_host && job->from.on_host))
        return true;
    if (job->from.pageable)
        return extent(job, &job->from) > SET_ASIDE_BYTES;
    return !async && (job->to.on_host || job->from.on_host);
}

static bool is_managed(const end *at)
{
    const emu_range *range = emu_space_find(at->address);
    return range && range->kind == EMU_MANAGED;
}

static CUresult start(copy *job, CUstream stream, bool async)
{
    CUresult result = emu_stream_use(&stream);
    if (result != CUDA_SUCCESS || job->width == 0 || job->height == 0)
        return result;
    if (!classify(job, &job->to) || !classify(job, &job->from))
        return CUDA_ERROR_INVALID_VALUE;
    if (must_block(job, async) || (!async && (is_managed(&job->to) || is_managed(&job->from))))
        return emu_queue_run(stream, move, job);
    if (!async && job->from.pageable)
        emu_queue_drain(stream);
    return queue(stream, job);
}

static end on(side where, uint64_t address)
{
    return (end){.side = where, .address = address};
}

static end on_host(const void *pointer)
{
    return on(HOST, (uintptr_t)pointer);
}

static CUresult copy_sync(end to, end from, uint64_t bytes)
{
    return start(&(copy){to, from, bytes, 1}, NULL, false);
}

static CUresult copy_async(end to, end from, uint64_t bytes, CUstream stream)
{
    return start(&(copy){to, from, bytes, 1}, stream, true);
}

static end corner(CUmemorytype type, const void *host, CUdeviceptr device, uint64_t offset,
                  uint64_t pitch)
{
    end at = type == CU_MEMORYTYPE_HOST
                 ? on_host(host)
                 : on(type == CU_MEMORYTYPE_DEVICE ? DEVICE : EITHER, device);
    at.address += offset;
    at.pitch = pitch;
    return at;
}

static CUresult copy_2d(const CUDA_MEMCPY2D *p, CUstream stream, bool async)
{
    if (!p || p->srcMemoryType == CU_MEMORYTYPE_ARRAY || p->dstMemoryType == CU_MEMORYTYPE_ARRAY ||
        p->srcPitch > INT32_MAX || p->dstPitch > INT32_MAX)
        return CUDA_ERROR_INVALID_VALUE;
    end to = corner(p->dstMemoryType, p->dstHost, p->dstDevice,
                    p->dstY * p->dstPitch + p->dstXInBytes, p->dstPitch);
    end from = corner(p->srcMemoryType, p->srcHost, p->srcDevice,
                      p->srcY * p->srcPitch + p->srcXInBytes, p->srcPitch);
    return start(&(copy){to, from, p->WidthInBytes, p->Height}, stream, async);
}

CUresult cuMemcpy(CUdeviceptr to, CUdeviceptr from, size_t bytes)
{
    return EMU_ENTER(EMU_WORK) ? emu_leave(copy_sync(on(EITHER, to), on(EITHER, from), bytes))
                               : emu_refusal();
}

CUresult cuMemcpyHtoD(CUdeviceptr to, const void *from, size_t bytes)
{
    return EMU_ENTER(EMU_WORK) ? emu_leave(copy_sync(on(DEVICE, to), on_host(from), bytes))
                               : emu_refusal();
}

CUresult cuMemcpyDtoH(void *to, CUdeviceptr from, size_t bytes)
{
    return EMU_ENTER(EMU_WORK) ? emu_leave(copy_sync(on_host(to), on(DEVICE, from), bytes))
                               : emu_refusal();
}

CUresult cuMemcpyDtoD(CUdeviceptr to, CUdeviceptr from, size_t bytes)
{
    return EMU_ENTER(EMU_WORK) ? emu_leave(copy_sync(on(DEVICE, to), on(DEVICE, from), bytes))
                               : emu_refusal();
}

CUresult cuMemcpy2D(const CUDA_MEMCPY2D *parameters)
{
    return EMU_ENTER(EMU_WORK) ? emu_leave(copy_2d(parameters, NULL, false)) : emu_refusal();
}

CUresult cuMemcpy2DUnaligned(const CUDA_MEMCPY2D *parameters)
{
    return EMU_ENTER(EMU_WORK) ? emu_leave(copy_2d(parameters, NULL, false)) : emu_refusal();
}

CUresult cuMemcpyAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream)
{
    return EMU_ENTER(EMU_WORK)
               ? emu_leave(copy_async(on(EITHER, to), on(EITHER, from), bytes, stream))
               : emu_refusal();
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void *from, size_t bytes, CUstream stream)
{
    return EMU_ENTER(EMU_WORK) ? emu_leave(copy_async(on(DEVICE, to), on_host(from), bytes, stream))
                               : emu_refusal();
}

CUresult cuMemcpyDtoHAsync(void *to, CUdeviceptr from, size_t bytes, CUstream stream)
{
    return EMU_ENTER(EMU_WORK) ? emu_leave(copy_async(on_host(to), on(DEVICE, from), bytes, stream))
                               : emu_refusal();
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream)
{
    return EMU_ENTER(EMU_WORK)
               ? emu_leave(copy_async(on(DEVICE, to), on(DEVICE, from), bytes, stream))
               : emu_refusal();
}

#if CUDA_VERSION >= 13000
/* The copies of a batch have no order, so this starts the last one first. */
static CUresult copy_batch(const CUdeviceptr *to, const CUdeviceptr *from, const size_t *bytes,
                           size_t count, CUstream stream)
{
    CUresult result =
        stream && stream != CU_STREAM_LEGACY ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
    while (count-- > 0 && result == CUDA_SUCCESS)
        result = copy_async(on(EITHER, to[count]), on(EITHER, from[count]), bytes[count], stream);
    return result;
}

/* NOLINTBEGIN(readability-non-const-parameter): cuda.h declares them so. */
CUresult cuMemcpyBatchAsync(CUdeviceptr *to, CUdeviceptr *from, size_t *bytes, size_t count,
                            CUmemcpyAttributes *attributes, size_t *firsts, size_t attribute_count,
                            CUstream stream)
{
    if (attribute_count != 1 || firsts[0] != 0 ||
        attributes->srcAccessOrder != CU_MEMCPY_SRC_ACCESS_ORDER_STREAM)
        emu_die("cuMemcpyBatchAsync is emulated only for copies in the order of the stream");
    return EMU_ENTER(EMU_WORK) ? emu_leave(copy_batch(to, from, bytes, count, stream))
                               : emu_refusal();
}
/* NOLINTEND(readability-non-const-parameter) */
#endif

CUresult cuMemcpy2DAsync(const CUDA_MEMCPY2D *parameters, CUstream stream)
{
    return EMU_ENTER(EMU_WORK) ? emu_leave(copy_2d(parameters, stream, true)) : emu_refusal();
}
