/* What gpmpi adds to the smallest host calls. The same code runs through gpmpi and through the MPI
 * library's own functions, in alternating batches, so that a few nanoseconds show. */
#include <string.h>

#include "measure.h"
#include "scenarios.h"
#include "team.h"

#define BATCH 100
#define WARM_UP_BATCHES 4
#define TAG 1

typedef struct exchange {
    const bench_mpi *mpi;
    int partner; /* the rank itself, if it is left over */
    double sent, received;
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
    const bench_mpi *mpi = e->mpi;
    for (int i = 0; i < BATCH; i++) {
        MPI_Request request = MPI_REQUEST_NULL;
        /* A send to oneself may wait for its receive. */
        if (e->partner == bench_team.rank)
            mpi->Irecv(&e->received, 1, MPI_DOUBLE, e->partner, TAG, MPI_COMM_WORLD, &request);
        if (e->partner >= bench_team.rank)
            mpi->Send(&e->sent, 1, MPI_DOUBLE, e->partner, TAG, MPI_COMM_WORLD);
        if (e->partner == bench_team.rank)
            mpi->Wait(&request, MPI_STATUS_IGNORE);
        else
            mpi->Recv(&e->received, 1, MPI_DOUBLE, e->partner, TAG, MPI_COMM_WORLD,
                      MPI_STATUS_IGNORE);
        if (e->partner < bench_team.rank)
            mpi->Send(&e->sent, 1, MPI_DOUBLE, e->partner, TAG, MPI_COMM_WORLD);
    }
}

static void nonblocking_batch(void *context)
{
    exchange *e = context;
    for (int i = 0; i < BATCH; i++) {
        MPI_Request receive = MPI_REQUEST_NULL, send = MPI_REQUEST_NULL;
        e->mpi->Irecv(&e->received, 1, MPI_DOUBLE, e->partner, TAG, MPI_COMM_WORLD, &receive);
        e->mpi->Isend(&e->sent, 1, MPI_DOUBLE, e->partner, TAG, MPI_COMM_WORLD, &send);
        e->mpi->Wait(&receive, MPI_STATUS_IGNORE);
        e->mpi->Wait(&send, MPI_STATUS_IGNORE);
    }
}

void bench_scenario_host_overhead(bench_row *row, const bench_options *options)
{
    const int rank = bench_team.rank, ranks = bench_team.ranks;
    const int partner = (rank ^ 1) < ranks ? rank ^ 1 : rank;
    void (*batch)(void *) =
        strcmp(row->call, "send+recv") == 0 ? blocking_batch : nonblocking_batch;
    double expected = partner + 1;
    if (strcmp(row->call, "allreduce") == 0) {
        batch = allreduce_batch;
        expected = (double)ranks * (ranks + 1) / 2;
    }

    exchange own = {&bench_own, partner, rank + 1, 0},
             public = {&bench_public, partner, rank + 1, 0};
    bench_step steps[] = {{.run = batch, .context = &own}, {.run = batch, .context = &public}};
    const bench_effort effort = {WARM_UP_BATCHES, options->iterations,
                                 (double)options->budget_ms * 1e3};
    const uint64_t calls = bench_library_calls();
    row->iterations = bench_measure(steps, 2, effort) * BATCH;
    row->route = bench_library_route_since(calls);
    row->memory = &bench_memories[BENCH_HOST];
    row->bytes = sizeof own.sent;
    row->baseline_us = steps[0].time_us / BATCH;
    row->time_us = steps[1].time_us / BATCH;
    row->check = bench_team_any(own.received != expected || public.received != expected)
                     ? BENCH_WRONG
                     : BENCH_RIGHT;
}
