/* Derived datatypes, beside the same bytes moved contiguously. */
#include "gpu.h"
#include "job.h"
#include "scenarios.h"
#include "team.h"

#define PENCIL_ROW_BYTES ((size_t)512)
#define VECTOR_BLOCKS ((size_t)100000)

static size_t at_least_one(size_t number)
{
    return number > 0 ? number : 1;
}

/* Both buffers are matrices, and each peer has a band of columns in them. */
static void describe_pencils(bench_args *args, bench_grid grid)
{
    const int whole[] = {(int)grid.rows, (int)grid.width * bench_team.ranks};
    const int band[] = {(int)grid.rows, (int)grid.width};
    for (int peer = 0; peer < bench_team.ranks; peer++) {
        const int start[] = {0, peer * band[1]};
        MPI_Type_create_subarray(2, whole, band, start, MPI_ORDER_C, args->type,
                                 &args->types[peer]);
        MPI_Type_commit(&args->types[peer]);
        args->counts[peer] = 1;
        args->byte_displacements[peer] = 0;
    }
}

void bench_scenario_transpose(bench_row *row, const bench_options *options)
{
    const bench_grid grid = {
        .rows = at_least_one(row->size / (size_t)bench_team.ranks / PENCIL_ROW_BYTES),
        .width = PENCIL_ROW_BYTES / row->type->extent};
    bench_row plain_row = *row;
    plain_row.collective = bench_calls_find("alltoall");
    bench_job plain, pencils;
    bench_job_open_grid(&plain, &plain_row, options, grid);
    bench_job_open_grid(&pencils, row, options, grid);
    describe_pencils(&pencils.args, grid);

    bench_step steps[] = {{.run = bench_job_run, .context = &plain},
                          {.run = bench_job_run, .context = &pencils}};
    row->iterations = bench_measure(steps, 2, bench_job_settle(&pencils, options));
    row->baseline_us = steps[0].time_us;
    bench_job_record(&pencils, &steps[1]);

    for (int peer = 0; peer < bench_team.ranks; peer++)
        MPI_Type_free(&pencils.args.types[peer]);
    bench_job_close(&pencils);
    bench_job_close(&plain);
}

typedef struct packing {
    bench_job job;
    bench_buffer packed;
} packing;

/* The plain cuMemcpy2D may refuse a pitch that cuMemAllocPitch did not choose. */
static void copy_rows(void *to, size_t to_pitch, const void *from, size_t from_pitch,
                      size_t row_bytes)
{
    const CUDA_MEMCPY2D copy = {.srcMemoryType = CU_MEMORYTYPE_UNIFIED,
                                .srcDevice = bench_gpu_address(from),
                                .srcPitch = from_pitch,
                                .dstMemoryType = CU_MEMORYTYPE_UNIFIED,
                                .dstDevice = bench_gpu_address(to),
                                .dstPitch = to_pitch,
                                .WidthInBytes = row_bytes,
                                .Height = VECTOR_BLOCKS};
    BENCH_CU(cuMemcpy2DUnaligned, &copy);
    BENCH_CU(cuStreamSynchronize, CU_STREAM_LEGACY);
}

static void pack_by_hand(void *context)
{
    const packing *state = context;
    const bench_job *job = &state->job;
    const size_t width = job->pattern.grid.width, row_bytes = width * job->row->type->extent;
    if (bench_team.rank == BENCH_ROOT)
        copy_rows(state->packed.data, row_bytes, job->args.send, 2 * row_bytes, row_bytes);
    bench_public.Bcast(state->packed.data, (int)(VECTOR_BLOCKS * width), job->row->type->handle,
                       BENCH_ROOT, job->args.comm);
    if (bench_team.rank != BENCH_ROOT)
        copy_rows(job->args.recv, 2 * row_bytes, state->packed.data, row_bytes, row_bytes);
}

/* The two do not take turns: packing by hand passes the GPU from rank to rank, and the call after
 * it would pay for that. */
void bench_scenario_vector(bench_row *row, const bench_options *options)
{
    const size_t width = at_least_one(row->size / VECTOR_BLOCKS / row->type->extent);
    packing state = {0};
    bench_job *job = &state.job;
    bench_job_open_grid(job, row, options, (bench_grid){VECTOR_BLOCKS, width, width});
    MPI_Type_vector((int)VECTOR_BLOCKS, (int)width, 2 * (int)width, row->type->handle,
                    &job->args.type);
    MPI_Type_commit(&job->args.type);
    job->args.count = 1;

    const bench_effort effort = bench_job_settle(job, options);
    bench_step typed = {.run = bench_job_run, .context = job};
    row->iterations = bench_measure(&typed, 1, effort);
    bench_job_record(job, &typed);

    bench_memory_reserve(&state.packed, row->memory, row->bytes);
    bench_step by_hand = {.run = pack_by_hand, .context = &state};
    bench_measure(&by_hand, 1, effort);
    row->baseline_us = by_hand.time_us;
    bench_job_check(job, &by_hand);

    bench_memory_release(&state.packed);
    MPI_Type_free(&job->args.type);
    bench_job_close(job);
}
