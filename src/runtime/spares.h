/* Keeps freed blocks of one size, for objects that are too large or too many for malloc's fast
 * path. It does so only while the program's threads call MPI one at a time, and so has no lock. */
#ifndef GPMPI_RUNTIME_SPARES_H
#define GPMPI_RUNTIME_SPARES_H

#include <stdlib.h>

#include "runtime/runtime.h"

#define GPMPI_MOST_SPARES 256

/* A zeroed one is empty. */
typedef struct gpmpi_spares {
    uint32_t count;
    void *blocks[GPMPI_MOST_SPARES];
} gpmpi_spares;

/* As malloc. `bytes` must be the same in every call on `spares`. */
static inline void *gpmpi_spares_allocate(gpmpi_spares *spares, size_t bytes)
{
    if (gpmpi_runtime_is_serial() && spares->count > 0)
        return spares->blocks[--spares->count];
    return malloc(bytes);
}

/* As free. */
static inline void gpmpi_spares_free(gpmpi_spares *spares, void *block)
{
    if (block && gpmpi_runtime_is_serial() && spares->count < GPMPI_MOST_SPARES)
        spares->blocks[spares->count++] = block;
    else
        free(block);
}

#endif
