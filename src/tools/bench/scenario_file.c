/* Writing a file from the ranks' buffers, beside a copy by hand and a write from the host. */
#include <stdio.h>
#include <unistd.h>

#include "case.h"
#include "fail.h"
#include "gpu.h"
#include "scenarios.h"
#include "world.h"

/* Each rank writes a block. To check them, each reads the whole file, as if it gathered them. */
const bench_operation bench_file = {.pattern = {BENCH_ONE_BLOCK, BENCH_EACH_RANK, BENCH_FROM_EACH}};

typedef struct writing {
    bench_case c;
    MPI_File file;
    bench_buffer pinned;
    void (*write)(void *context); /* the way that write_and_read checks */
} writing;

static void write_from(const writing *state, const bench_mpi *mpi, const void *buffer)
{
    const bench_args *args = &state->c.args;
    mpi->File_write_at_all(state->file, bench_world.rank * (MPI_Offset)args->block_bytes, buffer,
                           args->count, args->type, MPI_STATUS_IGNORE);
}

static void write_as_it_is(void *context)
{
    const writing *state = context;
    write_from(state, &bench_public, state->c.args.send);
}

static void write_by_hand(void *context)
{
    const writing *state = context;
    bench_gpu_copy(state->pinned.data, state->c.args.send, state->c.send_bytes);
    write_from(state, &bench_pmpi, state->pinned.data);
}

static void write_and_read(void *context)
{
    const writing *state = context;
    const bench_args *args = &state->c.args;
    state->write(context);
    MPI_File_sync(state->file);
    bench_world_barrier();
    MPI_File_sync(state->file);
    MPI_File_read_at(state->file, 0, args->recv, args->count * bench_world.ranks, args->type,
                     MPI_STATUS_IGNORE);
}

/* The file is new, so nothing of the user's is overwritten. */
static MPI_File open_file(void)
{
    char name[64];
    MPI_File file = MPI_FILE_NULL;
    (void)snprintf(name, sizeof name, "gpmpi-bench-%.0f.tmp", bench_world_max(getpid()));
    if (MPI_File_open(MPI_COMM_WORLD, name,
                      MPI_MODE_CREATE | MPI_MODE_EXCL | MPI_MODE_RDWR | MPI_MODE_DELETE_ON_CLOSE,
                      MPI_INFO_NULL, &file) != MPI_SUCCESS)
        bench_fail("cannot make %s: run in a folder that all ranks share and may write", name);
    MPI_File_set_errhandler(file, MPI_ERRORS_ARE_FATAL);
    return file;
}

void bench_scenario_file(bench_row *row, const bench_options *options)
{
    writing state = {.file = open_file()};
    bench_case_open(&state.c, row, options);
    bench_memory_reserve(&state.pinned, &bench_memories[BENCH_PINNED], state.c.send_bytes);

    bench_step steps[] = {{.run = write_by_hand, .context = &state},
                          {.run = write_as_it_is, .context = &state}};
    const bench_effort effort = {2, options->iterations, (double)options->budget_ms * 1e3, false};
    row->iterations = bench_measure(steps, BENCH_COUNT(steps), effort);
    row->baseline_us = steps[0].time_us;
    row->time_us = steps[1].time_us;
    row->route = bench_library_route_since(state.c.calls_before);
    for (size_t i = 0; i < BENCH_COUNT(steps); i++) {
        state.write = steps[i].run;
        bench_case_check(&state.c, &(bench_step){.run = write_and_read, .context = &state});
    }

    MPI_File_close(&state.file);
    bench_memory_release(&state.pinned);
    bench_case_close(&state.c);
}
