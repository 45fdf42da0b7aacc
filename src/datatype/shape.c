/* Walks over, packs and unpacks host memory that a shape (cuda/shape.h) describes. */
#include <string.h>

#include "datatype/layout.h"

/* The copy loops are written once, and inlined for each direction and each common block size. */
#define SPECIALISED static inline __attribute__((always_inline))

/* The position of one leaf: its index in each dimension. */
typedef struct cursor {
    uint64_t index[GPMPI_DIMS];
    int64_t offset; /* of the current leaf */
} cursor;

static uint64_t smaller(uint64_t a, uint64_t b)
{
    return a < b ? a : b;
}

static cursor seek_leaf(const gpmpi_shape *shape, uint64_t number)
{
    cursor at = {0};
    for (unsigned d = 0; d < shape->dims && number > 0; d++) {
        at.index[d] = number % shape->dim[d].count;
        at.offset += (int64_t)at.index[d] * shape->dim[d].stride;
        number /= shape->dim[d].count;
    }
    return at;
}

/* Advances the cursor by `leaves`, which must reach no further than the end of the innermost
 * dimension. */
SPECIALISED void skip_leaves(const gpmpi_shape *shape, cursor *at, uint64_t leaves)
{
    for (unsigned d = 0; d < shape->dims; d++, leaves = 1) {
        const gpmpi_dim *dim = &shape->dim[d];
        if (at->index[d] + leaves < dim->count) {
            at->index[d] += leaves;
            at->offset += (int64_t)leaves * dim->stride;
            return;
        }
        at->offset -= (int64_t)at->index[d] * dim->stride;
        at->index[d] = 0;
    }
}

static const gpmpi_run *table_of(const gpmpi_shape *shape)
{
    static const gpmpi_run whole_leaf = {0, 0};
    /* NOLINTNEXTLINE(performance-no-int-to-ptr): kernels share the field, as a device address */
    return shape->runs ? (const gpmpi_run *)(uintptr_t)shape->table : &whole_leaf;
}

/* The run that holds packed byte `at` of a leaf. */
static uint32_t seek_run(const gpmpi_shape *shape, uint64_t at)
{
    const gpmpi_run *run = table_of(shape);
    uint32_t low = 0;
    uint32_t high = at > 0 ? shape->runs : 0;
    while (high - low > 1) {
        uint32_t middle = low + (high - low) / 2;
        if (run[middle].packed <= at)
            low = middle;
        else
            high = middle;
    }
    return low;
}

SPECIALISED gpmpi_status walk(const gpmpi_shape *shape, uint64_t from, uint64_t bytes,
                              gpmpi_visit *visit, void *context)
{
    if (bytes == 0)
        return GPMPI_OK;
    /* Local copies, which the compiler need not reload after each visit. */
    const gpmpi_run *run = table_of(shape);
    const uint32_t runs = shape->runs;
    const uint64_t leaf = shape->leaf;

    cursor at = seek_leaf(shape, from / leaf);
    uint64_t within = from % leaf;
    uint32_t r = seek_run(shape, within);
    for (uint64_t done = 0; done < bytes;) {
        uint64_t end = r + 1 < runs ? run[r + 1].packed : leaf;
        uint64_t length = smaller(end - within, bytes - done);
        int64_t offset = at.offset + run[r].offset + (int64_t)(within - run[r].packed);
        gpmpi_status status = visit(context, offset, done, length);
        if (status != GPMPI_OK)
            return status;
        done += length;
        within = end;
        if (++r >= runs) {
            r = 0;
            within = 0;
            skip_leaves(shape, &at, 1);
        }
    }
    return GPMPI_OK;
}

gpmpi_status gpmpi_shape_walk(const gpmpi_shape *shape, uint64_t from, uint64_t bytes,
                              gpmpi_visit *visit, void *context)
{
    return walk(shape, from, bytes, visit, context);
}

/* Copies `width` to twice `width` bytes as two pieces that may overlap. */
SPECIALISED void copy_ends(char *to, const char *from, uint64_t bytes, uint64_t width)
{
    memcpy(to, from, width);
    memcpy(to + bytes - width, from + bytes - width, width);
}

