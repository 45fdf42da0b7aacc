/* Converts booleans, sizes and times to and from text. Nothing here depends on the locale. */
#ifndef GPMPI_UTIL_UNITS_H
#define GPMPI_UTIL_UNITS_H

#include <stdbool.h>
#include <stdint.h>

#include "util/text.h"

/* A formatted number, returned by value so that the caller needs no buffer. */
typedef struct gpmpi_figure {
    char text[32];
} gpmpi_figure;

/* The three gpmpi_units_read_* functions return false, and leave their result unchanged, for text
 * that is not such a value. */

/* 1, yes, on, true and their opposites. */
bool gpmpi_units_read_switch(gpmpi_text text, bool *on);

/* "4096", "64K", "64KB", "1.5 MiB": all units are powers of 1024. "inf" is UINT64_MAX. */
bool gpmpi_units_read_size(gpmpi_text text, uint64_t *bytes);

/* "30", "0.5 s", "200ms", "5 min", "1h": seconds unless a unit follows. */
bool gpmpi_units_read_time(gpmpi_text text, uint64_t *ns);

/* Formats a size exactly, as gpmpi_units_read_size accepts it: "0", "1000", "64K", "inf". */
gpmpi_figure gpmpi_units_size(uint64_t bytes);

/* These two round for people to read: "12 B" or "1.5 MiB"; "80 ns" or "12.5 us". */
gpmpi_figure gpmpi_units_volume(uint64_t bytes);
gpmpi_figure gpmpi_units_time(uint64_t ns);

#endif
