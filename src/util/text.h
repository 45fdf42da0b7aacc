/* String helpers for parsing what users type, and for building messages to them. Nothing here
 * depends on the locale. */
#ifndef GPMPI_UTIL_TEXT_H
#define GPMPI_UTIL_TEXT_H

#include <stdbool.h>
#include <stddef.h>

/* A view into a string that it does not own. It need not end in NUL. */
typedef struct gpmpi_text {
    const char *start;
    size_t length;
} gpmpi_text;

/* A message for the user, built with gpmpi_message_add. Start it zeroed. Text that does not fit is
 * dropped. */
typedef struct gpmpi_message {
    char text[768];
} gpmpi_message;

/* The result of gpmpi_text_quote. */
typedef struct gpmpi_quoted {
    char text[160];
} gpmpi_quoted;

/* Returns a view of a whole C string. NULL gives an empty text. */
gpmpi_text gpmpi_text_of(const char *string);

/* Drops the white space, no-break spaces and byte-order marks at both ends. */
gpmpi_text gpmpi_text_trim(gpmpi_text text);

/* Trims, and drops a pair of quotes around the whole. */
gpmpi_text gpmpi_text_unquote(gpmpi_text text);

/* Splits `*rest` at the first character that is in `separators`. Returns the part before it,
 * trimmed, and leaves the part after it in `*rest`. With no separator, it returns everything. If
 * `found` is not NULL, it receives the separator, or NUL if there was none. */
gpmpi_text gpmpi_text_cut(gpmpi_text *rest, const char *separators, char *found);

/* These three return whether the text matches. They ignore letter case, and treat '-' and '_' as
 * equal. gpmpi_text_drop_prefix also removes a prefix that matches. */
bool gpmpi_text_is(gpmpi_text text, const char *word);
bool gpmpi_text_drop_prefix(gpmpi_text *text, const char *prefix);
bool gpmpi_text_ends_with(gpmpi_text text, const char *suffix);

/* Returns the index of the first of the NULL-terminated `words` that gpmpi_text_is matches, or
 * -1. */
int gpmpi_text_find(gpmpi_text text, const char *const *words);

/* The edit distance from the first 64 bytes of `text` to `word`. */
size_t gpmpi_text_distance(gpmpi_text text, const char *word);

/* Makes a text safe to print in a message: quotes it, shortens it and escapes control
 * characters. */
gpmpi_quoted gpmpi_text_quote(gpmpi_text text);

/* Appends to `message`. Always returns false, so that a parser can `return gpmpi_message_add()`. */
bool gpmpi_message_add(gpmpi_message *message, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

#endif
