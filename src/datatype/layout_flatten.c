/* Flattens a datatype: turns each MPI type constructor into operations on type maps
 * (datatype/typemap.h).
 *
 * The layouts of nested types come from the cache. MPICH returns a nested type's original handle,
 * so a type that is used many times is flattened once. Open MPI returns a new copy each time, and
 * there the limit on steps bounds the work. */
#include <stdlib.h>

#include "datatype/layout_private.h"
#include "util/log.h"

/* The state of flattening one constructor. `map` is the result so far. */
typedef struct job {
    gpmpi_contents contents;
    gpmpi_effort *effort;
    gpmpi_typemap map;
    int64_t old_extent; /* of the latest nested type */
    MPI_Datatype basic;
    uint16_t depth;
} job;

/* Replaces `map` with the type map of nested type number `index`, and updates the job's `basic`,
 * `depth` and `old_extent`. */
static gpmpi_status load_nested(job *j, size_t index, gpmpi_typemap *map)
{
    gpmpi_layout *old = NULL;
    j->effort->depth++;
    gpmpi_status status = gpmpi_layout_get_nested(j->contents.type[index], j->effort, &old);
    j->effort->depth--;
    if (status != GPMPI_OK)
        return status;

    if (old->size > 0) {
        j->basic = j->depth == 0 || j->basic == old->basic ? old->basic : MPI_DATATYPE_NULL;
        if (j->depth <= old->depth)
            j->depth = (uint16_t)(old->depth + 1);
    }
    j->old_extent = old->extent;
    gpmpi_typemap_clear(map);
    *map = gpmpi_layout_typemap(old);
    return j->depth > GPMPI_LAYOUT_MAX_DEPTH ? GPMPI_ERR_LIMIT : GPMPI_OK;
}

static gpmpi_status repeat(job *j, gpmpi_typemap *map, int64_t count, int64_t stride)
{
    return gpmpi_typemap_repeat(map, count, stride, &j->effort->steps);
}

/* Repeats the job's type map as a vector does: `count` blocks of `length` elements. Elements are
 * `step` bytes apart, and blocks `stride` * `unit` bytes. */
static gpmpi_status repeat_blocks(job *j, int64_t count, int64_t length, int64_t step,
                                  int64_t stride, int64_t unit)
{
    if (count > 1 && __builtin_mul_overflow(stride, unit, &stride))
        return GPMPI_ERR_LIMIT;
    gpmpi_status status = repeat(j, &j->map, length, step);
    return status == GPMPI_OK ? repeat(j, &j->map, count, stride) : status;
}

/* Handles the four indexed constructors and struct. Displacements are in units of `unit` bytes.
 * With `one_length`, all blocks have the same length. */
static gpmpi_status list_blocks(job *j, bool one_length, int64_t unit)
{
    const gpmpi_contents *c = &j->contents;
    const bool is_struct = c->combiner == MPI_COMBINER_STRUCT;
    const size_t count = (size_t)c->arg[0];
    const int64_t *lengths = c->arg + 1;
    const int64_t *displacements = lengths + (one_length ? 1 : count);

    gpmpi_sequence sequence = {0};
    gpmpi_typemap block = {0};
    int64_t block_length = 0;
    gpmpi_status status = GPMPI_OK;
    for (size_t i = 0; i < count && status == GPMPI_OK; i++) {
        int64_t length = lengths[one_length ? 0 : i];
        if (length == 0)
            continue;
        if (is_struct) {
            status = load_nested(j, i, &block);
        } else if (length != block_length) {
            gpmpi_typemap_clear(&block);
            block = gpmpi_typemap_copy(&j->map);
        }
        if (status == GPMPI_OK && (is_struct || length != block_length))
            status = repeat(j, &block, length, j->old_extent);
        block_length = length;
        if (status == GPMPI_OK)
            status =
                gpmpi_sequence_add(&sequence, &block, displacements[i], unit, &j->effort->steps);
    }
    gpmpi_typemap_clear(&block);
    return gpmpi_sequence_end(&sequence, status, &j->map, &j->effort->steps);
}

