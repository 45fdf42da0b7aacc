/* Finds out whether a context has work running on any of its streams, without waiting for that
 * work. Some driver calls, such as loading a module, are harmless only while it has none. */
#ifndef GPMPI_CUDA_IDLE_H
#define GPMPI_CUDA_IDLE_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#include "cuda/driver.h"

/* What one context's tests remember. Zero it first. */
typedef struct gpmpi_idle_probe {
    atomic_bool in_use;  /* set by the thread that is testing, which alone uses the other fields */
    CUevent event;       /* marks the work that the last test found running, or is NULL */
    uint64_t next_ns;    /* no event is recorded before this time */
    uint64_t backoff_ns; /* the interval that `next_ns` was last set to */
} gpmpi_idle_probe;

/* Returns true if `context`, which the caller has entered, was idle a moment ago, or if the driver
 * cannot tell. Returns false if it is busy, or if the last test was too recent: the intervals
 * double, because each test would invalidate a graph capture on a non-blocking stream. A test polls
 * for 0.1 ms, and at the longest interval for 1 ms, so that short copies can finish. Thread-safe.
 */
bool gpmpi_idle_test(gpmpi_idle_probe *probe, CUcontext context);

/* Destroys the probe's event, and zeroes the probe. No test may be running. */
void gpmpi_idle_forget(gpmpi_idle_probe *probe);

#endif
