/* Trims, splits, compares and quotes text. */
#include "util/text.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#define DISTANCE_BYTES 64

/* The last two are UTF-8: the no-break space of pasted text, and the byte-order mark. */
static const char *const blanks[] = {" ", "\t", "\r", "\n", "\f", "\v", "\xc2\xa0", "\xef\xbb\xbf"};

static int normalize(char c)
{
    if (c >= 'A' && c <= 'Z')
        return c - 'A' + 'a';
    return c == '-' ? '_' : c;
}

gpmpi_text gpmpi_text_of(const char *string)
{
    return string ? (gpmpi_text){string, strlen(string)} : (gpmpi_text){"", 0};
}

static bool drop_blank(gpmpi_text *text)
{
    for (size_t i = 0; i < sizeof blanks / sizeof *blanks; i++) {
        if (gpmpi_text_drop_prefix(text, blanks[i]))
            return true;
        if (gpmpi_text_ends_with(*text, blanks[i])) {
            text->length -= strlen(blanks[i]);
            return true;
        }
    }
    return false;
}

gpmpi_text gpmpi_text_trim(gpmpi_text text)
{
    while (drop_blank(&text))
        continue;
    return text;
}

gpmpi_text gpmpi_text_unquote(gpmpi_text text)
{
    text = gpmpi_text_trim(text);
    if (text.length < 2 || (text.start[0] != '"' && text.start[0] != '\'') ||
        text.start[text.length - 1] != text.start[0])
        return text;
    return gpmpi_text_trim((gpmpi_text){text.start + 1, text.length - 2});
}

static bool is_among(char c, const char *set)
{
    return c != '\0' && strchr(set, c);
}

gpmpi_text gpmpi_text_cut(gpmpi_text *rest, const char *separators, char *found)
{
    gpmpi_text head = {rest->start, 0};
    while (head.length < rest->length && !is_among(head.start[head.length], separators))
        head.length++;

    const bool separated = head.length < rest->length;
    if (found)
        *found = (char)(separated ? head.start[head.length] : '\0');
    rest->start += head.length + separated;
    rest->length -= head.length + separated;
    return gpmpi_text_trim(head);
}

bool gpmpi_text_is(gpmpi_text text, const char *word)
{
    if (text.length != strlen(word))
        return false;
    for (size_t i = 0; i < text.length; i++)
        if (normalize(text.start[i]) != normalize(word[i]))
            return false;
    return true;
}

bool gpmpi_text_drop_prefix(gpmpi_text *text, const char *prefix)
{
    const size_t length = strlen(prefix);
    if (text->length < length || !gpmpi_text_is((gpmpi_text){text->start, length}, prefix))
        return false;
    text->start += length;
    text->length -= length;
    return true;
}

bool gpmpi_text_ends_with(gpmpi_text text, const char *suffix)
{
    const size_t length = strlen(suffix);
    return text.length >= length &&
           gpmpi_text_is((gpmpi_text){text.start + text.length - length, length}, suffix);
}

int gpmpi_text_find(gpmpi_text text, const char *const *words)
{
    for (int i = 0; words[i]; i++)
        if (gpmpi_text_is(text, words[i]))
            return i;
    return -1;
}

static size_t least(size_t a, size_t b)
{
    return a < b ? a : b;
}

size_t gpmpi_text_distance(gpmpi_text text, const char *word)
{
    const size_t length = least(text.length, DISTANCE_BYTES);
    size_t row[DISTANCE_BYTES + 1];
    for (size_t i = 0; i <= length; i++)
        row[i] = i;
    for (; *word; word++) {
        size_t diagonal = row[0]++;
        for (size_t i = 1; i <= length; i++) {
            const size_t replaced = diagonal + (normalize(text.start[i - 1]) != normalize(*word));
            diagonal = row[i];
            row[i] = least(replaced, least(row[i], row[i - 1]) + 1);
        }
    }
    return row[length];
}

gpmpi_quoted gpmpi_text_quote(gpmpi_text text)
{
    gpmpi_quoted quoted = {"\""};
    const size_t limit = sizeof quoted.text - sizeof "\\x00...\"";
    size_t used = 1;
    size_t i = 0;
    for (; i < text.length && used < limit; i++) {
        const unsigned char c = (unsigned char)text.start[i];
        if (c < ' ' || c == 0x7f)
            used += (size_t)snprintf(quoted.text + used, sizeof "\\x00", "\\x%02x", c);
        else
            quoted.text[used++] = text.start[i];
    }
    snprintf(quoted.text + used, sizeof quoted.text - used, "%s\"", i < text.length ? "..." : "");
    return quoted;
}

bool gpmpi_message_add(gpmpi_message *message, const char *format, ...)
{
    const size_t used = strlen(message->text);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message->text + used, sizeof message->text - used, format, arguments);
    va_end(arguments);
    return false;
}
