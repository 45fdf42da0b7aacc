/* Seeded random nests of every constructor. */
#include "test_layout.h"

#include <stdlib.h>
#include <string.h>

enum {
    SEEDS = 20,
    TYPES_PER_SEED = 150,
    MOST_EXCUSED_PER_SEED = 5,
    MAX_BLOCKS = 6,
    MAX_AXES = 3,
    MAX_SPAN = 1 << 16
};

/* Open MPI 5.0's MPI_Pack ignores the extent of a resized MPI_C_DOUBLE_COMPLEX in a contiguous
 * type. */
#if OMPI_MAJOR_VERSION >= 5
#define WIDE_BASIC MPI_INT64_T
#else
#define WIDE_BASIC MPI_C_DOUBLE_COMPLEX
#endif

static const MPI_Datatype basics[] = {MPI_CHAR,      MPI_SHORT,      MPI_INT,
                                      MPI_FLOAT,     MPI_DOUBLE,     WIDE_BASIC,
                                      MPI_SHORT_INT, MPI_DOUBLE_INT, MPI_FLOAT_INT};
enum {
    BASICS = sizeof basics / sizeof basics[0]
};

static MPI_Datatype random_type(int depth);

static void discard(MPI_Datatype type)
{
    if (!gpmpi_layout_predefined(type))
        MPI_Type_free(&type);
}

static int random_count(void)
{
    return random_in(0, 19) == 0 ? 0 : random_in(1, 4);
}

/* Blocks that are scattered, adjacent or evenly spaced, in units of `unit` bytes. */
typedef struct blocks {
    int count, length[MAX_BLOCKS], index[MAX_BLOCKS];
    MPI_Aint offset[MAX_BLOCKS];
} blocks;

static blocks random_blocks(MPI_Aint unit)
{
    blocks b = {.count = random_in(1, MAX_BLOCKS)};
    int style = random_in(0, 3);
    int stride = random_in(-6, 6);
    for (int i = 0; i < b.count; i++) {
        b.length[i] = style == 0 && i > 0 ? b.length[0] : random_count();
        b.index[i] = random_in(-12, 12);
        if (style <= 1 && i > 0)
            b.index[i] = b.index[i - 1] + (style == 0 ? stride : b.length[i - 1]);
        b.offset[i] = b.index[i] * unit + (style == 2 ? random_in(0, 7) : 0);
    }
    return b;
}

static void make_struct(MPI_Datatype old, MPI_Aint extent, int depth, MPI_Datatype *type)
{
    blocks b = random_blocks(extent);
    MPI_Datatype members[MAX_BLOCKS];
    for (int i = 0; i < b.count; i++)
        members[i] = random_in(0, 1) ? old : random_type(depth / 2);
    MPI_Type_create_struct(b.count, b.length, b.offset, members, type);
    for (int i = 0; i < b.count; i++) {
        if (members[i] != old)
            discard(members[i]);
    }
}

static int random_order(void)
{
    return random_in(0, 1) ? MPI_ORDER_C : MPI_ORDER_FORTRAN;
}

static void make_subarray(MPI_Datatype old, MPI_Datatype *type)
{
    int axes = random_in(1, MAX_AXES);
    int sizes[MAX_AXES];
    int subsizes[MAX_AXES];
    int starts[MAX_AXES];
    for (int d = 0; d < axes; d++) {
        sizes[d] = random_in(1, 5);
        subsizes[d] = random_in(1, sizes[d]);
        starts[d] = random_in(0, sizes[d] - subsizes[d]);
    }
    MPI_Type_create_subarray(axes, sizes, subsizes, starts, random_order(), old, type);
}

static void make_darray(MPI_Datatype old, MPI_Datatype *type)
{
    static const int kinds[] = {MPI_DISTRIBUTE_NONE, MPI_DISTRIBUTE_BLOCK, MPI_DISTRIBUTE_CYCLIC};
    int axes = random_in(1, MAX_AXES);
    int sizes[MAX_AXES];
    int distributions[MAX_AXES];
    int lengths[MAX_AXES];
    int grid[MAX_AXES];
    int ranks = 1;
    for (int d = 0; d < axes; d++) {
        sizes[d] = random_in(1, 11);
        distributions[d] = kinds[random_in(0, 2)];
        grid[d] = distributions[d] == MPI_DISTRIBUTE_NONE ? 1 : random_in(1, 3);
        lengths[d] = random_in(1, 3);
        if (distributions[d] == MPI_DISTRIBUTE_BLOCK)
            lengths[d] += (sizes[d] - 1) / grid[d];
        if (distributions[d] == MPI_DISTRIBUTE_NONE || random_in(0, 2) == 0)
            lengths[d] = MPI_DISTRIBUTE_DFLT_DARG;
        ranks *= grid[d];
    }
    MPI_Type_create_darray(ranks, random_in(0, ranks - 1), axes, sizes, distributions, lengths,
                           grid, random_order(), old, type);
}

