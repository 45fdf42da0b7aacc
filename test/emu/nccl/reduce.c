/* NCCL's datatypes and reductions. As in NCCL, a minimum or maximum ignores NaN. */
#include <math.h>

#include "comm.h"

/* Sums and products are taken unsigned, so that they wrap. */
#define INTEGER_REDUCE(name, type)                                                                 \
    static void name(ncclRedOp_t op, void *into, const void *from, uint64_t count)                 \
    {                                                                                              \
        typedef type element;                                                                      \
        element *a = into;                                                                         \
        const element *b = from;                                                                   \
        for (uint64_t i = 0; i < count; i++) {                                                     \
            if (op == ncclSum)                                                                     \
                a[i] = (element)((uint64_t)a[i] + (uint64_t)b[i]);                                 \
            else if (op == ncclProd)                                                               \
                a[i] = (element)((uint64_t)a[i] * (uint64_t)b[i]);                                 \
            else if ((op == ncclMax) == (b[i] > a[i]))                                             \
                a[i] = b[i];                                                                       \
        }                                                                                          \
    }

INTEGER_REDUCE(reduce_i8, int8_t)
INTEGER_REDUCE(reduce_u8, uint8_t)
INTEGER_REDUCE(reduce_i32, int32_t)
INTEGER_REDUCE(reduce_u32, uint32_t)
INTEGER_REDUCE(reduce_i64, int64_t)
INTEGER_REDUCE(reduce_u64, uint64_t)

/* A double is wide enough that narrowing its result rounds as the narrow operation would. */
static double combine(ncclRedOp_t op, double a, double b)
{
    if (op == ncclSum)
        return a + b;
    if (op == ncclProd)
        return a * b;
    return op == ncclMax ? fmax(a, b) : fmin(a, b);
}

/* A float of 8 or 16 bits. The 8-bit ones saturate. */
typedef struct format {
    int fraction_bits, bias;
    unsigned sign, largest, infinity; /* bit patterns; infinity is 0 if there is none */
} format;

static double widen(const format *f, unsigned bits)
{
    const unsigned magnitude = bits & (f->sign - 1), one = 1U << f->fraction_bits;
    const int exponent = (int)(magnitude / one);
    double value = ldexp(magnitude % one + (exponent ? one : 0),
                         (exponent ? exponent : 1) - f->bias - f->fraction_bits);
    if (magnitude > f->largest)
        value = magnitude == f->infinity ? INFINITY : NAN;
    return bits & f->sign ? -value : value;
}

static unsigned narrow(const format *f, double value)
{
    if (isnan(value))
        return f->sign - 1;
    const unsigned sign = signbit(value) ? f->sign : 0;
    const unsigned overflow = f->sign > UINT8_MAX ? f->infinity : f->largest;
    if (isinf(value))
        return sign | overflow;
    const int exponent = ilogb(value) > 1 - f->bias ? ilogb(value) : 1 - f->bias;
    const unsigned steps = (unsigned)nearbyint(ldexp(fabs(value), f->fraction_bits - exponent));
    const unsigned magnitude = ((unsigned)(exponent + f->bias - 1) << f->fraction_bits) + steps;
    return sign | (magnitude > f->largest ? overflow : magnitude);
}

#define FLOAT_REDUCE(name, type, expression)                                                       \
    static void name(ncclRedOp_t op, void *into, const void *from, uint64_t count)                 \
    {                                                                                              \
        typedef type element;                                                                      \
        element *a = into;                                                                         \
        const element *b = from;                                                                   \
        for (uint64_t i = 0; i < count; i++)                                                       \
            a[i] = (element)(expression);                                                          \
    }
#define SMALL(f) narrow(&(f), combine(op, widen(&(f), a[i]), widen(&(f), b[i])))

static const format f16 = {10, 15, 0x8000, 0x7bff, 0x7c00};
static const format bf16 = {7, 127, 0x8000, 0x7f7f, 0x7f80};
static const format e4m3 = {3, 7, 0x80, 0x7e, 0};
static const format e5m2 = {2, 15, 0x80, 0x7b, 0x7c};

FLOAT_REDUCE(reduce_f32, float, combine(op, a[i], b[i]))
FLOAT_REDUCE(reduce_f64, double, combine(op, a[i], b[i]))
FLOAT_REDUCE(reduce_f16, uint16_t, SMALL(f16))
FLOAT_REDUCE(reduce_bf16, uint16_t, SMALL(bf16))
FLOAT_REDUCE(reduce_e4m3, uint8_t, SMALL(e4m3))
FLOAT_REDUCE(reduce_e5m2, uint8_t, SMALL(e5m2))

/* In the order of ncclDataType_t, whose later names an older nccl.h lacks. */
static const struct {
    uint64_t size;
    void (*reduce)(ncclRedOp_t op, void *into, const void *from, uint64_t count);
} types[] = {
    {1, reduce_i8},  {1, reduce_u8},   {4, reduce_i32},  {4, reduce_u32},
    {8, reduce_i64}, {8, reduce_u64},  {2, reduce_f16},  {4, reduce_f32},
    {8, reduce_f64}, {2, reduce_bf16}, {1, reduce_e4m3}, {1, reduce_e5m2},
};

uint64_t emu_type_size(ncclDataType_t type)
{
    return type < sizeof types / sizeof *types ? types[type].size : 0;
}

void emu_reduce(ncclDataType_t type, ncclRedOp_t op, void *into, const void *from, uint64_t count)
{
    types[type].reduce(op, into, from, count);
}
