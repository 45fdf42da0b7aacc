/* A first-fit allocator of byte ranges ("extents", unrelated to a datatype's extent) within one
 * region. It tracks only offsets; the caller owns the memory. It is not thread-safe. */
#ifndef GPMPI_UTIL_EXTENTS_H
#define GPMPI_UTIL_EXTENTS_H

#include <stdbool.h>
#include <stdint.h>

/* A range in use. The caller provides this struct, and the allocator links it into a list, so it
 * must not move until gpmpi_extents_give. */
typedef struct gpmpi_extent {
    uint64_t offset, bytes;
    struct gpmpi_extent *next;
} gpmpi_extent;

typedef struct gpmpi_extents {
    uint64_t bytes;      /* of the region */
    gpmpi_extent *taken; /* the ranges in use, by increasing offset */
} gpmpi_extents;

/* Allocates `most` bytes, or else the largest gap if that has at least `least` bytes. Returns
 * false, with nothing changed, if there is no such gap. If a power of two divides the region's size
 * and every size requested, it also divides every offset. */
bool gpmpi_extents_take(gpmpi_extents *extents, uint64_t least, uint64_t most,
                        gpmpi_extent *extent);

/* Moves a range to the highest offset that it can have: just below the next range, or at the end of
 * the region. No data is moved. */
void gpmpi_extents_raise(const gpmpi_extents *extents, gpmpi_extent *extent);

/* Frees a range, which must be in use. */
void gpmpi_extents_give(gpmpi_extents *extents, const gpmpi_extent *extent);

#endif
