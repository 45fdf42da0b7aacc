/* An allocator of byte ranges ("extents", unrelated to a datatype's extent) within one region. Each
 * call takes constant time. It tracks only offsets; the caller owns the memory. It is not
 * thread-safe. */
#ifndef GPMPI_UTIL_EXTENTS_H
#define GPMPI_UTIL_EXTENTS_H

#include <stdbool.h>
#include <stdint.h>
#include <sys/queue.h>

/* A range in use. The caller provides this struct, and the allocator links it into lists, so it
 * must not move until gpmpi_extents_give. */
typedef struct gpmpi_extent {
    uint64_t offset, bytes;
    struct gpmpi_extent *next; /* the next range in use, by increasing offset */
    /* Further fields are private to the allocator. */
    struct gpmpi_extent *below;      /* the range before it */
    uint64_t gap;                    /* the free bytes that follow it */
    LIST_ENTRY(gpmpi_extent) in_bin; /* valid if `gap` is not 0 */
} gpmpi_extent;

/* Zero it and set `bytes`. It must not move while a range is in use. */
typedef struct gpmpi_extents {
    uint64_t bytes;      /* of the region */
    gpmpi_extent *taken; /* the first range in use, or NULL */
    /* Further fields are private to the allocator. */
    gpmpi_extent start; /* an empty range at offset 0, which the first gap follows */
    uint64_t filled;    /* bit n is set if bins[n] is not empty */
    LIST_HEAD(, gpmpi_extent) bins[64]; /* bins[n]: ranges with 2^n <= gap < 2^(n+1) */
} gpmpi_extents;

/* Allocates `most` bytes, or else the largest gap if that has at least `least` bytes. Returns
 * false, with nothing changed, if there is no such gap. Of many gaps whose sizes are within a
 * factor of two, it looks at only a few. If a power of two divides the region's size and every size
 * requested, it also divides every offset. */
bool gpmpi_extents_take(gpmpi_extents *extents, uint64_t least, uint64_t most,
                        gpmpi_extent *extent);

/* A quick test that returns true only if gpmpi_extents_take would find no gap of `bytes`. */
static inline bool gpmpi_extents_full(const gpmpi_extents *extents, uint64_t bytes)
{
    /* Every gap is smaller than twice the highest bit of `filled`. */
    return extents->taken && extents->filled <= bytes / 2;
}

/* Moves a range to the highest offset that it can have: just below the next range, or at the end of
 * the region. No data is moved. */
void gpmpi_extents_raise(gpmpi_extents *extents, gpmpi_extent *extent);

/* Frees a range, which must be in use. */
void gpmpi_extents_give(gpmpi_extents *extents, const gpmpi_extent *extent);

#endif
