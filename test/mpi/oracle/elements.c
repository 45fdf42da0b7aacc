/* The predefined types and ops, and which go together (MPI 4.1, section 6.9.2). */
#include "oracle.h"

#include <wchar.h>

/* clang-format off */
#define ONE(type, group, kind, size) {#type, type, group, {kind, size}, {NO_NUMBER, 0}, 0}
#define TWO(type, group, kind, size) {#type, type, group, {kind, size}, {kind, size}, size}
#define WITH_INT(type, kind, size) \
    {#type, type, PAIR, {kind, size}, {SIGNED, sizeof(int)}, (size) < sizeof(int) ? sizeof(int) : (size)}
/* clang-format on */

static const element candidates[] = {
    ONE(MPI_SIGNED_CHAR, C_INTEGER, SIGNED, 1),
    ONE(MPI_UNSIGNED_CHAR, C_INTEGER, UNSIGNED, 1),
    ONE(MPI_SHORT, C_INTEGER, SIGNED, sizeof(short)),
    ONE(MPI_UNSIGNED_SHORT, C_INTEGER, UNSIGNED, sizeof(short)),
    ONE(MPI_INT, C_INTEGER, SIGNED, sizeof(int)),
    ONE(MPI_UNSIGNED, C_INTEGER, UNSIGNED, sizeof(int)),
    ONE(MPI_LONG, C_INTEGER, SIGNED, sizeof(long)),
    ONE(MPI_UNSIGNED_LONG, C_INTEGER, UNSIGNED, sizeof(long)),
    ONE(MPI_LONG_LONG, C_INTEGER, SIGNED, sizeof(long long)),
    ONE(MPI_UNSIGNED_LONG_LONG, C_INTEGER, UNSIGNED, sizeof(long long)),
    ONE(MPI_INT8_T, C_INTEGER, SIGNED, 1),
    ONE(MPI_INT16_T, C_INTEGER, SIGNED, 2),
    ONE(MPI_INT32_T, C_INTEGER, SIGNED, 4),
    ONE(MPI_INT64_T, C_INTEGER, SIGNED, 8),
    ONE(MPI_UINT8_T, C_INTEGER, UNSIGNED, 1),
    ONE(MPI_UINT16_T, C_INTEGER, UNSIGNED, 2),
    ONE(MPI_UINT32_T, C_INTEGER, UNSIGNED, 4),
    ONE(MPI_UINT64_T, C_INTEGER, UNSIGNED, 8),
    ONE(MPI_AINT, OTHER_INTEGER, SIGNED, sizeof(MPI_Aint)),
    ONE(MPI_OFFSET, OTHER_INTEGER, SIGNED, sizeof(MPI_Offset)),
    ONE(MPI_COUNT, OTHER_INTEGER, SIGNED, sizeof(MPI_Count)),
    ONE(MPI_INTEGER, OTHER_INTEGER, SIGNED, 4),
    ONE(MPI_FLOAT, FLOATING, REAL, 4),
    ONE(MPI_DOUBLE, FLOATING, REAL, 8),
    ONE(MPI_LONG_DOUBLE, FLOATING, LONG_DOUBLE, sizeof(long double)),
    ONE(MPI_REAL, FLOATING, REAL, 4),
    ONE(MPI_DOUBLE_PRECISION, FLOATING, REAL, 8),
    ONE(MPI_C_BOOL, LOGICAL, UNSIGNED, 1),
    ONE(MPI_CXX_BOOL, LOGICAL, UNSIGNED, 1),
    ONE(MPI_LOGICAL, LOGICAL, UNSIGNED, 4),
    TWO(MPI_C_FLOAT_COMPLEX, COMPLEX, REAL, 4),
    TWO(MPI_C_DOUBLE_COMPLEX, COMPLEX, REAL, 8),
    TWO(MPI_C_LONG_DOUBLE_COMPLEX, COMPLEX, LONG_DOUBLE, sizeof(long double)),
    TWO(MPI_CXX_FLOAT_COMPLEX, COMPLEX, REAL, 4),
    TWO(MPI_CXX_DOUBLE_COMPLEX, COMPLEX, REAL, 8),
    TWO(MPI_CXX_LONG_DOUBLE_COMPLEX, COMPLEX, LONG_DOUBLE, sizeof(long double)),
    TWO(MPI_COMPLEX, COMPLEX, REAL, 4),
    TWO(MPI_DOUBLE_COMPLEX, COMPLEX, REAL, 8),
    ONE(MPI_BYTE, BYTE, UNSIGNED, 1),
    WITH_INT(MPI_FLOAT_INT, REAL, 4),
    WITH_INT(MPI_DOUBLE_INT, REAL, 8),
    WITH_INT(MPI_LONG_INT, SIGNED, sizeof(long)),
    WITH_INT(MPI_2INT, SIGNED, sizeof(int)),
    WITH_INT(MPI_SHORT_INT, SIGNED, sizeof(short)),
    WITH_INT(MPI_LONG_DOUBLE_INT, LONG_DOUBLE, sizeof(long double)),
    TWO(MPI_2REAL, PAIR, REAL, 4),
    TWO(MPI_2DOUBLE_PRECISION, PAIR, REAL, 8),
    TWO(MPI_2INTEGER, PAIR, SIGNED, 4),
    ONE(MPI_CHAR, TEXT, SIGNED, 1),
    ONE(MPI_CHARACTER, TEXT, SIGNED, 1),
    ONE(MPI_WCHAR, TEXT, SIGNED, sizeof(wchar_t)),
#ifdef MPI_INTEGER8
    ONE(MPI_INTEGER1, OTHER_INTEGER, SIGNED, 1),
    ONE(MPI_INTEGER2, OTHER_INTEGER, SIGNED, 2),
    ONE(MPI_INTEGER4, OTHER_INTEGER, SIGNED, 4),
    ONE(MPI_INTEGER8, OTHER_INTEGER, SIGNED, 8),
#endif
#ifdef MPI_REAL8
    ONE(MPI_REAL4, FLOATING, REAL, 4),
    ONE(MPI_REAL8, FLOATING, REAL, 8),
#endif
#ifdef MPI_COMPLEX16
    TWO(MPI_COMPLEX8, COMPLEX, REAL, 4),
    TWO(MPI_COMPLEX16, COMPLEX, REAL, 8),
#endif
#ifdef MPI_LOGICAL8
    ONE(MPI_LOGICAL1, LOGICAL, UNSIGNED, 1),
    ONE(MPI_LOGICAL2, LOGICAL, UNSIGNED, 2),
    ONE(MPI_LOGICAL4, LOGICAL, UNSIGNED, 4),
    ONE(MPI_LOGICAL8, LOGICAL, UNSIGNED, 8),
#endif
#ifdef MPIX_C_FLOAT16
    ONE(MPIX_C_FLOAT16, FLOATING, REAL, 2),
#endif
#ifdef MPIX_BFLOAT16
    ONE(MPIX_BFLOAT16, FLOATING, BFLOAT, 2),
#endif
};

enum {
    INTEGERS = C_INTEGER | OTHER_INTEGER
};

static const struct {
    const char *name;
    MPI_Op handle;
    unsigned groups;
} ops[OPS] = {
    [OP_SUM] = {"MPI_SUM", MPI_SUM, INTEGERS | FLOATING | COMPLEX},
    [OP_PROD] = {"MPI_PROD", MPI_PROD, INTEGERS | FLOATING | COMPLEX},
    [OP_MIN] = {"MPI_MIN", MPI_MIN, INTEGERS | FLOATING},
    [OP_MAX] = {"MPI_MAX", MPI_MAX, INTEGERS | FLOATING},
    [OP_LAND] = {"MPI_LAND", MPI_LAND, C_INTEGER | LOGICAL},
    [OP_LOR] = {"MPI_LOR", MPI_LOR, C_INTEGER | LOGICAL},
    [OP_LXOR] = {"MPI_LXOR", MPI_LXOR, C_INTEGER | LOGICAL},
    [OP_BAND] = {"MPI_BAND", MPI_BAND, INTEGERS | BYTE},
    [OP_BOR] = {"MPI_BOR", MPI_BOR, INTEGERS | BYTE},
    [OP_BXOR] = {"MPI_BXOR", MPI_BXOR, INTEGERS | BYTE},
    [OP_MINLOC] = {"MPI_MINLOC", MPI_MINLOC, PAIR},
    [OP_MAXLOC] = {"MPI_MAXLOC", MPI_MAXLOC, PAIR},
    [OP_USER_ADD] = {"a commutative user op", MPI_OP_NULL, 0},
    [OP_USER_COMPOSE] = {"a non-commutative user op", MPI_OP_NULL, 0},
};

static const element *present[COUNT_OF(candidates)];
static int present_count;

size_t element_size(const element *e)
{
    return e->first.size + e->second.size;
}

int element_count(void)
{
    if (present_count)
        return present_count;
    for (const element *e = candidates; e < candidates + COUNT_OF(candidates); e++) {
        int size = 0;
        if (e->type != MPI_DATATYPE_NULL) /* as in a library built without Fortran */
            MPI_Type_size(e->type, &size);
        if (size && (size_t)size != element_size(e))
            test_abort("%s has %d bytes, and the oracle expects %zu", e->name, size,
                       element_size(e));
        if (size)
            present[present_count++] = e;
    }
    return present_count;
}

const element *element_at(int index)
{
    if (index >= element_count())
        test_abort("there is no element %d", index);
    return present[index];
}

const element *element_of(MPI_Datatype type)
{
    int index = 0;
    while (element_at(index)->type != type)
        index++;
    return element_at(index);
}

const char *op_name(op_id op)
{
    return ops[op].name;
}

MPI_Op op_handle(op_id op)
{
    return ops[op].handle;
}

bool op_takes(op_id op, const element *e)
{
    return op >= PREDEFINED_OPS ? e->type == MPI_UINT32_T : (ops[op].groups & e->group) != 0;
}

bool op_is_host_only(op_id op, const element *e)
{
    return op >= PREDEFINED_OPS || e->first.kind == LONG_DOUBLE;
}

bool op_is_kept_on_gpu(op_id op, const element *e)
{
    bool compares = op == OP_MIN || op == OP_MAX;
    return (compares && e->first.kind == UNSIGNED) || (e->group == FLOATING && e->first.size == 2);
}
