/* What gpmpi adds to the smallest host calls. The same code runs through gpmpi and through the MPI
 * library's own functions, in alternating batches, so that a few nanoseconds show. */
#include <string.h>

#include "gpu.h"
#include "measure.h"
#include "scenarios.h"
#include "world.h"

#define BATCH 100
#define WARM_UP_BATCHES 4
#define DEVICE_EXCHANGES 20
#define TAG 1

typedef struct exchange {
    const bench_mpi *mpi;
    int partner; /* the rank itself, if it is left over */
    double sent, received;
    MPI_Win window;
    MPI_Aint place; /* in the partner's window */
} exchange;

static void allreduce_batch(void *context)
{
    exchange *e = context;
    for (int i = 0; i < BATCH; i++)
        e->mpi->Allreduce(&e->sent, &e->received, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
}

static void blocking_batch(void *context)
{
    exchange *e = context;
    for (int i = 0; i < BATCH; i++) {
        if (e->partner > bench_world.rank)
            e->mpi->Send(&e->sent, 1, MPI_DOUBLE, e->partner, TAG, MPI_COMM_WORLD);
        e->mpi->Recv(&e->received, 1, MPI_DOUBLE, e->partner, TAG, MPI_COMM_WORLD,
                     MPI_STATUS_IGNORE);
        if (e->partner < bench_world.rank)
            e->mpi->Send(&e->sent, 1, MPI_DOUBLE, e->partner, TAG, MPI_COMM_WORLD);
    }
}

static void exchange_once(const exchange *e, const double *sent, double *received)
{
    MPI_Request receive = MPI_REQUEST_NULL, send = MPI_REQUEST_NULL;
    e->mpi->Irecv(received, 1, MPI_DOUBLE, e->partner, TAG, MPI_COMM_WORLD, &receive);
    e->mpi->Isend(sent, 1, MPI_DOUBLE, e->partner, TAG, MPI_COMM_WORLD, &send);
    e->mpi->Wait(&receive, MPI_STATUS_IGNORE);
    e->mpi->Wait(&send, MPI_STATUS_IGNORE);
}

static void nonblocking_batch(void *context)
{
    exchange *e = context;
    for (int i = 0; i < BATCH; i++)
        exchange_once(e, &e->sent, &e->received);
}

static void put_batch(void *context)
{
    exchange *e = context;
    for (int i = 0; i < BATCH; i++)
        e->mpi->Put(&e->sent, 1, MPI_DOUBLE, e->partner, e->place + i, 1, MPI_DOUBLE, e->window);
    e->mpi->Win_flush(e->partner, e->window);
}

/* Each exchange gets one half of the window. Returns this rank's memory. */
static double *open_window(exchange *first, exchange *second)
{
    double *memory = NULL;
    MPI_Win_allocate(sizeof *memory * 2 * BATCH, sizeof *memory, MPI_INFO_NULL, MPI_COMM_WORLD,
                     (void *)&memory, &first->window);
    memset(memory, 0, sizeof *memory * 2 * BATCH);
    bench_world_barrier();
    MPI_Win_lock_all(0, first->window);
    second->window = first->window;
    second->place = BATCH;
    return memory;
}

static void close_window(exchange *first, exchange *second, const double *memory)
{
    MPI_Win_unlock_all(first->window);
    bench_world_barrier();
    first->received = memory[BATCH - 1];
    second->received = memory[second->place + BATCH - 1];
    MPI_Win_free(&first->window);
}

/* Rank 0 pairs with rank 1, rank 2 with rank 3, and so on. */
static exchange exchange_through(const bench_mpi *mpi)
{
    const int rank = bench_world.rank;
    return (exchange){
        mpi, (rank ^ 1) < bench_world.ranks ? rank ^ 1 : rank, rank + 1, 0, MPI_WIN_NULL, 0};
}

void bench_scenario_host_overhead(bench_row *row, const bench_options *options)
{
    exchange own = exchange_through(&bench_pmpi), public = exchange_through(&bench_public);
    /* A blocking send to oneself may wait for its receive, so a rank without a partner uses Isend.
     */
    const bool blocking = strcmp(row->call, "send+recv") == 0 && own.partner != bench_world.rank;
    void (*batch)(void *) = blocking ? blocking_batch : nonblocking_batch;
    double expected = own.partner + 1;
    if (strcmp(row->call, "allreduce") == 0) {
        batch = allreduce_batch;
        expected = (double)bench_world.ranks * (bench_world.ranks + 1) / 2;
    }
    const double *window_memory =
        strcmp(row->call, BENCH_PUT) == 0 ? open_window(&own, &public) : NULL;
    if (window_memory != NULL)
        batch = put_batch;

    bench_step steps[] = {{.run = batch, .context = &own}, {.run = batch, .context = &public}};
    const bench_effort effort = {WARM_UP_BATCHES, options->iterations,
                                 (double)options->budget_ms * 1e3, false};
    const uint64_t calls = bench_library_calls();
    row->iterations = bench_measure(steps, 2, effort) * BATCH;
    row->route = bench_library_route_since(calls);
    if (window_memory != NULL)
        close_window(&own, &public, window_memory);
    row->memory = &bench_memories[BENCH_HOST];
    row->bytes = sizeof own.sent;
    row->baseline_us = steps[0].time_us / BATCH;
    row->time_us = steps[1].time_us / BATCH;
    bench_row_note_check(row,
                         bench_world_any(own.received != expected || public.received != expected));
}

/* The device messages use the partner, communicator and tag of the host messages that follow. */
void bench_scenario_host_overhead_mixed(bench_row *row, const bench_options *options)
{
    exchange e = exchange_through(&bench_public);
    bench_buffer buffer = {0};
    /* Without gpmpi, the MPI library may not accept device memory. */
    const int kind = bench_library_gpmpi_version() != NULL ? BENCH_DEVICE : BENCH_HOST;
    double *pair = bench_memory_reserve(&buffer, &bench_memories[kind], 2 * sizeof *pair);
    bench_gpu_copy(&pair[0], &e.sent, sizeof e.sent);
    for (int i = 0; i < DEVICE_EXCHANGES; i++)
        exchange_once(&e, &pair[0], &pair[1]);
    bench_gpu_copy(&e.received, &pair[1], sizeof e.received);

    bench_scenario_host_overhead(row, options);
    bench_row_note_check(row, bench_world_any(e.received != e.partner + 1));
    bench_memory_release(&buffer);
}
