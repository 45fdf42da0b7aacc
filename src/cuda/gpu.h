/* What gpmpi keeps for each of the application's CUDA contexts. Everything here is thread-safe. */
#ifndef GPMPI_CUDA_GPU_H
#define GPMPI_CUDA_GPU_H

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#include "cuda/driver.h"
#include "cuda/kernel.h"
#include "util/extents.h"

#define GPMPI_SPARE_EVENTS 32

/* A record is never freed, so pointers to it stay good after its context has gone. A reset context
 * has a new id, and so a new record. */
typedef struct gpmpi_gpu {
    struct gpmpi_gpu *next;
    CUcontext context;
    unsigned long long id;
    CUdevice device;
    uint64_t key; /* a hash of the device's UUID, above 1 */
    uint32_t processors;
    bool mps; /* processes share the device without switching contexts */

    pthread_mutex_t lock;     /* guards what follows, up to `kernels_ready` */
    atomic_bool ready;        /* the streams and the flag exist */
    CUstream stream;          /* copies and kernels; nothing on it ever waits for anything else */
    CUstream blocking_stream; /* a blocking stream: work on it waits for the legacy stream alone */
    CUstream nccl_stream;
    _Atomic uint64_t *flag; /* a registered page: the last tickets finished */
    uint64_t flag_id;       /* its buffer id, which ends with the context */
    bool flag_registered;   /* else the driver allocated it */

    CUevent events[GPMPI_SPARE_EVENTS];
    uint32_t event_count;
    CUdeviceptr scratch; /* cuda/scratch.c */
    gpmpi_extents scratch_extents;
    CUmodule module; /* cuda/launch.c */
    CUdeviceptr counter;
    CUfunction _Atomic functions[GPMPI_KERNELS][GPMPI_ENTRIES];
    atomic_bool kernels_ready;
} gpmpi_gpu;

/* The record of a live context. */
gpmpi_status gpmpi_gpu_of_context(CUcontext context, gpmpi_gpu **gpu);

/* For memory that belongs to a device but to no context: the current context if it is on that
 * device, else the device's primary context if the application has one. */
gpmpi_status gpmpi_gpu_of_device(int ordinal, gpmpi_gpu **gpu);

/* The calling thread's context, or NULL. */
gpmpi_gpu *gpmpi_gpu_current(void);

/* The first of all records; follow `next`. */
gpmpi_gpu *gpmpi_gpu_first(void);

/* Whether a context that has been entered still exists. It does not touch the context's handle. */
bool gpmpi_gpu_alive(const gpmpi_gpu *gpu);

/* The NUMA node nearest the device, or -1. */
int gpmpi_gpu_numa_node(const gpmpi_gpu *gpu);

/* Whether kernels on `gpu` can reach the memory of the device with this key. */
bool gpmpi_gpu_reaches(const gpmpi_gpu *gpu, uint64_t key);

/* Driver calls go between enter and leave, which restores the thread's context. They nest. Entering
 * makes the streams on first need; if it fails there is nothing to leave. */
typedef struct gpmpi_guard {
    bool pushed;
    CUstreamCaptureMode mode;
} gpmpi_guard;
gpmpi_status gpmpi_gpu_enter(gpmpi_gpu *gpu, gpmpi_guard *guard);
void gpmpi_gpu_leave(gpmpi_guard *guard);

/* Destroys what gpmpi made in each live context. No call may be in flight. */
void gpmpi_gpu_finish(void);

#endif
