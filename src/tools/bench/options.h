/* The command line. */
#ifndef BENCH_OPTIONS_H
#define BENCH_OPTIONS_H

#include <stdbool.h>
#include <stddef.h>

#include "lists.h"

typedef enum bench_action {
    BENCH_RUN,
    BENCH_HELP,
    BENCH_VERSION,
    BENCH_REFUSE
} bench_action;

typedef struct bench_options {
    /* Indices into their tables; a call is collective * BENCH_FORMS + form. */
    bench_list scenarios, calls, types, ops, memories, methods, backends;
    bench_list sizes;
    size_t iterations; /* the least for a round of a row */
    size_t budget_ms;  /* for a round of a row */
    size_t rounds;
    size_t buffers;
    size_t kernel_us;
    const char *label, *csv, *tune; /* NULL unless given */
    bool verify, progress;
    char error[BENCH_ERROR_BYTES]; /* why, after BENCH_REFUSE */
} bench_options;

/* It calls no MPI function. Call bench_options_free afterwards, whatever the result. */
bench_action bench_options_parse(bench_options *options, int argc, char **argv);

void bench_options_free(bench_options *options);

void bench_options_print_help(void);

#endif
