/* What gpmpi keeps, and when it lets go. The GPU's free memory is measured, so on a real one
 * nothing else may run. */
#include "faults.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#define SLACK ((int64_t)(16 * MIB)) /* of the GPU's memory, which the driver takes in blocks */
#define PATIENCE_SECONDS 5.0

enum {
    DUPLICATES = 200
};

static bool caches_mappings(void)
{
    return !getenv("GPMPI_IPC_CACHE");
}

static usage usage_at_rest(void)
{
    CU(cuCtxSynchronize());
    meet();
    const usage now = usage_now();
    meet();
    return now;
}

static usage usage_with_empty_caches(void)
{
    test_release_caches();
    return usage_at_rest();
}

static void broadcast_whole(const test_buffer *buffer, uint8_t byte)
{
    uint8_t ends[2];
    buffer_fill(buffer, test_rank == 0 ? byte : 0);
    MPI_Bcast(buffer->data, (int)(buffer->size / 4), MPI_INT32_T, 0, MPI_COMM_WORLD);
    expect_route("direct/shared-gpu");
    buffer_read(buffer, 0, &ends[0], 1);
    buffer_read(buffer, buffer->size - 1, &ends[1], 1);
    CHECK(ends[0] == byte && ends[1] == byte, "the broadcast is wrong");
}

/* Returns the seconds from the end of this rank's free. No MPI call is made meanwhile. */
static double free_and_await(test_buffer *buffer, int64_t level)
{
    meet();
    buffer_free(buffer);
    if (!caches_mappings())
        meet();
    const double start = seconds_now(), patience = caches_mappings() ? PATIENCE_SECONDS : 0;
    while (gpu_bytes_used() > level + SLACK && seconds_now() < start + patience)
        sleep_ms(1);
    const double waited = seconds_now() - start;
    CHECK(gpu_bytes_used() <= level + SLACK, "%" PRId64 " MiB are still in use after %.1f s",
          (gpu_bytes_used() - level) >> 20, waited);
    meet();
    return waited;
}

static void freed_memory_returns(void)
{
    const size_t bytes = test_on_stand_in() ? 32 * MIB : GIB;
    const int64_t level = usage_with_empty_caches().gpu;
    for (uint8_t round = 1; round <= 3; round++) {
        test_buffer buffer = buffer_new(MEM_DEVICE, bytes, 0);
        broadcast_whole(&buffer, round);
        if (round == 2) /* by then the progress thread has gone back to its slowest pace */
            sleep_ms(200);
        const bool mapped = !test_all(stand_in_count("emu_live_mappings") == 0);
        CHECK(!test_on_stand_in() || mapped == caches_mappings(), "the buffer is %smapped",
              mapped ? "still " : "not ");
        const double waited = free_and_await(&buffer, level);
        if (test_rank == 0)
            printf("%zu MiB on each rank returned %.0f ms after the free\n", bytes / MIB,
                   1000 * waited);
    }
}

/* A mapping, a bounce buffer on the GPU, one on the host, and pinned memory for staging. */
static void fill_caches(const test_buffer *plain, const test_buffer *unmappable, int32_t salt)
{
    call staged = sum_of(MPI_COMM_WORLD, FORM_BLOCKING, plain, unmappable);
    for (int turn = 0; turn < 2; turn++) {
        run_sum(MPI_COMM_WORLD, FORM_BLOCKING, plain, unmappable, salt + turn);
        expect_route("direct/shared-gpu");
    }
    MPI_Bcast(unmappable->data, 256 * KIB, MPI_BYTE, 0, MPI_COMM_WORLD);
    expect_route("direct/shared-gpu");
    staged.op = new_user_sum();
    put_addends(plain, salt + 2);
    expect_class(call_run(&staged), MPI_SUCCESS);
    expect_route("staged/host-op");
    expect_sum(unmappable, salt + 2);
    MPI_Op_free(&staged.op);
}

static void release_caches(void)
{
    test_buffer plain = buffer_new(MEM_DEVICE, 5 * MIB, 0),
                unmappable = buffer_new(MEM_VMM, 5 * MIB, 0);
    const usage before = usage_with_empty_caches();
    for (int32_t round = 0; round < 2; round++) {
        fill_caches(&plain, &unmappable, 10 * round);
        const usage full = usage_at_rest(), after = usage_with_empty_caches();
        CHECK(full.gpu > before.gpu + SLACK, "no scratch was taken, so the case proves nothing");
        CHECK(after.gpu <= before.gpu + SLACK, "%" PRId64 " MiB of the GPU were kept",
              (after.gpu - before.gpu) >> 20);
        CHECK(after.objects <= before.objects, "%" PRId64 " CUDA objects were kept",
              after.objects - before.objects);
        CHECK(stand_in_count("emu_live_mappings") == 0, "mappings were kept");
    }
    buffer_free(&plain);
    buffer_free(&unmappable);
}

static void many_duplicates(void)
{
    MPI_Comm comms[DUPLICATES];
    test_buffer send = buffer_new(MEM_DEVICE, KIB, 0), recv = buffer_new(MEM_DEVICE, KIB, 0);
    usage before = {0};
    for (int i = 0; i < DUPLICATES; i++) {
        MPI_Comm_dup(MPI_COMM_WORLD, &comms[i]);
        run_sum(comms[i], FORM_BLOCKING, &send, &recv, i);
        expect_route(i > 0 || test_under_mps() ? "direct/shared-gpu" : "staged/new-buffer");
        if (i == 10)
            before = usage_at_rest();
    }
    const usage after = usage_at_rest();
    CHECK(after.gpu <= before.gpu + SLACK, "GPU memory grew by %" PRId64 " MiB",
          (after.gpu - before.gpu) >> 20);
    CHECK(after.resident <= before.resident + (int64_t)(DUPLICATES * 64 * KIB),
          "host memory grew by %" PRId64 " KiB", (after.resident - before.resident) >> 10);
    CHECK(after.files <= before.files && after.threads <= before.threads &&
              after.objects <= before.objects,
          "files, threads or CUDA objects grew");
    for (int i = 0; i < DUPLICATES; i++)
        MPI_Comm_free(&comms[i]);
    buffer_free(&send);
    buffer_free(&recv);
}

int main(int argc, char **argv)
{
    test_start(argc, argv, 0);
    let_all_launch();
    test_run("freed-memory-returns", freed_memory_returns);
    test_run("release-caches", release_caches);
    test_run("many-duplicates", many_duplicates);
    return test_finish();
}
