/* Drawn datatypes, and where their elements lie, worked out without the MPI library. */
#include "program.h"

#include <stdlib.h>
#include <string.h>

shape shape_plain(int unit, int elements)
{
    return (shape){SHAPE_PLAIN, unit, .block = 1, .blocks = 1, .count = elements};
}

shape shape_draw(rng *r, int unit, int elements)
{
    if (rng_percent(r, 55))
        return shape_plain(unit, elements);
    shape s = {.kind = (shape_kind)rng_between(r, SHAPE_CONTIGUOUS, SHAPE_INDEXED), .unit = unit};
    const int least_block = 1 + elements / 2000; /* so that a large message is quick to check */
    s.block = rng_between(r, least_block, least_block + (elements < 16 ? 1 : 15));
    const int all_blocks = (elements + s.block - 1) / s.block;
    s.blocks = rng_percent(r, 50) && all_blocks > 0 ? all_blocks : rng_between(r, 1, 5);
    s.gap = s.kind == SHAPE_CONTIGUOUS ? 0 : rng_between(r, 1, 9);
    s.count = (all_blocks + s.blocks - 1) / s.blocks;
    return s;
}

int shape_elements(const shape *s)
{
    return s->count * s->blocks * s->block;
}

size_t shape_bytes(const shape *s)
{
    return (size_t)shape_elements(s) * (size_t)s->unit;
}

bool shape_has_gaps(const shape *s)
{
    return s->gap > 0;
}

static size_t item_extent(const shape *s)
{
    return (size_t)s->blocks * (size_t)(s->block + s->gap) * (size_t)s->unit;
}

size_t shape_span(const shape *s)
{
    return (size_t)s->count * item_extent(s);
}

/* In elements, from the start of an item. */
static int displacement(const shape *s, int block)
{
    const int stride = s->block + s->gap;
    if (s->kind != SHAPE_INDEXED)
        return block * stride;
    return (s->blocks - 1 - block) * stride + (block * block + 1) % (s->gap + 1);
}

MPI_Datatype shape_type(const shape *s)
{
    MPI_Datatype base = s->unit == 1 ? MPI_BYTE : s->unit == 4 ? MPI_INT32_T : MPI_INT64_T;
    MPI_Datatype item, type;
    if (s->kind == SHAPE_PLAIN)
        return base;
    if (s->kind == SHAPE_CONTIGUOUS) {
        MPI_Type_contiguous(s->blocks * s->block, base, &item);
    } else if (s->kind == SHAPE_VECTOR) {
        MPI_Type_vector(s->blocks, s->block, s->block + s->gap, base, &item);
    } else {
        int *places = test_alloc((size_t)s->blocks * sizeof *places);
        for (int block = 0; block < s->blocks; block++)
            places[block] = displacement(s, block);
        MPI_Type_create_indexed_block(s->blocks, s->block, places, base, &item);
        free(places);
    }
    MPI_Type_create_resized(item, 0, (MPI_Aint)item_extent(s), &type);
    MPI_Type_free(&item);
    MPI_Type_commit(&type);
    return type;
}

void shape_free_type(const shape *s, MPI_Datatype type)
{
    if (s->kind != SHAPE_PLAIN)
        MPI_Type_free(&type);
}

static void copy_blocks(const shape *s, char *to, const char *from, size_t bytes, bool unpack)
{
    const size_t run = s->gap ? (size_t)s->block * (size_t)s->unit : bytes;
    int block = 0;
    for (size_t packed = 0; packed < bytes; packed += run, block++) {
        const size_t spread = (size_t)(block / s->blocks) * item_extent(s) +
                              (size_t)displacement(s, block % s->blocks) * (size_t)s->unit;
        memcpy(to + (unpack ? spread : packed), from + (unpack ? packed : spread),
               bytes - packed < run ? bytes - packed : run);
    }
}

void shape_unpack(const shape *s, void *spread, const void *packed, size_t bytes)
{
    copy_blocks(s, spread, packed, bytes, true);
}

void shape_pack(const shape *s, void *packed, const void *spread, size_t bytes)
{
    copy_blocks(s, packed, spread, bytes, false);
}
