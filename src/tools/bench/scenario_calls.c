/* A call in the ways that programs make it: in a loop, after a kernel, or on changing buffers. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "case.h"
#include "fail.h"
#include "floor.h"
#include "gpu.h"
#include "kernels.h"
#include "scenarios.h"
#include "world.h"

#define COMPUTE_WORDS 1024

/* gpmpi stages a buffer at its first use and maps it at its second. */
#define WARM_CYCLES 3

void bench_scenario_collective(bench_row *row, const bench_options *options)
{
    bench_case c;
    bench_case_open(&c, row, options);
    bench_case_measure(&c, (bench_step){.run = bench_case_run, .context = &c},
                       bench_case_prepare(&c, options));
    bench_case_close(&c);
}

typedef struct compute {
    bench_case c;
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
    bench_pmpi.Barrier(MPI_COMM_WORLD);
}

static void compute_then_call(void *context)
{
    compute *state = context;
    run_kernel(state);
    bench_case_run(&state->c);
}

void bench_scenario_compute(bench_row *row, const bench_options *options)
{
    compute state = {.kernel_ns = options->kernel_us * 1000};
    bench_memory_reserve(&state.scratch, &bench_memories[BENCH_DEVICE],
                         COMPUTE_WORDS * sizeof(uint32_t));
    bench_case_open(&state.c, row, options);
    /* Each step runs in a loop of its own, as in a program. How a step ends decides which process
     * has the GPU when the next starts, so alternating would charge each for the other. */
    const bench_effort effort = bench_case_prepare(&state.c, options);
    bench_step baseline = {.run = compute_then_barrier, .context = &state};
    bench_measure(&baseline, 1, effort);
    row->baseline_us = baseline.time_us;
    bench_case_measure(&state.c, (bench_step){.run = compute_then_call, .context = &state}, effort);
    row->floor_us = NAN; /* the floor does not include the kernel */
    bench_case_close(&state.c);
    bench_memory_release(&state.scratch);
}

/* A case with `count` pairs of buffers of its own. */
typedef struct rotation {
    bench_case c; /* first, so that a pointer to this struct also serves bench_case_run */
    bench_buffer *sends, *recvs;
    size_t count, next;
} rotation;

static void take_next_pair(void *context)
{
    rotation *state = context;
    bench_case *c = &state->c;
    c->args.send = bench_memory_reserve(&state->sends[state->next], c->row->memory, c->send_bytes);
    c->args.recv = bench_memory_reserve(&state->recvs[state->next], c->row->memory, c->recv_bytes);
    state->next = (state->next + 1) % state->count;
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

/* The timed calls run on whatever the buffers hold: filling them would make the GPU switch
 * between processes. The checked call gets real data. */
static void measure_rotation(bench_row *row, const bench_options *options, size_t count,
                             void (*prepare)(void *context))
{
    rotation state = {.sends = bench_calloc(count, sizeof(bench_buffer)),
                      .recvs = bench_calloc(count, sizeof(bench_buffer)),
                      .count = count};
    bench_case_open(&state.c, row, options);
    for (size_t i = 0; i < count; i++)
        take_next_pair(&state);

    bench_effort effort = bench_case_prepare(&state.c, options);
    if (row->method == BENCH_MPI && count > 1) {
        effort.warm_ups += WARM_CYCLES * count;
        effort.min_iterations = count > effort.min_iterations ? count : effort.min_iterations;
    }
    bench_step step = {.run = bench_case_run, .prepare = prepare, .context = &state};
    row->iterations = bench_measure(&step, 1, effort);

    prepare(&state);
    bench_case_fill(&state.c);
    bench_case_record(&state.c, &step);
    bench_case_close(&state.c);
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
    row->skipped = bench_world_any(needed > (double)bench_gpu_free_bytes() / 2);
    if (!row->skipped)
        measure_rotation(row, options, options->buffers, take_next_pair);
    else if (bench_world.rank == 0)
        (void)fprintf(stderr,
                      "gpmpi-bench: skipped a cycle of %zu buffers of %zu bytes: they would take "
                      "over half of the GPU's free memory\n",
                      options->buffers, row->size);
}
