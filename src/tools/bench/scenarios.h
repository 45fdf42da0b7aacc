/* What the benchmark can measure. */
#ifndef BENCH_SCENARIOS_H
#define BENCH_SCENARIOS_H

#include "options.h"
#include "row.h"

enum {
    BENCH_HAS_BUFFERS = 1 << 0, /* it has a row for each size, type and kind of memory */
    BENCH_HAS_METHODS = 1 << 1,
    BENCH_HAS_BACKENDS = 1 << 2,
    BENCH_BEFORE_CUDA = 1 << 3,   /* it runs before the process starts CUDA */
    BENCH_NEEDS_CUDA = 1 << 4,    /* it needs CUDA even for host memory */
    BENCH_GPU_MEMORY = 1 << 5,    /* it has no rows for host or pinned memory */
    BENCH_MOVES_BUFFERS = 1 << 6, /* its buffers change, so it has no rows for persistent calls */
    BENCH_COUNTS_MEMORY = 1 << 7
};

/* The name of the persistent halo's call. */
#define BENCH_STARTALL "startall+waitall"

/* The name of the one-sided call whose overhead is measured. */
#define BENCH_PUT "put"

/* Fills in the row's results. Collective. */
typedef void bench_scenario_run(bench_row *row, const bench_options *options);

typedef struct bench_scenario {
    const char *name, *summary;
    bench_scenario_run *run;
    unsigned traits;
    const char *calls[5]; /* the calls that it makes; if empty, those of --calls */
    const char *baseline; /* what it is compared with, if anything */
    /* What its calls do, unless they are collectives. Point-to-point messages need two ranks. */
    const bench_operation *messages;
} bench_scenario;

/* In the order in which they run. */
extern const bench_scenario bench_scenarios[];
extern const size_t bench_scenario_count;

/* These are in the scenario_*.c files. */
bench_scenario_run bench_scenario_collective, bench_scenario_compute, bench_scenario_new_buffer,
    bench_scenario_cycle, bench_scenario_transpose, bench_scenario_vector, bench_scenario_ping_pong,
    bench_scenario_put_halo, bench_scenario_host_overhead, bench_scenario_host_overhead_mixed,
    bench_scenario_init, bench_scenario_file, bench_scenario_footprint;
extern const bench_operation bench_ping_pong, bench_halo, bench_file;

/* MPI_Init, timed for the init scenario. */
void bench_scenario_start_mpi(int *argc, char ***argv);

/* Notes the memory in use, for the footprint scenario to subtract. CUDA must have been started. */
void bench_scenario_mark_footprint(void);

#endif
