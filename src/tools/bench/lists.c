#include "lists.h"

#include <ctype.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "fail.h"

/* Counts and byte displacements are ints. */
#define MAX_SIZE ((size_t)INT_MAX)
#define UNITS "KMG"

bool bench_lists_has(const bench_list *list, size_t item)
{
    for (size_t i = 0; i < list->count; i++)
        if (list->items[i] == item)
            return true;
    return false;
}

static void add(bench_list *list, size_t item)
{
    if (bench_lists_has(list, item))
        return;
    list->items = bench_realloc(list->items, list->count + 1, sizeof item);
    list->items[list->count++] = item;
}

static const char *skip_blanks(const char *text)
{
    return text + strspn(text, " \t");
}

/* Gives the next item and its length, and moves `*rest` past it; NULL after the last. */
static const char *next_item(const char **rest, int *length)
{
    if (*rest == NULL)
        return NULL;
    const char *item = skip_blanks(*rest);
    size_t end = strcspn(item, ",");
    *rest = item[end] == ',' ? item + end + 1 : NULL;
    while (end > 0 && isblank((unsigned char)item[end - 1]))
        end--;
    *length = (int)end;
    return item;
}

static bool is_named(const char *item, int length, const char *name)
{
    return name != NULL && strlen(name) == (size_t)length &&
           strncasecmp(item, name, (size_t)length) == 0;
}

static void refuse_name(const char *item, int length, bench_choice_at *choice_at, size_t choices,
                        char *error)
{
    (void)snprintf(error, BENCH_ERROR_BYTES, "'%.*s' is not one of: all", length < 64 ? length : 64,
                   item);
    for (size_t i = 0; i < choices; i++) {
        const size_t used = strlen(error);
        if (choice_at(i).name != NULL)
            (void)snprintf(error + used, BENCH_ERROR_BYTES - used, ", %s", choice_at(i).name);
    }
}

bool bench_lists_parse_names(bench_list *list, const char *text, bench_choice_at *choice_at,
                             size_t choices, char *error)
{
    list->count = 0;
    int length = 0;
    for (const char *item = NULL; (item = next_item(&text, &length)) != NULL;) {
        bool known = false;
        for (size_t i = 0; i < choices; i++) {
            const bench_choice choice = choice_at(i);
            if (choice.name != NULL &&
                (is_named(item, length, choice.name) || is_named(item, length, choice.group) ||
                 is_named(item, length, "all"))) {
                add(list, i);
                known = true;
            }
        }
        if (!known) {
            refuse_name(item, length, choice_at, choices, error);
            return false;
        }
    }
    return true;
}

/* Reads one size and moves `*text` past it; 0 if there is none, or it is too large. */
static size_t read_size(const char **text)
{
    const char *at = skip_blanks(*text);
    size_t size = 0;
    while (isdigit((unsigned char)*at) && size <= MAX_SIZE)
        size = size * 10 + (size_t)(*at++ - '0');
    if (size > MAX_SIZE)
        return 0;
    at = skip_blanks(at);
    const char *unit = *at != '\0' ? strchr(UNITS, toupper((unsigned char)*at)) : NULL;
    if (unit != NULL) {
        size <<= 10 * (strlen(UNITS) - strlen(unit) + 1);
        at += strncasecmp(at + 1, "iB", 2) == 0 ? 2 : 1;
    }
    if (toupper((unsigned char)*at) == 'B')
        at++;
    *text = skip_blanks(at);
    return size <= MAX_SIZE ? size : 0;
}

static bool add_sizes(bench_list *list, const char *item)
{
    const size_t from = read_size(&item);
    size_t to = from, factor = 2;
    if (*item == ':') {
        item++;
        to = read_size(&item);
    }
    if (*item == ':') {
        item++;
        factor = read_size(&item);
    }
    if (from == 0 || to < from || factor < 2 || (*item != ',' && *item != '\0'))
        return false;
    for (size_t size = from; size <= to; size *= factor)
        add(list, size);
    return true;
}

bool bench_lists_parse_sizes(bench_list *list, const char *text, char *error)
{
    list->count = 0;
    int length = 0;
    for (const char *item = NULL; (item = next_item(&text, &length)) != NULL;) {
        if (!add_sizes(list, item)) {
            (void)snprintf(error, BENCH_ERROR_BYTES,
                           "'%.*s' is not a size from 1 to below 2G (64, 64K, 1M), or a rising "
                           "range (8:1M, or 8:1M:4 for steps of 4 times)",
                           length < 64 ? length : 64, item);
            return false;
        }
    }
    return true;
}

void bench_lists_print_size(char *text, size_t room, size_t bytes)
{
    size_t unit = 0;
    for (; unit < strlen(UNITS) && bytes > 0 && bytes % 1024 == 0; unit++)
        bytes /= 1024;
    (void)snprintf(text, room, "%zu%.*s", bytes, unit > 0, &UNITS[unit > 0 ? unit - 1 : 0]);
}
