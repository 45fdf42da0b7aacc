#include "run.h"

#include <stdio.h>
#include <stdlib.h>

#include "fail.h"
#include "floor.h"
#include "gpu.h"
#include "measure.h"
#include "output.h"
#include "scenarios.h"
#include "world.h"

/* An MPI library that is not CUDA-aware crashes on GPU memory, and one that is may still crash in
 * some calls. gpmpi knows which: it refuses `native` for them. */
static bool library_takes(const bench_row *row, const bench_options *options)
{
    if (!row->memory->on_gpu || bench_library_gpmpi_version() == NULL)
        return true;
    bench_options brief = *options;
    bench_row trial = *row;
    brief.budget_ms = 0;
    brief.iterations = 1;
    trial.method = BENCH_MPI;
    trial.backend = BENCH_NATIVE;
    const uint64_t before = bench_library_native_calls();
    trial.scenario->run(&trial, &brief);
    return bench_world_any(bench_library_native_calls() > before);
}

static void skip_if_untrusted(bench_row *row, const bench_options *options)
{
    row->skipped = row->method == BENCH_LIBRARY && !library_takes(row, options);
    if (row->skipped && bench_world.rank == 0 && !options->verify)
        (void)fprintf(stderr,
                      "gpmpi-bench: skipped the library's own %s of %zu bytes: gpmpi does not "
                      "trust it with %s memory\n",
                      row->call, row->size, row->memory->name);
}

static bool differ_only_in_method_or_backend(const bench_row *a, const bench_row *b)
{
    return a->scenario == b->scenario && a->call == b->call && a->type == b->type &&
           a->op == b->op && a->memory == b->memory && a->size == b->size;
}

/* What the rounds of one row have measured. */
typedef struct row_rounds {
    double *times_us, *baselines_us;
    size_t iterations;
} row_rounds;

static void run_round(bench_row *row, row_rounds *kept, size_t round, const bench_options *options)
{
    if (round == 0)
        skip_if_untrusted(row, options);
    if (!row->skipped)
        row->scenario->run(row, options);
    kept->times_us[round] = row->time_us;
    kept->baselines_us[round] = row->baseline_us;
    kept->iterations += row->iterations;
}

/* A time that does not apply is NaN in every round, and so is its median. */
static void merge_rounds(bench_row *row, const row_rounds *kept, size_t rounds)
{
    row->iterations = kept->iterations;
    row->time_us = bench_measure_median(kept->times_us, rounds);
    row->baseline_us = bench_measure_median(kept->baselines_us, rounds);
}

/* Runs the row `first` and those that it is compared with, and returns the index after them. They
 * take turns, so that a drift in the machine's speed affects them alike. */
static size_t run_in_turn(const bench_plan *plan, size_t first, const bench_options *options)
{
    bench_row *rows = &plan->rows[first];
    const size_t rounds = options->rounds;
    size_t count = 1;
    while (first + count < plan->count && differ_only_in_method_or_backend(rows, &rows[count]))
        count++;

    row_rounds *kept = bench_calloc(count, sizeof *kept);
    double *values = bench_calloc(2 * count * rounds, sizeof *values);
    for (size_t i = 0; i < count; i++)
        kept[i] = (row_rounds){.times_us = values + 2 * i * rounds,
                               .baselines_us = values + (2 * i + 1) * rounds};
    for (size_t round = 0; round < rounds; round++) {
        for (size_t i = 0; i < count; i++) {
            bench_output_progress(&rows[i], first + i, plan->count);
            run_round(&rows[i], &kept[i], round, options);
        }
    }
    for (size_t i = 0; i < count; i++)
        merge_rounds(&rows[i], &kept[i], rounds);
    free(values);
    free(kept);
    return first + count;
}

void bench_run_plan(const bench_plan *plan, const bench_options *options)
{
    /* The header names the GPU, so the rows that run before CUDA starts wait to be printed. */
    size_t done = 0;
    while (done < plan->count && (plan->rows[done].scenario->traits & BENCH_BEFORE_CUDA))
        done = run_in_turn(plan, done, options);
    if (bench_plan_needs_cuda(options)) {
        bench_gpu_start(bench_world.local_rank);
        bench_floor_measure();
    }
    if (bench_plan_has(options, BENCH_COUNTS_MEMORY))
        bench_scenario_mark_footprint();
    bench_output_header();
    for (size_t i = 0; i < plan->count; i++) {
        if (i == done)
            done = run_in_turn(plan, i, options);
        bench_output_row(&plan->rows[i]);
    }
}
