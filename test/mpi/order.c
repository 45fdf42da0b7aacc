/* Calls against the work on the application's streams, under each GPMPI_SYNC. */
#include "harness/message_routes.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define SLOW_NS UINT64_C(20000000)

static const size_t sizes[] = {64, MIB};

static bool sync_is(const char *value)
{
    const char *setting = getenv("GPMPI_SYNC");
    return strcmp(setting && *setting ? setting : "default-stream", value) == 0;
}

/* A stream that GPMPI_SYNC names, or under `none` the default one. */
static CUstream new_named_stream(void)
{
    CUstream stream = sync_is("per-thread") ? CU_STREAM_PER_THREAD : NULL;
    if (sync_is("device"))
        CU(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
    return stream;
}

/* One rank's slow kernel is still to write `target`, the input or the output, when it calls. */
static void sum_after_slow_kernel(test_buffer *in, test_buffer *out, const test_buffer *target,
                                  int slow_rank, bool blocking)
{
    CUstream stream = new_named_stream();
    size_t count = in->size / sizeof(int32_t);
    buffer_put_ints(in, 1, 0);
    if (test_rank == slow_rank)
        test_slow_fill(stream, target->data, count, 1000, SLOW_NS);
    if (sync_is("none"))
        CU(cuStreamSynchronize(stream));
    MPI_Request request = MPI_REQUEST_NULL;
    if (blocking)
        MPI_Allreduce(in->data, out->data, (int)count, MPI_INT32_T, MPI_SUM, MPI_COMM_WORLD);
    else
        MPI_Iallreduce(in->data, out->data, (int)count, MPI_INT32_T, MPI_SUM, MPI_COMM_WORLD,
                       &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    expect_route(test_one_gpu_route());
    int32_t sum = target == in ? test_size + 999 : test_size;
    buffer_expect_ints(out, sum, 0, "the sum, read at once");
    CU(cuStreamSynchronize(stream));
    buffer_expect_ints(out, sum, 0, "the sum, once the kernel has ended");
    if (sync_is("device"))
        CU(cuStreamDestroy(stream));
}

static void with_slow_kernels(bool on_input)
{
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        test_buffer in = buffer_new(MEM_DEVICE, sizes[i], 0);
        test_buffer out = buffer_new(MEM_DEVICE, sizes[i], 0);
        test_routed_sum(MPI_COMM_WORLD, &in, &out, 0);
        for (int turn = 0; turn < 2 * test_size; turn++) {
            test_context("%zu bytes, turn %d", sizes[i], turn);
            sum_after_slow_kernel(&in, &out, on_input ? &in : &out, turn / 2, turn % 2 == 0);
        }
        buffer_free(&in);
        buffer_free(&out);
    }
}

static void slow_kernel_fills_the_input(void)
{
    with_slow_kernels(true);
}

static void slow_kernel_still_uses_the_output(void)
{
    with_slow_kernels(false);
}

/* After a run of calls the launcher votes without waiting for its default stream. That must be made
 * good if it launches again, if another rank does, and if the call is staged. */
static void slow_kernel_after_a_burst(void)
{
    if (!sync_is("default-stream")) {
        test_skip("only the default stream's wait is put off");
        return;
    }
    MPI_Op user_sum = new_user_sum();
    test_buffer in = buffer_new(MEM_DEVICE, 64, 0), out = buffer_new(MEM_DEVICE, 64, 0);
    test_routed_sum(MPI_COMM_WORLD, &in, &out, 0);
    test_slow_fill(NULL, out.data, 16, 0, 0); /* loading it takes a while */
    for (int turn = 0; turn < 3 * test_size; turn++) {
        const bool slow = test_rank == turn / 3, staged = turn % 3 == 1, late = turn % 3 == 2;
        test_context("turn %d", turn);
        buffer_put_ints(&in, 1, 0);
        for (int call = 0; call < 8; call++)
            MPI_Allreduce(in.data, out.data, 16, MPI_INT32_T, MPI_SUM, MPI_COMM_WORLD);
        if (slow)
            test_slow_fill(NULL, in.data, 16, 1000, SLOW_NS);
        else if (late)
            usleep(1000);
        MPI_Allreduce(in.data, out.data, 16, MPI_INT32_T, staged ? user_sum : MPI_SUM,
                      MPI_COMM_WORLD);
        expect_route(staged ? test_host_op_route() : test_one_gpu_route());
        buffer_expect_ints(&out, test_size + 999, 0, "the sum");
    }
    buffer_free(&in);
    buffer_free(&out);
    MPI_Op_free(&user_sum);
}

/* Around the ring; every rank's message is alike. */
static void pass_on(const test_buffer *from, const test_buffer *to, certainty is_new)
{
    MPI_Sendrecv(from->data, (int)from->size, MPI_BYTE, (test_rank + 1) % test_size, 0, to->data,
                 (int)to->size, MPI_BYTE, MPI_ANY_SOURCE, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    expect_sent(facts_to_next(from->kind, to->kind, from->size, is_new));
}

/* In a staged send the GPU does the waiting for plain device memory, and the host for the others.
 */
static void slow_kernel_fills_a_message(void)
{
    static const mem_kind kinds[] = {MEM_DEVICE, MEM_POOL};
    CUstream stream = new_named_stream();
    for (size_t i = 0; i < COUNT_OF(kinds); i++) {
        test_buffer from = buffer_new(kinds[i], 64, 0), to = buffer_new(MEM_HOST, 64, 0);
        buffer_put_ints(&from, 1, 0);
        pass_on(&from, &to, SURELY); /* pinning the pool takes a while */
        test_slow_fill(stream, from.data, 16, 1000, SLOW_NS);
        if (sync_is("none"))
            CU(cuStreamSynchronize(stream));
        pass_on(&from, &to, NEVER);
        buffer_expect_ints(&to, 1000, 0, "the message");
        buffer_free(&from);
        buffer_free(&to);
    }
    if (sync_is("device"))
        CU(cuStreamDestroy(stream));
}

static void call_with_nothing_to_move_still_waits(void)
{
    if (!sync_is("default-stream") || test_backend_is("staged")) {
        test_skip("only direct puts off the wait, and only the default stream's");
        return;
    }
    test_buffer buffer = buffer_new(MEM_DEVICE, 64, 0);
    for (int call = 0; call < 3; call++)
        MPI_Bcast(buffer.data, 16, MPI_INT32_T, 0, MPI_COMM_SELF);
    test_slow_fill(NULL, buffer.data, 16, 1000, SLOW_NS);
    MPI_Bcast(buffer.data, 16, MPI_INT32_T, 0, MPI_COMM_SELF);
    expect_route(test_one_rank_route());
    buffer_expect_ints(&buffer, 1000, 0, "what the kernel wrote");
    buffer_free(&buffer);
}

static atomic_bool released, gave_up;

static void CUDA_CB hold_stream(void *unused)
{
    (void)unused;
    for (int waited_ms = 0; !released && !gave_up; waited_ms++) {
        usleep(1000);
        gave_up = waited_ms > 20000;
    }
}

static void other_streams_are_not_awaited(void)
{
    if (sync_is("device") || !test_on_stand_in()) {
        test_skip(sync_is("device") ? "GPMPI_SYNC=device waits for all"
                                    : "on a real GPU, streams may share a hardware queue");
        return;
    }
    /* Only in an idle context are earlier buffers unmapped, and kernels loaded. */
    test_release_caches();
    test_buffer buffer = buffer_new(MEM_DEVICE, 64, 0), copy = buffer_new(MEM_DEVICE, 64, 0);
    for (int call = 0; call < 4; call++)
        test_routed_sum(MPI_COMM_WORLD, NULL, &buffer, call);
    pass_on(&buffer, &copy, NEVER);
    buffer_put_ints(&buffer, 1, 0);
    CUstream stream = NULL;
    if (!sync_is("none"))
        CU(cuStreamCreate(&stream, CU_STREAM_DEFAULT));
    CU(cuLaunchHostFunc(stream, hold_stream, NULL));
    MPI_Allreduce(MPI_IN_PLACE, buffer.data, 16, MPI_INT32_T, MPI_SUM, MPI_COMM_WORLD);
    expect_route(test_one_gpu_route());
    pass_on(&buffer, &copy, NEVER);
    released = true;
    CU(cuStreamSynchronize(stream));
    CHECK(!gave_up, "the call waited for a stream that GPMPI_SYNC does not name");
    buffer_expect_ints(&copy, test_size, 0, "the sum, passed on");
    if (stream)
        CU(cuStreamDestroy(stream));
    buffer_free(&copy);
    buffer_free(&buffer);
}

/* With nothing between the calls, fast ranks run ahead into shared slots that slow ones still read.
 * Each step adds to what the last one left. */
static void back_to_back(void)
{
    enum {
        STEPS = 300
    };
    test_buffer value = buffer_new(MEM_DEVICE, 64, 0), step = buffer_new(MEM_DEVICE, 64, 0);
    test_routed_sum(MPI_COMM_WORLD, &step, &value, 0);
    buffer_put_ints(&value, 0, 1);
    buffer_put_ints(&step, test_rank + 1, 0);
    int32_t total = 0;
    for (int i = 0; i < STEPS; i++) {
        int root = i % test_size;
        total += root + 1;
        if (test_rank == root)
            MPI_Reduce_local(step.data, value.data, 16, MPI_INT32_T, MPI_SUM);
        if (i % 3)
            MPI_Bcast(value.data, 16, MPI_INT32_T, root, MPI_COMM_WORLD);
        else
            MPI_Allreduce(MPI_IN_PLACE, value.data, 16, MPI_INT32_T, MPI_MAX, MPI_COMM_WORLD);
        expect_route(test_one_gpu_route());
    }
    buffer_expect_ints(&value, total, 1, "the running total");
    buffer_free(&value);
    buffer_free(&step);
}

int main(int argc, char **argv)
{
    static const test_case cases[] = {
        {"slow-kernel-fills-the-input", slow_kernel_fills_the_input},
        {"slow-kernel-still-uses-the-output", slow_kernel_still_uses_the_output},
        {"slow-kernel-after-a-burst", slow_kernel_after_a_burst},
        {"slow-kernel-fills-a-message", slow_kernel_fills_a_message},
        {"call-with-nothing-to-move-still-waits", call_with_nothing_to_move_still_waits},
        {"other-streams-are-not-awaited", other_streams_are_not_awaited},
        {"back-to-back", back_to_back},
    };
    return test_main(argc, argv, cases, COUNT_OF(cases), 0);
}
