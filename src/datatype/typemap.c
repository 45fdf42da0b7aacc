/* Shifts and repeats type maps, and writes them out as tables of runs. */
#include "datatype/typemap.h"

#include <stdlib.h>
#include <string.h>

#include "datatype/layout.h"

enum {
    MAX_ALIGN = 16,
    FIRST_CAPACITY = 16
};

/* The largest power of two, up to MAX_ALIGN, that divides every number ORed into `bits`. */
static uint16_t alignment(uint64_t bits)
{
    bits |= MAX_ALIGN;
    return (uint16_t)(bits & -bits);
}

/* Whether repeating at `stride` would simply make `dim` longer. */
static bool continues(const gpmpi_dim *dim, int64_t stride)
{
    int64_t next = 0;
    return !__builtin_mul_overflow(dim->count, dim->stride, &next) && next == stride;
}

bool gpmpi_shape_repeat(gpmpi_shape *shape, uint64_t count, int64_t stride, unsigned max_dims)
{
    if (count == 1)
        return true;
    if (shape->dims == 0 && shape->runs == 0 && stride == (int64_t)shape->leaf) {
        shape->leaf *= count;
        shape->align = alignment(shape->leaf);
    } else if (shape->dims > 0 && continues(&shape->dim[shape->dims - 1], stride)) {
        shape->dim[shape->dims - 1].count *= count;
    } else if (shape->dims < max_dims) {
        shape->dim[shape->dims++] = (gpmpi_dim){count, stride};
        shape->align = alignment(shape->align | (uint64_t)stride);
    } else {
        return false;
    }
    return true;
}

gpmpi_typemap gpmpi_typemap_bytes(uint64_t size)
{
    return (gpmpi_typemap){
        .size = size, .high = (int64_t)size, .shape = {.leaf = size, .align = alignment(size)}};
}

gpmpi_typemap gpmpi_typemap_copy(const gpmpi_typemap *map)
{
    if (map->runs)
        atomic_fetch_add_explicit(&map->runs->references, 1, memory_order_relaxed);
    return *map;
}

void gpmpi_runs_release(gpmpi_runs *runs)
{
    if (runs && atomic_fetch_sub_explicit(&runs->references, 1, memory_order_acq_rel) == 1)
        free(runs);
}

void gpmpi_typemap_clear(gpmpi_typemap *map)
{
    gpmpi_runs_release(map->runs);
    *map = gpmpi_typemap_bytes(0);
}

/* Adds index * stride to `offset`; false if the result is out of range. */
static bool advance(int64_t *offset, int64_t index, int64_t stride)
{
    int64_t distance = 0;
    return !__builtin_mul_overflow(index, stride, &distance) &&
           !__builtin_add_overflow(*offset, distance, offset) &&
           *offset<GPMPI_TYPEMAP_SPAN && * offset> - GPMPI_TYPEMAP_SPAN;
}

gpmpi_status gpmpi_typemap_shift(gpmpi_typemap *map, int64_t index, int64_t stride)
{
    if (map->size == 0)
        return GPMPI_OK;
    bool fits = advance(&map->origin, index, stride) && advance(&map->low, index, stride) &&
                advance(&map->high, index, stride);
    return fits ? GPMPI_OK : GPMPI_ERR_LIMIT;
}

/* Frees a dimension by writing the innermost one out as runs, which become the new leaf. */
static gpmpi_status unroll_innermost_dim(gpmpi_typemap *map, uint64_t *steps)
{
    gpmpi_shape *shape = &map->shape;
    gpmpi_typemap leaf = *map;
    leaf.size = shape->leaf;
    leaf.shape.dims = 0;

    gpmpi_run_list list = {0};
    gpmpi_status status =
        gpmpi_run_list_add(&list, &leaf, shape->dim[0].count, shape->dim[0].stride, steps);
    if (status != GPMPI_OK) {
        free(list.runs);
        return status;
    }
    shape->dims--;
    memmove(&shape->dim[0], &shape->dim[1], shape->dims * sizeof shape->dim[0]);
    gpmpi_run_list_end(&list, list.count, map);
    return GPMPI_OK;
}

