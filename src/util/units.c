/* Parses and formats numbers with units, in integer arithmetic. */
#include "util/units.h"

#include <inttypes.h>
#include <stdio.h>

#include "util/clock.h"

/* Keeps the fraction times the largest unit within 64 bits. */
#define FRACTION_SCALE_MAX 1000000

/* whole + fraction / scale */
typedef struct decimal {
    uint64_t whole, fraction, scale;
} decimal;

bool gpmpi_units_read_switch(gpmpi_text text, bool *on)
{
    static const char *const words[] = {"0",   "1",  "no",    "yes",  "n", "y",
                                        "off", "on", "false", "true", NULL};
    const int index = gpmpi_text_find(text, words);
    if (index >= 0)
        *on = index % 2 == 1;
    return index >= 0;
}

static bool take_digit(gpmpi_text *text, uint64_t *digit)
{
    if (text->length == 0 || text->start[0] < '0' || text->start[0] > '9')
        return false;
    *digit = (uint64_t)(text->start[0] - '0');
    text->start++;
    text->length--;
    return true;
}

/* Parses the number at the start of `*text`, and leaves the rest, its unit, there. Returns false if
 * there is no digit, or there are too many. */
static bool take_decimal(gpmpi_text *text, decimal *number)
{
    bool any = false;
    uint64_t digit = 0;
    *number = (decimal){.scale = 1};
    for (; take_digit(text, &digit); any = true)
        if (__builtin_mul_overflow(number->whole, 10U, &number->whole) ||
            __builtin_add_overflow(number->whole, digit, &number->whole))
            return false;
    if (gpmpi_text_drop_prefix(text, ".")) {
        for (; take_digit(text, &digit); any = true) {
            if (number->scale == FRACTION_SCALE_MAX)
                return false;
            number->fraction = number->fraction * 10 + digit;
            number->scale *= 10;
        }
    }
    *text = gpmpi_text_trim(*text);
    return any;
}

/* Returns false on overflow. It rounds up, so that a fractional bound of a rule selects the same
 * whole sizes in both "from <= size" and "size < to". */
static bool multiply(decimal number, uint64_t unit, uint64_t *product)
{
    uint64_t total = 0;
    const uint64_t part = (number.fraction * unit + number.scale - 1) / number.scale;
    if (__builtin_mul_overflow(number.whole, unit, &total) ||
        __builtin_add_overflow(total, part, &total))
        return false;
    *product = total;
    return true;
}

bool gpmpi_units_read_size(gpmpi_text text, uint64_t *bytes)
{
    static const char *const endless[] = {"inf", "infinity", NULL};
    static const char *const plain[] = {"", "b", "byte", "bytes", NULL};
    static const char *const prefixes[] = {"k", "m", "g", "t"};
    static const char *const suffixes[] = {"", "b", "i", "ib", NULL};
    decimal number;

    if (gpmpi_text_find(text, endless) >= 0) {
        *bytes = UINT64_MAX;
        return true;
    }
    if (!take_decimal(&text, &number))
        return false;
    /* "1.024" with no unit may be meant as a thousand and twenty-four: refuse to guess. */
    if (gpmpi_text_find(text, plain) >= 0)
        return number.scale == 1 && multiply(number, 1, bytes);
    for (unsigned i = 0; i < sizeof prefixes / sizeof *prefixes; i++)
        if (gpmpi_text_drop_prefix(&text, prefixes[i]))
            return gpmpi_text_find(text, suffixes) >= 0 &&
                   multiply(number, UINT64_C(1024) << (10 * i), bytes);
    return false;
}

bool gpmpi_units_read_time(gpmpi_text text, uint64_t *ns)
{
    static const struct {
        const char *names[6];
        uint64_t ns;
    } units[] = {
        {{"ms"}, GPMPI_MS},
        {{"", "s", "sec", "second", "seconds"}, GPMPI_SECOND},
        {{"m", "min", "minute", "minutes"}, 60 * GPMPI_SECOND},
        {{"h", "hour", "hours"}, 3600 * GPMPI_SECOND},
    };
    decimal number;
    if (!take_decimal(&text, &number))
        return false;
    for (size_t i = 0; i < sizeof units / sizeof *units; i++)
        if (gpmpi_text_find(text, units[i].names) >= 0)
            return multiply(number, units[i].ns, ns);
    return false;
}

gpmpi_figure gpmpi_units_size(uint64_t bytes)
{
    static const char *const units[] = {"", "K", "M", "G", "T"};
    gpmpi_figure figure = {"inf"};
    size_t unit = 0;
    if (bytes == UINT64_MAX)
        return figure;
    for (; bytes != 0 && bytes % 1024 == 0 && unit + 1 < sizeof units / sizeof *units; unit++)
        bytes /= 1024;
    snprintf(figure.text, sizeof figure.text, "%" PRIu64 "%s", bytes, units[unit]);
    return figure;
}

/* Formats `value` to one decimal place, in the largest of `units` that it reaches. Each unit is
 * `step` times the one before. */
static gpmpi_figure rounded(uint64_t value, uint64_t step, const char *const *units)
{
    gpmpi_figure figure;
    uint64_t unit = 1;
    for (; units[1] && value / unit >= step; units++)
        unit *= step;
    const uint64_t tenths = value / unit * 10 + (value % unit * 10 + unit / 2) / unit;
    if (unit == 1)
        snprintf(figure.text, sizeof figure.text, "%" PRIu64 " %s", value, *units);
    else
        snprintf(figure.text, sizeof figure.text, "%" PRIu64 ".%" PRIu64 " %s", tenths / 10,
                 tenths % 10, *units);
    return figure;
}

gpmpi_figure gpmpi_units_volume(uint64_t bytes)
{
    static const char *const units[] = {"B", "KiB", "MiB", "GiB", "TiB", "PiB", NULL};
    return rounded(bytes, 1024, units);
}

gpmpi_figure gpmpi_units_time(uint64_t ns)
{
    static const char *const units[] = {"ns", "us", "ms", "s", NULL};
    return rounded(ns, 1000, units);
}
