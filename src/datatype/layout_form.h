/* The algebra of shapes: repeating one, and putting several in sequence. No MPI call. */
#ifndef GPMPI_DATATYPE_LAYOUT_FORM_H
#define GPMPI_DATATYPE_LAYOUT_FORM_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#include "cuda/shape.h"
#include "util/status.h"

/* Sizes and offsets stay below this, so that a sum or difference of two cannot overflow. */
#define GPMPI_FORM_SPAN (INT64_C(1) << 61)

/* A table of at least two runs, the first at offset 0. It is constant once a form has it, and is
 * shared by the types that only repeat it. */
typedef struct gpmpi_runs {
    atomic_uint references;
    gpmpi_run run[];
} gpmpi_runs;

/* A shape with its place. A zeroed form is empty. After a failure it can only be cleared. */
typedef struct gpmpi_form {
    uint64_t size;
    int64_t origin; /* of the first packed byte */
    int64_t low, high;
    gpmpi_shape shape;
    gpmpi_runs *runs; /* one reference, or NULL */
} gpmpi_form;

/* A table being written, with offsets from `origin`. */
typedef struct gpmpi_run_list {
    gpmpi_runs *runs;
    uint32_t count, capacity;
    uint64_t size;
    int64_t origin, end;
} gpmpi_run_list;

/* Forms in packed order. The latest are kept as `count` repeats of `unit` for as long as they are
 * regular; those before them are in `list`. A zeroed sequence is empty. */
typedef struct gpmpi_sequence {
    gpmpi_form unit;
    uint64_t count;
    int64_t stride, last_origin;
    uint64_t size;
    int64_t low, high;
    gpmpi_run_list list;
} gpmpi_sequence;

/* Adds an outermost axis to a shape that is not empty, merging it into what is there if it can.
 * False, with nothing changed, if that needs more than `max_dims`. */
bool gpmpi_shape_repeat(gpmpi_shape *shape, uint64_t count, int64_t stride, unsigned max_dims);

gpmpi_form gpmpi_form_bytes(uint64_t size);
gpmpi_form gpmpi_form_copy(const gpmpi_form *form);
void gpmpi_form_clear(gpmpi_form *form);
void gpmpi_runs_release(gpmpi_runs *runs);

/* These fail with GPMPI_ERR_LIMIT or GPMPI_ERR_MEMORY. `steps` counts the work on one datatype. */
gpmpi_status gpmpi_form_shift(gpmpi_form *form, int64_t index, int64_t stride);
gpmpi_status gpmpi_form_repeat(gpmpi_form *form, int64_t count, int64_t stride, uint64_t *steps);

/* Appends `piece`, moved by index * stride bytes. */
gpmpi_status gpmpi_sequence_add(gpmpi_sequence *sequence, const gpmpi_form *piece, int64_t index,
                                int64_t stride, uint64_t *steps);

/* Ends a sequence. If `status` is GPMPI_OK it replaces `form`; otherwise `status` is returned. */
gpmpi_status gpmpi_sequence_end(gpmpi_sequence *sequence, gpmpi_status status, gpmpi_form *form,
                                uint64_t *steps);

/* Appends the runs of `count` repeats of `form`, which are at most GPMPI_FORM_SPAN from zero. */
gpmpi_status gpmpi_run_list_add(gpmpi_run_list *list, const gpmpi_form *form, uint64_t count,
                                int64_t stride, uint64_t *steps);

/* Empties the list, and makes its first `count` runs the leaf of `form`, which keeps its dims. */
void gpmpi_run_list_end(gpmpi_run_list *list, uint32_t count, gpmpi_form *form);

#endif
