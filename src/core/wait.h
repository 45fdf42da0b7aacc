/* Waiting on a thread that may call MPI. */
#ifndef GPMPI_CORE_WAIT_H
#define GPMPI_CORE_WAIT_H

#include <stdbool.h>
#include <stdint.h>

#include "cuda/fence.h"
#include "util/status.h"

/* Zero it before a loop that polls. */
typedef struct gpmpi_wait {
    uint64_t start_ns, waited_ns;
    uint32_t polls;
} gpmpi_wait;

/* Whether this host has more ranks than cores, so that spinning only delays the awaited. */
extern bool gpmpi_wait_crowded;

/* Goes between polls: spins for some microseconds, then keeps MPI progressing, then yields too. */
void gpmpi_wait_pause(gpmpi_wait *wait);

/* Lets the MPI library make progress once. */
void gpmpi_wait_progress(void);

gpmpi_status gpmpi_wait_fence(gpmpi_fence *fence);

/* Waits for the application's work on `gpu`, as GPMPI_SYNC says. `gpu` may be NULL. */
gpmpi_status gpmpi_wait_application(gpmpi_gpu *gpu);

#endif
