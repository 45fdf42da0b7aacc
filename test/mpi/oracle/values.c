/* Draws inputs and reduces them. Integers are taken to be little-endian, as on every CUDA host. */
#include "oracle.h"

#include <float.h>
#include <math.h>
#include <string.h>

/* Later ranks give a product its identity, so that it stays exact. */
enum {
    PRODUCT_RANKS = 8
};

static bool is_integer(number n)
{
    return n.kind == SIGNED || n.kind == UNSIGNED;
}

static uint64_t bits_of(number n, const void *from)
{
    uint64_t bits = 0, sign = UINT64_C(1) << (8 * n.size - 1);
    memcpy(&bits, from, n.size);
    return n.kind == SIGNED ? (bits ^ sign) - sign : bits;
}

/* Half and bfloat16 differ only in how many of their 15 bits are fraction. */
static int fraction_bits(number n)
{
    return n.kind == BFLOAT ? 7 : 10;
}

static long double decode16(uint16_t bits, int fraction)
{
    int top = 0x7FFF >> fraction, exponent = (bits & 0x7FFF) >> fraction;
    int digits = bits & ((1 << fraction) - 1);
    long double size = digits ? NAN : INFINITY;
    if (exponent != top)
        size = ldexpl(exponent ? digits + (1 << fraction) : digits,
                      (exponent ? exponent : 1) - top / 2 - fraction);
    return bits >> 15 ? -size : size;
}

static uint16_t encode16(long double value, int fraction)
{
    int top = 0x7FFF >> fraction, infinity = top << fraction, bits = 0;
    if (isnan(value))
        return 0x7FFF;
    if (isinf(value)) {
        bits = infinity;
    } else if (value != 0) {
        int exponent = ilogbl(value) + top / 2;
        exponent = exponent < 1 ? 1 : exponent;
        int digits = (int)nearbyintl(ldexpl(fabsl(value), fraction + top / 2 - exponent));
        bits = ((exponent - 1) << fraction) + digits; /* rounding up carries into the exponent */
        bits = bits < infinity ? bits : infinity;
    }
    return (uint16_t)(signbit(value) ? bits | 0x8000 : bits);
}

typedef union any_real {
    uint16_t half;
    float single;
    double twice;
    long double longest;
} any_real;

long double number_get(number n, const void *from)
{
    if (is_integer(n))
        return n.kind == SIGNED ? (long double)(int64_t)bits_of(n, from) : bits_of(n, from);
    any_real real = {0};
    memcpy(&real, from, n.size);
    if (n.kind == LONG_DOUBLE)
        return real.longest;
    if (n.size == 2)
        return decode16(real.half, fraction_bits(n));
    return n.size == 4 ? real.single : real.twice;
}

void number_set(number n, void *to, long double value)
{
    any_real real;
    memset(&real, 0, sizeof real);
    if (is_integer(n)) {
        int64_t whole = (int64_t)value;
        memcpy(&real, &whole, sizeof whole);
    } else if (n.kind == LONG_DOUBLE) {
        memcpy(&real, &value, LDBL_MANT_DIG == 64 ? 10 : sizeof value);
    } else if (n.size == 2) {
        real.half = encode16(value, fraction_bits(n));
    } else if (n.size == 4) {
        real.single = (float)value;
    } else {
        real.twice = (double)value;
    }
    memcpy(to, &real, n.size);
}

/* A sum or product, rounded once. Doubles cannot go through long double, which would round twice;
 * for the narrower types it has more than twice the digits, so the second rounding is harmless. */
static long double arithmetic(number n, op_id op, long double a, long double b)
{
    if (n.kind == REAL && n.size == 8)
        return op == OP_SUM ? (double)a + (double)b : (double)a * (double)b;
    any_real rounded;
    number_set(n, &rounded, op == OP_SUM ? a + b : a * b);
    return number_get(n, &rounded);
}

/* Each value is the map x -> high * x + low, modulo 2^16. */
static uint64_t compose(uint64_t left, uint64_t right)
{
    return ((left >> 16) * (right >> 16)) << 16 | (((left >> 16) * right + left) & 0xFFFF);
}

static uint64_t reduce_bits(op_id op, uint64_t a, uint64_t b)
{
    switch (op) {
    case OP_PROD:
        return a * b;
    case OP_LAND:
        return a && b;
    case OP_LOR:
        return a || b;
    case OP_LXOR:
        return !a != !b;
    case OP_BAND:
        return a & b;
    case OP_BOR:
        return a | b;
    case OP_BXOR:
        return a ^ b;
    case OP_USER_COMPOSE:
        return compose(a, b);
    default:
        return a + b;
    }
}

static bool right_wins(const element *e, op_id op, const char *left, const char *right)
{
    long double a = number_get(e->first, left), b = number_get(e->first, right);
    bool tie = a == b || (isnan(a) && isnan(b));
    if (tie && e->group == PAIR)
        return number_get(e->second, right + e->first.size) <
               number_get(e->second, left + e->first.size);
    return isnan(b) || (op == OP_MIN || op == OP_MINLOC ? b < a : b > a);
}

