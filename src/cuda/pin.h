/* Host memory that gpmpi maps itself and registers with CUDA. Unlike memory from cuMemHostAlloc, it
 * survives cudaDeviceReset, and can be shared between processes. */
#ifndef GPMPI_CUDA_PIN_H
#define GPMPI_CUDA_PIN_H

#include <stdbool.h>
#include <stdint.h>

#include "util/status.h"

struct gpmpi_gpu;

/* Zeroed private pages that a forked child does not inherit, or NULL. Free them with munmap. */
void *gpmpi_pages_map(uint64_t bytes);

/* Lets every context's copies and kernels reach the pages at their host address, for as long as the
 * current context lives. */
gpmpi_status gpmpi_pages_register(void *pages, uint64_t bytes);

/* A range that is registered on need. Its user serialises calls on it. */
typedef struct gpmpi_pin {
    void *pages;
    uint64_t bytes;
    struct gpmpi_gpu *owner; /* whose context holds the registration, or NULL */
} gpmpi_pin;

/* Whether the range is registered now, with `gpu`'s context if need be. */
bool gpmpi_pin_ensure(gpmpi_pin *pin, struct gpmpi_gpu *gpu);

/* Ends the registration; false if it persists, and the pages must stay mapped. */
bool gpmpi_pin_drop(gpmpi_pin *pin);

#endif
