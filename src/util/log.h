/* Prints messages on standard error, as "gpmpi: rank 3: warning: ...". Each message is one write,
 * and no function here changes errno. */
#ifndef GPMPI_UTIL_LOG_H
#define GPMPI_UTIL_LOG_H

#include <stdatomic.h>
#include <stddef.h>

typedef enum gpmpi_log_level {
    GPMPI_LOG_ERROR,
    GPMPI_LOG_WARN,
    GPMPI_LOG_INFO,
    GPMPI_LOG_DEBUG
} gpmpi_log_level;

/* The most verbose level that the macros below print. GPMPI_LOG in the environment sets it. */
extern gpmpi_log_level gpmpi_log_threshold;

/* Sets the rank that messages name. Until it is called, they name the process id. */
void gpmpi_log_set_rank(int rank);

/* Prints one line, without checking the threshold. */
void gpmpi_log_write(gpmpi_log_level level, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

/* Prints `text` with no prefix or newline, without checking the threshold. */
void gpmpi_log_raw(const char *text, size_t length);

#define GPMPI_LOG(level, ...)                                                                      \
    do {                                                                                           \
        if ((level) <= gpmpi_log_threshold)                                                        \
            gpmpi_log_write(level, __VA_ARGS__);                                                   \
    } while (0)
#define GPMPI_ERROR(...) GPMPI_LOG(GPMPI_LOG_ERROR, __VA_ARGS__)
#define GPMPI_WARN(...) GPMPI_LOG(GPMPI_LOG_WARN, __VA_ARGS__)
#define GPMPI_INFO(...) GPMPI_LOG(GPMPI_LOG_INFO, __VA_ARGS__)
#define GPMPI_DEBUG(...) GPMPI_LOG(GPMPI_LOG_DEBUG, __VA_ARGS__)
#define GPMPI_WARN_ONCE(...)                                                                       \
    do {                                                                                           \
        static atomic_flag warned = ATOMIC_FLAG_INIT;                                              \
        if (!atomic_flag_test_and_set(&warned))                                                    \
            GPMPI_WARN(__VA_ARGS__);                                                               \
    } while (0)

#endif
