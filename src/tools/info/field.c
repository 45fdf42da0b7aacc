/* Prints one labelled field of gpmpi-info's output, wrapping its text at word boundaries. */
#include <stdarg.h>
#include <stdio.h>

#include "tools/info/info.h"
#include "util/text.h"

#define LABEL_WIDTH 12
#define LINE_WIDTH 80

void gpmpi_info_field(const char *label, const char *format, ...)
{
    char text[4096];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);

    printf("%-*s", LABEL_WIDTH, label);
    size_t column = LABEL_WIDTH;
    for (gpmpi_text rest = gpmpi_text_of(text); rest.length > 0;) {
        const gpmpi_text word = gpmpi_text_cut(&rest, " ", NULL);
        if (column > LABEL_WIDTH && column + 1 + word.length > LINE_WIDTH) {
            printf("\n%*s", LABEL_WIDTH, "");
            column = LABEL_WIDTH;
        }
        printf(" %.*s", (int)word.length, word.start);
        column += 1 + word.length;
    }
    putchar('\n');
}
