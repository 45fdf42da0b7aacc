/* CUDA events that the host polls. Nothing here blocks, except under GPMPI_SYNC=device with a
 * driver older than CUDA 12.5, or on a GPU that is too full for an event. */
#ifndef GPMPI_CUDA_EVENT_H
#define GPMPI_CUDA_EVENT_H

#include "cuda/gpu.h"

/* An event that is all zero counts as complete. */
typedef struct gpmpi_event {
    gpmpi_gpu *gpu;
    CUevent handle;
    bool after_application; /* made by gpmpi_event_after_application */
} gpmpi_event;

/* Records an event after the work that is now on `stream`. The caller must hold gpmpi_gpu_enter on
 * `gpu`, and `event` must not be pending. */
gpmpi_status gpmpi_event_record(gpmpi_event *event, gpmpi_gpu *gpu, CUstream stream);

/* Sets `event` to complete after the application's work on `gpu` that GPMPI_SYNC names, which may
 * be that of the calling thread. If `gpu` is NULL or there is nothing to wait for, the event is
 * complete at once. */
gpmpi_status gpmpi_event_after_application(gpmpi_event *event, gpmpi_gpu *gpu);

/* The same without asking whether the work is over already, which can take ten times as long as
 * recording the event. GPMPI_SYNC must be `default-stream`. */
gpmpi_status gpmpi_event_mark_application(gpmpi_event *event, gpmpi_gpu *gpu);

/* Returns whether one query shows that the application's work is over. The caller must have entered
 * `gpu`. */
bool gpmpi_event_application_is_idle(gpmpi_gpu *gpu);

/* Between these two, once gpmpi_event_after_application has found nothing to wait for on a GPU, it
 * does not ask the driver again. They go around the operations that one MPI call starts, since the
 * calling thread launches no work meanwhile. They nest. */
void gpmpi_event_begin_sharing(void);
void gpmpi_event_end_sharing(void);

/* Returns GPMPI_PENDING or the outcome. After an outcome, the event counts as complete and needs no
 * gpmpi_event_drop. */
gpmpi_status gpmpi_event_test(gpmpi_event *event);

/* Returns whether the work before the event is still running. An event that has failed is not
 * pending, and a later gpmpi_event_test still gives its failure. */
bool gpmpi_event_is_pending(gpmpi_event *event);

/* Releases an event, whether or not it has completed. */
void gpmpi_event_drop(gpmpi_event *event);

/* The same for several events of one GPU, with one lock. */
void gpmpi_event_drop_all(gpmpi_gpu *gpu, gpmpi_event *const *events, uint32_t count);

/* These two are for a caller that keeps its own handles. The first is as
 * gpmpi_event_after_application, under any GPMPI_SYNC but `none`. It makes `handle` if that is
 * NULL. It sets `recorded`, unless the work is known to be over; `ask_first` spends a query on
 * that. */
gpmpi_status gpmpi_event_record_application(CUevent *handle, gpmpi_gpu *gpu, bool ask_first,
                                            bool *recorded);
gpmpi_status gpmpi_event_query(CUevent handle);

#endif
