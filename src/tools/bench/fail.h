/* Fatal errors, and C library calls whose failure is fatal. The benchmark has no fallbacks. */
#ifndef BENCH_FAIL_H
#define BENCH_FAIL_H

#include <stdio.h>

#define BENCH_COUNT(array) (sizeof(array) / sizeof((array)[0]))

/* Prints the message with this rank's number and ends every rank with status 1. */
_Noreturn void bench_fail(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* Each of these ends the job with a message if the call that it is named after fails. */
void *bench_calloc(size_t count, size_t size) __attribute__((returns_nonnull));
void *bench_realloc(void *items, size_t count, size_t size) __attribute__((returns_nonnull));
void *bench_dlsym(void *library, const char *name, const char *advice);
FILE *bench_fopen(const char *path, const char *mode); /* for writing */
void bench_fclose(FILE *file, const char *path);

#endif
