/* gpmpi-bench: times MPI calls on CUDA buffers. It needs nothing of gpmpi but gpmpi.h, so it also
 * builds as a plain MPI program, to measure other MPIs; gpmpi-bench(1) gives the command. */
#include <stdio.h>
#include <stdlib.h>

#include "bare_nccl.h"
#include "case.h"
#include "comms.h"
#include "fail.h"
#include "gpmpi.h"
#include "gpu.h"
#include "output.h"
#include "plan.h"
#include "run.h"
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

static int run(const bench_plan *plan, const bench_options *options)
{
    const bool tunes = options->tune != NULL && bench_world.rank == 0;
    /* A rules file that cannot be written fails before the run. Appending keeps its contents. */
    if (tunes)
        bench_fclose(bench_fopen(options->tune, "ae"), options->tune);
    bench_output_open(options);
    bench_run_plan(plan, options);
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
