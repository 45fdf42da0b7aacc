/* Particular types, and the shapes that they must get. */
#include "test_layout.h"

#include <limits.h>
#include <stdlib.h>

/* Checks a type's shape and its bytes, and frees it. */
static void expect(MPI_Datatype type, uint64_t leaf, unsigned dims, unsigned runs)
{
    const gpmpi_layout *layout = layout_of(&type);
    ck_assert_uint_eq(layout->shape.leaf, leaf);
    ck_assert_uint_eq(layout->shape.dims, dims);
    ck_assert_uint_eq(layout->shape.runs, runs);
    ck_assert(!layout->predefined && layout->element == GPMPI_ELEMENT_NONE);
    check_against_mpi(type, 2);
    check_packed_type(type);
    MPI_Type_free(&type);
}

START_TEST(predefined_types_are_classified)
{
    const struct {
        MPI_Datatype type;
        gpmpi_element element;
        gpmpi_group group;
        bool dense;
    } cases[] = {
        {MPI_DOUBLE, GPMPI_ELEMENT_F64, GPMPI_GROUP_FLOAT, true},
        {MPI_LONG_DOUBLE, GPMPI_ELEMENT_NONE, GPMPI_GROUP_FLOAT, true},
        {MPI_SIGNED_CHAR, GPMPI_ELEMENT_I8, GPMPI_GROUP_C_INTEGER, true},
        {MPI_UNSIGNED_SHORT, GPMPI_ELEMENT_U16, GPMPI_GROUP_C_INTEGER, true},
        {MPI_LONG_LONG_INT, GPMPI_ELEMENT_I64, GPMPI_GROUP_C_INTEGER, true},
        {MPI_INTEGER, GPMPI_ELEMENT_I32, GPMPI_GROUP_FORTRAN_INTEGER, true},
        {MPI_C_BOOL, GPMPI_ELEMENT_U8, GPMPI_GROUP_LOGICAL, true},
        {MPI_BYTE, GPMPI_ELEMENT_U8, GPMPI_GROUP_BYTE, true},
        {MPI_COUNT, GPMPI_ELEMENT_I64, GPMPI_GROUP_MULTI_LANGUAGE, true},
        {MPI_C_FLOAT_COMPLEX, GPMPI_ELEMENT_C32, GPMPI_GROUP_COMPLEX, true},
        {MPI_DOUBLE_COMPLEX, GPMPI_ELEMENT_C64, GPMPI_GROUP_COMPLEX, true},
        {MPI_PACKED, GPMPI_ELEMENT_NONE, GPMPI_GROUP_NONE, true},
        {MPI_2INT, GPMPI_ELEMENT_2INT, GPMPI_GROUP_PAIR, true},
        {MPI_2DOUBLE_PRECISION, GPMPI_ELEMENT_2DOUBLE, GPMPI_GROUP_PAIR, true},
        {MPI_FLOAT_INT, GPMPI_ELEMENT_FLOAT_INT, GPMPI_GROUP_PAIR, true},
        {MPI_DOUBLE_INT, GPMPI_ELEMENT_DOUBLE_INT, GPMPI_GROUP_PAIR, false},
        {MPI_LONG_INT, GPMPI_ELEMENT_LONG_INT, GPMPI_GROUP_PAIR, false},
        {MPI_SHORT_INT, GPMPI_ELEMENT_SHORT_INT, GPMPI_GROUP_PAIR, false},
        {MPI_LONG_DOUBLE_INT, GPMPI_ELEMENT_NONE, GPMPI_GROUP_PAIR, false},
    };
    for (size_t i = 0; i < sizeof cases / sizeof cases[0]; i++) {
        gpmpi_layout *layout = gpmpi_layout_predefined(cases[i].type);
        ck_assert_msg(layout && layout->predefined && layout->element == cases[i].element &&
                          layout->group == cases[i].group && layout->dense == cases[i].dense,
                      "case %zu", i);
        MPI_Datatype packed_type = MPI_DATATYPE_NULL;
        ck_assert_int_eq(gpmpi_layout_packed_type(layout, cases[i].type, &packed_type), GPMPI_OK);
        ck_assert((packed_type == cases[i].type) == cases[i].dense);
        check_packed_type(cases[i].type);
        /* MPICH copies long doubles by value, which drops their padding. */
        if (cases[i].element != GPMPI_ELEMENT_NONE)
            check_against_mpi(cases[i].type, 5);
    }
    ck_assert_ptr_null(gpmpi_layout_predefined(MPI_DATATYPE_NULL));
}
END_TEST

