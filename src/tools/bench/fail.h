/* The benchmark has nothing to fall back on, so a failure ends the job. */
#ifndef BENCH_FAIL_H
#define BENCH_FAIL_H

#include <stddef.h>

#define BENCH_COUNT(array) (sizeof(array) / sizeof((array)[0]))

/* Prints the message with this rank's number and ends every rank with status 1. */
_Noreturn void bench_fail(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* calloc that never gives NULL. */
void *bench_calloc(size_t count, size_t size) __attribute__((returns_nonnull));

#endif
