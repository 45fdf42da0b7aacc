/* Finds out whether managed memory is on the CPU at the moment. Thread-safe. */
#ifndef GPMPI_CUDA_MANAGED_H
#define GPMPI_CUDA_MANAGED_H

#include "cuda/gpu.h"

/* Returns whether the CPU may use the managed range [low, high) right now, without moving a page or
 * waiting for the GPU work that GPMPI_SYNC names. Memory that the application has advised to stay
 * on a GPU does not count. */
bool gpmpi_managed_is_on_cpu(gpmpi_gpu *gpu, uint64_t low, uint64_t high);

#endif