START_TEST(f90_types_are_predefined)
{
    const gpmpi_element elements[] = {GPMPI_ELEMENT_I16, GPMPI_ELEMENT_F64, GPMPI_ELEMENT_C32};
    MPI_Datatype types[3];
    MPI_Type_create_f90_integer(4, &types[0]);
    MPI_Type_create_f90_real(12, MPI_UNDEFINED, &types[1]);
    MPI_Type_create_f90_complex(5, MPI_UNDEFINED, &types[2]);
    for (int i = 0; i < 3; i++) {
        gpmpi_layout *layout = NULL;
        ck_assert_int_eq(gpmpi_layout_get(types[i], &layout), GPMPI_OK);
        ck_assert(layout->predefined && layout->dense && layout->element == elements[i]);
        MPI_Datatype vector = MPI_DATATYPE_NULL;
        MPI_Type_vector(3, 1, 2, types[i], &vector);
        expect(vector, layout->size, 1, 0);
    }
}
END_TEST

START_TEST(vectors_have_no_table)
{
    MPI_Datatype type = MPI_DATATYPE_NULL;
    MPI_Type_vector(100000, 3, 5, MPI_FLOAT, &type);
    expect(type, 12, 1, 0);
    MPI_Type_vector(1000, 1, -2, MPI_DOUBLE, &type);
    expect(type, 8, 1, 0);
    MPI_Type_vector(1000, 4, 4, MPI_INT, &type);
    expect(type, 16000, 0, 0);
    MPI_Type_vector(0, 4, 9, MPI_INT, &type);
    expect(type, 0, 0, 0);

    MPI_Datatype vector = MPI_DATATYPE_NULL;
    MPI_Type_vector(1000, 1, 2, MPI_INT, &vector);
    MPI_Type_create_struct(1, (int[]){1}, (MPI_Aint[]){-40}, &vector, &type);
    expect(type, 4, 1, 0);
    MPI_Type_create_hvector(7, 1, 8000, vector, &type);
    expect(type, 4, 1, 0);
    MPI_Type_free(&vector);
}
END_TEST

START_TEST(arrays_have_no_table)
{
    const int sizes[] = {6, 7, 8, 9};
    const int starts[] = {1, 1, 0, 0};
    MPI_Datatype type = MPI_DATATYPE_NULL;
    MPI_Type_create_subarray(4, sizes, (int[]){2, 3, 4, 5}, starts, MPI_ORDER_C, MPI_INT, &type);
    expect(type, 20, 3, 0);
    MPI_Type_create_subarray(3, sizes, (int[]){2, 3, 4}, starts, MPI_ORDER_FORTRAN, MPI_INT, &type);
    expect(type, 8, 2, 0);
    MPI_Type_create_subarray(4, sizes, (int[]){1, 3, 8, 9}, starts, MPI_ORDER_C, MPI_INT, &type);
    expect(type, 864, 0, 0);
    MPI_Type_create_darray(4, 3, 2, (int[]){64, 64},
                           (int[]){MPI_DISTRIBUTE_CYCLIC, MPI_DISTRIBUTE_CYCLIC}, (int[]){4, 4},
                           (int[]){2, 2}, MPI_ORDER_C, MPI_DOUBLE, &type);
    expect(type, 32, 2, 0);
}
END_TEST

START_TEST(regular_lists_have_no_table)
{
    enum {
        BLOCKS = 6000
    };
    static int index[BLOCKS];
    MPI_Datatype type = MPI_DATATYPE_NULL;
    for (int i = 0; i < BLOCKS; i++)
        index[i] = 7 * i;
    MPI_Type_create_indexed_block(BLOCKS, 2, index, MPI_INT, &type);
    expect(type, 8, 1, 0);
    for (int i = 0; i < BLOCKS; i++)
        index[i] = i % 10 + i / 10 % 20 * 16 + i / 200 * 1000;
    MPI_Type_create_indexed_block(BLOCKS, 1, index, MPI_INT, &type);
    expect(type, 40, 2, 0);
    MPI_Type_create_struct(3, (int[]){1, 0, 2}, (MPI_Aint[]){0, 100, 8},
                           (MPI_Datatype[]){MPI_DOUBLE, MPI_CHAR, MPI_INT}, &type);
    expect(type, 16, 0, 0);
}
END_TEST

START_TEST(only_the_irregular_part_has_a_table)
{
    MPI_Datatype inner = MPI_DATATYPE_NULL;
    MPI_Datatype type = MPI_DATATYPE_NULL;
    MPI_Type_indexed(3, (int[]){1, 2, 1}, (int[]){4, 0, 9}, MPI_INT, &inner);
    MPI_Type_vector(500, 3, 4, inner, &type);
    expect(type, 16, 2, 3);
    MPI_Type_free(&inner);
}
END_TEST

START_TEST(excess_dims_merge_from_the_inside)
{
    const int sizes[] = {4, 4, 4, 4, 4, 4, 4};
    const int subsizes[] = {2, 2, 2, 2, 2, 3, 2};
    const int starts[] = {1, 1, 1, 1, 1, 1, 1};
    MPI_Datatype type = MPI_DATATYPE_NULL;
    MPI_Type_create_subarray(5, sizes, subsizes, starts, MPI_ORDER_C, MPI_INT, &type);
    expect(type, 8, 4, 0);
    MPI_Type_create_subarray(7, sizes, subsizes, starts, MPI_ORDER_C, MPI_INT, &type);
    expect(type, 48, 4, 6);
}
END_TEST

