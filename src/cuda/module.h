/* Loads gpmpi's kernels into a context. Loading one would wait for the application's running
 * kernels, so all are loaded together, at a moment when the context is idle. Thread-safe. */
#ifndef GPMPI_CUDA_MODULE_H
#define GPMPI_CUDA_MODULE_H

#include "cuda/gpu.h"
#include "util/names.h"

gpmpi_reason gpmpi_module_load_if_idle(gpmpi_gpu *gpu, gpmpi_idle_wait wait);

/* Returns GPMPI_WHY_NONE if `gpu` can launch every kernel, after loading them if need be. Otherwise
 * it returns GPMPI_WHY_GPU_BUSY or GPMPI_WHY_NO_RESOURCES. The caller must then do without kernels,
 * and may ask again next time. It need not have entered `gpu`. */
static inline gpmpi_reason gpmpi_module_obstacle(gpmpi_gpu *gpu, gpmpi_idle_wait wait)
{
    return atomic_load_explicit(&gpu->kernels_ready, memory_order_acquire)
               ? GPMPI_WHY_NONE
               : gpmpi_module_load_if_idle(gpu, wait);
}

#endif
