/* The layouts of MPI's predefined types. They are in a hash table that needs no lock, because it
 * does not change between gpmpi_layout_start and gpmpi_layout_finish. */
#include <limits.h>
#include <string.h>

#include "datatype/layout_private.h"

#ifdef OPEN_MPI
#include <mpi-ext.h>
#endif

/* A type's kind and size together give its gpmpi_element. The size of many types is the MPI
 * library's choice, so it is asked for at start-up. */
typedef enum kind {
    OPAQUE,
    SIGNED,
    UNSIGNED,
    REAL,
    BRAIN_FLOAT,
    COMPLEX,
    TWO_INTEGERS,
    TWO_REALS,
    FLOAT_INT,
    DOUBLE_INT,
    LONG_INT,
    SHORT_INT
} kind;

static const struct {
    kind kind;
    unsigned size;
    gpmpi_element element;
} elements[] = {
    {SIGNED, 1, GPMPI_ELEMENT_I8},
    {SIGNED, 2, GPMPI_ELEMENT_I16},
    {SIGNED, 4, GPMPI_ELEMENT_I32},
    {SIGNED, 8, GPMPI_ELEMENT_I64},
    {UNSIGNED, 1, GPMPI_ELEMENT_U8},
    {UNSIGNED, 2, GPMPI_ELEMENT_U16},
    {UNSIGNED, 4, GPMPI_ELEMENT_U32},
    {UNSIGNED, 8, GPMPI_ELEMENT_U64},
    {REAL, 2, GPMPI_ELEMENT_F16},
    {REAL, 4, GPMPI_ELEMENT_F32},
    {REAL, 8, GPMPI_ELEMENT_F64},
    {BRAIN_FLOAT, 2, GPMPI_ELEMENT_BF16},
    {COMPLEX, 8, GPMPI_ELEMENT_C32},
    {COMPLEX, 16, GPMPI_ELEMENT_C64},
    {TWO_INTEGERS, 8, GPMPI_ELEMENT_2INT},
    {TWO_REALS, 8, GPMPI_ELEMENT_2FLOAT},
    {TWO_REALS, 16, GPMPI_ELEMENT_2DOUBLE},
    {FLOAT_INT, 8, GPMPI_ELEMENT_FLOAT_INT},
    {DOUBLE_INT, 12, GPMPI_ELEMENT_DOUBLE_INT},
    {LONG_INT, 12, GPMPI_ELEMENT_LONG_INT},
    {SHORT_INT, 6, GPMPI_ELEMENT_SHORT_INT},
};

typedef struct row {
    MPI_Datatype type;
    kind kind;
    gpmpi_group group;
} row;

/* The commonest types come first, so that a lookup finds them at its first probe. A type that this
 * MPI lacks is undefined, MPI_DATATYPE_NULL or of size zero. Some names are aliases of one
 * handle. */
