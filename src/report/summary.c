/* Sends a finished report to its file, or to standard error. */
#include "report/summary.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "util/log.h"
#include "util/text.h"
#include "util/ulimit.h"

/* On failure errno says why. */
static bool write_file(const char *path, const char *text, size_t length)
{
    if (length > gpmpi_ulimit_file_size()) {
        errno = EFBIG;
        return false;
    }
    FILE *file = fopen(path, "we");
    if (!file)
        return false;
    const bool written = fwrite(text, 1, length, file) == length;
    return fclose(file) == 0 && written;
}

static bool save(const gpmpi_summary *summary, const char *path)
{
    char *text = NULL;
    size_t length = 0;
    FILE *memory = open_memstream(&text, &length);
    if (!memory)
        return false;
    if (gpmpi_text_ends_with(gpmpi_text_of(path), ".json"))
        gpmpi_summary_json(summary, memory);
    else
        gpmpi_summary_text(summary, memory);
    const bool saved = fclose(memory) == 0 && text && write_file(path, text, length);
    const int error = errno;
    free(text);
    errno = error;
    return saved;
}

/* Prints the table on standard error. It uses one write if memory allows, so that other ranks'
 * output does not land inside the table. */
static void show(const gpmpi_summary *summary)
{
    char *text = NULL;
    size_t length = 0;
    FILE *memory = open_memstream(&text, &length);
    if (memory)
        gpmpi_summary_text(summary, memory);
    if (memory && fclose(memory) == 0 && text)
        gpmpi_log_raw(text, length);
    else
        gpmpi_summary_text(summary, stderr);
    free(text);
}

void gpmpi_summary_deliver(const gpmpi_summary *summary, const char *path)
{
    if (path && save(summary, path))
        return;
    if (path)
        GPMPI_WARN("cannot write the report to %s (GPMPI_REPORT): %s; it follows here instead",
                   path, strerror(errno));
    show(summary);
}