START_TEST(absolute_addresses)
{
    static int far = 7;
    int near[2] = {8, 9};
    MPI_Aint address[2];
    MPI_Get_address(near, &address[0]);
    MPI_Get_address(&far, &address[1]);
    MPI_Datatype type = MPI_DATATYPE_NULL;
    MPI_Type_create_hindexed(2, (int[]){2, 1}, address, MPI_INT, &type);
    const gpmpi_layout *layout = layout_of(&type);
    ck_assert_int_eq(layout->origin, address[0]);
    int packed[3];
    gpmpi_shape_pack(&layout->shape, near, 0, sizeof packed, packed);
    ck_assert(packed[0] == 8 && packed[1] == 9 && packed[2] == 7);
    MPI_Type_free(&type);
}
END_TEST

static gpmpi_status note_offset(void *context, int64_t offset, uint64_t done, uint64_t bytes)
{
    (void)done, (void)bytes;
    *(int64_t *)context = offset;
    return GPMPI_PENDING;
}

START_TEST(sizes_past_int_max)
{
    MPI_Datatype vector = MPI_DATATYPE_NULL;
    MPI_Type_vector(INT_MAX, 3, 4, MPI_SHORT, &vector);
    const gpmpi_layout *layout = layout_of(&vector);
    ck_assert_uint_eq(layout->size, UINT64_C(6) * INT_MAX);
    int64_t offset = 0;
    ck_assert_int_eq(gpmpi_shape_walk(&layout->shape, layout->size - 7, 7, note_offset, &offset),
                     GPMPI_PENDING);
    ck_assert_int_eq(offset, layout->true_ub - 9);
    check_packed_type(vector);

    MPI_Datatype parts[2] = {MPI_DATATYPE_NULL, MPI_INT};
    MPI_Datatype mixed = MPI_DATATYPE_NULL;
    MPI_Type_contiguous(1 << 30, MPI_CHAR, &parts[0]);
    MPI_Type_create_struct(2, (int[]){5, 1}, (MPI_Aint[]){8, 0}, parts, &mixed);
    ck_assert_uint_eq(layout_of(&mixed)->shape.runs, 2);
    check_packed_type(mixed);
    MPI_Type_free(&mixed);
    MPI_Type_free(&parts[0]);
    MPI_Type_free(&vector);
}
END_TEST

#if MPI_VERSION >= 4
START_TEST(large_count_constructors)
{
    const MPI_Count sizes[] = {6, 7};
    const MPI_Count small[] = {2, 3};
    const MPI_Count places[] = {4, 0};
    MPI_Datatype type = MPI_DATATYPE_NULL;
    MPI_Type_contiguous_c((MPI_Count)5 << 31, MPI_CHAR, &type);
    ck_assert(layout_of(&type)->dense && layout_of(&type)->size == UINT64_C(5) << 31);
    MPI_Type_free(&type);
    MPI_Type_create_hvector_c(5, 2, 24, MPI_INT, &type);
    expect(type, 8, 1, 0);
    MPI_Type_indexed_c(2, small, places, MPI_INT, &type);
    expect(type, 20, 0, 2);
    MPI_Type_create_struct_c(2, small, places, (MPI_Datatype[]){MPI_INT, MPI_CHAR}, &type);
    expect(type, 11, 0, 2);
    MPI_Type_create_subarray_c(2, sizes, small, places, MPI_ORDER_C, MPI_INT, &type);
    expect(type, 12, 1, 0);
    MPI_Type_create_darray_c(2, 1, 2, sizes, (int[]){MPI_DISTRIBUTE_CYCLIC, MPI_DISTRIBUTE_NONE},
                             (int[]){1, MPI_DISTRIBUTE_DFLT_DARG}, (int[]){2, 1}, MPI_ORDER_C,
                             MPI_INT, &type);
    expect(type, 28, 1, 0);
}
END_TEST
#endif

TCase *shape_cases(void)
{
    TCase *cases = tcase_create("shapes");
    tcase_add_test(cases, predefined_types_are_classified);
    tcase_add_test(cases, f90_types_are_predefined);
    tcase_add_test(cases, vectors_have_no_table);
    tcase_add_test(cases, arrays_have_no_table);
    tcase_add_test(cases, regular_lists_have_no_table);
    tcase_add_test(cases, only_the_irregular_part_has_a_table);
    tcase_add_test(cases, excess_dims_merge_from_the_inside);
    tcase_add_test(cases, absolute_addresses);
    tcase_add_test(cases, sizes_past_int_max);
#if MPI_VERSION >= 4
    tcase_add_test(cases, large_count_constructors);
#endif
    return cases;
}
