/* Puts forms in sequence, and finds the regularity in them. */
#include <stdlib.h>
#include <string.h>

#include "datatype/layout_form.h"

/* Each axis found in a table at least halves it. */
enum {
    MAX_AXES = 32
};

static bool contiguous(const gpmpi_form *form)
{
    return form->shape.dims == 0 && form->shape.runs == 0;
}

static bool same_shape(const gpmpi_form *a, const gpmpi_form *b)
{
    const gpmpi_shape *x = &a->shape;
    const gpmpi_shape *y = &b->shape;
    if (x->leaf != y->leaf || x->dims != y->dims || x->runs != y->runs ||
        memcmp(x->dim, y->dim, x->dims * sizeof x->dim[0]) != 0)
        return false;
    return a->runs == b->runs ||
           memcmp(a->runs->run, b->runs->run, x->runs * sizeof(gpmpi_run)) == 0;
}

/* Takes `piece` into the regular part if it continues it. */
static bool extend(gpmpi_sequence *sequence, const gpmpi_form *piece)
{
    gpmpi_form *unit = &sequence->unit;
    if (sequence->count == 1 && contiguous(unit) && contiguous(piece) &&
        piece->origin == unit->high) {
        unit->shape = gpmpi_form_bytes(unit->size + piece->size).shape;
        unit->size += piece->size;
        unit->high = piece->high;
        return true;
    }
    int64_t stride = piece->origin - sequence->last_origin;
    if ((sequence->count > 1 && stride != sequence->stride) || !same_shape(unit, piece))
        return false;
    sequence->stride = stride;
    sequence->last_origin = piece->origin;
    sequence->count++;
    return true;
}

static gpmpi_status spill(gpmpi_sequence *sequence, uint64_t *steps)
{
    return gpmpi_run_list_add(&sequence->list, &sequence->unit, sequence->count, sequence->stride,
                              steps);
}

gpmpi_status gpmpi_sequence_add(gpmpi_sequence *sequence, const gpmpi_form *piece, int64_t index,
                                int64_t stride, uint64_t *steps)
{
    if (piece->size == 0)
        return GPMPI_OK;
    gpmpi_form moved = *piece;
    bool first = sequence->count == 0;
    sequence->size += moved.size;
    if (gpmpi_form_shift(&moved, index, stride) != GPMPI_OK || sequence->size >= GPMPI_FORM_SPAN)
        return GPMPI_ERR_LIMIT;
    if (first || moved.low < sequence->low)
        sequence->low = moved.low;
    if (first || moved.high > sequence->high)
        sequence->high = moved.high;

    if (!first && extend(sequence, &moved))
        return GPMPI_OK;
    gpmpi_status status = first ? GPMPI_OK : spill(sequence, steps);
    gpmpi_form_clear(&sequence->unit);
    sequence->unit = gpmpi_form_copy(&moved);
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

/* A prime number of copies that make up the first `count` runs, or 1. */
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

/* Peels axes off the table from the outside, so that a grid listed block by block needs none. */
static gpmpi_status factor_list(gpmpi_run_list *list, gpmpi_form *form, uint64_t *steps)
{
    gpmpi_dim axis[MAX_AXES];
    unsigned axes = 0;
    uint32_t count = list->count;
    for (uint32_t copies = 0; (copies = find_copies(list, count)) > 1;) {
        count /= copies;
        axis[axes++] = (gpmpi_dim){copies, list->runs->run[count].offset};
    }
    gpmpi_run_list_end(list, count, form);

    /* The caller knows the place, size and bounds of the whole. */
    form->size = form->shape.leaf;
    gpmpi_status status = GPMPI_OK;
    while (axes-- > 0 && status == GPMPI_OK)
        status = gpmpi_form_repeat(form, (int64_t)axis[axes].count, axis[axes].stride, steps);
    return status;
}

static gpmpi_status build(gpmpi_sequence *sequence, gpmpi_form *form, uint64_t *steps)
{
    gpmpi_form_clear(form);
    if (sequence->list.count == 0) {
        *form = gpmpi_form_copy(&sequence->unit);
        return gpmpi_form_repeat(form, (int64_t)sequence->count, sequence->stride, steps);
    }
    int64_t origin = sequence->list.origin;
    gpmpi_status status = spill(sequence, steps);
    if (status == GPMPI_OK)
        status = factor_list(&sequence->list, form, steps);
    form->origin = origin;
    form->low = sequence->low;
    form->high = sequence->high;
    return status;
}

gpmpi_status gpmpi_sequence_end(gpmpi_sequence *sequence, gpmpi_status status, gpmpi_form *form,
                                uint64_t *steps)
{
    if (status == GPMPI_OK)
        status = build(sequence, form, steps);
    gpmpi_form_clear(&sequence->unit);
    free(sequence->list.runs);
    return status;
}
