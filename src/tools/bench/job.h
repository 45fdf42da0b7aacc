/* One row's call, ready to be made again and again: its buffers, data and arguments. Every function
 * but bench_job_fill is collective. */
#ifndef BENCH_JOB_H
#define BENCH_JOB_H

#include "measure.h"
#include "options.h"
#include "pattern.h"
#include "row.h"

typedef struct bench_job {
    bench_row *row;
    bench_pattern pattern;
    bench_args args;                 /* a scenario may change buffers and types between calls */
    size_t send_bytes, recv_bytes;   /* the spans of this rank's buffers */
    void *pinned_send, *pinned_recv; /* set only where the method is to stage by hand */
    uint64_t calls_before;
} bench_job;

/* Sets up contiguous blocks of as near row->size as whole elements allow, in buffers that all jobs
 * share, and fills the input. */
void bench_job_open(bench_job *job, bench_row *row, const bench_options *options);

/* The same for any grid. The caller then gives `args` the datatypes that describe it. */
void bench_job_open_grid(bench_job *job, bench_row *row, const bench_options *options,
                         bench_grid grid);

void bench_job_fill(const bench_job *job);

/* Makes the call by the row's method. Its argument is the job, so it can be a step's `run`. */
void bench_job_run(void *context);

/* Makes the call until gpmpi has noticed the device memory. Gives how long to warm up and time the
 * job after that. */
bench_effort bench_job_settle(bench_job *job, const bench_options *options);

/* Poisons the output, runs `step` once more and puts the verdict in the row. */
void bench_job_check(bench_job *job, const bench_step *step);

/* Puts the time of `step`, just measured, in the row with its route and floor, and checks it. */
void bench_job_record(bench_job *job, const bench_step *step);

void bench_job_close(bench_job *job);

/* Frees the buffers that jobs share. */
void bench_job_release_buffers(void);

#endif