gpmpi_status gpmpi_typemap_repeat(gpmpi_typemap *map, int64_t count, int64_t stride,
                                  uint64_t *steps)
{
    if (count <= 0 || map->size == 0) {
        gpmpi_typemap_clear(map);
        return GPMPI_OK;
    }
    int64_t size = 0;
    if (!advance(&size, count, (int64_t)map->size) ||
        !advance(stride < 0 ? &map->low : &map->high, count - 1, stride))
        return GPMPI_ERR_LIMIT;
    map->size = (uint64_t)size;

    /* One dimension stays free, for the count that an MPI call passes with the datatype. */
    while (!gpmpi_shape_repeat(&map->shape, (uint64_t)count, stride, GPMPI_DIMS - 1)) {
        gpmpi_status status = unroll_innermost_dim(map, steps);
        if (status != GPMPI_OK)
            return status;
    }
    return GPMPI_OK;
}

static gpmpi_status grow(gpmpi_run_list *list)
{
    if (list->capacity >= GPMPI_LAYOUT_MAX_RUNS)
        return GPMPI_ERR_LIMIT;
    uint32_t capacity = list->capacity ? 2 * list->capacity : FIRST_CAPACITY;
    gpmpi_runs *runs = realloc(list->runs, sizeof *runs + capacity * sizeof runs->run[0]);
    if (!runs)
        return GPMPI_ERR_MEMORY;
    list->runs = runs;
    list->capacity = capacity;
    return GPMPI_OK;
}

typedef struct appender {
    gpmpi_run_list *list;
    int64_t start; /* of the shape being walked, from the list's origin */
} appender;

static gpmpi_status append_run(void *context, int64_t offset, uint64_t done, uint64_t bytes)
{
    (void)done;
    const appender *to = context;
    gpmpi_run_list *list = to->list;
    offset += to->start;
    if (list->count == 0 || offset != list->end) {
        gpmpi_status status = list->count < list->capacity ? GPMPI_OK : grow(list);
        if (status != GPMPI_OK)
            return status;
        list->runs->run[list->count++] = (gpmpi_run){list->size, offset};
    }
    list->size += bytes;
    list->end = offset + (int64_t)bytes;
    return GPMPI_OK;
}

gpmpi_status gpmpi_run_list_add(gpmpi_run_list *list, const gpmpi_typemap *map, uint64_t count,
                                int64_t stride, uint64_t *steps)
{
    const gpmpi_shape *shape = &map->shape;
    /* `pieces` cannot overflow, as there are no more pieces than bytes. Merging adjacent pieces
     * into one run can at best halve their number. */
    uint64_t pieces = count * (map->size / shape->leaf) * (shape->runs ? shape->runs : 1);
    *steps += pieces;
    if (list->count + pieces / 2 > GPMPI_LAYOUT_MAX_RUNS || *steps > GPMPI_LAYOUT_MAX_STEPS)
        return GPMPI_ERR_LIMIT;

    if (list->count == 0)
        list->origin = map->origin;
    gpmpi_status status = GPMPI_OK;
    for (uint64_t i = 0; i < count && status == GPMPI_OK; i++) {
        appender to = {list, map->origin + (int64_t)i * stride - list->origin};
        status = gpmpi_shape_walk(shape, 0, map->size, append_run, &to);
    }
    return status;
}

void gpmpi_run_list_end(gpmpi_run_list *list, uint32_t count, gpmpi_typemap *map)
{
    gpmpi_runs *runs = list->runs;
    gpmpi_shape *shape = &map->shape;
    shape->leaf = count < list->count ? runs->run[count].packed : list->size;

    uint64_t bits = shape->leaf;
    for (uint32_t i = 0; i < count; i++)
        bits |= runs->run[i].packed | (uint64_t)runs->run[i].offset;
    for (unsigned d = 0; d < shape->dims; d++)
        bits |= (uint64_t)shape->dim[d].stride;
    shape->align = alignment(bits);

    if (count == 1) {
        free(runs);
        runs = NULL;
    } else {
        gpmpi_runs *trimmed = realloc(runs, sizeof *runs + count * sizeof runs->run[0]);
        runs = trimmed ? trimmed : runs;
        atomic_init(&runs->references, 1);
    }
    gpmpi_runs_release(map->runs);
    map->runs = runs;
    shape->runs = runs ? count : 0;
    shape->table = runs ? (uintptr_t)runs->run : 0;
    *list = (gpmpi_run_list){0};
}
