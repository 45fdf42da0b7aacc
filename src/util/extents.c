/* The range allocator. Each range in use records the gap that follows it, and the gaps are sorted
 * into bins by size. So free space needs no records of its own. */
#include "util/extents.h"

#include <stddef.h>

#include "util/arith.h"

/* The most gaps of one bin that a search looks at. */
#define SEARCH_LIMIT 16

static int bin_of(uint64_t bytes)
{
    return 63 - __builtin_clzll(bytes);
}

static void unlist_gap(gpmpi_extents *extents, const gpmpi_extent *extent)
{
    if (extent->gap == 0)
        return;
    const int bin = bin_of(extent->gap);
    LIST_REMOVE(extent, in_bin);
    if (LIST_EMPTY(&extents->bins[bin]))
        extents->filled &= ~(UINT64_C(1) << bin);
}

static void set_gap(gpmpi_extents *extents, gpmpi_extent *extent, uint64_t gap)
{
    unlist_gap(extents, extent);
    extent->gap = gap;
    if (gap == 0)
        return;
    LIST_INSERT_HEAD(&extents->bins[bin_of(gap)], extent, in_bin);
    extents->filled |= UINT64_C(1) << bin_of(gap);
}

/* Returns the first range in a bin that a gap of `bytes` follows, or else the one with the largest
 * gap, or NULL if the bin is empty. */
static gpmpi_extent *search_bin(const gpmpi_extents *extents, int bin, uint64_t bytes)
{
    gpmpi_extent *best = LIST_FIRST(&extents->bins[bin]), *next = best;
    for (int seen = 0; next && best->gap < bytes && seen < SEARCH_LIMIT; seen++) {
        best = next->gap > best->gap ? next : best;
        next = LIST_NEXT(next, in_bin);
    }
    return best;
}

/* Prefers small gaps, so that large ones stay whole. Some bin must be filled. */
static gpmpi_extent *find_gap(const gpmpi_extents *extents, uint64_t bytes)
{
    const int bin = bin_of(bytes);
    gpmpi_extent *close = search_bin(extents, bin, bytes);
    if (close && close->gap >= bytes)
        return close;
    const uint64_t larger = extents->filled >> bin >> 1;
    if (larger)
        return LIST_FIRST(&extents->bins[bin + 1 + __builtin_ctzll(larger)]);
    return close ? close : search_bin(extents, bin_of(extents->filled), bytes);
}

bool gpmpi_extents_take(gpmpi_extents *extents, uint64_t least, uint64_t most, gpmpi_extent *extent)
{
    if (!extents->taken && extents->start.gap != extents->bytes)
        set_gap(extents, &extents->start, extents->bytes);
    if (extents->filled == 0 || most == 0)
        return false;
    gpmpi_extent *below = find_gap(extents, most);
    const uint64_t gap = below->gap, bytes = gpmpi_min(gap, most);
    if (bytes < least)
        return false;
    *extent = (gpmpi_extent){.offset = below->offset + below->bytes,
                             .bytes = bytes,
                             .below = below,
                             .next = below->next};
    if (below->next)
        below->next->below = extent;
    below->next = extent;
    set_gap(extents, below, 0);
    set_gap(extents, extent, gap - bytes);
    extents->taken = extents->start.next;
    return true;
}

void gpmpi_extents_raise(gpmpi_extents *extents, gpmpi_extent *extent)
{
    const uint64_t gap = extent->gap;
    extent->offset += gap;
    set_gap(extents, extent, 0);
    set_gap(extents, extent->below, extent->below->gap + gap);
}

void gpmpi_extents_give(gpmpi_extents *extents, const gpmpi_extent *extent)
{
    gpmpi_extent *below = extent->below;
    unlist_gap(extents, extent);
    below->next = extent->next;
    if (extent->next)
        extent->next->below = below;
    set_gap(extents, below, below->gap + extent->bytes + extent->gap);
    extents->taken = extents->start.next;
}
