/* The calls of --calls, in the ways that programs make them. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "fail.h"
#include "floor.h"
#include "gpu.h"
#include "job.h"
#include "kernels.h"
#include "scenarios.h"
#include "team.h"

#define COMPUTE_WORDS 1024

/* gpmpi stages a buffer at its first use and maps it at its second. */
#define WARM_CYCLES 3

void bench_scenario_collective(bench_row *row, const bench_options *options)
{
    bench_job job;
    bench_job_open(&job, row, options);
    bench_step step = {.run = bench_job_run, .context = &job};
    row->iterations = bench_measure(&step, 1, bench_job_settle(&job, options));
    bench_job_record(&job, &step);
    bench_job_close(&job);
}

typedef struct compute {
    bench_job job;
    bench_buffer scratch;
    uint64_t kernel_ns;
} compute;

static void run_kernel(const compute *state)
{
    bench_kernels_slow_fill(state->scratch.data, COMPUTE_WORDS, 1, state->kernel_ns);
    bench_gpu_wait();
}

static void compute_then_barrier(void *context)
{
    run_kernel(context);
    bench_own.Barrier(MPI_COMM_WORLD);
}

static void compute_then_call(void *context)
{
    compute *state = context;
    run_kernel(state);
    bench_job_run(&state->job);
}

void bench_scenario_compute(bench_row *row, const bench_options *options)
{
    compute state = {.kernel_ns = options->kernel_us * 1000};
    bench_memory_reserve(&state.scratch, &bench_memories[BENCH_DEVICE],
                         COMPUTE_WORDS * sizeof(uint32_t));
    bench_job_open(&state.job, row, options);
    bench_step steps[] = {{.run = compute_then_barrier, .context = &state},
                          {.run = compute_then_call, .context = &state}};
    /* Each in a loop of its own, as in a program. How a step ends decides whether the GPU's last
     * user keeps it for the next, so in turns each would be charged for the other's ending. */
    const bench_effort effort = bench_job_settle(&state.job, options);
    (void)bench_measure(&steps[0], 1, effort);
    row->iterations = bench_measure(&steps[1], 1, effort);
    row->baseline_us = steps[0].time_us;
    bench_job_record(&state.job, &steps[1]);
    row->floor_us = NAN; /* it is the call's, not the step's */
    bench_job_close(&state.job);
    bench_memory_release(&state.scratch);
}

/* A job with `count` pairs of buffers of its own. */
typedef struct rotation {
    bench_job job;
    bench_buffer *sends, *recvs;
    size_t count, next;
} rotation;

static void take_next_pair(void *context)
{
    rotation *state = context;
    bench_job *job = &state->job;
    job->args.send =
        bench_memory_reserve(&state->sends[state->next], job->row->memory, job->send_bytes);
    job->args.recv =
        bench_memory_reserve(&state->recvs[state->next], job->row->memory, job->recv_bytes);
    state->next = (state->next + 1) % state->count;
}

static void run_rotation(void *context)
{
    bench_job_run(&((rotation *)context)->job);
}

static void release_pairs(rotation *state)
{
    for (size_t i = 0; i < state->count; i++) {
        bench_memory_release(&state->sends[i]);
        bench_memory_release(&state->recvs[i]);
    }
}

static void take_new_pair(void *context)
{
    release_pairs(context);
    take_next_pair(context);
}

/* The timed calls run on whatever the buffers hold: filling them would take the GPU from the rank
 * that has it. The checked call gets real data. */
static void measure_rotation(bench_row *row, const bench_options *options, size_t count,
                             void (*prepare)(void *context))
{
    rotation state = {.sends = bench_calloc(count, sizeof(bench_buffer)),
                      .recvs = bench_calloc(count, sizeof(bench_buffer)),
                      .count = count};
    bench_job_open(&state.job, row, options);
    for (size_t i = 0; i < count; i++)
        take_next_pair(&state);

    bench_effort effort = bench_job_settle(&state.job, options);
    if (row->method == BENCH_MPI && count > 1) {
        effort.warm_ups += WARM_CYCLES * count;
        effort.min_iterations = count > effort.min_iterations ? count : effort.min_iterations;
    }
    bench_step step = {.run = run_rotation, .prepare = prepare, .context = &state};
    row->iterations = bench_measure(&step, 1, effort);

    prepare(&state);
    bench_job_fill(&state.job);
    bench_job_record(&state.job, &step);
    bench_job_close(&state.job);
    release_pairs(&state);
    free(state.sends);
    free(state.recvs);
}

void bench_scenario_new_buffer(bench_row *row, const bench_options *options)
{
    measure_rotation(row, options, 1, take_new_pair);
}

void bench_scenario_cycle(bench_row *row, const bench_options *options)
{
    const double needed =
        2.0 * (double)row->size * (double)options->buffers * bench_floor.gpu_ranks;
    row->skipped = bench_team_any(needed > (double)bench_gpu_free_bytes() / 2);
    if (!row->skipped)
        measure_rotation(row, options, options->buffers, take_next_pair);
    else if (bench_team.rank == 0)
        (void)fprintf(stderr,
                      "gpmpi-bench: skipped a cycle of %zu buffers of %zu bytes: they would take "
                      "over half of the GPU's free memory\n",
                      options->buffers, row->size);
}
