/* A case is one row's call with its buffers, data and arguments, ready to be made again and again.
 * Every function but bench_case_fill and bench_case_mpi is collective. */
#ifndef BENCH_CASE_H
#define BENCH_CASE_H

#include "data.h"
#include "measure.h"
#include "options.h"
#include "row.h"

typedef struct bench_case {
    bench_row *row;
    bench_data_spec spec;
    bench_args args;                 /* a scenario may change buffers and types between calls */
    size_t send_bytes, recv_bytes;   /* the spans of this rank's buffers */
    void *pinned_send, *pinned_recv; /* set only where the method is to stage by hand */
    uint64_t calls_before;
} bench_case;

/* Sets up contiguous blocks of row->size bytes, rounded to whole elements, in buffers that all
 * cases share, and fills the input. */
void bench_case_open(bench_case *c, bench_row *row, const bench_options *options);

/* The same for any matrix, with at least one row and column. The caller then gives `args` the
 * datatypes that describe it. */
void bench_case_open_matrix(bench_case *c, bench_row *row, const bench_options *options,
                            bench_matrix matrix);

void bench_case_fill(const bench_case *c);

/* The MPI functions that the row's method calls. */
const bench_mpi *bench_case_mpi(const bench_case *c);

/* Makes the call by the row's method. Its argument is the case, so it can be a step's `run`. */
void bench_case_run(void *context);

/* Makes the call until gpmpi no longer routes it as `cold`. Gives how long to warm up and time the
 * case after that. */
bench_effort bench_case_prepare(bench_case *c, const bench_options *options);

/* Changes the input, unless the buffers move, and poisons the output. It then runs `step` once
 * more, and notes in the row whether the output is right. */
void bench_case_check(bench_case *c, const bench_step *step);

/* Times `step`, which makes the call. Puts its time, route and floor in the row, and checks it. */
void bench_case_measure(bench_case *c, bench_step step, bench_effort effort);

/* The same for a step that has just been timed. */
void bench_case_record(bench_case *c, const bench_step *step);

void bench_case_close(bench_case *c);

/* Frees the buffers that cases share. */
void bench_case_release_buffers(void);

#endif
