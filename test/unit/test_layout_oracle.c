/* Holds a layout against what the MPI library does with its type, or what the standard says. */
#include "test_layout.h"

#include <stdlib.h>
#include <string.h>

enum {
    GUARD = 64,
    UNTOUCHED = 0xa5,
    PARTS = 4
};

static _Thread_local uint64_t state = 1;

void seed_random(uint64_t seed)
{
    state = seed;
}

int random_in(int low, int high)
{
    state = state * UINT64_C(6364136223846793005) + UINT64_C(1442695040888963407);
    return low + (int)((state >> 33) % (uint64_t)(high - low + 1));
}

/* Memory for `count` elements and their guards; `base` is what MPI takes as the buffer. */
typedef struct area {
    unsigned char *memory, *base;
    size_t size;
} area;

static area new_area(const gpmpi_layout *layout, int count)
{
    int64_t reach = (count - 1) * layout->extent;
    int64_t low = layout->true_lb + (reach < 0 ? reach : 0) - GUARD;
    int64_t high = layout->true_ub + (reach > 0 ? reach : 0) + GUARD;
    area a = {.size = (size_t)(high - low)};
    a.memory = malloc(a.size);
    memset(a.memory, UNTOUCHED, a.size);
    a.base = a.memory - low;
    return a;
}

static area new_random_area(const gpmpi_layout *layout, int count)
{
    const area a = new_area(layout, count);
    for (size_t i = 0; i < a.size; i++)
        a.memory[i] = (unsigned char)random_in(0, 255);
    return a;
}

/* Copies between `count` elements at `base` and their `size` packed bytes. */
typedef void converter(MPI_Datatype type, int count, unsigned char *base, unsigned char *packed,
                       int size, bool packs);

static void convert_by_mpi(MPI_Datatype type, int count, unsigned char *base, unsigned char *packed,
                           int size, bool packs)
{
    int position = 0;
    ck_assert_int_eq(packs ? MPI_Pack(base, count, type, packed, size, &position, self)
                           : MPI_Unpack(packed, size, &position, base, count, type, self),
                     MPI_SUCCESS);
    ck_assert_int_eq(position, size);
}

static void convert_by_standard(MPI_Datatype type, int count, unsigned char *base,
                                unsigned char *packed, int size, bool packs)
{
    const byte_list list = bytes_of_type(type);
    ck_assert_uint_eq((size_t)count * list.count, (size_t)size);
    for (size_t i = 0; i < (size_t)size; i++) {
        unsigned char *place =
            base + (MPI_Aint)(i / list.count) * list.extent + list.at[i % list.count];
        if (packs)
            packed[i] = *place;
        else
            *place = packed[i];
    }
    free(list.at);
}

static void check_invariants(const gpmpi_shape *shape, uint64_t size)
{
    /* NOLINTNEXTLINE(performance-no-int-to-ptr) */
    const gpmpi_run *run = (const gpmpi_run *)(uintptr_t)shape->table;
    uint64_t bits = shape->leaf | 16;
    uint64_t leaves = 1;
    bool minimal = shape->runs != 1;
    for (unsigned d = 0; d < shape->dims; d++) {
        bits |= (uint64_t)shape->dim[d].stride;
        leaves *= shape->dim[d].count;
        minimal &= shape->dim[d].count > 1;
    }
    for (uint32_t r = 0; r < shape->runs; r++) {
        bits |= run[r].packed | (uint64_t)run[r].offset;
        if (r > 0)
            minimal &=
                run[r].packed > run[r - 1].packed &&
                run[r].offset - run[r - 1].offset != (int64_t)(run[r].packed - run[r - 1].packed);
    }
    ck_assert(minimal);
    ck_assert_uint_eq(shape->align, bits & -bits);
    ck_assert_uint_eq(leaves * shape->leaf, size);
}

typedef struct walker {
    const unsigned char *start, *expected;
    uint64_t done;
    int64_t low, high;
} walker;

static gpmpi_status compare_piece(void *context, int64_t offset, uint64_t done, uint64_t bytes)
{
    walker *w = context;
    if (done != w->done || memcmp(w->start + offset, w->expected + done, bytes) != 0)
        return GPMPI_ERR_BUFFER;
    if (done == 0 || offset < w->low)
        w->low = offset;
    if (done == 0 || offset + (int64_t)bytes > w->high)
        w->high = offset + (int64_t)bytes;
    w->done += bytes;
    return GPMPI_OK;
}

static walker check_pack(const gpmpi_shape *shape, const unsigned char *start,
                         const unsigned char *expected, uint64_t from, uint64_t bytes)
{
    unsigned char *packed = malloc(bytes + 2);
    memset(packed, UNTOUCHED, bytes + 2);
    gpmpi_shape_pack(shape, start, from, bytes, packed + 1);
    bool same = memcmp(packed + 1, expected + from, bytes) == 0;
    bool guarded = packed[0] == UNTOUCHED && packed[bytes + 1] == UNTOUCHED;
    free(packed);
    ck_assert(same && guarded);

    walker w = {.start = start, .expected = expected + from};
    ck_assert_int_eq(gpmpi_shape_walk(shape, from, bytes, compare_piece, &w), GPMPI_OK);
    ck_assert_uint_eq(w.done, bytes);
    return w;
}

