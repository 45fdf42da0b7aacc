#include "cuda/memcpy.h"

#include "cuda/pointer.h"

/* The driver gives every copy of several rows to a copy engine. `bytes` must be even. */
static bool copy_as_two_rows(uint64_t to, uint64_t from, uint64_t bytes, CUstream stream)
{
    const CUDA_MEMCPY2D rows = {.srcMemoryType = CU_MEMORYTYPE_UNIFIED,
                                .srcDevice = from,
                                .srcPitch = bytes / 2,
                                .dstMemoryType = CU_MEMORYTYPE_UNIFIED,
                                .dstDevice = to,
                                .dstPitch = bytes / 2,
                                .WidthInBytes = bytes / 2,
                                .Height = 2};
    return GPMPI_CU(cuMemcpy2DAsync, &rows, stream) == GPMPI_OK;
}

/* An odd size takes a second copy, of the last two bytes. */
static bool copy_by_rows(uint64_t to, uint64_t from, uint64_t bytes, CUstream stream)
{
    return copy_as_two_rows(to, from, bytes - bytes % 2, stream) &&
           (bytes % 2 == 0 || copy_as_two_rows(to + bytes - 2, from + bytes - 2, 2, stream));
}

gpmpi_status gpmpi_memcpy_to_gpu(const gpmpi_gpu *gpu, uint64_t to, uint64_t from, uint64_t bytes,
                                 CUstream stream)
{
    if (bytes >= 2 && bytes < GPMPI_INLINE_COPY_BYTES && gpmpi_gpu_is_time_sliced(gpu) &&
        !gpmpi_pointer_may_be_device(from) && copy_by_rows(to, from, bytes, stream))
        return GPMPI_OK;
    return GPMPI_CU(cuMemcpyAsync, to, from, bytes, stream);
}

gpmpi_status gpmpi_memcpy_batch_add(gpmpi_memcpy_batch *batch, uint64_t to, uint64_t from,
                                    uint64_t bytes)
{
    batch->to[batch->count] = to;
    batch->from[batch->count] = from;
    batch->bytes[batch->count] = bytes;
    return ++batch->count == GPMPI_MEMCPY_BATCH ? gpmpi_memcpy_batch_flush(batch) : GPMPI_OK;
}

gpmpi_status gpmpi_memcpy_batch_flush(gpmpi_memcpy_batch *batch)
{
    const uint32_t count = batch->count;
    gpmpi_status status = GPMPI_OK;
    batch->count = 0;
#if GPMPI_HAVE_MEMCPY_BATCH
    /* It refuses the legacy stream, which gpmpi uses on a full GPU. */
    if (count > 1 && gpmpi_cu.cuMemcpyBatchAsync && batch->stream != CU_STREAM_LEGACY) {
        CUmemcpyAttributes attributes = {.srcAccessOrder = CU_MEMCPY_SRC_ACCESS_ORDER_STREAM};
        size_t first = 0; /* the attributes hold from this copy on */
        return GPMPI_CU(cuMemcpyBatchAsync, batch->to, batch->from, batch->bytes, count,
                        &attributes, &first, 1, batch->stream);
    }
#endif
    for (uint32_t i = 0; i < count && status == GPMPI_OK; i++)
        status =
            GPMPI_CU(cuMemcpyAsync, batch->to[i], batch->from[i], batch->bytes[i], batch->stream);
    return status;
}
