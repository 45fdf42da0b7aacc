/* The tables that say which ops MPI allows on each type, and which kernel performs each. */
#include "datatype/op.h"

#define GROUP(name) (1U << GPMPI_GROUP_##name)
#define INTEGERS (GROUP(C_INTEGER) | GROUP(FORTRAN_INTEGER) | GROUP(MULTI_LANGUAGE))
#define ORDERED (INTEGERS | GROUP(FLOAT))
#define TRUTHS (GROUP(C_INTEGER) | GROUP(LOGICAL))
#define BITS (INTEGERS | GROUP(BYTE))

/* The groups of types that each op accepts, from MPI 4.0, section 6.9.2. */
static const unsigned allowed[GPMPI_OP_USER + 1] = {[GPMPI_OP_SUM] = ORDERED | GROUP(COMPLEX),
                                                    [GPMPI_OP_PROD] = ORDERED | GROUP(COMPLEX),
                                                    [GPMPI_OP_MIN] = ORDERED,
                                                    [GPMPI_OP_MAX] = ORDERED,
                                                    [GPMPI_OP_LAND] = TRUTHS,
                                                    [GPMPI_OP_LOR] = TRUTHS,
                                                    [GPMPI_OP_LXOR] = TRUTHS,
                                                    [GPMPI_OP_BAND] = BITS,
                                                    [GPMPI_OP_BOR] = BITS,
                                                    [GPMPI_OP_BXOR] = BITS,
                                                    [GPMPI_OP_MINLOC] = GROUP(PAIR),
                                                    [GPMPI_OP_MAXLOC] = GROUP(PAIR)};

#define USE(op, kernel) [GPMPI_OP_##op] = GPMPI_KERNEL_##kernel
#define INTEGER(bits, order)                                                                       \
    {                                                                                              \
        USE(SUM, sum_##bits), USE(PROD, prod_##bits), USE(MIN, min_##order),                       \
            USE(MAX, max_##order), USE(LAND, land_##bits), USE(LOR, lor_##bits),                   \
            USE(LXOR, lxor_##bits), USE(BAND, band), USE(BOR, bor), USE(BXOR, bxor)                \
    }
#define FLOAT(t)                                                                                   \
    {                                                                                              \
        USE(SUM, sum_##t), USE(PROD, prod_##t), USE(MIN, min_##t), USE(MAX, max_##t)               \
    }
#define PAIR(t)                                                                                    \
    {                                                                                              \
        USE(MINLOC, minloc_##t), USE(MAXLOC, maxloc_##t)                                           \
    }

/* The kernel for each element type and op. An entry that is left out is 0, the copy kernel, which
 * here means that there is no kernel. */
static const uint8_t kernels[][GPMPI_OP_USER] = {
    [GPMPI_ELEMENT_I8] = INTEGER(u8, i8),
    [GPMPI_ELEMENT_I16] = INTEGER(u16, i16),
    [GPMPI_ELEMENT_I32] = INTEGER(u32, i32),
    [GPMPI_ELEMENT_I64] = INTEGER(u64, i64),
    [GPMPI_ELEMENT_U8] = INTEGER(u8, u8),
    [GPMPI_ELEMENT_U16] = INTEGER(u16, u16),
    [GPMPI_ELEMENT_U32] = INTEGER(u32, u32),
    [GPMPI_ELEMENT_U64] = INTEGER(u64, u64),
    [GPMPI_ELEMENT_F16] = FLOAT(f16),
    [GPMPI_ELEMENT_BF16] = FLOAT(bf16),
    [GPMPI_ELEMENT_F32] = FLOAT(f32),
    [GPMPI_ELEMENT_F64] = FLOAT(f64),
    [GPMPI_ELEMENT_C32] = {USE(SUM, sum_f32), USE(PROD, prod_c32)},
    [GPMPI_ELEMENT_C64] = {USE(SUM, sum_f64), USE(PROD, prod_c64)},
    [GPMPI_ELEMENT_FLOAT_INT] = PAIR(float_int),
    [GPMPI_ELEMENT_DOUBLE_INT] = PAIR(double_int),
    [GPMPI_ELEMENT_LONG_INT] = PAIR(long_int),
    [GPMPI_ELEMENT_2INT] = PAIR(int_int),
    [GPMPI_ELEMENT_SHORT_INT] = PAIR(short_int),
    [GPMPI_ELEMENT_2FLOAT] = PAIR(float_float),
    [GPMPI_ELEMENT_2DOUBLE] = PAIR(double_double),
};

gpmpi_op gpmpi_op_of(MPI_Op handle)
{
#define X(name)                                                                                    \
    if (handle == MPI_##name)                                                                      \
        return GPMPI_OP_##name;
    GPMPI_OP_LIST(X)
#undef X
    return GPMPI_OP_USER;
}

const char *gpmpi_op_name(gpmpi_op op)
{
    static const char *const names[] = {
#define X(name) "MPI_" #name,
        GPMPI_OP_LIST(X)
#undef X
            "a user op"};
    return names[op];
}

gpmpi_kernel gpmpi_op_kernel(gpmpi_op op, const gpmpi_layout *layout)
{
    if (!layout || !(allowed[op] >> layout->group & 1) ||
        kernels[layout->element][op] == GPMPI_KERNEL_copy)
        return GPMPI_NO_KERNEL;
    return (gpmpi_kernel)kernels[layout->element][op];
}

bool gpmpi_op_is_faulty_in_mpi(gpmpi_op op, const gpmpi_layout *layout)
{
    return gpmpi_op_on_16_bit_floats(layout) ||
           (layout && (op == GPMPI_OP_MIN || op == GPMPI_OP_MAX) &&
            layout->element >= GPMPI_ELEMENT_U8 && layout->element <= GPMPI_ELEMENT_U64);
}
