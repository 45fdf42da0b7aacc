/* Joins type maps in sequence, as the indexed and struct constructors do. Where the pieces turn out
 * to be evenly spaced, the result uses dimensions instead of a long table of runs. */
#include <stdlib.h>
#include <string.h>

#include "datatype/typemap.h"

/* Each dimension found in a table of runs at least halves it, so there cannot be more than this. */
enum {
    MAX_AXES = 32
};

static bool contiguous(const gpmpi_typemap *map)
{
    return map->shape.dims == 0 && map->shape.runs == 0;
}

static bool same_shape(const gpmpi_typemap *a, const gpmpi_typemap *b)
{
    const gpmpi_shape *x = &a->shape;
    const gpmpi_shape *y = &b->shape;
    if (x->leaf != y->leaf || x->dims != y->dims || x->runs != y->runs ||
        memcmp(x->dim, y->dim, x->dims * sizeof x->dim[0]) != 0)
        return false;
    return a->runs == b->runs ||
           memcmp(a->runs->run, b->runs->run, x->runs * sizeof(gpmpi_run)) == 0;
}

/* Absorbs `piece` if it adjoins a lone contiguous pattern, or is the pattern's next repeat. Returns
 * whether it did. */
static bool extend(gpmpi_sequence *sequence, const gpmpi_typemap *piece)
{
    gpmpi_typemap *pattern = &sequence->pattern;
    if (sequence->count == 1 && contiguous(pattern) && contiguous(piece) &&
        piece->origin == pattern->high) {
        pattern->shape = gpmpi_typemap_bytes(pattern->size + piece->size).shape;
        pattern->size += piece->size;
        pattern->high = piece->high;
        return true;
    }
    int64_t stride = piece->origin - sequence->last_origin;
    if ((sequence->count > 1 && stride != sequence->stride) || !same_shape(pattern, piece))
        return false;
    sequence->stride = stride;
    sequence->last_origin = piece->origin;
    sequence->count++;
    return true;
}

/* Writes the repeats of the pattern out as runs. */
static gpmpi_status spill(gpmpi_sequence *sequence, uint64_t *steps)
{
    return gpmpi_run_list_add(&sequence->list, &sequence->pattern, sequence->count,
                              sequence->stride, steps);
}

gpmpi_status gpmpi_sequence_add(gpmpi_sequence *sequence, const gpmpi_typemap *piece, int64_t index,
                                int64_t stride, uint64_t *steps)
{
    if (piece->size == 0)
        return GPMPI_OK;
    gpmpi_typemap moved = *piece;
    bool first = sequence->count == 0;
    sequence->size += moved.size;
    if (gpmpi_typemap_shift(&moved, index, stride) != GPMPI_OK ||
        sequence->size >= GPMPI_TYPEMAP_SPAN)
        return GPMPI_ERR_LIMIT;
    if (first || moved.low < sequence->low)
        sequence->low = moved.low;
    if (first || moved.high > sequence->high)
        sequence->high = moved.high;

    if (!first && extend(sequence, &moved))
        return GPMPI_OK;
    gpmpi_status status = first ? GPMPI_OK : spill(sequence, steps);
    gpmpi_typemap_clear(&sequence->pattern);
    sequence->pattern = gpmpi_typemap_copy(&moved);
    sequence->count = 1;
    sequence->last_origin = moved.origin;
    return status;
}

/* Whether the first `count` runs are evenly spaced copies of the first `period`. */
static bool periodic(const gpmpi_run_list *list, uint32_t count, uint32_t period)
{
    const gpmpi_run *run = list->runs->run;
    uint64_t size = count < list->count ? run[count].packed : list->size;
    if (size - run[count - period].packed != run[period].packed)
        return false;
    for (uint32_t i = period; i < count; i++) {
        if (run[i].packed - run[i - period].packed != run[period].packed ||
            run[i].offset - run[i - period].offset != run[period].offset)
            return false;
    }
    return true;
}

/* Returns a prime p such that the first `count` runs are p evenly spaced copies of one group of
 * runs, or 1 if there is none. */
static uint32_t find_copies(const gpmpi_run_list *list, uint32_t count)
{
    uint32_t rest = count;
    for (uint32_t prime = 2; rest > 1; prime++) {
        if (prime * prime > rest)
            prime = rest;
        if (rest % prime == 0 && periodic(list, count, count / prime))
            return prime;
        while (rest % prime == 0)
            rest /= prime;
    }
    return 1;
}

/* Turns repetition in the list into dimensions of `map`, outermost first. A regular grid that the
 * program listed block by block then needs no table at all. */
static gpmpi_status factor_list(gpmpi_run_list *list, gpmpi_typemap *map, uint64_t *steps)
{
    gpmpi_dim axis[MAX_AXES];
    unsigned axes = 0;
    uint32_t count = list->count;
    for (uint32_t copies = 0; (copies = find_copies(list, count)) > 1;) {
        count /= copies;
        axis[axes++] = (gpmpi_dim){copies, list->runs->run[count].offset};
    }
    gpmpi_run_list_end(list, count, map);

    /* Only the shape and size are built here. The caller sets the origin and bounds. */
    map->size = map->shape.leaf;
    gpmpi_status status = GPMPI_OK;
    while (axes-- > 0 && status == GPMPI_OK)
        status = gpmpi_typemap_repeat(map, (int64_t)axis[axes].count, axis[axes].stride, steps);
    return status;
}

static gpmpi_status build(gpmpi_sequence *sequence, gpmpi_typemap *map, uint64_t *steps)
{
    gpmpi_typemap_clear(map);
    if (sequence->list.count == 0) {
        *map = gpmpi_typemap_copy(&sequence->pattern);
        return gpmpi_typemap_repeat(map, (int64_t)sequence->count, sequence->stride, steps);
    }
    int64_t origin = sequence->list.origin;
    gpmpi_status status = spill(sequence, steps);
    if (status == GPMPI_OK)
        status = factor_list(&sequence->list, map, steps);
    map->origin = origin;
    map->low = sequence->low;
    map->high = sequence->high;
    return status;
}

gpmpi_status gpmpi_sequence_end(gpmpi_sequence *sequence, gpmpi_status status, gpmpi_typemap *map,
                                uint64_t *steps)
{
    if (status == GPMPI_OK)
        status = build(sequence, map, steps);
    gpmpi_typemap_clear(&sequence->pattern);
    free(sequence->list.runs);
    return status;
}
