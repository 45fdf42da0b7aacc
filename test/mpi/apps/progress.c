/* Nonblocking collectives make progress, whatever the other ranks are doing. */
#include "support.h"

#include <stdlib.h>

/* Memory that kernels can reach, and memory that its owner has to copy.
 */
static const struct {
    mem_kind kind;
    size_t bytes;
} loads[] = {{MEM_DEVICE, 64}, {MEM_DEVICE, MIB + 12}, {MEM_POOL, 4100}, {MEM_POOL, MIB + 12}};

/* Twice each, since an allocation is mapped only when it comes again. */
static void for_each_load(void (*step)(pending_sum *sum, MPI_Comm comm, int32_t salt))
{
    MPI_Comm comm = warm_comm();
    for (size_t i = 0; i < COUNT_OF(loads); i++) {
        pending_sum sum = sum_new(loads[i].kind, loads[i].bytes);
        for (int32_t round = 0; round < 2; round++) {
            test_context("%zu bytes of %s memory, round %d", loads[i].bytes,
                         mem_name(loads[i].kind), round);
            step(&sum, comm, round);
        }
        sum_free(&sum);
    }
    MPI_Comm_free(&comm);
}

static void start(pending_sum *sum, MPI_Comm comm, int32_t salt)
{
    sum_start(sum, comm, salt);
    expect_route(test_one_gpu_route());
}

static void step_test_only(pending_sum *sum, MPI_Comm comm, int32_t salt)
{
    start(sum, comm, salt);
    for (int done = 0; !done;)
        MPI_Test(&sum->request, &done, MPI_STATUS_IGNORE);
    CHECK(sum->request == MPI_REQUEST_NULL, "MPI_Test kept the request");
    sum_expect(sum);
}

/* One rank sits in the MPI library's MPI_Recv until all the others have their results. */
static void step_peer_blocks(pending_sum *sum, MPI_Comm comm, int32_t salt)
{
    const int blocked = salt % test_size;
    start(sum, comm, salt);
    for (int i = 1; test_rank == blocked && i < test_size; i++)
        MPI_Recv(NULL, 0, MPI_BYTE, MPI_ANY_SOURCE, 0, comm, MPI_STATUS_IGNORE);
    sum_finish(sum);
    if (test_rank != blocked)
        MPI_Send(NULL, 0, MPI_BYTE, blocked, 0, comm);
}

static void step_peer_computes(pending_sum *sum, MPI_Comm comm, int32_t salt)
{
    beacon finished = beacon_new();
    start(sum, comm, salt);
    if (test_rank == salt % test_size)
        beacon_await(&finished, test_size - 1, "the other ranks to finish");
    sum_finish(sum);
    beacon_raise(&finished);
    beacon_free(&finished);
}

/* A rank starts only when the one before it has returned from its own call. */
static void step_peer_is_late(pending_sum *sum, MPI_Comm comm, int32_t salt)
{
    beacon started = beacon_new();
    beacon_await(&started, test_rank, "MPI_Iallreduce to return on the rank before");
    start(sum, comm, salt);
    int done = 0;
    if (test_rank < test_size - 1)
        MPI_Test(&sum->request, &done, MPI_STATUS_IGNORE);
    CHECK(!done, "the sum was complete before the last rank had started it");
    beacon_raise(&started);
    sum_finish(sum);
    beacon_free(&started);
}

static void test_only(void)
{
    for_each_load(step_test_only);
}

static void peer_blocks(void)
{
    for_each_load(step_peer_blocks);
}

static void peer_computes(void)
{
    if (test_backend_is("staged") || test_plain)
        test_skip("the MPI library makes progress only inside its calls");
    else
        for_each_load(step_peer_computes);
}

static void peer_is_late(void)
{
    for_each_load(step_peer_is_late);
}

/* Rank 0's input comes from a slow kernel. Gives whether its call returned before that had
 * ended. */
static bool overtakes_kernel(pending_sum *sum, MPI_Comm comm, uint32_t ms)
{
    buffer_put_ints(&sum->send, 1, 0);
    if (test_rank == 0)
        test_slow_fill(CU_STREAM_LEGACY, sum->send.data, (uint64_t)sum->count, ms, ms * 1000000ULL);
    MPI_Iallreduce(sum->send.data, sum->recv.data, sum->count, MPI_INT32_T, MPI_SUM, comm,
                   &sum->request);
    const bool busy = cuStreamQuery(CU_STREAM_LEGACY) == CUDA_ERROR_NOT_READY;
    expect_route(test_one_gpu_route());
    MPI_Wait(&sum->request, MPI_STATUS_IGNORE);
    buffer_expect_ints(&sum->recv, (int32_t)ms + test_size - 1, 0, "the sum");
    return test_all(busy || test_rank != 0);
}

