#include "types.h"

#include <float.h>
#include <string.h>

#ifdef OPEN_MPI
#include <mpi-ext.h>
#endif

#include "fail.h"

/* x87 keeps 80 bits in a long double, and leaves the rest as it finds it. */
#define LONG_DOUBLE_BYTES (LDBL_MANT_DIG == 64 ? 10 : sizeof(long double))

/* Rows for a scalar, for two equal fields, and for a value with an int. In the last, each field is
 * padded to the wider of the two. */
#define TYPE(...)                                                                                  \
    {                                                                                              \
        __VA_ARGS__                                                                                \
    }
#define ONE(name, handle, group, encoding, bytes)                                                  \
    TYPE(name, handle, group, bytes, {encoding, 0, bytes}, {BENCH_ABSENT, 0, 0})
#define TWO(name, handle, group, encoding, bytes)                                                  \
    TYPE(name, handle, group, 2 * (size_t)(bytes), {encoding, 0, bytes}, {encoding, bytes, bytes})
#define WIDER(bytes) ((bytes) > sizeof(int) ? (bytes) : sizeof(int))
#define WITH_INT(name, handle, encoding, bytes)                                                    \
    TYPE(name, handle, BENCH_PAIR, 2 * WIDER(bytes), {encoding, 0, bytes},                         \
         {BENCH_SIGNED, WIDER(bytes), sizeof(int)})

const bench_type bench_types[] = {
    ONE("float", MPI_FLOAT, BENCH_FLOATING, BENCH_REAL, sizeof(float)),
    ONE("double", MPI_DOUBLE, BENCH_FLOATING, BENCH_REAL, sizeof(double)),
    ONE("long_double", MPI_LONG_DOUBLE, BENCH_FLOATING, BENCH_REAL, sizeof(long double)),
#ifdef MPIX_C_FLOAT16
    ONE("c_float16", MPIX_C_FLOAT16, BENCH_FLOATING, BENCH_REAL, 2),
#endif
#ifdef MPIX_BFLOAT16
    ONE("bfloat16", MPIX_BFLOAT16, BENCH_FLOATING, BENCH_BFLOAT, 2),
#endif
    ONE("signed_char", MPI_SIGNED_CHAR, BENCH_C_INTEGER, BENCH_SIGNED, 1),
    ONE("unsigned_char", MPI_UNSIGNED_CHAR, BENCH_C_INTEGER, BENCH_UNSIGNED, 1),
    ONE("short", MPI_SHORT, BENCH_C_INTEGER, BENCH_SIGNED, sizeof(short)),
    ONE("unsigned_short", MPI_UNSIGNED_SHORT, BENCH_C_INTEGER, BENCH_UNSIGNED, sizeof(short)),
    ONE("int", MPI_INT, BENCH_C_INTEGER, BENCH_SIGNED, sizeof(int)),
    ONE("unsigned", MPI_UNSIGNED, BENCH_C_INTEGER, BENCH_UNSIGNED, sizeof(int)),
    ONE("long", MPI_LONG, BENCH_C_INTEGER, BENCH_SIGNED, sizeof(long)),
    ONE("unsigned_long", MPI_UNSIGNED_LONG, BENCH_C_INTEGER, BENCH_UNSIGNED, sizeof(long)),
    ONE("long_long", MPI_LONG_LONG, BENCH_C_INTEGER, BENCH_SIGNED, 8),
    ONE("unsigned_long_long", MPI_UNSIGNED_LONG_LONG, BENCH_C_INTEGER, BENCH_UNSIGNED, 8),
    ONE("int8_t", MPI_INT8_T, BENCH_C_INTEGER, BENCH_SIGNED, 1),
    ONE("uint8_t", MPI_UINT8_T, BENCH_C_INTEGER, BENCH_UNSIGNED, 1),
    ONE("int16_t", MPI_INT16_T, BENCH_C_INTEGER, BENCH_SIGNED, 2),
    ONE("uint16_t", MPI_UINT16_T, BENCH_C_INTEGER, BENCH_UNSIGNED, 2),
    ONE("int32_t", MPI_INT32_T, BENCH_C_INTEGER, BENCH_SIGNED, 4),
    ONE("uint32_t", MPI_UINT32_T, BENCH_C_INTEGER, BENCH_UNSIGNED, 4),
    ONE("int64_t", MPI_INT64_T, BENCH_C_INTEGER, BENCH_SIGNED, 8),
    ONE("uint64_t", MPI_UINT64_T, BENCH_C_INTEGER, BENCH_UNSIGNED, 8),
    ONE("c_bool", MPI_C_BOOL, BENCH_LOGICAL, BENCH_UNSIGNED, sizeof(bool)),
    ONE("byte", MPI_BYTE, BENCH_BYTE, BENCH_UNSIGNED, 1),
    TWO("c_float_complex", MPI_C_FLOAT_COMPLEX, BENCH_COMPLEX, BENCH_REAL, sizeof(float)),
    TWO("c_double_complex", MPI_C_DOUBLE_COMPLEX, BENCH_COMPLEX, BENCH_REAL, sizeof(double)),
    TWO("c_long_double_complex", MPI_C_LONG_DOUBLE_COMPLEX, BENCH_COMPLEX, BENCH_REAL,
        sizeof(long double)),
    WITH_INT("float_int", MPI_FLOAT_INT, BENCH_REAL, sizeof(float)),
    WITH_INT("double_int", MPI_DOUBLE_INT, BENCH_REAL, sizeof(double)),
    WITH_INT("long_double_int", MPI_LONG_DOUBLE_INT, BENCH_REAL, sizeof(long double)),
    WITH_INT("short_int", MPI_SHORT_INT, BENCH_SIGNED, sizeof(short)),
    WITH_INT("long_int", MPI_LONG_INT, BENCH_SIGNED, sizeof(long)),
    TWO("2int", MPI_2INT, BENCH_PAIR, BENCH_SIGNED, sizeof(int)),
    ONE("integer", MPI_INTEGER, BENCH_FORTRAN_INTEGER, BENCH_SIGNED, 4),
    ONE("real", MPI_REAL, BENCH_FLOATING, BENCH_REAL, 4),
    ONE("double_precision", MPI_DOUBLE_PRECISION, BENCH_FLOATING, BENCH_REAL, 8),
    ONE("logical", MPI_LOGICAL, BENCH_LOGICAL, BENCH_SIGNED, 4),
    TWO("complex", MPI_COMPLEX, BENCH_COMPLEX, BENCH_REAL, 4),
    TWO("double_complex", MPI_DOUBLE_COMPLEX, BENCH_COMPLEX, BENCH_REAL, 8),
    TWO("2integer", MPI_2INTEGER, BENCH_PAIR, BENCH_SIGNED, 4),
    TWO("2real", MPI_2REAL, BENCH_PAIR, BENCH_REAL, 4),
    TWO("2double_precision", MPI_2DOUBLE_PRECISION, BENCH_PAIR, BENCH_REAL, 8),
};

