/* The kernels' entry points, and how a kernel tells the host that it has finished. The copies and
 * reductions themselves are in kernel_body.h. */
#include "cuda/kernel_body.h"

/* Returns the batch's launch id in the one thread of each block that needs it. */
static __device__ __forceinline__ uint64_t load_launch_id(const gpmpi_batch &batch)
{
    const gpmpi_counter *counter = (const gpmpi_counter *)batch.counter;
    return batch.flag != 0 && threadIdx.x == 0 ? __ldcg(&counter->launch_id) + batch.id_step : 0;
}

/* Stores the launch id in the batch's completion flag once every thread block has finished.
 *
 * The barrier orders a block's writes before its increment of the counter. The increment releases
 * those writes to the rest of the GPU. The last block's increment acquires all the earlier ones.
 * Its store to the flag therefore releases every block's writes, to any memory, to the whole
 * system. */
static __device__ __forceinline__ void signal_completion(const gpmpi_batch &batch,
                                                         uint64_t launch_id)
{
    gpmpi_counter *counter = (gpmpi_counter *)batch.counter;
    if (batch.flag == 0)
        return;
    __syncthreads();
    if (threadIdx.x != 0)
        return;
    const uint32_t last = gridDim.x - 1;
    uint32_t before = 0;
    if (last > 0) /* the count wraps back to 0 for the next launch */
        asm volatile("atom.acq_rel.gpu.inc.u32 %0, [%1], %2;"
                     : "=r"(before)
                     : "l"(&counter->blocks), "r"(last)
                     : "memory");
    if (before != last)
        return;
    asm volatile("st.release.sys.u64 [%0], %1;" ::"l"(batch.flag), "l"(launch_id) : "memory");
    counter->launch_id = launch_id;
}

/* With one loop for all variants, a reduction would run out of registers. */
static __device__ __forceinline__ void run(gpmpi_kernel kernel, const gpmpi_batch &batch)
{
    if (gpmpi_is_deep(kernel, &batch))
        for (uint32_t tile = blockIdx.x; tile < batch.tiles; tile += gridDim.x)
            gpmpi_deep_tile(kernel, &batch, tile, threadIdx.x);
    else
        for (uint32_t tile = blockIdx.x; tile < batch.tiles; tile += gridDim.x)
            gpmpi_kernel_tile(kernel, &batch, false, tile, threadIdx.x, threadIdx.x + 1);
    signal_completion(batch, load_launch_id(batch));
}

#define ENTRY extern "C" __global__ void __launch_bounds__(GPMPI_THREADS, GPMPI_BLOCKS_PER_SM)

#define X(name, lane, rule)                                                                        \
    ENTRY gpmpi_##name(const __grid_constant__ gpmpi_batch batch)                                  \
    {                                                                                              \
        run(GPMPI_KERNEL_##name, batch);                                                           \
    }
GPMPI_KERNEL_LIST(X)
#undef X

/* The start of a gpmpi_batch, up to the first `words` entries of its `word` array. */
template <int words> struct truncated_batch {
    uint64_t word[offsetof(gpmpi_batch, word) / sizeof(uint64_t) + words];
};

/* A single entry point has few thread blocks, so they may take more registers. */
#define SINGLE_ENTRY extern "C" __global__ void __launch_bounds__(GPMPI_THREADS, 2)

#define X(name)                                                                                    \
    ENTRY gpmpi_##name##_short(                                                                    \
        const __grid_constant__ truncated_batch<GPMPI_SHORT_WORDS> truncated)                      \
    {                                                                                              \
        run(GPMPI_KERNEL_##name, reinterpret_cast<const gpmpi_batch &>(truncated));                \
    }                                                                                              \
    SINGLE_ENTRY gpmpi_##name##_single(                                                            \
        const __grid_constant__ truncated_batch<GPMPI_SINGLE_WORDS> truncated)                     \
    {                                                                                              \
        const gpmpi_batch &batch = reinterpret_cast<const gpmpi_batch &>(truncated);               \
        const uint64_t launch_id = load_launch_id(batch); /* its latency overlaps the data's */    \
        gpmpi_kernel_tile(GPMPI_KERNEL_##name, &batch, true, blockIdx.x, threadIdx.x,              \
                          threadIdx.x + 1);                                                        \
        signal_completion(batch, launch_id);                                                       \
    }
GPMPI_SHORT_LIST(X)
