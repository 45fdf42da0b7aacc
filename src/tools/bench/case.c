#include "case.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "bare_nccl.h"
#include "comms.h"
#include "fail.h"
#include "floor.h"
#include "gpu.h"
#include "scenarios.h"
#include "world.h"

/* A small collective gets its final route within 17 calls, and a large one at once. The first few
 * messages from a buffer of any size may take a slower route. */
#define LARGE_BYTES ((size_t)4 << 20)
#define SMALL_WARM_UPS 20
#define LARGE_WARM_UPS 3
#define LARGE_MESSAGE_WARM_UPS 10

/* The buffers that all cases use. They are as large as the run's largest size from the start, and
 * stay from row to row: freeing one would have the other ranks unmap it while the next row is
 * timed. */
static struct {
    bench_buffer send, recv, pinned_send, pinned_recv;
    size_t least_bytes;
} shared;

/* Each case has new data, and again for its checked call. A stale result then fails the check, even
 * one that comes from a copy inside gpmpi or the MPI library. */
static uint32_t last_seed;

/* A size is that of one message, or of all the blocks in a collective's largest buffer. */
static size_t blocks_in_size(const bench_row *row)
{
    return row->operation->point_to_point ? 1 : bench_pattern_most_blocks(&row->operation->pattern);
}

static void *reserve(bench_buffer *buffer, const bench_memory *memory, size_t bytes)
{
    return bench_memory_reserve(buffer, memory,
                                bytes > shared.least_bytes ? bytes : shared.least_bytes);
}

void bench_case_release_buffers(void)
{
    bench_memory_release(&shared.send);
    bench_memory_release(&shared.recv);
    bench_memory_release(&shared.pinned_send);
    bench_memory_release(&shared.pinned_recv);
}

/* Where the host can read or write the contents of `buffer`. */
static char *host_side(const bench_case *c, void *buffer, size_t bytes)
{
    if (!c->row->memory->on_gpu)
        return buffer;
    return reserve(&shared.pinned_recv, &bench_memories[BENCH_PINNED], bytes);
}

static void fill_as(const bench_case *c, int rank, void *buffer, size_t bytes)
{
    char *host = host_side(c, buffer, bytes);
    bench_data_fill(&c->spec, rank, host, bytes);
    if (host != buffer)
        bench_gpu_copy(buffer, host, bytes);
}

void bench_case_fill(const bench_case *c)
{
    fill_as(c, bench_world.rank, c->args.send, c->send_bytes);
}

static void reset_output(const bench_case *c)
{
    if (c->spec.pattern->source == BENCH_REDUCE_LOCAL) {
        fill_as(c, bench_world.rank + 1, c->args.recv, c->recv_bytes);
    } else if (!c->row->memory->on_gpu) {
        memset(c->args.recv, BENCH_POISON, c->recv_bytes);
    } else if (c->recv_bytes > 0) {
        BENCH_CU(cuMemsetD8Async, bench_gpu_address(c->args.recv), BENCH_POISON, c->recv_bytes,
                 bench_gpu.stream);
        bench_gpu_wait();
    }
}

