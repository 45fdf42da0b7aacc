/* The range allocator. It lists only the ranges in use; the gaps between them are the free
 * space. */
#include "util/extents.h"

#include <stddef.h>

bool gpmpi_extents_take(gpmpi_extents *extents, uint64_t least, uint64_t most, gpmpi_extent *extent)
{
    gpmpi_extent **best = NULL;
    uint64_t best_offset = 0, best_bytes = 0, offset = 0;
    for (gpmpi_extent **link = &extents->taken; best_bytes < most; link = &(*link)->next) {
        const uint64_t gap = (*link ? (*link)->offset : extents->bytes) - offset;
        if (gap > best_bytes) {
            best = link;
            best_offset = offset;
            best_bytes = gap < most ? gap : most;
        }
        if (!*link)
            break;
        offset = (*link)->offset + (*link)->bytes;
    }
    if (!best || best_bytes < least)
        return false;
    *extent = (gpmpi_extent){best_offset, best_bytes, *best};
    *best = extent;
    return true;
}

void gpmpi_extents_raise(const gpmpi_extents *extents, gpmpi_extent *extent)
{
    extent->offset = (extent->next ? extent->next->offset : extents->bytes) - extent->bytes;
}

void gpmpi_extents_give(gpmpi_extents *extents, const gpmpi_extent *extent)
{
    gpmpi_extent **link = &extents->taken;
    while (*link != extent)
        link = &(*link)->next;
    *link = extent->next;
}
