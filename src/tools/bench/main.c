/* gpmpi-bench: times MPI calls on CUDA buffers. It needs nothing of gpmpi but gpmpi.h, so it also
 * builds as a plain MPI program, to measure other MPIs; gpmpi-bench(1) gives the command. */
#include <stdio.h>
#include <stdlib.h>

#include "bare_nccl.h"
#include "case.h"
#include "comms.h"
#include "fail.h"
#include "floor.h"
#include "gpmpi.h"
#include "gpu.h"
#include "output.h"
#include "plan.h"
#include "scenarios.h"
#include "tune.h"
#include "verify.h"
#include "world.h"

#define EXIT_USAGE 2

/* Some CUDA-aware MPIs look for a context only in MPI_Init, so give them one where possible. */
static void start_cuda_early(const bench_options *options)
{
    static const char *const local_rank_names[] = {"OMPI_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID",
                                                   "SLURM_LOCALID"};
    if (!bench_plan_needs_cuda(options) || bench_plan_has(options, BENCH_BEFORE_CUDA))
        return;
    for (size_t i = 0; i < BENCH_COUNT(local_rank_names); i++) {
        const char *text = getenv(local_rank_names[i]);
        if (text != NULL)
            bench_gpu_start((int)strtol(text, NULL, 10));
    }
}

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

static void run_row(const bench_plan *plan, size_t index, const bench_options *options)
{
    bench_row *row = &plan->rows[index];
    bench_output_progress(row, index, plan->count);
    row->skipped = row->method == BENCH_LIBRARY && !library_takes(row, options);
    if (!row->skipped)
        row->scenario->run(row, options);
    else if (bench_world.rank == 0 && !options->verify)
        (void)fprintf(stderr,
                      "gpmpi-bench: skipped the library's own %s of %zu bytes: gpmpi does not "
                      "trust it with %s memory\n",
                      row->call, row->size, row->memory->name);
}

static void run_rows(const bench_plan *plan, const bench_options *options)
{
    /* The header names the GPU, so the rows that run before CUDA starts wait to be printed. */
    size_t early = 0;
    for (; early < plan->count && (plan->rows[early].scenario->traits & BENCH_BEFORE_CUDA); early++)
        run_row(plan, early, options);
    if (bench_plan_needs_cuda(options)) {
        bench_gpu_start(bench_world.local_rank);
        bench_floor_measure();
    }
    if (bench_plan_has(options, BENCH_COUNTS_MEMORY))
        bench_scenario_mark_footprint();
    bench_output_header();
    for (size_t i = 0; i < plan->count; i++) {
        if (i >= early)
            run_row(plan, i, options);
        bench_output_row(&plan->rows[i]);
    }
}

static int run(const bench_plan *plan, const bench_options *options)
{
    const bool tunes = options->tune != NULL && bench_world.rank == 0;
    /* A rules file that cannot be written fails before the run. Appending keeps its contents. */
    if (tunes)
        bench_fclose(bench_fopen(options->tune, "ae"), options->tune);
    bench_output_open(options);
    run_rows(plan, options);
    bench_output_close();
    if (options->verify && bench_output_has_table())
        bench_verify_print(plan, options);
    if (tunes)
        bench_tune_write(options->tune, plan);
    bench_nccl_stop();
    bench_comms_release();
    bench_case_release_buffers();

    for (size_t i = 0; i < plan->count; i++)
        if (plan->rows[i].check == BENCH_WRONG ||
            (options->verify && bench_row_failed_its_trial(&plan->rows[i])))
            return EXIT_FAILURE;
    return EXIT_SUCCESS;
}

/* Bad usage starts MPI too, so that one rank explains it before any other exits. */
static int run_with_mpi(const bench_options *options, bool refused, int *argc, char ***argv)
{
    if (!refused)
        start_cuda_early(options);
    bench_scenario_start_mpi(argc, argv);
    bench_library_load();
    bench_world_start();

    bench_plan plan = {0};
    const char *error = refused ? options->error : bench_plan_make(&plan, options);
    if (error != NULL && bench_world.rank == 0)
        (void)fprintf(stderr, "gpmpi-bench: %s\nTry 'gpmpi-bench --help'.\n", error);
    const int status = error != NULL ? EXIT_USAGE : run(&plan, options);
    free(plan.rows);
    MPI_Finalize();
    return status;
}

int main(int argc, char **argv)
{
    bench_options options;
    int status = EXIT_SUCCESS;
    const bench_action action = bench_options_parse(&options, argc, argv);
    if (action == BENCH_HELP)
        bench_options_print_help();
    else if (action == BENCH_VERSION)
        printf("gpmpi-bench %d.%d.%d\n", GPMPI_VERSION_MAJOR, GPMPI_VERSION_MINOR,
               GPMPI_VERSION_PATCH);
    else
        status = run_with_mpi(&options, action == BENCH_REFUSE, &argc, &argv);
    bench_options_free(&options);
    return status;
}