static void multiply_complex(number n, char *left, const char *right)
{
    long double a = number_get(n, left), b = number_get(n, left + n.size);
    long double c = number_get(n, right), d = number_get(n, right + n.size);
    long double ac = arithmetic(n, OP_PROD, a, c), bd = arithmetic(n, OP_PROD, b, d);
    long double ad = arithmetic(n, OP_PROD, a, d), bc = arithmetic(n, OP_PROD, b, c);
    number_set(n, left, arithmetic(n, OP_SUM, ac, -bd));
    number_set(n, left + n.size, arithmetic(n, OP_SUM, ad, bc));
}

static void reduce_one(const element *e, op_id op, char *left, const char *right)
{
    number n = e->first;
    if (op == OP_MIN || op == OP_MAX || e->group == PAIR) {
        if (right_wins(e, op, left, right))
            memcpy(left, right, element_size(e));
    } else if (is_integer(n)) {
        uint64_t bits = reduce_bits(op, bits_of(n, left), bits_of(n, right));
        memcpy(left, &bits, n.size);
    } else if (e->group == COMPLEX && op == OP_PROD) {
        multiply_complex(n, left, right);
    } else {
        for (size_t at = 0; at < element_size(e); at += n.size)
            number_set(n, left + at,
                       arithmetic(n, op, number_get(n, left + at), number_get(n, right + at)));
    }
}

void values_reduce(const element *e, op_id op, void *left, const void *right, size_t count)
{
    for (size_t at = 0; at < count * element_size(e); at += element_size(e))
        reduce_one(e, op, (char *)left + at, (const char *)right + at);
}

static void draw_integer(rng *r, const element *e, op_id op, char *to)
{
    uint64_t bits = rng_next(r);
    if (op == OP_PROD && rng_percent(r, 80))
        bits |= 1; /* or long products would all wrap to 0 */
    if (op == OP_USER_COMPOSE)
        bits |= 1 << 16;
    if (op == OP_LAND || op == OP_LOR || op == OP_LXOR) {
        bool truth = rng_percent(r, op == OP_LAND ? 80 : 30);
        bits = (uint64_t)truth << (e->group == LOGICAL ? 0 : bits % (8 * e->first.size));
    }
    memcpy(to, &bits, e->first.size);
}

static long double rough_real(rng *r, op_id op)
{
    long double digits = 1 + ldexpl((long double)rng_next(r), -64);
    int exponent = op == OP_PROD ? -rng_below(r, 2) : rng_between(r, -8, 8);
    return ldexpl(rng_percent(r, 50) ? digits : -digits, exponent);
}

/* No product of these has a zero part, whose sign would depend on the order. */
static void draw_exact_factor(rng *r, const element *e, int rank, char *to)
{
    static const long double reals[] = {1, -1, 2, -0.5L};
    static const long double turns[][2] = {{2, 1}, {-1, 2}, {-2, -1}, {1, -2}};
    int which = rng_below(r, 4);
    bool identity = rank >= PRODUCT_RANKS;
    number_set(e->first, to, identity ? 1 : e->group == COMPLEX ? turns[which][0] : reals[which]);
    if (e->group == COMPLEX)
        number_set(e->second, to + e->first.size, identity ? 0 : turns[which][1]);
}

static void draw_one(rng *r, const element *e, op_id op, int rank, bool rough, char *to)
{
    if (e->group == PAIR) {
        number_set(e->first, to, rng_between(r, -2, 2)); /* so that ties are common */
        number_set(e->second, to + e->first.size, rng_between(r, -20, 1000));
    } else if (is_integer(e->first)) {
        draw_integer(r, e, op, to);
    } else if (op == OP_PROD && !rough) {
        draw_exact_factor(r, e, rank, to);
    } else {
        for (size_t at = 0; at < element_size(e); at += e->first.size)
            number_set(e->first, to + at,
                       rough || op != OP_SUM ? rough_real(r, op) : rng_between(r, -4, 4));
    }
}

void values_draw(rng *r, const element *e, op_id op, int rank, bool rough, void *to, size_t count)
{
    for (size_t i = 0; i < count; i++)
        draw_one(r, e, op, rank, rough, (char *)to + i * element_size(e));
}

void values_adopt_padding(const element *e, void *to, const void *from, size_t count)
{
    if (e->first.kind != LONG_DOUBLE || LDBL_MANT_DIG != 64)
        return;
    for (size_t i = 0; i < count; i++) {
        for (size_t part = 0; part < (e->group == COMPLEX ? 2 : 1); part++) {
            size_t at = i * element_size(e) + part * e->first.size + 10;
            memcpy((char *)to + at, (const char *)from + at, e->first.size - 10);
        }
    }
}
