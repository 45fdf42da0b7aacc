/* What gpmpi keeps for each of the application's CUDA contexts. Everything here is thread-safe. */
#ifndef GPMPI_CUDA_GPU_H
#define GPMPI_CUDA_GPU_H

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#include "cuda/driver.h"
#include "cuda/graph.h"
#include "cuda/idle.h"
#include "cuda/kernel.h"
#include "util/extents.h"

#define GPMPI_SPARE_EVENTS 32

/* The streams whose kernels may set a completion flag. Launch ids finish in order only within one
 * stream, so each has a flag of its own. */
typedef enum gpmpi_stream_kind {
    GPMPI_STREAM_PLAIN,    /* `stream` */
    GPMPI_STREAM_BLOCKING, /* `blocking_stream` */
    GPMPI_STREAM_EVENT,    /* `event_stream` */
    GPMPI_STREAM_KINDS
} gpmpi_stream_kind;

/* The record of one context. It is never freed, so pointers to it stay valid after the context has
 * been destroyed. After a device reset, the context has a new id and gets a new record. */
typedef struct gpmpi_gpu {
    struct gpmpi_gpu *next;
    CUcontext context;
    unsigned long long id;
    CUdevice device;
    uint64_t key; /* a hash of the device's UUID and of GPMPI_POSE_GPU, above 1 */
    uint32_t processors;
    bool mps;                  /* under MPS, processes share the device without context switches */
    atomic_bool kernels_ready; /* stored with release order, once cuda/module.c has loaded all */
    atomic_bool has_captured;  /* the application has captured a graph on a blocking stream */
    atomic_bool flag_unpinned; /* the GPU was too full to pin `flag`, which so has no `flag_id` */
    atomic_bool event_stream_claimed;
    atomic_bool left_running; /* see gpmpi_gpu_find_running */

    pthread_mutex_t lock;     /* guards what follows, up to `trial_memory` */
    atomic_bool ready;        /* the streams and the flag exist */
    CUstream stream;          /* for copies and kernels; it never waits for another stream */
    CUstream blocking_stream; /* its work waits for the legacy default stream, and no other */
    CUstream event_stream;    /* see gpmpi_gpu_claim_event_stream */
    CUstream nccl_stream;
    CUstream upload_stream; /* NULL until gpmpi_gpu_upload_stream has made it */
    _Atomic uint64_t *flag; /* a pinned page of completion flags; see gpmpi_launch_flag */
    uint64_t flag_id;       /* that page's buffer id, which is gone once the context is */
    bool flag_registered;   /* gpmpi registered the page; otherwise the driver allocated it */

    CUevent events[GPMPI_SPARE_EVENTS]; /* idle, for reuse by cuda/event.c */
    uint32_t event_count;
    gpmpi_graphs graphs[GPMPI_STREAM_KINDS];
    uint64_t last_launch_id[GPMPI_STREAM_KINDS];
    uint64_t last_launch_ns;
    CUdeviceptr scratch; /* cuda/scratch.c */
    gpmpi_extents scratch_extents;
    CUdeviceptr trial_memory; /* cuda/trial.c */

    struct gpmpi_links *_Atomic links; /* backend/direct/link.c */
    gpmpi_idle_probe free_probe;       /* gpmpi_gpu_enter_if_idle */

    /* cuda/module.c writes these under a lock of its own, until it sets `kernels_ready`. */
    CUmodule module;
    CUdeviceptr counter; /* a gpmpi_counter for each gpmpi_stream_kind */
    CUfunction functions[GPMPI_KERNELS][GPMPI_ENTRIES];
    gpmpi_idle_probe load_probe;
    uint64_t load_failures;
} gpmpi_gpu;

/* Finds or creates the record of a context, which must still exist. */
gpmpi_status gpmpi_gpu_of_context(CUcontext context, gpmpi_gpu **gpu);

/* Chooses a context for memory that belongs to a device but to no context. That is the current
 * context if it is on that device, or else the device's primary context if the application has
 * created it. Failing both, it is the current context, if there is one. */
