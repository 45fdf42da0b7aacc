/* CUDA events that the host polls. Nothing here blocks, except under GPMPI_SYNC=device. */
#ifndef GPMPI_CUDA_EVENT_H
#define GPMPI_CUDA_EVENT_H

#include "cuda/gpu.h"

/* An event that is all zero counts as complete. */
typedef struct gpmpi_event {
    gpmpi_gpu *gpu;
    CUevent handle;
} gpmpi_event;

/* Records an event after the work that is now on `stream`. The caller must hold gpmpi_gpu_enter on
 * `gpu`, and `event` must not be pending. */
gpmpi_status gpmpi_event_record(gpmpi_event *event, gpmpi_gpu *gpu, CUstream stream);

/* Sets `event` to complete after the application's work on `gpu` that GPMPI_SYNC names. If `gpu` is
 * NULL or there is nothing to wait for, the event is complete at once. */
gpmpi_status gpmpi_event_after_application(gpmpi_event *event, gpmpi_gpu *gpu);

/* Returns GPMPI_PENDING or the outcome. After an outcome, the event counts as complete and needs no
 * gpmpi_event_drop. */
gpmpi_status gpmpi_event_test(gpmpi_event *event);

/* Releases an event, whether or not it has completed. */
void gpmpi_event_drop(gpmpi_event *event);

#endif
