/* The comma-separated lists of the command line. Letter case and blanks around items do not count.
 * A parser replaces `list`, and gives false with a message in `error` if it refuses the text. */
#ifndef BENCH_LISTS_H
#define BENCH_LISTS_H

#include <stdbool.h>
#include <stddef.h>

#define BENCH_ERROR_BYTES 2048

/* In the order given, with no item twice. */
typedef struct bench_list {
    size_t *items, count;
} bench_list;

/* A name that a list may hold. Its group, and "all", select it too. */
typedef struct bench_choice {
    const char *name; /* NULL for a gap in the table */
    const char *group;
} bench_choice;

typedef bench_choice bench_choice_at(size_t index);

/* The list gets the indices of the chosen names. */
bool bench_lists_parse_names(bench_list *list, const char *text, bench_choice_at *choice_at,
                             size_t choices, char *error);

/* Items such as 64, 64K, 1MiB, 8:1M (doubling) and 8:1M:4. */
bool bench_lists_parse_sizes(bench_list *list, const char *text, char *error);

bool bench_lists_has(const bench_list *list, size_t item);

/* Writes the shortest exact form, such as "64K". */
void bench_lists_print_size(char *text, size_t room, size_t bytes);

#endif
