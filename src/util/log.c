/* Formats log messages, and writes them to standard error. */
#include "util/log.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

/* A pipe keeps writes up to this size whole, so lines of different ranks never mix. */
#define LINE_BYTES 4096

gpmpi_log_level gpmpi_log_threshold = GPMPI_LOG_WARN;

static atomic_int own_rank = -1;

void gpmpi_log_set_rank(int rank)
{
    atomic_store_explicit(&own_rank, rank, memory_order_relaxed);
}

void gpmpi_log_raw(const char *text, size_t length)
{
    const int saved = errno;
    while (length > 0) {
        const ssize_t written = write(STDERR_FILENO, text, length);
        if (written < 0 && errno == EINTR)
            continue;
        if (written <= 0)
            break;
        text += written;
        length -= (size_t)written;
    }
    errno = saved;
}

void gpmpi_log_write(gpmpi_log_level level, const char *format, ...)
{
    static const char *const levels[] = {"error", "warning", "info", "debug"};
    const int saved = errno;
    const int rank = atomic_load_explicit(&own_rank, memory_order_relaxed);
    char line[LINE_BYTES];

    snprintf(line, sizeof line, "gpmpi: %s %d: %s: ", rank < 0 ? "pid" : "rank",
             rank < 0 ? (int)getpid() : rank, levels[level]);
    size_t length = strlen(line);

    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line + length, sizeof line - length, format, arguments);
    va_end(arguments);

    length = strlen(line);
    line[length++] = '\n';
    gpmpi_log_raw(line, length);
    errno = saved;
}
