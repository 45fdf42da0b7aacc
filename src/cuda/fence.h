/* Points in a stream that the host polls for. Nothing here waits, except under
 * GPMPI_SYNC=device. */
#ifndef GPMPI_CUDA_FENCE_H
#define GPMPI_CUDA_FENCE_H

#include "cuda/gpu.h"

/* All zero, it is a fence that has been passed. */
typedef struct gpmpi_fence {
    gpmpi_gpu *gpu;
    CUevent event;
} gpmpi_fence;

/* Marks the work now on `stream`. The caller has entered `gpu`, and the fence has been passed. */
gpmpi_status gpmpi_fence_record(gpmpi_fence *fence, gpmpi_gpu *gpu, CUstream stream);

/* Marks the application's work on `gpu` that a call must wait for, as GPMPI_SYNC says. */
gpmpi_status gpmpi_fence_application(gpmpi_fence *fence, gpmpi_gpu *gpu);

/* GPMPI_PENDING; or the outcome, after which the fence counts as passed and holds nothing. */
gpmpi_status gpmpi_fence_test(gpmpi_fence *fence);

/* Gives up on a fence, passed or not. */
void gpmpi_fence_drop(gpmpi_fence *fence);

#endif
