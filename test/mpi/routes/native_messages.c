/* Messages over a CUDA-aware MPI library: what the library gets, and what a call waits for. The
 * cases hosts/... need each rank on a host of its own, and rule/... the rule p2p:0-4K:native. */
#include "../messages/messages.h"

#include <stdlib.h>

#define GPU_COPY_BYTES (64 * KIB)

enum {
    TAG = 7
};

/* The calls in which the stand-in for the library has got device memory. */
static long device_calls(void)
{
    return test_on_stand_in() ? test_aware_calls(NULL) : 0;
}

/* Sends every `stride`th word to the next rank, into the same places. */
static void pass_words(mem_kind kind, size_t bytes, int stride, const char *route)
{
    const int words = (int)(bytes / 4);
    test_buffer out = buffer_new(kind, bytes * (size_t)stride, 0);
    test_buffer in = buffer_new(kind, out.size, 0);
    int32_t *expected = test_alloc(in.size);
    MPI_Datatype type;
    MPI_Request request;
    test_context("%zu bytes of %s memory, with stride %d", bytes, mem_name(kind), stride);
    MPI_Type_vector(words, 1, stride, MPI_INT32_T, &type);
    MPI_Type_commit(&type);
    buffer_put_ints(&out, test_rank, 1);
    buffer_put_ints(&in, -1, 0);
    for (int i = 0; i < words * stride; i++)
        expected[i] = i % stride ? -1 : previous_rank() + i % INT_PERIOD;
    const long before = device_calls();
    MPI_Isend(out.data, 1, type, next_rank(), TAG, WORLD, &request);
    MPI_Recv(in.data, 1, type, previous_rank(), TAG, WORLD, MPI_STATUS_IGNORE);
    expect_route(route);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    expect_route(route);
    buffer_expect(&in, expected, "the message");
    const long calls = device_calls() - before;
    CHECK(!test_on_stand_in() || calls == (route_is(route, "native") ? 2 : 0),
          "the library got device memory %ld times", calls);
    MPI_Type_free(&type);
    free(expected);
    buffer_free(&out);
    buffer_free(&in);
}

static void in_place(void)
{
    pass_words(MEM_DEVICE, 4, 1, "native/mpi-is-cuda-aware");
    pass_words(MEM_DEVICE, 4 * MIB, 1, "native/mpi-is-cuda-aware");
    pass_words(MEM_MANAGED, 4 * KIB, 1, "native/mpi-is-cuda-aware");
    pass_words(MEM_POOL, MIB, 1,
               test_on_open_mpi() ? "native/mpi-is-cuda-aware" : "native/gpu-copy");
}

/* Open MPI takes such a buffer for host memory. */
static void from_bottom(void)
{
    test_buffer out = buffer_new(MEM_DEVICE, 64, 0), in = buffer_new(MEM_DEVICE, 64, 0);
    int32_t expected[16];
    MPI_Aint address;
    MPI_Datatype type;
    MPI_Request request;
    MPI_Get_address(out.data, &address);
    MPI_Type_create_hindexed_block(1, 16, &address, MPI_INT32_T, &type);
    MPI_Type_commit(&type);
    buffer_put_ints(&out, test_rank, 1);
    for (int i = 0; i < 16; i++)
        expected[i] = previous_rank() + i;
    MPI_Isend(MPI_BOTTOM, 1, type, next_rank(), TAG, WORLD, &request);
    expect_route("staged/mpi-limit");
    MPI_Recv(in.data, 16, MPI_INT32_T, previous_rank(), TAG, WORLD, MPI_STATUS_IGNORE);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    buffer_expect(&in, expected, "the message");
    MPI_Type_free(&type);
    buffer_free(&out);
    buffer_free(&in);
}

static void strided(void)
{
    pass_words(MEM_DEVICE, GPU_COPY_BYTES - 4, 3, "staged/mpi-limit");
    pass_words(MEM_DEVICE, GPU_COPY_BYTES, 3, "native/gpu-copy");
    pass_words(MEM_DEVICE, 2 * MIB + 4, 2, "native/gpu-copy");
}

static void mapped_by_the_program(void)
{
    pass_words(MEM_VMM, GPU_COPY_BYTES - 4, 1, "staged/mpi-limit");
    pass_words(MEM_VMM, GPU_COPY_BYTES, 1, "native/gpu-copy");
    pass_words(MEM_VMM, MIB, 2, "native/gpu-copy");
}

/* The message arrives while the kernel that writes the same buffer is still held back. */
static void receive_behind_a_kernel(size_t bytes, const char *route)
{
    test_buffer out = new_message(MEM_HOST, bytes, test_rank), in = new_blank(MEM_DEVICE, bytes);
    test_context("%zu bytes", bytes);
    test_slow_fill(CU_STREAM_LEGACY, in.data, 1, 0, 0); /* loading a kernel waits for the GPU */
    hold_stream(CU_STREAM_LEGACY);
    test_slow_fill(CU_STREAM_LEGACY, in.data, bytes / 4, SCRIBBLE, 0);
    MPI_Request request = irecv_all(&in, previous_rank(), TAG, WORLD);
    expect_route(route);
    ssend_all(&out, next_rank(), TAG, WORLD);
    release_stream();
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    CU(cuStreamSynchronize(CU_STREAM_LEGACY));
    expect_message(&in, previous_rank());
    buffer_free(&out);
    buffer_free(&in);
}

static void irecv_does_not_wait(void)
{
    receive_behind_a_kernel(SMALL, "staged/point-to-point");
    receive_behind_a_kernel(LARGE, "native/gpu-copy");
}

static void by_rule(void)
{
    pass_words(MEM_DEVICE, 4 * KIB - 4, 1, "native/rule");
    pass_new_around(WORLD, MEM_DEVICE, MEM_DEVICE, 4 * KIB); /* this must be `direct` */
}

int main(int argc, char **argv)
{
    static const test_case cases[] = {{"hosts/in-place", in_place},
                                      {"hosts/strided", strided},
                                      {"hosts/from-bottom", from_bottom},
                                      {"hosts/cuMemCreate", mapped_by_the_program},
                                      {"hosts/irecv-does-not-wait", irecv_does_not_wait},
                                      {"rule/p2p", by_rule}};
    messages_start(argc, argv, 0);
    test_run_if_aware(cases, COUNT_OF(cases));
    return test_finish();
}
