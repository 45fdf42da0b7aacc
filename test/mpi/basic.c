/* Allreduce, Bcast and Alltoall on one GPU, the whole way through. The cases run in order: the
 * first ones are before CUDA has started. */
#include "harness/harness.h"

#include <stdlib.h>

enum {
    WARMING_CALLS = 18
};

static const size_t sizes[] = {4, 64, 4100, 64 * KIB, MIB + 12};

static MPI_Comm fresh_comm(void)
{
    MPI_Comm comm;
    MPI_Comm_dup(MPI_COMM_WORLD, &comm);
    return comm;
}

static void bcast(MPI_Comm comm, test_buffer *buffer, int root, int32_t salt)
{
    buffer_put_ints(buffer, test_rank == root ? salt : -1, test_rank == root ? 3 : 0);
    MPI_Bcast(buffer->data, (int)(buffer->size / 4), MPI_INT32_T, root, comm);
    buffer_expect_ints(buffer, salt, 3, "the broadcast");
    expect_routed(&(test_call){.comm = comm,
                               .pattern = PATTERN_BROADCAST,
                               .recv = buffer,
                               .recv_bytes = buffer->size,
                               .leaves_early = true});
}

static int32_t exchanged(int from, int to, size_t i, int32_t salt)
{
    return (int32_t)(i % INT_PERIOD) * 10000 + from * 100 + to + salt;
}

static void alltoall(MPI_Comm comm, test_buffer *send, test_buffer *recv, int32_t salt)
{
    size_t total = send->size / 4, count = total / (size_t)test_size;
    int32_t *values = test_alloc(send->size);
    for (size_t i = 0; i < total; i++)
        values[i] = exchanged(test_rank, (int)(i / count), i % count, salt);
    buffer_put(send, values);
    MPI_Alltoall(send->data, (int)count, MPI_INT32_T, recv->data, (int)count, MPI_INT32_T, comm);
    buffer_expect(send, values, "the send buffer");
    for (size_t i = 0; i < total; i++)
        values[i] = exchanged((int)(i / count), test_rank, i % count, salt);
    buffer_expect(recv, values, "the exchange");
    expect_routed(&(test_call){.comm = comm,
                               .pattern = PATTERN_ALL_TO_ALL,
                               .send = send,
                               .recv = recv,
                               .send_bytes = send->size,
                               .recv_bytes = recv->size});
    free(values);
}

/* Each of the three, twice over at each size; the last at each size must have taken the route
 * `last`, unless that is NULL because it depends on the size. */
static void all_three(mem_kind send_kind, mem_kind recv_kind, const char *last)
{
    MPI_Comm comm = fresh_comm();
    for (size_t s = 0; s < COUNT_OF(sizes); s++) {
        size_t bytes = (sizes[s] / 4 / (size_t)test_size + 1) * 4 * (size_t)test_size;
        test_context("%zu bytes", bytes);
        test_buffer send = buffer_new(send_kind, bytes, 0), recv = buffer_new(recv_kind, bytes, 0);
        for (int round = 0; round < 2; round++) {
            test_routed_sum(comm, &send, &recv, round);
            bcast(comm, &recv, ((int)s + round) % test_size, 7 + round);
            alltoall(comm, &send, &recv, round);
        }
        if (last)
            expect_route(last);
        buffer_free(&send);
        buffer_free(&recv);
    }
    MPI_Comm_free(&comm);
}

static void host_before_cuda(void)
{
    uint64_t before = test_call_count(GPMPI_BACKEND_HOST);
    all_three(MEM_HOST, MEM_HOST, "host/host-memory");
    test_buffer buffer = buffer_new(MEM_HOST, 64, 0);
    for (int call = 0; call < 40; call++)
        test_routed_sum(MPI_COMM_WORLD, NULL, &buffer, call);
    buffer_free(&buffer);
    if (test_plain)
        return;
    uint64_t calls = test_call_count(GPMPI_BACKEND_HOST) - before;
    CHECK(calls == 6 * COUNT_OF(sizes) + 40, "%d host calls were counted", (int)calls);
    int devices;
    if (test_library() != LIBRARY_HOST_ONLY && !test_on_stand_in())
        return; /* the MPI library starts CUDA itself */
    CHECK(cuDeviceGetCount(&devices) == CUDA_ERROR_NOT_INITIALIZED, "gpmpi started CUDA");
}

static void gpu_chosen_late(void)
{
    test_start_gpu();
    CUcontext before = NULL, after = NULL;
    if (test_has_gpu())
        CU(cuCtxGetCurrent(&before));
    test_buffer buffer = buffer_new(MEM_DEVICE, 64, 0);
    for (int call = 0; call < WARMING_CALLS + 1; call++)
        test_routed_sum(MPI_COMM_WORLD, NULL, &buffer, call);
    expect_route(test_one_gpu_route());
    buffer_free(&buffer);
    if (test_has_gpu())
        CU(cuCtxGetCurrent(&after));
    CHECK(before == after, "the current context changed");
}

static void device_buffers(void)
{
    test_start_gpu();
    all_three(MEM_DEVICE, MEM_DEVICE, test_one_gpu_route());
}

