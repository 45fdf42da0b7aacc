#include "cuda/trial.h"

#include "cuda/retry.h"

#define STEP UINT64_C(0x9e3779b97f4a7c15)

gpmpi_status gpmpi_trial_memory(gpmpi_gpu *gpu, uint64_t *address)
{
    gpmpi_status status = GPMPI_OK;
    pthread_mutex_lock(&gpu->lock);
    CUdeviceptr made = gpu->trial_memory;
    if (!made)
        status = GPMPI_CU(cuMemAlloc, &made, GPMPI_TRIAL_MEMORY_BYTES);
    if (status == GPMPI_OK)
        *address = gpu->trial_memory = made;
    pthread_mutex_unlock(&gpu->lock);
    return status;
}

gpmpi_status gpmpi_trial_copy(const gpmpi_gpu *gpu, uint64_t to, uint64_t from, uint64_t bytes)
{
    const gpmpi_status status = GPMPI_RETRY(GPMPI_CU(cuMemcpyAsync, to, from, bytes, gpu->stream));
    return status == GPMPI_OK ? GPMPI_RETRY(gpmpi_stream_synchronize(gpu->stream)) : status;
}

void gpmpi_trial_fill(uint64_t *words, uint64_t bytes, uint64_t seed)
{
    for (uint64_t i = 0; i < bytes / sizeof *words; i++)
        words[i] = seed + (i + 1) * STEP;
}

bool gpmpi_trial_check(const uint64_t *words, uint64_t bytes, uint64_t seed)
{
    uint64_t differences = 0;
    for (uint64_t i = 0; i < bytes / sizeof *words; i++)
        differences |= words[i] ^ (seed + (i + 1) * STEP);
    return differences == 0;
}
