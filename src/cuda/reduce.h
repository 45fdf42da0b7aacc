/* The arithmetic of reductions: combines two units, element by element. It is plain C, compiled for
 * both host and device. Each step rounds to the element type, and the build forbids fused
 * multiply-adds, so both give the same bits. */
#ifndef GPMPI_CUDA_REDUCE_H
#define GPMPI_CUDA_REDUCE_H

#include <math.h>

#include "cuda/unit.h"

GPMPI_INLINE float gpmpi_float_of(uint32_t bits)
{
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

GPMPI_INLINE uint32_t gpmpi_bits_of(float value)
{
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

/* The kernels compute with 16-bit floats by widening them to float and narrowing the result. A
 * float has over twice their precision, so rounding twice gives the same sum or product as rounding
 * once. */
GPMPI_INLINE float gpmpi_widen_bf16(uint16_t bits)
{
    return gpmpi_float_of((uint32_t)bits << 16);
}

GPMPI_INLINE uint16_t gpmpi_narrow_bf16(float value)
{
    const uint32_t bits = gpmpi_bits_of(value);
    return isnan(value) ? 0x7fff : (uint16_t)((bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}

#ifdef __CUDACC__
GPMPI_INLINE float gpmpi_widen_f16(uint16_t bits)
{
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
    return value;
}

GPMPI_INLINE uint16_t gpmpi_narrow_f16(float value)
{
    uint16_t bits;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
    return bits;
}
#else
GPMPI_INLINE float gpmpi_widen_f16(uint16_t bits)
{
    const uint32_t sign = (uint32_t)(bits & 0x8000) << 16, rest = (uint32_t)(bits & 0x7fff) << 13;
    if ((bits & 0x7c00) == 0x7c00)
        return gpmpi_float_of(sign | 0x7f800000 | rest);
    return gpmpi_float_of(sign | rest) * 0x1p112F; /* moves the exponent's bias from 15 to 127 */
}

GPMPI_INLINE uint16_t gpmpi_narrow_f16(float value)
{
    const uint32_t sign = gpmpi_bits_of(value) >> 16 & 0x8000;
    const uint32_t bits = gpmpi_bits_of(value) & 0x7fffffff;
    const float size = gpmpi_float_of(bits);
    if (isnan(value))
        return 0x7fff;
    if (size >= 65520.0F)
        return (uint16_t)(sign | 0x7c00);
    /* The result is subnormal. Adding 0.5 rounds it, because the last bit of a float near 0.5 has
     * the value of the last bit of a subnormal half. */
    if (size < 0x1p-14F)
        return (uint16_t)(sign | (gpmpi_bits_of(size + 0.5F) - gpmpi_bits_of(0.5F)));
    return (uint16_t)(sign | (bits - (112U << 23) + 0xfff + (bits >> 13 & 1)) >> 13);
}
#endif

#define gpmpi_widen_f32(x) (x)
#define gpmpi_widen_f64(x) (x)
#define gpmpi_narrow_f32(x) (x)
#define gpmpi_narrow_f64(x) (x)

/* Each rule computes a = a OP b for two elements of lane type `t`. `1U *` keeps the product of
 * narrow integers from overflowing as a signed int. In a minimum or maximum, a NaN wins over any
 * number. Of two equal values the rule keeps `a`, which comes from the lower rank. */
#define GPMPI_SET(a, value) ((a) = (__typeof__(a))(value))
#define GPMPI_IS_NAN(x) ((x) != (x))
#define GPMPI_BEATS(x, order, y) ((x)order(y) || (GPMPI_IS_NAN(x) && !GPMPI_IS_NAN(y)))
#define GPMPI_RULE_SUM(t, a, b) GPMPI_SET(a, (a) + (b))
#define GPMPI_RULE_PROD(t, a, b) GPMPI_SET(a, 1U * (a) * (b))
#define GPMPI_RULE_MIN(t, a, b) GPMPI_SET(a, (b) < (a) ? (b) : (a))
#define GPMPI_RULE_MAX(t, a, b) GPMPI_SET(a, (b) > (a) ? (b) : (a))
#define GPMPI_RULE_LAND(t, a, b) GPMPI_SET(a, (a) && (b))
#define GPMPI_RULE_LOR(t, a, b) GPMPI_SET(a, (a) || (b))
#define GPMPI_RULE_LXOR(t, a, b) GPMPI_SET(a, !(a) != !(b))
#define GPMPI_RULE_BAND(t, a, b) ((a) &= (b))
#define GPMPI_RULE_BOR(t, a, b) ((a) |= (b))
#define GPMPI_RULE_BXOR(t, a, b) ((a) ^= (b))
#define GPMPI_RULE_FSUM(t, a, b) ((a) = gpmpi_narrow_##t(gpmpi_widen_##t(a) + gpmpi_widen_##t(b)))
#define GPMPI_RULE_FPROD(t, a, b) ((a) = gpmpi_narrow_##t(gpmpi_widen_##t(a) * gpmpi_widen_##t(b)))
#define GPMPI_RULE_FMIN(t, a, b)                                                                   \
    GPMPI_SET(a, GPMPI_BEATS(gpmpi_widen_##t(b), <, gpmpi_widen_##t(a)) ? (b) : (a))
#define GPMPI_RULE_FMAX(t, a, b)                                                                   \
    GPMPI_SET(a, GPMPI_BEATS(gpmpi_widen_##t(b), >, gpmpi_widen_##t(a)) ? (b) : (a))
#define GPMPI_RULE_CPROD(t, a, b)                                                                  \
    do {                                                                                           \
        const __typeof__((a).re) re = (a).re * (b).re - (a).im * (b).im;                           \
        (a).im = (a).re * (b).im + (a).im * (b).re;                                                \
        (a).re = re;                                                                               \
    } while (0)
#define GPMPI_RULE_LOC(a, order, b)                                                                \
    do {                                                                                           \
        if (GPMPI_BEATS((b).value, order, (a).value))                                              \
            (a) = (b);                                                                             \
        else if (!GPMPI_BEATS((a).value, order, (b).value) && (b).index < (a).index)               \
            (a).index = (b).index;                                                                 \
    } while (0)
#define GPMPI_RULE_MINLOC(t, a, b) GPMPI_RULE_LOC(a, <, b)
#define GPMPI_RULE_MAXLOC(t, a, b) GPMPI_RULE_LOC(a, >, b)

#define X(name, t, rule)                                                                           \
    GPMPI_INLINE gpmpi_unit gpmpi_reduce_##name(gpmpi_unit a, gpmpi_unit b)                        \
    {                                                                                              \
        GPMPI_UNROLL                                                                               \
        for (uint32_t i = 0; i < sizeof a.t / sizeof a.t[0]; i++)                                  \
            GPMPI_RULE_##rule(t, a.t[i], b.t[i]);                                                  \
        return a;                                                                                  \
    }
GPMPI_REDUCTION_LIST(X) /* NOLINT: x != x is the test for NaN that serves integer values too */
#undef X

/* Returns `a` and `b` combined by the op of `kernel`. On a GPU `kernel` is a compile-time constant,
 * so the compiler removes the switch. */
GPMPI_INLINE gpmpi_unit gpmpi_reduce_unit(gpmpi_kernel kernel, gpmpi_unit a, gpmpi_unit b)
{
    switch (kernel) {
#define X(name, t, rule)                                                                           \
    case GPMPI_KERNEL_##name:                                                                      \
        return gpmpi_reduce_##name(a, b);
        GPMPI_REDUCTION_LIST(X)
#undef X
    default:
        return a;
    }
}

/* If `kernel` reduces pairs with gaps, returns the size of the pair's value in bytes; otherwise 0.
 * Such a pair is a value followed by a 4-byte index. The index is at offset 8 of a 16-byte struct,
 * or, after a short, at offset 4 of an 8-byte struct. */
GPMPI_INLINE uint32_t gpmpi_gapped_value(gpmpi_kernel kernel)
{
    if (kernel >= GPMPI_KERNEL_minloc_short_int)
        return 2;
    return kernel >= GPMPI_KERNEL_minloc_double_int ? 8 : 0;
}

/* The size of the C struct of a pair with gaps whose value has `value` bytes. */
GPMPI_INLINE uint64_t gpmpi_gapped_extent(uint64_t value)
{
    return value == 8 ? 16 : 8;
}

#endif
