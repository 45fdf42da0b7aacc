/* Allocates each context's scratch memory, and lends out ranges of it. */
#include "cuda/scratch.h"

#define ALIGNMENT 256

bool gpmpi_scratch_get(gpmpi_scratch *scratch, gpmpi_gpu *gpu, uint64_t least, uint64_t most)
{
    gpmpi_guard guard;
    *scratch = (gpmpi_scratch){0};
    if (gpmpi_gpu_enter(gpu, &guard) != GPMPI_OK)
        return false;
    pthread_mutex_lock(&gpu->lock);
    if (!gpu->scratch && GPMPI_CU(cuMemAlloc, &gpu->scratch, GPMPI_SCRATCH_BYTES) != GPMPI_OK)
        gpu->scratch = 0;
    gpu->scratch_extents.bytes = GPMPI_SCRATCH_BYTES;
    if (gpu->scratch &&
        gpmpi_extents_take(&gpu->scratch_extents, least,
                           gpmpi_round_up(gpmpi_max(most, 1), ALIGNMENT), &scratch->extent)) {
        scratch->gpu = gpu;
        scratch->address = gpu->scratch + scratch->extent.offset;
    }
    pthread_mutex_unlock(&gpu->lock);
    gpmpi_gpu_leave(&guard);
    return scratch->gpu != NULL;
}

void gpmpi_scratch_put(gpmpi_scratch *scratch)
{
    if (!scratch->gpu)
        return;
    pthread_mutex_lock(&scratch->gpu->lock);
    gpmpi_extents_give(&scratch->gpu->scratch_extents, &scratch->extent);
    pthread_mutex_unlock(&scratch->gpu->lock);
    *scratch = (gpmpi_scratch){0};
}

void gpmpi_scratch_trim(void)
{
    for (gpmpi_gpu *gpu = gpmpi_gpu_first(); gpu; gpu = gpu->next) {
        gpmpi_guard guard;
        if (!gpmpi_gpu_enter_to_free(gpu, &guard))
            continue;
        pthread_mutex_lock(&gpu->lock);
        const CUdeviceptr idle = gpu->scratch_extents.taken ? 0 : gpu->scratch;
        if (idle)
            gpu->scratch = 0;
        pthread_mutex_unlock(&gpu->lock);
        if (idle) /* outside the lock, because cuMemFree waits for the device's running work */
            (void)GPMPI_CU(cuMemFree, idle);
        gpmpi_gpu_leave(&guard);
    }
}