static const row rows[] = {
    {MPI_DOUBLE, REAL, GPMPI_GROUP_FLOAT},
    {MPI_FLOAT, REAL, GPMPI_GROUP_FLOAT},
    {MPI_LONG_DOUBLE, REAL, GPMPI_GROUP_FLOAT},
    {MPI_REAL, REAL, GPMPI_GROUP_FLOAT},
    {MPI_DOUBLE_PRECISION, REAL, GPMPI_GROUP_FLOAT},
    {MPI_INT, SIGNED, GPMPI_GROUP_C_INTEGER},
    {MPI_LONG, SIGNED, GPMPI_GROUP_C_INTEGER},
    {MPI_LONG_LONG, SIGNED, GPMPI_GROUP_C_INTEGER},
    {MPI_SHORT, SIGNED, GPMPI_GROUP_C_INTEGER},
    {MPI_SIGNED_CHAR, SIGNED, GPMPI_GROUP_C_INTEGER},
    {MPI_INT8_T, SIGNED, GPMPI_GROUP_C_INTEGER},
    {MPI_INT16_T, SIGNED, GPMPI_GROUP_C_INTEGER},
    {MPI_INT32_T, SIGNED, GPMPI_GROUP_C_INTEGER},
    {MPI_INT64_T, SIGNED, GPMPI_GROUP_C_INTEGER},
    {MPI_UNSIGNED, UNSIGNED, GPMPI_GROUP_C_INTEGER},
    {MPI_UNSIGNED_LONG, UNSIGNED, GPMPI_GROUP_C_INTEGER},
    {MPI_UNSIGNED_LONG_LONG, UNSIGNED, GPMPI_GROUP_C_INTEGER},
    {MPI_UNSIGNED_SHORT, UNSIGNED, GPMPI_GROUP_C_INTEGER},
    {MPI_UNSIGNED_CHAR, UNSIGNED, GPMPI_GROUP_C_INTEGER},
    {MPI_UINT8_T, UNSIGNED, GPMPI_GROUP_C_INTEGER},
    {MPI_UINT16_T, UNSIGNED, GPMPI_GROUP_C_INTEGER},
    {MPI_UINT32_T, UNSIGNED, GPMPI_GROUP_C_INTEGER},
    {MPI_UINT64_T, UNSIGNED, GPMPI_GROUP_C_INTEGER},
    {MPI_CHAR, CHAR_MIN < 0 ? SIGNED : UNSIGNED, GPMPI_GROUP_C_INTEGER},
    {MPI_BYTE, UNSIGNED, GPMPI_GROUP_BYTE},
    {MPI_AINT, SIGNED, GPMPI_GROUP_MULTI_LANGUAGE},
    {MPI_OFFSET, SIGNED, GPMPI_GROUP_MULTI_LANGUAGE},
    {MPI_COUNT, SIGNED, GPMPI_GROUP_MULTI_LANGUAGE},
    {MPI_INTEGER, SIGNED, GPMPI_GROUP_FORTRAN_INTEGER},
    {MPI_C_BOOL, UNSIGNED, GPMPI_GROUP_LOGICAL},
    {MPI_CXX_BOOL, UNSIGNED, GPMPI_GROUP_LOGICAL},
    {MPI_LOGICAL, SIGNED, GPMPI_GROUP_LOGICAL},
    {MPI_C_COMPLEX, COMPLEX, GPMPI_GROUP_COMPLEX},
    {MPI_C_FLOAT_COMPLEX, COMPLEX, GPMPI_GROUP_COMPLEX},
    {MPI_C_DOUBLE_COMPLEX, COMPLEX, GPMPI_GROUP_COMPLEX},
    {MPI_C_LONG_DOUBLE_COMPLEX, COMPLEX, GPMPI_GROUP_COMPLEX},
    {MPI_CXX_FLOAT_COMPLEX, COMPLEX, GPMPI_GROUP_COMPLEX},
    {MPI_CXX_DOUBLE_COMPLEX, COMPLEX, GPMPI_GROUP_COMPLEX},
    {MPI_CXX_LONG_DOUBLE_COMPLEX, COMPLEX, GPMPI_GROUP_COMPLEX},
    {MPI_COMPLEX, COMPLEX, GPMPI_GROUP_COMPLEX},
    {MPI_DOUBLE_COMPLEX, COMPLEX, GPMPI_GROUP_COMPLEX},
    {MPI_FLOAT_INT, FLOAT_INT, GPMPI_GROUP_PAIR},
    {MPI_DOUBLE_INT, DOUBLE_INT, GPMPI_GROUP_PAIR},
    {MPI_LONG_INT, LONG_INT, GPMPI_GROUP_PAIR},
    {MPI_SHORT_INT, SHORT_INT, GPMPI_GROUP_PAIR},
    {MPI_LONG_DOUBLE_INT, OPAQUE, GPMPI_GROUP_PAIR},
    {MPI_2INT, TWO_INTEGERS, GPMPI_GROUP_PAIR},
    {MPI_2INTEGER, TWO_INTEGERS, GPMPI_GROUP_PAIR},
    {MPI_2REAL, TWO_REALS, GPMPI_GROUP_PAIR},
    {MPI_2DOUBLE_PRECISION, TWO_REALS, GPMPI_GROUP_PAIR},
    {MPI_CHARACTER, UNSIGNED, GPMPI_GROUP_NONE},
    {MPI_WCHAR, OPAQUE, GPMPI_GROUP_NONE},
    {MPI_PACKED, OPAQUE, GPMPI_GROUP_NONE},
#ifdef MPI_INTEGER1
    {MPI_INTEGER1, SIGNED, GPMPI_GROUP_FORTRAN_INTEGER},
#endif
#ifdef MPI_INTEGER2
    {MPI_INTEGER2, SIGNED, GPMPI_GROUP_FORTRAN_INTEGER},
#endif
#ifdef MPI_INTEGER4
    {MPI_INTEGER4, SIGNED, GPMPI_GROUP_FORTRAN_INTEGER},
#endif
#ifdef MPI_INTEGER8
    {MPI_INTEGER8, SIGNED, GPMPI_GROUP_FORTRAN_INTEGER},
#endif
#ifdef MPI_INTEGER16
    {MPI_INTEGER16, SIGNED, GPMPI_GROUP_FORTRAN_INTEGER},
#endif
#ifdef MPI_LOGICAL1
    {MPI_LOGICAL1, SIGNED, GPMPI_GROUP_LOGICAL},
#endif
#ifdef MPI_LOGICAL2
    {MPI_LOGICAL2, SIGNED, GPMPI_GROUP_LOGICAL},
#endif
#ifdef MPI_LOGICAL4
    {MPI_LOGICAL4, SIGNED, GPMPI_GROUP_LOGICAL},
#endif
#ifdef MPI_LOGICAL8
    {MPI_LOGICAL8, SIGNED, GPMPI_GROUP_LOGICAL},
#endif
#ifdef MPI_LOGICAL16
    {MPI_LOGICAL16, SIGNED, GPMPI_GROUP_LOGICAL},
#endif
#ifdef MPI_REAL2
    {MPI_REAL2, REAL, GPMPI_GROUP_FLOAT},
#endif
#ifdef MPI_REAL4
    {MPI_REAL4, REAL, GPMPI_GROUP_FLOAT},
#endif
#ifdef MPI_REAL8
    {MPI_REAL8, REAL, GPMPI_GROUP_FLOAT},
#endif
#ifdef MPI_REAL16
    {MPI_REAL16, REAL, GPMPI_GROUP_FLOAT},
#endif
#ifdef MPIX_C_FLOAT16
    {MPIX_C_FLOAT16, REAL, GPMPI_GROUP_FLOAT},
#endif
#ifdef MPIX_SHORT_FLOAT
    {MPIX_SHORT_FLOAT, REAL, GPMPI_GROUP_FLOAT},
#endif
#ifdef MPIX_BFLOAT16
    {MPIX_BFLOAT16, BRAIN_FLOAT, GPMPI_GROUP_FLOAT},
#endif
#ifdef MPI_COMPLEX4
    {MPI_COMPLEX4, COMPLEX, GPMPI_GROUP_COMPLEX},
#endif
#ifdef MPI_COMPLEX8
    {MPI_COMPLEX8, COMPLEX, GPMPI_GROUP_COMPLEX},
#endif
#ifdef MPI_COMPLEX16
    {MPI_COMPLEX16, COMPLEX, GPMPI_GROUP_COMPLEX},
#endif
#ifdef MPI_COMPLEX32
    {MPI_COMPLEX32, COMPLEX, GPMPI_GROUP_COMPLEX},
#endif
};

