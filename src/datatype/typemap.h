/* Builds shapes with the two operations that all MPI type constructors come down to: repeating a
 * type map at a stride, and putting several in sequence. Nothing here calls MPI. */
#ifndef GPMPI_DATATYPE_TYPEMAP_H
#define GPMPI_DATATYPE_TYPEMAP_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#include "cuda/shape.h"
#include "util/status.h"

/* Sizes and offsets stay below this, so that a sum or difference of two cannot overflow. */
#define GPMPI_TYPEMAP_SPAN (INT64_C(1) << 61)

/* A reference-counted table of at least two runs, the first at offset 0. It never changes once a
 * type map points to it, so types that only repeat the same leaf share one table. */
typedef struct gpmpi_runs {
    atomic_uint references;
    gpmpi_run run[];
} gpmpi_runs;

/* MPI's type map without the basic types: a shape, and where it lies relative to the buffer's
 * address. A zeroed one is empty. After an operation on it fails, it may only be cleared. */
typedef struct gpmpi_typemap {
    uint64_t size;
    int64_t origin;    /* the offset of the first packed byte */
    int64_t low, high; /* the true lower and upper bounds */
    gpmpi_shape shape;
    gpmpi_runs *runs; /* one reference, or NULL */
} gpmpi_typemap;

/* A table of runs that is being built. Its offsets count from `origin`, and its last run ends at
 * offset `end`. */
typedef struct gpmpi_run_list {
    gpmpi_runs *runs;
    uint32_t count, capacity;
    uint64_t size;
    int64_t origin, end;
} gpmpi_run_list;

/* Type maps that are being joined, in packed order. While the latest ones have equal shapes and
 * even spacing, they are stored as `count` repeats of `pattern`. All earlier ones have been written
 * out as runs in `list`. A zeroed sequence is empty. */
typedef struct gpmpi_sequence {
    gpmpi_typemap pattern;
    uint64_t count;
    int64_t stride, last_origin;
    uint64_t size;
    int64_t low, high; /* the true lower and upper bounds */
    gpmpi_run_list list;
} gpmpi_sequence;

/* Repeats a nonempty shape `count` times, `stride` bytes apart. This extends the leaf or the
 * outermost dimension if it can, and otherwise adds a dimension. Returns false, with nothing
 * changed, if that would need more than `max_dims`. */
bool gpmpi_shape_repeat(gpmpi_shape *shape, uint64_t count, int64_t stride, unsigned max_dims);

/* Returns `size` contiguous bytes at offset 0. */
gpmpi_typemap gpmpi_typemap_bytes(uint64_t size);

/* A copy takes a reference to the table of runs. Clearing drops it, and leaves the map empty. */
gpmpi_typemap gpmpi_typemap_copy(const gpmpi_typemap *map);
void gpmpi_typemap_clear(gpmpi_typemap *map);
void gpmpi_runs_release(gpmpi_runs *runs);

/* The functions below fail with GPMPI_ERR_LIMIT or GPMPI_ERR_MEMORY. They add their work to
 * `steps`, which GPMPI_LAYOUT_MAX_STEPS limits for each datatype. */

/* Moves `map` by index * stride bytes. */
gpmpi_status gpmpi_typemap_shift(gpmpi_typemap *map, int64_t index, int64_t stride);

/* Replaces `map` with `count` copies of it, `stride` bytes apart. */
gpmpi_status gpmpi_typemap_repeat(gpmpi_typemap *map, int64_t count, int64_t stride,
                                  uint64_t *steps);

/* Appends `piece`, moved by index * stride bytes. */
gpmpi_status gpmpi_sequence_add(gpmpi_sequence *sequence, const gpmpi_typemap *piece, int64_t index,
                                int64_t stride, uint64_t *steps);

/* Frees a sequence. `status` is the outcome of building it. If that is GPMPI_OK, the joined type
 * map replaces `map`. Otherwise the function just returns `status`. */
gpmpi_status gpmpi_sequence_end(gpmpi_sequence *sequence, gpmpi_status status, gpmpi_typemap *map,
                                uint64_t *steps);

/* Appends the runs of `count` repeats of `map`. The caller has checked that all lie within
 * GPMPI_TYPEMAP_SPAN of zero. */
gpmpi_status gpmpi_run_list_add(gpmpi_run_list *list, const gpmpi_typemap *map, uint64_t count,
                                int64_t stride, uint64_t *steps);

/* Makes the list's first `count` runs the leaf of `map`, whose dimensions stay as they are, and
 * empties the list. */
void gpmpi_run_list_end(gpmpi_run_list *list, uint32_t count, gpmpi_typemap *map);

#endif
