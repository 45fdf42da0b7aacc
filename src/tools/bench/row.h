/* One line of output: what to measure, and then what was measured. */
#ifndef BENCH_ROW_H
#define BENCH_ROW_H

#include <string.h>

#include "calls.h"
#include "memory.h"
#include "ops.h"

typedef enum bench_method {
    BENCH_MPI,     /* the MPI call on the buffers as they are */
    BENCH_LIBRARY, /* the same, but on the MPI library's own functions */
    BENCH_HAND,    /* copy to pinned memory, the MPI library's own call, copy back */
    BENCH_NCCL,    /* NCCL's own call and a wait for its stream */
    BENCH_METHODS
} bench_method;

typedef enum bench_backend {
    BENCH_AUTO,
    BENCH_DIRECT,
    BENCH_VIA_NCCL,
    BENCH_STAGED,
    BENCH_NATIVE,
    BENCH_BACKENDS
} bench_backend;

typedef enum bench_check {
    BENCH_UNCHECKED,
    BENCH_RIGHT,
    BENCH_WRONG
} bench_check;

extern const char *const bench_method_names[BENCH_METHODS];
extern const char *const bench_backend_names[BENCH_BACKENDS];

/* What does not apply to a row is NULL, 0 or, for a time, NaN. */
typedef struct bench_row {
    const struct bench_scenario *scenario;
    const char *call;
    const bench_operation *operation;
    bench_form form;
    const bench_type *type;
    const bench_op *op;
    const bench_memory *memory;
    bench_method method;
    bench_backend backend;
    size_t size; /* as asked for */

    size_t bytes; /* as run: whole elements for every rank */
    size_t iterations;
    double time_us, floor_us, baseline_us;
    bench_route route;
    bench_check check;
    bool skipped;
} bench_row;

/* A row stays wrong once any of its checks has failed. `wrong` must be equal on all ranks. */
static inline void bench_row_note_check(bench_row *row, bool wrong)
{
    row->check = wrong || row->check == BENCH_WRONG ? BENCH_WRONG : BENCH_RIGHT;
}

/* If the backend that a row asks for cannot serve its call, another one does. */
static inline bool bench_row_got_its_backend(const bench_row *row)
{
    return row->route.backend != NULL &&
           (row->backend == BENCH_AUTO ||
            strcmp(row->route.backend, bench_backend_names[row->backend]) == 0);
}

/* Whether gpmpi has kept a row off its backend, because that failed when gpmpi tried it. */
static inline bool bench_row_failed_its_trial(const bench_row *row)
{
    return row->route.reason != NULL && strcmp(row->route.reason, "trial-failed") == 0;
}

#endif
