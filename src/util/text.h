/* Words as people type them. Nothing here depends on the locale. */
#ifndef GPMPI_UTIL_TEXT_H
#define GPMPI_UTIL_TEXT_H

#include <stdbool.h>
#include <stddef.h>

/* A piece of someone else's string; it need not end in NUL. */
typedef struct gpmpi_text {
    const char *start;
    size_t length;
} gpmpi_text;

/* A message for the user, built piece by piece. Starts as all zeros; what overflows is dropped. */
typedef struct gpmpi_message {
    char text[768];
} gpmpi_message;

/* A text made fit for a message: in quotes, shortened, control characters escaped. */
typedef struct gpmpi_quoted {
    char text[160];
} gpmpi_quoted;

/* NULL gives an empty text. */
gpmpi_text gpmpi_text_of(const char *string);

/* Drops the white space, no-break spaces and byte-order marks at both ends. */
gpmpi_text gpmpi_text_trim(gpmpi_text text);

/* Trims, and drops a pair of quotes around the whole. */
gpmpi_text gpmpi_text_unquote(gpmpi_text text);

/* Takes what precedes the first of `separators`, or else everything, off `*rest` and returns it
 * trimmed. `*found`, unless NULL, becomes that separator, or NUL. */
gpmpi_text gpmpi_text_cut(gpmpi_text *rest, const char *separators, char *found);

/* These ignore letter case, and take '-' and '_' as equal. */
bool gpmpi_text_is(gpmpi_text text, const char *word);
bool gpmpi_text_drop_prefix(gpmpi_text *text, const char *prefix);
bool gpmpi_text_ends_with(gpmpi_text text, const char *suffix);

/* The index of `text` in the NULL-terminated `words`, or -1. */
int gpmpi_text_find(gpmpi_text text, const char *const *words);

/* The edit distance from the first 64 bytes of `text` to `word`. */
size_t gpmpi_text_distance(gpmpi_text text, const char *word);

gpmpi_quoted gpmpi_text_quote(gpmpi_text text);

/* Appends to `message`. Always returns false, so that a parser can `return gpmpi_message_add()`. */
bool gpmpi_message_add(gpmpi_message *message, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

#endif
