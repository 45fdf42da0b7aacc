#include "job.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "bare_nccl.h"
#include "comms.h"
#include "fail.h"
#include "floor.h"
#include "gpu.h"
#include "scenarios.h"
#include "team.h"

/* gpmpi settles a small call's route within 17 calls, and a large one's at once. */
#define LARGE_BYTES ((size_t)4 << 20)
#define SMALL_WARM_UPS 20
#define LARGE_WARM_UPS 3
#define LARGE_MESSAGE_WARM_UPS 10

/* They are as large as the run's largest size from the start, and stay from row to row: freeing one
 * would have the other ranks unmap it while the next row is timed. */
static struct {
    bench_buffer send, recv, pinned_send, pinned_recv;
    size_t least_bytes;
} shared;

static bool is_point_to_point(const bench_row *row)
{
    return row->scenario->messages != NULL;
}

/* A size is that of one message, or of all the blocks in a collective's largest buffer. */
static size_t blocks_in_size(const bench_row *row)
{
    return is_point_to_point(row) ? 1 : bench_flow_most_blocks(&row->collective->flow);
}

static void *reserve(bench_buffer *buffer, const bench_memory *memory, size_t bytes)
{
    return bench_memory_reserve(buffer, memory,
                                bytes > shared.least_bytes ? bytes : shared.least_bytes);
}

void bench_job_release_buffers(void)
{
    bench_memory_release(&shared.send);
    bench_memory_release(&shared.recv);
    bench_memory_release(&shared.pinned_send);
    bench_memory_release(&shared.pinned_recv);
}

/* Where the host can read or write the contents of `buffer`. */
static char *host_side(const bench_job *job, void *buffer, size_t bytes)
{
    if (!job->row->memory->on_gpu)
        return buffer;
    return reserve(&shared.pinned_recv, &bench_memories[BENCH_PINNED], bytes);
}

static void fill_as(const bench_job *job, int rank, void *buffer, size_t bytes)
{
    char *host = host_side(job, buffer, bytes);
    bench_pattern_fill(&job->pattern, rank, host, bytes);
    if (host != buffer)
        bench_gpu_copy(buffer, host, bytes);
}

void bench_job_fill(const bench_job *job)
{
    fill_as(job, bench_team.rank, job->args.send, job->send_bytes);
}

static void reset_output(const bench_job *job)
{
    if (job->pattern.flow->source == BENCH_FOLD_OUTPUT) {
        fill_as(job, bench_team.rank + 1, job->args.recv, job->recv_bytes);
    } else if (!job->row->memory->on_gpu) {
        memset(job->args.recv, BENCH_POISON, job->recv_bytes);
    } else if (job->recv_bytes > 0) {
        BENCH_CU(cuMemsetD8Async, bench_gpu_address(job->args.recv), BENCH_POISON, job->recv_bytes,
                 bench_gpu.stream);
        bench_gpu_wait();
    }
}

static void describe_blocks(bench_args *args, const bench_row *row, size_t count)
{
    const size_t peers = (size_t)bench_team.ranks;
    args->request_count = 1;
    args->statuses = MPI_STATUSES_IGNORE;
    args->count = (int)count;
    args->block_bytes = count * row->type->extent;
    args->type = row->type->handle;
    args->op = row->op != NULL ? row->op->handle : MPI_OP_NULL;
    args->counts = bench_calloc(peers, sizeof(int));
    args->displacements = bench_calloc(peers, sizeof(int));
    args->byte_displacements = bench_calloc(peers, sizeof(int));
    args->wide_displacements = bench_calloc(peers, sizeof(MPI_Aint));
    args->types = bench_calloc(peers, sizeof(MPI_Datatype));
    for (size_t peer = 0; peer < peers; peer++) {
        args->counts[peer] = args->count;
        args->types[peer] = args->type;
        if (peer >= blocks_in_size(row))
            continue;
        args->displacements[peer] = (int)(peer * count);
        args->byte_displacements[peer] = (int)(peer * args->block_bytes);
        args->wide_displacements[peer] = args->byte_displacements[peer];
    }
}

static void take_buffers(bench_job *job, const bench_options *options)
{
    const bench_memory *pinned = &bench_memories[BENCH_PINNED];
    const size_t messages = bench_flow_most_blocks(job->pattern.flow) / blocks_in_size(job->row);
    for (size_t i = 0; i < options->sizes.count; i++)
        if (options->sizes.items[i] * messages > shared.least_bytes)
            shared.least_bytes = options->sizes.items[i] * messages;
    job->send_bytes = bench_pattern_span(&job->pattern, job->pattern.flow->send);
    job->recv_bytes = bench_pattern_span(&job->pattern, job->pattern.flow->recv);
    job->args.send = reserve(&shared.send, job->row->memory, job->send_bytes);
    job->args.recv = reserve(&shared.recv, job->row->memory, job->recv_bytes);
    if (job->row->method == BENCH_HAND && job->row->memory->on_gpu) {
        /* Filling the input goes through pinned_recv too, and must not move it. */
        const size_t most = job->send_bytes > job->recv_bytes ? job->send_bytes : job->recv_bytes;
        job->pinned_send = reserve(&shared.pinned_send, pinned, job->send_bytes);
        job->pinned_recv = reserve(&shared.pinned_recv, pinned, most);
    }
}

static bool is_persistent(const bench_row *row)
{
    return row->form == BENCH_PERSISTENT && row->method == BENCH_MPI;
}