static void host_buffers(void)
{
    test_start_gpu();
    all_three(MEM_HOST, MEM_PINNED, "host/host-memory");
}

static void mixed_ranks(void)
{
    test_start_gpu();
    mem_kind kind = test_rank % 2 ? MEM_HOST : MEM_DEVICE;
    all_three(kind, kind, NULL);
}

static void mixed_send_and_receive(void)
{
    test_start_gpu();
    all_three(MEM_HOST, MEM_DEVICE, NULL);
    all_three(MEM_DEVICE, MEM_HOST, NULL);
}

static void large_call_needs_no_warming(void)
{
    test_start_gpu();
    MPI_Comm comm = fresh_comm();
    test_buffer host = buffer_new(MEM_HOST, 8, 0), device = buffer_new(MEM_DEVICE, 4 * MIB, 0);
    test_routed_sum(comm, NULL, &host, 0);
    test_routed_sum(comm, NULL, &device, 1);
    expect_route(test_one_gpu_route());
    buffer_free(&host);
    buffer_free(&device);
    MPI_Comm_free(&comm);
}

static void warms_cools_and_warms(void)
{
    test_start_gpu();
    MPI_Comm comm = fresh_comm();
    test_buffer host = buffer_new(MEM_HOST, 8, 0), device = buffer_new(MEM_DEVICE, 8, 0);
    for (int phase = 0; phase < 4; phase++) {
        for (int call = 0; call < 2 * WARMING_CALLS; call++)
            test_routed_sum(comm, NULL, phase % 2 ? &device : &host, call);
        expect_route(phase % 2 ? test_one_gpu_route() : "host/host-memory");
    }
    buffer_free(&host);
    buffer_free(&device);
    MPI_Comm_free(&comm);
}

static void nothing_to_move(void)
{
    test_start_gpu();
    test_buffer buffer = buffer_new(MEM_DEVICE, 64, 0);
    buffer_put_ints(&buffer, 5, 1);
    MPI_Allreduce(MPI_IN_PLACE, buffer.data, 0, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    expect_route("host/host-memory");
    MPI_Bcast(NULL, 0, MPI_INT, 0, MPI_COMM_WORLD);
    expect_route("host/host-memory");
    MPI_Alltoall(NULL, 0, MPI_INT, buffer.data, 0, MPI_INT, MPI_COMM_WORLD);
    expect_route("host/host-memory");
    buffer_expect_ints(&buffer, 5, 1, "the unused buffer");
    buffer_free(&buffer);
}

static void reallocated_at_same_address(void)
{
    test_start_gpu();
    MPI_Comm comm = fresh_comm();
    uintptr_t previous = 0;
    int repeats = 0;
    for (int round = 0; round < 8; round++) {
        test_buffer buffer = buffer_new(MEM_DEVICE, 4 * MIB, 0);
        repeats += (uintptr_t)buffer.data == previous;
        previous = (uintptr_t)buffer.data;
        test_routed_sum(comm, NULL, &buffer, round);
        expect_route(test_one_gpu_route());
        buffer_free(&buffer);
    }
    if (repeats == 0)
        test_skip("the driver never gave the same address twice");
    MPI_Comm_free(&comm);
}

/* The sender reaches the collective only after its send, which is too large to be buffered and so
 * needs the receiver to make progress from inside the collective. */
static void send_pending_in_collective(void)
{
    if (test_size == 1) {
        test_skip("needs 2 ranks");
        return;
    }
    test_start_gpu();
    MPI_Comm comm = fresh_comm();
    test_buffer device = buffer_new(MEM_DEVICE, 64, 0), message = buffer_new(MEM_HOST, 8 * MIB, 0);
    for (int round = 0; round < 4; round++) {
        int sender = round % test_size, receiver = (round + 1) % test_size;
        MPI_Request request = MPI_REQUEST_NULL;
        buffer_put_ints(&message, test_rank == sender ? round : -1, 1);
        if (test_rank == receiver)
            MPI_Irecv(message.data, (int)message.size, MPI_BYTE, sender, 0, comm, &request);
        if (test_rank == sender)
            MPI_Ssend(message.data, (int)message.size, MPI_BYTE, receiver, 0, comm);
        test_routed_sum(comm, NULL, &device, round);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        if (test_rank == receiver)
            buffer_expect_ints(&message, round, 1, "the message");
    }
    expect_route(test_one_gpu_route());
    buffer_free(&device);
    buffer_free(&message);
    MPI_Comm_free(&comm);
}

int main(int argc, char **argv)
{
    static const test_case cases[] = {
        {"host-before-cuda", host_before_cuda},
        {"gpu-chosen-late", gpu_chosen_late},
        {"device-buffers", device_buffers},
        {"host-buffers", host_buffers},
        {"mixed-ranks", mixed_ranks},
        {"mixed-send-and-receive", mixed_send_and_receive},
        {"large-call-needs-no-warming", large_call_needs_no_warming},
        {"warms-cools-and-warms", warms_cools_and_warms},
        {"nothing-to-move", nothing_to_move},
        {"reallocated-at-same-address", reallocated_at_same_address},
        {"send-pending-in-collective", send_pending_in_collective},
    };
    return test_main(argc, argv, cases, COUNT_OF(cases), TEST_LATE_GPU);
}
