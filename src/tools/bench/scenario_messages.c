/* Point-to-point messages: a ping-pong, and a halo exchange. */
#include "floor.h"
#include "gpu.h"
#include "job.h"
#include "scenarios.h"
#include "team.h"

#define TAG 1

/* Posts every receive and then every send. The blocking form also waits for them. Each face is a
 * block of the buffer, and has a tag of its own. */
static void issue_halo(const bench_mpi *mpi, bench_form form, bench_args *a)
{
    const bool persistent = form == BENCH_PERSISTENT;
    __typeof__(MPI_Irecv) *post_recv = persistent ? MPI_Recv_init : mpi->Irecv;
    __typeof__(MPI_Isend) *post_send = persistent ? MPI_Send_init : mpi->Isend;
    for (int face = 0; face < BENCH_FACES; face++)
        post_recv((char *)a->recv + (size_t)face * a->block_bytes, a->count, a->type,
                  bench_flow_face_peer(face, -1), TAG + face, a->comm, &a->requests[face]);
    for (int face = 0; face < BENCH_FACES; face++)
        post_send((char *)a->send + (size_t)face * a->block_bytes, a->count, a->type,
                  bench_flow_face_peer(face, 1), TAG + face, a->comm,
                  &a->requests[BENCH_FACES + face]);
    if (persistent)
        a->request_count = 2 * BENCH_FACES;
    else
        mpi->Waitall(2 * BENCH_FACES, a->requests, a->statuses);
}

const bench_collective bench_halo = {.flow = {BENCH_EACH_FACE, BENCH_EACH_FACE, BENCH_FROM_FACE},
                                     .issue = issue_halo};

/* Ranks 0 and 1 send each other their inputs, one after the other. It has no `issue`, because
 * staging by hand copies between the receive and the send. */
const bench_collective bench_ping_pong = {
    .flow = {BENCH_ONE_AT_PAIR, BENCH_ONE_AT_PAIR, BENCH_FROM_PARTNER}};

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
    bench_job job;
    bench_job_open(&job, row, options);
    bench_step step = {.run = round_trip, .context = &job};
    row->iterations = bench_measure(&step, 1, bench_job_settle(&job, options));
    bench_job_record(&job, &step);
    row->time_us /= 2;
    /* One way, the sender reads the message and the receiver writes it. */
    if (row->memory->on_gpu)
        row->floor_us = bench_floor_us(job.recv_bytes);
    bench_job_close(&job);
}