enum {
    ROWS = sizeof rows / sizeof rows[0]
};
_Static_assert(2 * ROWS <= GPMPI_LAYOUT_SLOTS, "probes are short only in a sparse table");

gpmpi_layout_slot gpmpi_layout_slots[GPMPI_LAYOUT_SLOTS];
static gpmpi_layout layouts[ROWS];

MPI_Datatype gpmpi_layout_pair_value(MPI_Datatype type)
{
    static const MPI_Datatype pairs[][2] = {{MPI_FLOAT_INT, MPI_FLOAT},
                                            {MPI_DOUBLE_INT, MPI_DOUBLE},
                                            {MPI_LONG_INT, MPI_LONG},
                                            {MPI_SHORT_INT, MPI_SHORT},
                                            {MPI_LONG_DOUBLE_INT, MPI_LONG_DOUBLE}};
    for (size_t i = 0; i < sizeof pairs / sizeof pairs[0]; i++) {
        if (pairs[i][0] == type)
            return pairs[i][1];
    }
    return MPI_DATATYPE_NULL;
}

static void describe(gpmpi_layout *layout, const row *r)
{
    layout->predefined = true;
    layout->basic = r->type;
    layout->group = (uint8_t)r->group;
    for (size_t i = 0; i < sizeof elements / sizeof elements[0]; i++) {
        if (elements[i].kind == r->kind && elements[i].size == layout->size)
            layout->element = (uint8_t)elements[i].element;
    }
}