static void describe_blocks(bench_args *args, const bench_row *row, size_t count)
{
    const size_t peers = (size_t)bench_world.ranks;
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

static void take_buffers(bench_case *c, const bench_options *options)
{
    const bench_memory *pinned = &bench_memories[BENCH_PINNED];
    const size_t messages = bench_pattern_most_blocks(c->spec.pattern) / blocks_in_size(c->row);
    for (size_t i = 0; i < options->sizes.count; i++)
        if (options->sizes.items[i] * messages > shared.least_bytes)
            shared.least_bytes = options->sizes.items[i] * messages;
    c->send_bytes = bench_data_span(&c->spec, c->spec.pattern->send);
    c->recv_bytes = bench_data_span(&c->spec, c->spec.pattern->recv);
    c->args.send = reserve(&shared.send, c->row->memory, c->send_bytes);
    c->args.recv = reserve(&shared.recv, c->row->memory, c->recv_bytes);
    if (c->row->method == BENCH_HAND && c->row->memory->on_gpu) {
        /* Filling the input goes through pinned_recv too, and must not move it. */
        const size_t most = c->send_bytes > c->recv_bytes ? c->send_bytes : c->recv_bytes;
        c->pinned_send = reserve(&shared.pinned_send, pinned, c->send_bytes);
        c->pinned_recv = reserve(&shared.pinned_recv, pinned, most);
    }
}

const bench_mpi *bench_case_mpi(const bench_case *c)
{
    return c->row->method == BENCH_MPI ? &bench_public : &bench_pmpi;
}

static bool passes_buffers_to_mpi(const bench_row *row)
{
    return row->method == BENCH_MPI || row->method == BENCH_LIBRARY;
}

static bool is_persistent(const bench_row *row)
{
    return row->form == BENCH_PERSISTENT && passes_buffers_to_mpi(row);
}

void bench_case_open_matrix(bench_case *c, bench_row *row, const bench_options *options,
                            bench_matrix matrix)
{
    const bench_pattern *pattern = &row->operation->pattern;
    matrix.rows = matrix.rows > 0 ? matrix.rows : 1;
    matrix.width = matrix.width > 0 ? matrix.width : 1;
    *c = (bench_case){.row = row, .spec = {pattern, row->type, row->op, matrix, ++last_seed}};
    row->bytes = matrix.rows * matrix.width * row->type->extent * blocks_in_size(row);

    take_buffers(c, options);
    describe_blocks(&c->args, row, matrix.rows * matrix.width);
    c->args.comm = bench_comms_get(row->backend, pattern->source == BENCH_FROM_NEIGHBOR);
    bench_case_fill(c);
    if (pattern->source == BENCH_REDUCE_LOCAL)
        reset_output(c);
    if (row->method == BENCH_NCCL)
        bench_nccl_start();
    if (is_persistent(row))
        row->operation->issue(bench_case_mpi(c), BENCH_PERSISTENT, &c->args);
    c->calls_before = bench_library_calls();
}

void bench_case_open(bench_case *c, bench_row *row, const bench_options *options)
{
    const size_t width = row->size / blocks_in_size(row) / row->type->extent;
    bench_case_open_matrix(c, row, options, (bench_matrix){1, width, 0});
}

void bench_case_close(bench_case *c)
{
    for (int i = 0; is_persistent(c->row) && i < c->args.request_count; i++)
        bench_case_mpi(c)->Request_free(&c->args.requests[i]);
    free(c->args.counts);
    free(c->args.displacements);
    free(c->args.byte_displacements);
    free(c->args.wide_displacements);
    free((void *)c->args.types);
}

static void run_mpi(bench_case *c)
{
    const bench_row *row = c->row;
    const bench_mpi *mpi = bench_case_mpi(c);
    if (c->args.request_count > 1) {
        mpi->Startall(c->args.request_count, c->args.requests);
        mpi->Waitall(c->args.request_count, c->args.requests, c->args.statuses);
        return;
    }
    if (row->form == BENCH_PERSISTENT)
        mpi->Start(c->args.requests);
    else
        row->operation->issue(mpi, row->form, &c->args);
    if (row->form != BENCH_BLOCKING)
        mpi->Wait(c->args.requests, MPI_STATUS_IGNORE);
}

/* Staging by hand uses the blocking call whatever the row's form, since it must wait anyway. */
static void run_by_hand(bench_case *c)
{
    bench_args args = c->args;
    if (c->pinned_send != NULL) {
        args.send = c->pinned_send;
        args.recv = c->pinned_recv;
        bench_gpu_copy(args.send, c->args.send, c->send_bytes);
        if (c->spec.pattern->source == BENCH_REDUCE_LOCAL)
            bench_gpu_copy(args.recv, c->args.recv, c->recv_bytes);
    }
    c->row->operation->issue(&bench_pmpi, BENCH_BLOCKING, &args);
    if (c->pinned_send != NULL)
        bench_gpu_copy(c->args.recv, args.recv, c->recv_bytes);
}

void bench_case_run(void *context)
{
    bench_case *c = context;
    if (passes_buffers_to_mpi(c->row))
        run_mpi(c);
    else if (c->row->method == BENCH_HAND)
        run_by_hand(c);
    else
        bench_nccl_run(c->row, &c->args);
}

static bool still_cold(bench_case *c)
{
    bench_case_run(c);
    const bench_route route = bench_library_route_since(c->calls_before);
    return bench_world_any(route.reason != NULL && strcmp(route.reason, "cold") == 0);
}

/* Large nonblocking and v collectives stay cold as long as small ones, but get few warm-ups. */
bench_effort bench_case_prepare(bench_case *c, const bench_options *options)
{
    const bool messages = c->row->operation->point_to_point;
    bool cold = !messages && c->row->method == BENCH_MPI && bench_library_gpmpi_version() != NULL;
    for (int calls = 0; calls < SMALL_WARM_UPS && cold; calls++)
        cold = still_cold(c);
    /* After a process has run a kernel, its stream queries are slower until it synchronizes the
     * context. Doing that here keeps one row from slowing the next. */
    if (bench_gpu.started)
        BENCH_CU(cuCtxSynchronize);
    const size_t large_warm_ups = messages ? LARGE_MESSAGE_WARM_UPS : LARGE_WARM_UPS;
    return (bench_effort){c->row->bytes < LARGE_BYTES ? SMALL_WARM_UPS : large_warm_ups,
                          options->iterations, (double)options->budget_ms * 1e3, messages};
}

void bench_case_check(bench_case *c, const bench_step *step)
{
    if (!(c->row->scenario->traits & BENCH_MOVES_BUFFERS)) {
        c->spec.seed = ++last_seed;
        bench_case_fill(c);
    }
    reset_output(c);
    bench_world_barrier();
    step->run(step->context);

    char *host = host_side(c, c->args.recv, c->recv_bytes);
    if (host != c->args.recv)
        bench_gpu_copy(host, c->args.recv, c->recv_bytes);
    size_t index = 0;
    const bool wrong = !bench_data_check(&c->spec, host, &index);
    if (wrong)
        (void)fprintf(stderr, "gpmpi-bench: rank %d: %s of %zu bytes of %s: element %zu is wrong\n",
                      bench_world.rank, c->row->call, c->row->bytes, c->row->type->name, index);
    bench_row_note_check(c->row, bench_world_any(wrong));
}

/* The bytes that this rank must at least read and write. */
static size_t least_traffic(const bench_case *c)
{
    const bench_pattern *pattern = c->spec.pattern;
    const size_t outputs = bench_pattern_blocks(pattern->recv);
    const size_t inputs =
        bench_pattern_blocks(pattern->send) + (pattern->source == BENCH_REDUCE_LOCAL ? outputs : 0);
    return (inputs + outputs) * c->args.block_bytes;
}

void bench_case_measure(bench_case *c, bench_step step, bench_effort effort)
{
    c->row->iterations = bench_measure(&step, 1, effort);
    bench_case_record(c, &step);
}

void bench_case_record(bench_case *c, const bench_step *step)
{
    c->row->time_us = step->time_us;
    c->row->route = bench_library_route_since(c->calls_before);
    if (c->row->memory->on_gpu)
        c->row->floor_us = bench_floor_us(least_traffic(c));
    bench_case_check(c, step);
}