void bench_job_open_grid(bench_job *job, bench_row *row, const bench_options *options,
                         bench_grid grid)
{
    static uint32_t jobs; /* a new seed for each, so that an old result is a wrong one */
    const bench_flow *flow = &row->collective->flow;
    *job = (bench_job){.row = row, .pattern = {flow, row->type, row->op, grid, ++jobs}};
    row->bytes = grid.rows * grid.width * row->type->extent * blocks_in_size(row);

    take_buffers(job, options);
    describe_blocks(&job->args, row, grid.rows * grid.width);
    job->args.comm = bench_comms_get(row->backend, flow->source == BENCH_FROM_NEIGHBOR);
    bench_job_fill(job);
    if (flow->source == BENCH_FOLD_OUTPUT)
        reset_output(job);
    if (row->method == BENCH_NCCL)
        bench_nccl_start();
    if (is_persistent(row))
        row->collective->issue(&bench_public, BENCH_PERSISTENT, &job->args);
    job->calls_before = bench_library_calls();
}

void bench_job_open(bench_job *job, bench_row *row, const bench_options *options)
{
    const size_t width = row->size / blocks_in_size(row) / row->type->extent;
    bench_job_open_grid(job, row, options, (bench_grid){1, width > 0 ? width : 1, 0});
}

void bench_job_close(bench_job *job)
{
    for (int i = 0; is_persistent(job->row) && i < job->args.request_count; i++)
        MPI_Request_free(&job->args.requests[i]);
    free(job->args.counts);
    free(job->args.displacements);
    free(job->args.byte_displacements);
    free(job->args.wide_displacements);
    free((void *)job->args.types);
}

static void run_mpi(bench_job *job)
{
    const bench_row *row = job->row;
    if (job->args.request_count > 1) {
        MPI_Startall(job->args.request_count, job->args.requests);
        MPI_Waitall(job->args.request_count, job->args.requests, job->args.statuses);
        return;
    }
    if (row->form == BENCH_PERSISTENT)
        MPI_Start(job->args.requests);
    else
        row->collective->issue(&bench_public, row->form, &job->args);
    if (row->form != BENCH_BLOCKING)
        bench_public.Wait(job->args.requests, MPI_STATUS_IGNORE);
}

/* Whatever the row's form, the blocking call is the quickest that a hand can do. */
static void run_by_hand(bench_job *job)
{
    if (job->pinned_send == NULL) {
        job->row->collective->issue(&bench_own, BENCH_BLOCKING, &job->args);
        return;
    }
    bench_args pinned = job->args;
    pinned.send = job->pinned_send;
    pinned.recv = job->pinned_recv;
    bench_gpu_copy(pinned.send, job->args.send, job->send_bytes);
    if (job->pattern.flow->source == BENCH_FOLD_OUTPUT)
        bench_gpu_copy(pinned.recv, job->args.recv, job->recv_bytes);
    job->row->collective->issue(&bench_own, BENCH_BLOCKING, &pinned);
    bench_gpu_copy(job->args.recv, pinned.recv, job->recv_bytes);
}

void bench_job_run(void *context)
{
    bench_job *job = context;
    if (job->row->method == BENCH_MPI)
        run_mpi(job);
    else if (job->row->method == BENCH_HAND)
        run_by_hand(job);
    else
        bench_nccl_run(job->row, &job->args);
}

static bool still_cold(bench_job *job)
{
    bench_job_run(job);
    const bench_route route = bench_library_route_since(job->calls_before);
    return bench_team_any(route.reason != NULL && strcmp(route.reason, "cold") == 0);
}

/* Large nonblocking and v calls take as long to settle as small ones, but get few warm-ups. */
bench_effort bench_job_settle(bench_job *job, const bench_options *options)
{
    const bool messages = is_point_to_point(job->row);
    bool cold = !messages && job->row->method == BENCH_MPI && bench_library_gpmpi_version() != NULL;
    for (int calls = 0; calls < SMALL_WARM_UPS && cold; calls++)
        cold = still_cold(job);
    /* Once a process has run a kernel, its stream queries are slower until it does this. So no case
     * pays for the one before. */
    if (bench_gpu.started)
        BENCH_CU(cuCtxSynchronize);
    const size_t large_warm_ups = messages ? LARGE_MESSAGE_WARM_UPS : LARGE_WARM_UPS;
    return (bench_effort){job->row->bytes < LARGE_BYTES ? SMALL_WARM_UPS : large_warm_ups,
                          options->iterations, (double)options->budget_ms * 1e3, messages};
}

void bench_job_check(bench_job *job, const bench_step *step)
{
    reset_output(job);
    bench_team_barrier();
    step->run(step->context);

    char *host = host_side(job, job->args.recv, job->recv_bytes);
    if (host != job->args.recv)
        bench_gpu_copy(host, job->args.recv, job->recv_bytes);
    size_t index = 0;
    const bool wrong = !bench_pattern_check(&job->pattern, host, &index);
    if (wrong)
        (void)fprintf(stderr, "gpmpi-bench: rank %d: %s of %zu bytes of %s: element %zu is wrong\n",
                      bench_team.rank, job->row->call, job->row->bytes, job->row->type->name,
                      index);
    job->row->check =
        bench_team_any(wrong || job->row->check == BENCH_WRONG) ? BENCH_WRONG : BENCH_RIGHT;
}

static size_t least_traffic(const bench_job *job)
{
    const bench_flow *flow = job->pattern.flow;
    const size_t outputs = bench_flow_blocks(flow->recv);
    const size_t inputs =
        bench_flow_blocks(flow->send) + (flow->source == BENCH_FOLD_OUTPUT ? outputs : 0);
    return (inputs + outputs) * job->args.block_bytes;
}

void bench_job_record(bench_job *job, const bench_step *step)
{
    job->row->time_us = step->time_us;
    job->row->route = bench_library_route_since(job->calls_before);
    if (job->row->memory->on_gpu)
        job->row->floor_us = bench_floor_us(least_traffic(job));
    bench_job_check(job, step);
}