const size_t bench_type_count = BENCH_COUNT(bench_types);

bool bench_types_available(const bench_type *type)
{
    MPI_Aint lower = 0, extent = 0;
    if (type->handle != MPI_DATATYPE_NULL)
        MPI_Type_get_extent(type->handle, &lower, &extent);
    return (size_t)extent == type->extent;
}

typedef union scalar {
    uint16_t u16;
    uint32_t u32;
    uint64_t u64;
    float f32;
    double f64;
    long double wide;
} scalar;

/* The 16-bit formats are cut from a float: the numbers are exact in them, so nothing rounds. */
static void encode_real(scalar *out, uint32_t number, const bench_field *field)
{
    const scalar single = {.f32 = (float)number};
    if (field->encoding == BENCH_BFLOAT)
        out->u16 = (uint16_t)(single.u32 >> 16);
    else if (field->bytes == sizeof out->u16)
        out->u16 = number == 0 ? 0 : (uint16_t)((single.u32 >> 13) - ((127 - 15) << 10));
    else if (field->bytes == sizeof out->f32)
        out->f32 = single.f32;
    else if (field->bytes == sizeof out->f64)
        out->f64 = number;
    else
        out->wide = number;
}

static size_t significant_bytes(const bench_field *field)
{
    return field->bytes > sizeof(double) ? LONG_DOUBLE_BYTES : field->bytes;
}

static void store_field(const bench_field *field, uint32_t number, char *element)
{
    /* CUDA's hosts are little-endian, so a narrower integer is the first bytes of this one. */
    scalar value = {.u64 = number};
    if (field->encoding == BENCH_REAL || field->encoding == BENCH_BFLOAT)
        encode_real(&value, number, field);
    memcpy(element + field->offset, &value, significant_bytes(field));
}

void bench_types_store(const bench_type *type, bench_value value, void *element)
{
    memset(element, 0, type->extent);
    store_field(&type->first, value.first, element);
    store_field(&type->second, value.second, element);
}

static bool field_equal(const bench_field *field, const char *left, const char *right)
{
    return memcmp(left + field->offset, right + field->offset, significant_bytes(field)) == 0;
}

bool bench_types_equal(const bench_type *type, const void *left, const void *right)
{
    return field_equal(&type->first, left, right) && field_equal(&type->second, left, right);
}
