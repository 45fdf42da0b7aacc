/* Points in a stream that the host polls for. Nothing here waits, except under
 * GPMPI_SYNC=device. */
#ifndef GPMPI_CUDA_EVENT_H
#define GPMPI_CUDA_EVENT_H

#include "cuda/gpu.h"

/* All zero, it is a fence that has been passed. */
typedef struct gpmpi_event {
    gpmpi_gpu *gpu;
    CUevent handle;
} gpmpi_event;

/* Marks the work now on `stream`. The caller has entered `gpu`, and the fence has been passed. */
gpmpi_status gpmpi_event_record(gpmpi_event *event, gpmpi_gpu *gpu, CUstream stream);

/* Marks the application's work on `gpu` that a call must wait for, as GPMPI_SYNC says. */
gpmpi_status gpmpi_event_after_application(gpmpi_event *event, gpmpi_gpu *gpu);

/* GPMPI_PENDING; or the outcome, after which the fence counts as passed and holds nothing. */
gpmpi_status gpmpi_event_test(gpmpi_event *event);

/* Gives up on a fence, passed or not. */
void gpmpi_event_drop(gpmpi_event *event);

#endif