/* A type may name a byte twice; it then gets the same value twice, as `packed` came from it. */
static void check_unpack(MPI_Datatype type, int count, const gpmpi_layout *layout,
                         const gpmpi_shape *shape, unsigned char *packed, converter *convert)
{
    int size = count * (int)layout->size;
    area expected = new_area(layout, count);
    area got = new_area(layout, count);
    convert(type, count, expected.base, packed, size, false);
    for (int from = 0, bytes = 0; from < size; from += bytes) {
        bytes = random_in(0, size - from);
        gpmpi_shape_unpack(shape, got.base + layout->origin, (uint64_t)from, (uint64_t)bytes,
                           packed + from);
    }
    bool same = memcmp(got.memory, expected.memory, got.size) == 0;
    free(got.memory);
    free(expected.memory);
    ck_assert(same);
}

static void check_against(MPI_Datatype type, int count, converter *convert)
{
    gpmpi_layout *layout = NULL;
    ck_assert_int_eq(gpmpi_layout_get(type, &layout), GPMPI_OK);
    ck_assert_uint_lt(layout->shape.dims, GPMPI_DIMS);
    const int size = count * (int)layout->size;
    gpmpi_shape shape;
    gpmpi_layout_shape(layout, (uint64_t)count, &shape);
    check_invariants(&shape, (uint64_t)size);

    area source = new_random_area(layout, count);
    unsigned char *expected = calloc((size_t)size + 1, 1);
    convert(type, count, source.base, expected, size, true);

    const unsigned char *start = source.base + layout->origin;
    walker one = check_pack(&layout->shape, start, expected, 0, layout->size);
    ck_assert_int_eq(layout->origin + one.low, layout->true_lb);
    ck_assert_int_eq(layout->origin + one.high, layout->true_ub);
    check_pack(&shape, start, expected, 0, (uint64_t)size);
    for (int part = 0; part < PARTS; part++) {
        int from = random_in(0, size);
        check_pack(&shape, start, expected, (uint64_t)from, (uint64_t)random_in(0, size - from));
    }
    if (size > 8 && source.size - GUARD - GUARD == (size_t)size &&
        memcmp(source.memory + GUARD, expected, (size_t)size) == 0)
        ck_assert(shape.dims == 0 && shape.runs == 0);
    check_unpack(type, count, layout, &shape, expected, convert);
    free(expected);
    free(source.memory);
}

void check_against_mpi(MPI_Datatype type, int count)
{
    check_against(type, count, convert_by_mpi);
}

void check_against_standard(MPI_Datatype type, int count)
{
    check_against(type, count, convert_by_standard);
}

/* The layout only gives the size of the memory. */
bool mpi_follows_standard(MPI_Datatype type, int count)
{
    converter *const ways[2] = {convert_by_standard, convert_by_mpi};
    const gpmpi_layout *layout = layout_of(&type);
    const int size = count * (int)layout->size;
    const area source = new_random_area(layout, count);
    unsigned char *packed[2];
    area unpacked[2];
    for (int i = 0; i < 2; i++) {
        packed[i] = calloc((size_t)size + 1, 1);
        unpacked[i] = new_area(layout, count);
        ways[i](type, count, source.base, packed[i], size, true);
    }
    bool same = memcmp(packed[0], packed[1], (size_t)size) == 0;
    /* A library that packs the wrong bytes might unpack outside the memory. */
    for (int i = 0; i < 2 && same; i++)
        ways[i](type, count, unpacked[i].base, packed[i], size, false);
    same &= memcmp(unpacked[0].memory, unpacked[1].memory, source.size) == 0;
    for (int i = 0; i < 2; i++) {
        free(packed[i]);
        free(unpacked[i].memory);
    }
    free(source.memory);
    return same;
}

void check_packed_type(MPI_Datatype type)
{
    gpmpi_layout *layout = NULL;
    gpmpi_layout *packed = NULL;
    MPI_Datatype packed_type = MPI_DATATYPE_NULL;
    MPI_Datatype again = MPI_DATATYPE_NULL;
    ck_assert_int_eq(gpmpi_layout_get(type, &layout), GPMPI_OK);
    ck_assert_int_eq(gpmpi_layout_packed_type(layout, type, &packed_type), GPMPI_OK);
    ck_assert_int_eq(gpmpi_layout_packed_type(layout, type, &again), GPMPI_OK);
    ck_assert(packed_type == again);

    MPI_Count lower_bound = -1;
    MPI_Count extent = -1;
    MPI_Type_get_extent_x(packed_type, &lower_bound, &extent);
    ck_assert(lower_bound == 0 && (uint64_t)extent == layout->size);
    ck_assert_int_eq(gpmpi_layout_get(packed_type, &packed), GPMPI_OK);
    ck_assert(packed->dense && packed->true_lb == 0 && packed->size == layout->size);
}