/* The indices that a subarray or darray selects along one axis, which has `size` indices in all.
 * They come in blocks of `length`, which start `period` apart from `first` on. They stop before
 * `end`, which may cut the last block short. */
typedef struct axis {
    int64_t size, first, end, length, period;
} axis;

static gpmpi_status take_axis(job *j, const axis *a, int64_t stride)
{
    int64_t room = a->end - a->first;
    int64_t whole = room >= a->length ? (room - a->length) / a->period + 1 : 0;
    int64_t rest = room - whole * a->period;
    uint64_t *steps = &j->effort->steps;

    gpmpi_sequence sequence = {0};
    gpmpi_typemap tail = gpmpi_typemap_copy(&j->map);
    gpmpi_status status = repeat(j, &tail, rest, stride);
    if (status == GPMPI_OK)
        status = repeat_blocks(j, whole, whole ? a->length : 0, stride, a->period, stride);
    if (status == GPMPI_OK)
        status = gpmpi_sequence_add(&sequence, &j->map, a->first, stride, steps);
    if (status == GPMPI_OK)
        status = gpmpi_sequence_add(&sequence, &tail, a->end - rest, stride, steps);
    gpmpi_typemap_clear(&tail);
    return gpmpi_sequence_end(&sequence, status, &j->map, steps);
}

/* The arguments are ndims, sizes, subsizes, starts and order. */
static axis subarray_axis(const int64_t *arg, int64_t d)
{
    int64_t dims = arg[0];
    int64_t length = arg[1 + dims + d];
    int64_t first = arg[1 + 2 * dims + d];
    return (axis){arg[1 + d], first, first + length, length, length};
}

/* The arguments are size, rank, ndims, gsizes, distribs, dargs, psizes and order. */
static axis darray_axis(const int64_t *arg, int64_t d)
{
    int64_t dims = arg[2];
    int64_t size = arg[3 + d];
    int64_t distribution = arg[3 + dims + d];
    int64_t length = arg[3 + 2 * dims + d];
    const int64_t *processes = arg + 3 + 3 * dims;
    if (distribution == MPI_DISTRIBUTE_NONE)
        return (axis){size, 0, size, size, size};

    /* The process grid is in row-major order, whatever the array's. */
    int64_t rank = arg[1];
    for (int64_t inner = dims - 1; inner > d; inner--)
        rank /= processes[inner];
    if (length == MPI_DISTRIBUTE_DFLT_DARG)
        length = distribution == MPI_DISTRIBUTE_BLOCK ? (size - 1) / processes[d] + 1 : 1;
    return (axis){size, rank % processes[d] * length, size, length, processes[d] * length};
}

static gpmpi_status take_array(job *j, int64_t dims, int64_t order,
                               axis (*axis_of)(const int64_t *, int64_t))
{
    int64_t stride = j->old_extent;
    gpmpi_status status = GPMPI_OK;
    for (int64_t i = 0; i < dims && status == GPMPI_OK; i++) {
        axis a = axis_of(j->contents.arg, order == MPI_ORDER_C ? dims - 1 - i : i);
        status = take_axis(j, &a, stride);
        if (__builtin_mul_overflow(stride, a.size, &stride))
            status = GPMPI_ERR_LIMIT;
    }
    return status;
}