/* A call to memcpy costs several times as much as a short copy. */
SPECIALISED void copy_block(char *to, const char *from, uint64_t bytes)
{
    if (bytes > 64)
        memcpy(to, from, bytes);
    else if (bytes > 32)
        copy_ends(to, from, bytes, 32);
    else if (bytes >= 16)
        copy_ends(to, from, bytes, 16);
    else if (bytes >= 8)
        copy_ends(to, from, bytes, 8);
    else if (bytes >= 4)
        copy_ends(to, from, bytes, 4);
    else if (bytes >= 2)
        copy_ends(to, from, bytes, 2);
    else
        *to = *from;
}

/* The two sides of a copy. With `packing`, data goes from `start` to `packed`; otherwise the other
 * way. */
typedef struct transfer {
    uintptr_t start; /* an integer, since offsets from MPI_BOTTOM are offsets from NULL */
    char *packed;
    bool packing;
} transfer;

static inline gpmpi_status move_block(void *context, int64_t offset, uint64_t done, uint64_t bytes)
{
    const transfer *job = context;
    /* NOLINTNEXTLINE(performance-no-int-to-ptr) */
    char *spread = (char *)(job->start + (uintptr_t)offset);
    if (job->packing)
        copy_block(job->packed + done, spread, bytes);
    else
        copy_block(spread, job->packed + done, bytes);
    return GPMPI_OK;
}

/* Moves whole leaves of `leaf` contiguous bytes, a row of the innermost axis at a time. */
SPECIALISED void move_rows(const gpmpi_shape *shape, transfer job, uint64_t first, uint64_t leaves,
                           uint64_t leaf)
{
    const gpmpi_dim inner = shape->dim[0];
    cursor at = seek_leaf(shape, first);
    while (leaves > 0) {
        uint64_t row = smaller(leaves, inner.count - at.index[0]);
        int64_t offset = at.offset;
#pragma GCC unroll 4
        for (uint64_t i = 0; i < row; i++, offset += inner.stride)
            move_block(&job, offset, i * leaf, leaf);
        job.packed += row * leaf;
        leaves -= row;
        skip_leaves(shape, &at, row);
    }
}

SPECIALISED void move_leaves(const gpmpi_shape *shape, transfer job, uint64_t first,
                             uint64_t leaves)
{
    if (shape->leaf == 1)
        move_rows(shape, job, first, leaves, 1);
    else if (shape->leaf == 2)
        move_rows(shape, job, first, leaves, 2);
    else if (shape->leaf == 4)
        move_rows(shape, job, first, leaves, 4);
    else if (shape->leaf == 8)
        move_rows(shape, job, first, leaves, 8);
    else if (shape->leaf == 16)
        move_rows(shape, job, first, leaves, 16);
    else
        move_rows(shape, job, first, leaves, shape->leaf);
}

SPECIALISED void move(const gpmpi_shape *shape, transfer job, uint64_t from, uint64_t bytes)
{
    const uint64_t leaf = shape->leaf;
    if (shape->runs == 0 && shape->dims > 0 && bytes >= 2 * leaf) {
        uint64_t head = (leaf - from % leaf) % leaf;
        uint64_t leaves = (bytes - head) / leaf;
        walk(shape, from, head, move_block, &job);
        job.packed += head;
        move_leaves(shape, job, (from + head) / leaf, leaves);
        job.packed += leaves * leaf;
        from += head + leaves * leaf;
        bytes -= head + leaves * leaf;
    }
    walk(shape, from, bytes, move_block, &job);
}

void gpmpi_shape_pack(const gpmpi_shape *shape, const void *start, uint64_t from, uint64_t bytes,
                      void *packed)
{
    move(shape, (transfer){(uintptr_t)start, packed, true}, from, bytes);
}

void gpmpi_shape_unpack(const gpmpi_shape *shape, void *start, uint64_t from, uint64_t bytes,
                        const void *packed)
{
    move(shape, (transfer){(uintptr_t)start, (char *)packed, false}, from, bytes);
}
