/* Derived datatypes, beside the same bytes moved contiguously. */
#include "case.h"
#include "gpu.h"
#include "scenarios.h"
#include "world.h"

#define PENCIL_ROW_BYTES ((size_t)512)
#define VECTOR_BLOCKS ((size_t)100000)

/* Both buffers are matrices, and each peer has a band of columns in them. */
static void describe_pencils(bench_args *args, bench_matrix matrix)
{
    const int whole[] = {(int)matrix.rows, (int)matrix.width * bench_world.ranks};
    const int band[] = {(int)matrix.rows, (int)matrix.width};
    for (int peer = 0; peer < bench_world.ranks; peer++) {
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
    const bench_matrix matrix = {.rows = row->size / (size_t)bench_world.ranks / PENCIL_ROW_BYTES,
                                 .width = PENCIL_ROW_BYTES / row->type->extent};
    bench_row plain_row = *row;
    plain_row.operation = bench_calls_find("alltoall");
    bench_case plain, pencils;
    bench_case_open_matrix(&plain, &plain_row, options, matrix);
    bench_case_open_matrix(&pencils, row, options, matrix);
    describe_pencils(&pencils.args, pencils.spec.matrix);

    bench_step steps[] = {{.run = bench_case_run, .context = &plain},
                          {.run = bench_case_run, .context = &pencils}};
    row->iterations = bench_measure(steps, 2, bench_case_prepare(&pencils, options));
    row->baseline_us = steps[0].time_us;
    bench_case_record(&pencils, &steps[1]);

    for (int peer = 0; peer < bench_world.ranks; peer++)
        MPI_Type_free(&pencils.args.types[peer]);
    bench_case_close(&pencils);
    bench_case_close(&plain);
}

typedef struct packing {
    bench_case c;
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
    const bench_case *c = &state->c;
    const size_t width = c->spec.matrix.width, row_bytes = width * c->row->type->extent;
    if (bench_world.rank == BENCH_ROOT)
        copy_rows(state->packed.data, row_bytes, c->args.send, 2 * row_bytes, row_bytes);
    bench_public.Bcast(state->packed.data, (int)(VECTOR_BLOCKS * width), c->row->type->handle,
                       BENCH_ROOT, c->args.comm);
    if (bench_world.rank != BENCH_ROOT)
        copy_rows(c->args.recv, 2 * row_bytes, state->packed.data, row_bytes, row_bytes);
}

/* The call and its baseline do not alternate: packing by hand makes the GPU switch between
 * processes, and the call after it would pay for that. */
void bench_scenario_vector(bench_row *row, const bench_options *options)
{
    const size_t whole = row->size / VECTOR_BLOCKS / row->type->extent;
    const size_t width = whole > 0 ? whole : 1;
    packing state = {0};
    bench_case *c = &state.c;
    bench_case_open_matrix(c, row, options, (bench_matrix){VECTOR_BLOCKS, width, width});
    MPI_Type_vector((int)VECTOR_BLOCKS, (int)width, 2 * (int)width, row->type->handle,
                    &c->args.type);
    MPI_Type_commit(&c->args.type);
    c->args.count = 1;

    const bench_effort effort = bench_case_prepare(c, options);
    bench_case_measure(c, (bench_step){.run = bench_case_run, .context = c}, effort);

    bench_memory_reserve(&state.packed, row->memory, row->bytes);
    bench_step by_hand = {.run = pack_by_hand, .context = &state};
    bench_measure(&by_hand, 1, effort);
    row->baseline_us = by_hand.time_us;
    bench_case_check(c, &by_hand);

    bench_memory_release(&state.packed);
    MPI_Type_free(&c->args.type);
    bench_case_close(c);
}
