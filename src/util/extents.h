/* A first-fit allocator of ranges within one region that the caller owns. It is not thread-safe. */
#ifndef GPMPI_UTIL_EXTENTS_H
#define GPMPI_UTIL_EXTENTS_H

#include <stdbool.h>
#include <stdint.h>

/* A range in use. Its taker provides the node, which must stay put until it is given back. */
typedef struct gpmpi_extent {
    uint64_t offset, bytes;
    struct gpmpi_extent *next;
} gpmpi_extent;

typedef struct gpmpi_extents {
    uint64_t bytes;      /* of the region */
    gpmpi_extent *taken; /* by rising offset */
} gpmpi_extents;

/* Takes `most` bytes, or else the largest gap if that has at least `least`. Offsets are multiples
 * of any power of two that divides every size asked for, and the region's. */
bool gpmpi_extents_take(gpmpi_extents *extents, uint64_t least, uint64_t most,
                        gpmpi_extent *extent);

/* Moves a range up against the next one, or the region's end. */
void gpmpi_extents_raise(const gpmpi_extents *extents, gpmpi_extent *extent);

void gpmpi_extents_give(gpmpi_extents *extents, const gpmpi_extent *extent);

#endif