static gpmpi_status apply_constructor(job *j)
{
    const int64_t *arg = j->contents.arg;
    if (j->contents.combiner == MPI_COMBINER_STRUCT)
        return list_blocks(j, false, 1);
    gpmpi_status status = load_nested(j, 0, &j->map);
    if (status != GPMPI_OK)
        return status;

    switch (j->contents.combiner) {
    case MPI_COMBINER_DUP:
    case MPI_COMBINER_RESIZED:
        return GPMPI_OK;
    case MPI_COMBINER_CONTIGUOUS:
        return repeat(j, &j->map, arg[0], j->old_extent);
    case MPI_COMBINER_VECTOR:
        return repeat_blocks(j, arg[0], arg[1], j->old_extent, arg[2], j->old_extent);
    case MPI_COMBINER_HVECTOR:
        return repeat_blocks(j, arg[0], arg[1], j->old_extent, arg[2], 1);
    case MPI_COMBINER_INDEXED:
        return list_blocks(j, false, j->old_extent);
    case MPI_COMBINER_HINDEXED:
        return list_blocks(j, false, 1);
    case MPI_COMBINER_INDEXED_BLOCK:
        return list_blocks(j, true, j->old_extent);
    case MPI_COMBINER_HINDEXED_BLOCK:
        return list_blocks(j, true, 1);
    case MPI_COMBINER_SUBARRAY:
        return take_array(j, arg[0], arg[1 + 3 * arg[0]], subarray_axis);
    case MPI_COMBINER_DARRAY:
        return take_array(j, arg[2], arg[3 + 4 * arg[2]], darray_axis);
    default:
        GPMPI_ERROR("a datatype has combiner %d, which gpmpi does not know", j->contents.combiner);
        return GPMPI_ERR_MPI;
    }
}

static gpmpi_status flatten_derived(job *j, MPI_Count size)
{
    j->effort->steps += GPMPI_LAYOUT_TYPE_STEPS;
    if (j->effort->depth >= GPMPI_LAYOUT_MAX_DEPTH || j->effort->steps > GPMPI_LAYOUT_MAX_STEPS)
        return GPMPI_ERR_LIMIT;
    gpmpi_status status = apply_constructor(j);
    if (status == GPMPI_OK && j->map.size != (uint64_t)size) {
        GPMPI_ERROR("the MPI library gives a datatype %lld bytes, but its description has %llu",
                    (long long)size, (unsigned long long)j->map.size);
        return GPMPI_ERR_MPI;
    }
    return status;
}

/* The extent comes from the MPI library, because each library chooses how to pad a struct. The true
 * bounds are computed here, because libraries let empty blocks widen theirs. */
gpmpi_status gpmpi_layout_flatten(MPI_Datatype type, gpmpi_effort *effort, gpmpi_layout **layout)
{
    MPI_Count size = 0;
    MPI_Count lower_bound = 0;
    MPI_Count extent = 0;
    if (PMPI_Type_size_x(type, &size) != MPI_SUCCESS ||
        PMPI_Type_get_extent_x(type, &lower_bound, &extent) != MPI_SUCCESS)
        return GPMPI_ERR_MPI;
    if (size < 0 || size >= GPMPI_TYPEMAP_SPAN)
        return GPMPI_ERR_LIMIT;

    job j = {.contents.combiner = MPI_COMBINER_CONTIGUOUS,
             .effort = effort,
             .map = gpmpi_typemap_bytes((uint64_t)size),
             .basic = MPI_DATATYPE_NULL};
    gpmpi_status status = size > 0 ? gpmpi_contents_get(type, &j.contents) : GPMPI_OK;
    const int combiner = j.contents.combiner;
    const bool predefined = gpmpi_combiner_predefined(combiner);
    if (status == GPMPI_OK && size > 0 && !predefined)
        status = flatten_derived(&j, size);
    gpmpi_contents_free(&j.contents);

    gpmpi_layout *made = status == GPMPI_OK ? calloc(1, sizeof *made) : NULL;
    if (!made) {
        gpmpi_typemap_clear(&j.map);
        return status == GPMPI_OK ? GPMPI_ERR_MEMORY : status;
    }
    gpmpi_layout_init(made, &j.map, extent);
    made->basic = j.basic;
    made->depth = j.depth;
    if (predefined)
        gpmpi_layout_classify(made, type, combiner);
    *layout = made;
    return GPMPI_OK;
}
