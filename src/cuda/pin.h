/* Pinned host memory that gpmpi maps itself and then registers with CUDA. Unlike memory from
 * cuMemHostAlloc, it survives cudaDeviceReset, and processes can share it. */
#ifndef GPMPI_CUDA_PIN_H
#define GPMPI_CUDA_PIN_H

#include <stdbool.h>
#include <stdint.h>

#include "util/status.h"

struct gpmpi_gpu;

/* Returns zeroed private pages that a forked child does not inherit, or NULL. Free them with
 * munmap. */
void *gpmpi_pages_map(uint64_t bytes);

/* Registers the pages in the current context. For as long as that context lives, the copies and
 * kernels of every context can access them at their host address. After a failure the pages are not
 * registered. */
gpmpi_status gpmpi_pages_register(void *pages, uint64_t bytes);

/* A range of pages that is registered on first use, and again if the context that registered it is
 * destroyed. The caller must not use one from two threads at once. */
typedef struct gpmpi_pin {
    void *pages;
    uint64_t bytes;
    struct gpmpi_gpu *owner; /* the context that holds the registration, or NULL */
} gpmpi_pin;

/* Registers the range in `gpu`'s context, unless a live context has registered it already. Returns
 * whether it is now registered. */
bool gpmpi_pin_ensure(gpmpi_pin *pin, struct gpmpi_gpu *gpu);

/* Unregisters the range, which waits for the work of the context that registered it. Returns false
 * if it is still registered; the caller must then leave the pages mapped. */
bool gpmpi_pin_drop(gpmpi_pin *pin);

#endif
