/* Starts and stops the layout module, and initialises, reference-counts and frees layouts. */
#include <stdlib.h>

#include "cuda/table.h"
#include "datatype/layout_private.h"

gpmpi_status gpmpi_layout_start(MPI_Comm self)
{
    gpmpi_status status = gpmpi_layout_predefined_start();
    if (status == GPMPI_OK)
        status = gpmpi_layout_cache_start(self);
    if (status != GPMPI_OK)
        gpmpi_layout_predefined_finish();
    return status;
}

void gpmpi_layout_finish(void)
{
    gpmpi_packed_type_finish();
    gpmpi_layout_cache_finish();
    gpmpi_layout_predefined_finish();
}

void gpmpi_layout_init(gpmpi_layout *layout, gpmpi_typemap *map, int64_t extent)
{
    layout->size = map->size;
    layout->extent = extent;
    layout->true_lb = map->low;
    layout->true_ub = map->high;
    layout->origin = map->origin;
    layout->shape = map->shape;
    layout->runs = map->runs;
    layout->dense = map->size == 0 ||
                    (map->shape.dims == 0 && map->shape.runs == 0 && extent == (int64_t)map->size);
    atomic_init(&layout->references, 1);
    *map = gpmpi_typemap_bytes(0);
}

void gpmpi_layout_clear(gpmpi_layout *layout)
{
    gpmpi_packed_type_retire(layout);
    gpmpi_table_free(atomic_load(&layout->tables));
    free(atomic_load(&layout->outline));
    gpmpi_runs_release(layout->runs);
}

gpmpi_typemap gpmpi_layout_typemap(const gpmpi_layout *layout)
{
    return gpmpi_typemap_copy(&(gpmpi_typemap){.size = layout->size,
                                               .origin = layout->origin,
                                               .low = layout->true_lb,
                                               .high = layout->true_ub,
                                               .shape = layout->shape,
                                               .runs = layout->runs});
}

void gpmpi_layout_drop(gpmpi_layout *layout)
{
    if (layout && atomic_fetch_sub_explicit(&layout->references, 1, memory_order_acq_rel) == 1) {
        gpmpi_layout_clear(layout);
        free(layout);
    }
}

void gpmpi_layout_hold(gpmpi_layout *layout)
{
    if (layout && !layout->permanent)
        atomic_fetch_add_explicit(&layout->references, 1, memory_order_relaxed);
}

void gpmpi_layout_release(gpmpi_layout *layout)
{
    if (layout && !layout->permanent)
        gpmpi_layout_drop(layout);
}

void gpmpi_layout_shape(const gpmpi_layout *layout, uint64_t count, gpmpi_shape *shape)
{
    *shape = layout->shape;
    if (layout->size > 0)
        gpmpi_shape_repeat(shape, count, layout->extent, GPMPI_DIMS);
}