/* A crowded machine may outlast a short kernel, so longer ones follow. `staged` has to wait for its
 * input, because it must issue the MPI library's call before it returns. */
static void busy_stream(void)
{
    MPI_Comm comm = warm_comm();
    pending_sum sum = sum_new(MEM_DEVICE, 4096);
    bool overtook = overtakes_kernel(&sum, comm, 20);
    if (!test_backend_is("staged")) {
        for (uint32_t ms = 50; !overtook && ms <= 3200; ms *= 4)
            overtook = overtakes_kernel(&sum, comm, ms);
        CHECK(overtook, "MPI_Iallreduce waited for the default stream");
    }
    sum_free(&sum);
    MPI_Comm_free(&comm);
}

static void opposite_orders(void)
{
    MPI_Comm comms[2] = {warm_comm(), warm_comm()};
    pending_sum sums[2] = {sum_new(MEM_DEVICE, 300 * KIB), sum_new(MEM_DEVICE, 300 * KIB)};
    for (int round = 0; round < 4; round++) {
        const int first = test_rank % 2, first_wait = (test_rank + round) % 2;
        start(&sums[first], comms[first], 10 * round + first);
        start(&sums[!first], comms[!first], 10 * round + !first);
        sum_finish(&sums[first_wait]);
        sum_finish(&sums[!first_wait]);
    }
    for (int i = 0; i < 2; i++) {
        sum_free(&sums[i]);
        MPI_Comm_free(&comms[i]);
    }
}

static void blocking_call_between(void)
{
    MPI_Comm comm = warm_comm();
    pending_sum sum = sum_new(MEM_DEVICE, 64 * KIB);
    test_buffer other = buffer_new(MEM_DEVICE, 4 * MIB, 0);
    for (int32_t round = 0; round < 3; round++) {
        start(&sum, comm, round);
        test_sum(comm, NULL, &other, round);
        expect_route(test_one_gpu_route());
        sum_finish(&sum);
    }
    buffer_free(&other);
    sum_free(&sum);
    MPI_Comm_free(&comm);
}

/* Sums one slice with each call. Rank 0 starts them all before any other rank starts one, and all
 * wait in reverse. Gives the number that did not take the warm route. */
static int flood(MPI_Comm comm, pending_sum *sum, int calls)
{
    const int slice = sum->count / calls;
    MPI_Request *requests = test_alloc((size_t)calls * sizeof(MPI_Request));
    beacon started = beacon_new();
    int diverted = 0;
    sum_fill(sum, calls);
    beacon_await(&started, test_rank != 0, "rank 0 to start its calls");
    for (int i = 0; i < calls; i++) {
        MPI_Iallreduce((int32_t *)sum->send.data + i * slice, (int32_t *)sum->recv.data + i * slice,
                       slice, MPI_INT32_T, MPI_SUM, comm, &requests[i]);
        if (test_plain || route_is(test_route(), test_one_gpu_route()))
            continue;
        diverted++;
        expect_route("staged/queue-full");
    }
    beacon_raise(&started);
    for (int i = calls - 1; i >= 0; i--)
        MPI_Wait(&requests[i], MPI_STATUS_IGNORE);
    sum_expect(sum);
    beacon_free(&started);
    free(requests);
    return diverted;
}

static void hundreds_in_flight(void)
{
    MPI_Comm comm = warm_comm();
    pending_sum sum = sum_new(MEM_DEVICE, 400 * 64);
    const int diverted = flood(comm, &sum, 400);
    CHECK(diverted == 0, "%d calls were diverted", diverted);
    sum_free(&sum);
    MPI_Comm_free(&comm);
}

static void over_a_thousand_in_flight(void)
{
    MPI_Comm comm = warm_comm();
    pending_sum sum = sum_new(MEM_DEVICE, 1100 * 64);
    int diverted = flood(comm, &sum, 1100);
    CHECK(diverted == 0, "%d calls were diverted", diverted);
    start(&sum, comm, 7);
    sum_finish(&sum);
    sum_free(&sum);
    MPI_Comm_free(&comm);
}

int main(int argc, char **argv)
{
    static const test_case cases[] = {
        {"test-only", test_only},
        {"peer-blocks", peer_blocks},
        {"peer-computes", peer_computes},
        {"peer-is-late", peer_is_late},
        {"busy-stream", busy_stream},
        {"opposite-orders", opposite_orders},
        {"blocking-call-between", blocking_call_between},
        {"hundreds-in-flight", hundreds_in_flight},
        {"over-a-thousand-in-flight", over_a_thousand_in_flight},
    };
    return test_main(argc, argv, cases, COUNT_OF(cases), 0);
}