void gpmpi_layout_classify(gpmpi_layout *layout, MPI_Datatype type, int combiner)
{
    row r = {type, OPAQUE, GPMPI_GROUP_NONE};
    if (combiner == MPI_COMBINER_F90_INTEGER)
        r = (row){type, SIGNED, GPMPI_GROUP_FORTRAN_INTEGER};
    else if (combiner == MPI_COMBINER_F90_REAL)
        r = (row){type, REAL, GPMPI_GROUP_FLOAT};
    else if (combiner == MPI_COMBINER_F90_COMPLEX)
        r = (row){type, COMPLEX, GPMPI_GROUP_COMPLEX};
    describe(layout, &r);
}

/* The type map of a pair of `size` bytes: a value, then an int where a C struct would put it. */
static gpmpi_status pair_typemap(uint64_t size, gpmpi_typemap *map)
{
    const int64_t int_align = _Alignof(int);
    gpmpi_typemap value = gpmpi_typemap_bytes(size - sizeof(int));
    gpmpi_typemap index = gpmpi_typemap_bytes(sizeof(int));
    gpmpi_sequence sequence = {0};
    uint64_t steps = 0;
    gpmpi_status status = gpmpi_sequence_add(&sequence, &value, 0, 0, &steps);
    if (status == GPMPI_OK)
        status = gpmpi_sequence_add(&sequence, &index, (value.high + int_align - 1) / int_align,
                                    int_align, &steps);
    return gpmpi_sequence_end(&sequence, status, map, &steps);
}

static gpmpi_status add(const row *r, gpmpi_layout *layout)
{
    if (r->type == MPI_DATATYPE_NULL || gpmpi_layout_predefined(r->type))
        return GPMPI_OK;
    int size = 0;
    MPI_Aint lower_bound = 0;
    MPI_Aint extent = 0;
    if (PMPI_Type_size(r->type, &size) != MPI_SUCCESS ||
        PMPI_Type_get_extent(r->type, &lower_bound, &extent) != MPI_SUCCESS)
        return GPMPI_ERR_MPI;
    if (size <= 0)
        return GPMPI_OK;

    gpmpi_typemap map = gpmpi_typemap_bytes((uint64_t)size);
    if (gpmpi_layout_pair_value(r->type) != MPI_DATATYPE_NULL) {
        gpmpi_status status = pair_typemap((uint64_t)size, &map);
        if (status != GPMPI_OK)
            return status;
    }
    gpmpi_layout_init(layout, &map, extent);
    layout->permanent = true;
    describe(layout, r);
    *gpmpi_layout_slot_of(r->type) = (gpmpi_layout_slot){r->type, layout};
    return GPMPI_OK;
}

gpmpi_status gpmpi_layout_predefined_start(void)
{
    memset(layouts, 0, sizeof layouts);
    gpmpi_status status = GPMPI_OK;
    for (size_t i = 0; i < ROWS && status == GPMPI_OK; i++)
        status = add(&rows[i], &layouts[i]);
    return status;
}

/* The layouts stay marked permanent, so that a late gpmpi_layout_release is harmless. */
void gpmpi_layout_predefined_finish(void)
{
    for (size_t i = 0; i < GPMPI_LAYOUT_SLOTS; i++) {
        if (gpmpi_layout_slots[i].layout)
            gpmpi_layout_clear(gpmpi_layout_slots[i].layout);
        gpmpi_layout_slots[i].layout = NULL;
    }
}
