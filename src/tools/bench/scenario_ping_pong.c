/* Ranks 0 and 1 send each other their inputs, one after the other. */
#include <math.h>

#include "gpu.h"
#include "job.h"
#include "scenarios.h"
#include "team.h"

#define TAG 1

static const bench_mpi *mpi_of(const bench_job *job)
{
    return job->row->method == BENCH_HAND ? &bench_own : &bench_public;
}

static void send_input(const bench_job *job)
{
    const bench_args *a = &job->args;
    const void *from = a->send;
    if (job->pinned_send != NULL) {
        bench_gpu_copy(job->pinned_send, a->send, job->send_bytes);
        from = job->pinned_send;
    }
    mpi_of(job)->Send(from, a->count, a->type, 1 - bench_team.rank, TAG, a->comm);
}

static void receive_output(const bench_job *job)
{
    const bench_args *a = &job->args;
    void *to = job->pinned_recv != NULL ? job->pinned_recv : a->recv;
    mpi_of(job)->Recv(to, a->count, a->type, 1 - bench_team.rank, TAG, a->comm, MPI_STATUS_IGNORE);
    if (to != a->recv)
        bench_gpu_copy(a->recv, to, job->recv_bytes);
}

static void round_trip(void *context)
{
    if (bench_team.rank == 0) {
        send_input(context);
        receive_output(context);
    } else if (bench_team.rank == 1) {
        receive_output(context);
        send_input(context);
    }
}

void bench_scenario_ping_pong(bench_row *row, const bench_options *options)
{
    static const bench_collective exchange = {
        .flow = {BENCH_ONE_AT_PAIR, BENCH_ONE_AT_PAIR, BENCH_FROM_PARTNER}};
    row->collective = &exchange;
    bench_job job;
    bench_job_open(&job, row, options);
    bench_step step = {.run = round_trip, .context = &job};
    row->iterations = bench_measure(&step, 1, bench_job_effort(&job, options));
    bench_job_record(&job, &step);
    row->time_us /= 2;
    row->floor_us = NAN;
    bench_job_close(&job);
}