static MPI_Datatype wrap(MPI_Datatype old, int depth)
{
    MPI_Aint lower_bound = 0;
    MPI_Aint extent = 0;
    MPI_Type_get_extent(old, &lower_bound, &extent);
    blocks b = random_blocks(extent);
    /* Open MPI 4 takes a vector's stride of -1 byte to mean the old type's extent. */
    int stride = b.index[0] * extent == -1 ? -2 : b.index[0];
    MPI_Aint byte_stride = b.offset[0] == -1 ? -2 : b.offset[0];
    MPI_Datatype type = MPI_DATATYPE_NULL;
    switch (random_in(0, 11)) {
    case 0:
        MPI_Type_dup(old, &type);
        break;
    case 1:
        MPI_Type_contiguous(b.length[0], old, &type);
        break;
    case 2:
        MPI_Type_vector(random_count(), b.length[0], stride, old, &type);
        break;
    case 3:
        MPI_Type_create_hvector(random_count(), b.length[0], byte_stride, old, &type);
        break;
    case 4:
        MPI_Type_indexed(b.count, b.length, b.index, old, &type);
        break;
    case 5:
        MPI_Type_create_hindexed(b.count, b.length, b.offset, old, &type);
        break;
    case 6:
        MPI_Type_create_indexed_block(b.count, b.length[0], b.index, old, &type);
        break;
    case 7:
        MPI_Type_create_hindexed_block(b.count, b.length[0], b.offset, old, &type);
        break;
    case 8:
        make_struct(old, extent, depth, &type);
        break;
    case 9:
        make_subarray(old, &type);
        break;
    case 10:
        make_darray(old, &type);
        break;
    default:
        MPI_Type_create_resized(old, random_in(-16, 16), extent + random_in(-12, 20), &type);
    }
    return type;
}

/* Not empty either: MPICH's MPI_Pack divides by a nested type's size, and Open MPI refuses a darray
 * of nothing. */
static bool usable(MPI_Datatype type)
{
    MPI_Count size = 0;
    MPI_Count bound[4];
    MPI_Type_size_x(type, &size);
    MPI_Type_get_extent_x(type, &bound[0], &bound[1]);
    MPI_Type_get_true_extent_x(type, &bound[2], &bound[3]);
#ifndef OPEN_MPI
    /* MPICH 4.0 packs repeats of a negative extent differently from Open MPI, which gpmpi
     * matches. */
    if (bound[1] < 0)
        return false;
#endif
    return size > 0 && size < MAX_SPAN && llabs(bound[1]) < MAX_SPAN && llabs(bound[3]) < MAX_SPAN;
}

static MPI_Datatype random_type(int depth)
{
    if (depth == 0)
        return basics[random_in(0, BASICS - 1)];
    MPI_Datatype old = random_type(depth - 1);
    MPI_Datatype type = wrap(old, depth - 1);
    bool keep = usable(type);
    discard(keep ? old : type);
    return keep ? type : old;
}

/* Appends `count` copies of a type's signature, one letter for each basic type. */
static char *sign(MPI_Datatype type, int count, char *out)
{
    int size = 0;
    int ints = 0;
    int addresses = 0;
    int types = 0;
    int combiner = 0;
    MPI_Type_size(type, &size);
    if (size == 0 || count == 0)
        return out;
    MPI_Type_get_envelope(type, &ints, &addresses, &types, &combiner);
    char *first = out;
    if (combiner == MPI_COMBINER_NAMED) {
        static const char *const letters[BASICS] = {"c", "s", "i", "f", "d", "z", "si", "di", "fi"};
        for (int i = 0; i < BASICS; i++)
            out = basics[i] == type ? stpcpy(out, letters[i]) : out;
    } else {
        int number[4 * MAX_AXES + 2 * MAX_BLOCKS];
        MPI_Aint address[MAX_BLOCKS];
        MPI_Datatype old[MAX_BLOCKS];
        MPI_Type_get_contents(type, ints, addresses, types, number, address, old);
        for (int i = 0; i < types; i++) {
            int old_size = 0;
            MPI_Type_size(old[i], &old_size);
            out = sign(old[i], combiner == MPI_COMBINER_STRUCT ? number[1 + i] : size / old_size,
                       out);
            discard(old[i]);
        }
    }
    for (size_t length = (size_t)(out - first); --count > 0; out += length)
        memcpy(out, first, length);
    return out;
}

static void check_signature(MPI_Datatype type, gpmpi_layout *layout)
{
    static _Thread_local char original[MAX_SPAN + 1];
    static _Thread_local char packed[MAX_SPAN + 1];
    MPI_Datatype packed_type = MPI_DATATYPE_NULL;
    ck_assert_int_eq(gpmpi_layout_packed_type(layout, type, &packed_type), GPMPI_OK);
    *sign(type, 1, original) = '\0';
    *sign(packed_type, 1, packed) = '\0';
    ck_assert(strcmp(original, packed) == 0);
}

/* Intel MPI packs the wrong bytes of some cyclic darrays, and of some vectors whose blocks overlap.
 * Only the standard judges gpmpi on those. */
static bool is_excused(MPI_Datatype type, int count)
{
#ifdef I_MPI_VERSION
    return !mpi_follows_standard(type, count);
#else
    (void)type, (void)count;
    return false;
#endif
}

START_TEST(random_types_match_mpi)
{
    int excused = 0;
    for (int i = 0; i < TYPES_PER_SEED; i++) {
        seed_random((uint64_t)_i * TYPES_PER_SEED + (uint64_t)i);
        MPI_Datatype type = random_type(random_in(1, 6));
        gpmpi_layout *layout = layout_of(&type);
        const int count = random_in(1, 3);
        check_against_standard(type, count);
        if (is_excused(type, count))
            excused++;
        else
            check_against_mpi(type, count);
        check_packed_type(type);
        check_signature(type, layout);
        discard(type);
    }
    ck_assert_int_le(excused, MOST_EXCUSED_PER_SEED);
}
END_TEST

TCase *random_cases(void)
{
    TCase *cases = tcase_create("random");
    tcase_add_loop_test(cases, random_types_match_mpi, 0, SEEDS);
    return cases;
}
