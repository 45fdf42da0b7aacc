/* The kernels' entry points and their completion flag. The work is in kernel_body.h. */
#include "cuda/kernel_body.h"

/* Each thread's fence orders its writes before its block is counted. The last block has seen every
 * count, so its system fence orders all writes, to any memory, before the flag. */
static __device__ __forceinline__ void announce(const gpmpi_batch &batch)
{
    if (batch.flag == 0)
        return;
    if (gridDim.x > 1)
        __threadfence();
    __syncthreads();
    if (threadIdx.x != 0)
        return;
    /* atomicInc wraps the counter back to 0 for the next launch. */
    if (gridDim.x > 1 && atomicInc((uint32_t *)batch.counter, gridDim.x - 1) != gridDim.x - 1)
        return;
    __threadfence_system();
    *(volatile uint64_t *)batch.flag = batch.ticket;
}

static __device__ __forceinline__ void run(gpmpi_kernel kernel, const gpmpi_batch &batch)
{
    for (uint32_t tile = blockIdx.x; tile < batch.tiles; tile += gridDim.x)
        gpmpi_kernel_tile(kernel, &batch, tile, threadIdx.x, threadIdx.x + 1);
    announce(batch);
}

#define ENTRY extern "C" __global__ void __launch_bounds__(GPMPI_THREADS, GPMPI_BLOCKS_PER_SM)

#define X(name, lane, rule)                                                                        \
    ENTRY gpmpi_##name(const __grid_constant__ gpmpi_batch batch)                                  \
    {                                                                                              \
        run(GPMPI_KERNEL_##name, batch);                                                           \
    }
GPMPI_KERNEL_LIST(X)
#undef X

struct short_batch {
    uint64_t word[offsetof(gpmpi_batch, word) / sizeof(uint64_t) + GPMPI_SHORT_WORDS];
};

#define X(name)                                                                                    \
    ENTRY gpmpi_##name##_short(const __grid_constant__ short_batch batch)                          \
    {                                                                                              \
        run(GPMPI_KERNEL_##name, reinterpret_cast<const gpmpi_batch &>(batch));                    \
    }
GPMPI_SHORT_LIST(X)
