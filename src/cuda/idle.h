/* Finds out whether a context has work running on any of its streams.
 *
 * Some driver calls wait for all that work, and meanwhile hold up the process's other streams:
 * loading a module or a function, cuMemFree, cuMemFreeHost, cuMemHostUnregister and
 * cuIpcCloseMemHandle. A kernel that is waiting for an MPI call would then never end. So gpmpi
 * makes them only after this test.
 *
 * The test invalidates a graph capture on a non-blocking stream, and no call can tell whether there
 * is one. So it must never be part of a call's steady state. */
#ifndef GPMPI_CUDA_IDLE_H
#define GPMPI_CUDA_IDLE_H

#include <stdbool.h>
#include <stdint.h>

#include "cuda/driver.h"

/* What a series of tests remembers. Zero it first. */
typedef struct gpmpi_idle_probe {
    CUevent event;       /* marks the work that the last test found running, or is NULL */
    uint64_t next_ns;    /* no event is recorded before this time */
    uint64_t backoff_ns; /* the interval that `next_ns` was last set to */
    bool has_waited;     /* a test has used GPMPI_IDLE_WAIT_ONCE */
} gpmpi_idle_probe;

/* How long a test polls before it calls the context busy. */
typedef enum gpmpi_idle_wait {
    GPMPI_IDLE_POLL, /* 0.1 ms, and at the longest interval 1 ms, so that short copies can finish */
    GPMPI_IDLE_WAIT_ONCE /* 20 ms, once in a series; for a caller whose alternative is slow */
} gpmpi_idle_wait;

/* Returns GPMPI_OK if `context`, which the caller has entered, was idle a moment ago. So it does if
 * the driver cannot tell, or if GPMPI_CAPTURE_SAFE forbids the test. Returns GPMPI_PENDING if the
 * context is busy, or if the last test was too recent: the intervals double. Thread-safe. */
gpmpi_status gpmpi_idle_test(gpmpi_idle_probe *probe, CUcontext context, gpmpi_idle_wait wait);

/* Ends the series: destroys the probe's event, and zeroes the probe. Thread-safe. */
void gpmpi_idle_forget(gpmpi_idle_probe *probe);

/* Tells the user that a query has invalidated a capture, and how to prevent that. */
void gpmpi_idle_warn_of_capture(void);

#endif