gpmpi_status gpmpi_gpu_of_device(int ordinal, gpmpi_gpu **gpu);

/* Returns the record of the calling thread's current context, or NULL. */
gpmpi_gpu *gpmpi_gpu_current(void);

/* Returns the head of the list of all records, which are linked by `next`. */
gpmpi_gpu *gpmpi_gpu_first(void);

/* Returns whether a context that gpmpi has entered before still exists. It does not use the
 * context's handle, which may be dangling. */
bool gpmpi_gpu_alive(const gpmpi_gpu *gpu);

/* Sets the function that notes this rank as a user of a GPU, and returns whether other ranks are
 * too. NULL stands for one that says no. */
typedef bool gpmpi_gpu_sharing(const gpmpi_gpu *gpu);
void gpmpi_gpu_set_sharing(gpmpi_gpu_sharing *is_shared);

/* Returns whether ranks are known to take turns on the device, by context switches. */
bool gpmpi_gpu_is_time_sliced(const gpmpi_gpu *gpu);

/* Returns whether the context is its device's primary one. */
bool gpmpi_gpu_is_primary(const gpmpi_gpu *gpu);

/* Pins the page of completion flags, if that could not be done at first. The caller must have
 * entered `gpu`, and one thread at a time may call this. */
gpmpi_status gpmpi_gpu_pin_flag(gpmpi_gpu *gpu);

/* Returns a stream for large copies from the host, so that they can overlap the work on `stream`.
 * If none can be made, it returns `stream`. The caller must have entered `gpu`. */
CUstream gpmpi_gpu_upload_stream(gpmpi_gpu *gpu);

/* `event_stream` is a non-blocking stream for work that waits for an event. It has one user at a
 * time, so that no work gets stuck behind another's event. The first function returns false if the
 * stream is in use, or if the GPU was too full to make it. `gpu` must have been entered before. */
bool gpmpi_gpu_claim_event_stream(gpmpi_gpu *gpu);
void gpmpi_gpu_release_event_stream(gpmpi_gpu *gpu);

/* The NUMA node nearest the device, or -1. */
int gpmpi_gpu_numa_node(const gpmpi_gpu *gpu);

/* Returns false if the driver says that `gpu` has no peer access to the device with this key. It
 * says nothing about a device that CUDA_VISIBLE_DEVICES hides, and its yes can be wrong. */
bool gpmpi_gpu_may_reach(const gpmpi_gpu *gpu, uint64_t key);

/* gpmpi_gpu_enter makes the context current, and gpmpi_gpu_leave restores the thread's previous
 * one. Driver calls go between the two, and such pairs may nest. The first entry creates gpmpi's
 * streams. After a failed gpmpi_gpu_enter, do not call gpmpi_gpu_leave. */
typedef struct gpmpi_guard {
    bool pushed;
    CUstreamCaptureMode mode;
} gpmpi_guard;
gpmpi_status gpmpi_gpu_enter(gpmpi_gpu *gpu, gpmpi_guard *guard);
void gpmpi_gpu_leave(gpmpi_guard *guard);

/* Enters a live context for a driver call that waits for all its work (see cuda/idle.h), such as
 * cuMemFree. Returns false, without entering, if the context is busy. */
bool gpmpi_gpu_enter_if_idle(gpmpi_gpu *gpu, gpmpi_guard *guard, gpmpi_idle_wait wait);

/* The same even if the context is busy, for gpmpi_release_caches and for the end of MPI. Returns
 * false if the context is gone, or if gpmpi_gpu_find_running has found it busy. */
bool gpmpi_gpu_enter_to_free(gpmpi_gpu *gpu, gpmpi_guard *guard);

/* Called as MPI ends. A kernel may outlive MPI, so gpmpi frees nothing in a context that is busy
 * now. Returns whether there is one; host memory that it has pinned must then stay mapped. */
bool gpmpi_gpu_find_running(void);

/* Destroys what gpmpi made in each live context. No call may be in flight. */
void gpmpi_gpu_finish(void);

#endif
