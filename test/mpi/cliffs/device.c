/* Collectives on device memory stay on `direct`, whatever the program's habits. */
#include "cliffs.h"

#include <stdlib.h>

enum {
    RING_ENTRIES = 2048 /* of routes that have been decided for nonblocking calls */
};

static int32_t sum_of_ranks(void)
{
    return test_size * (test_size - 1) / 2;
}

static void start_sum(MPI_Comm comm, int32_t *values, size_t count, MPI_Request *request)
{
    MPI_Iallreduce(MPI_IN_PLACE, values, (int)count, MPI_INT32_T, MPI_SUM, comm, request);
}

static void wait_for(MPI_Request *requests, int count)
{
    MPI_Status *statuses = test_alloc((size_t)count * sizeof *statuses);
    MPI_Waitall(count, requests, statuses);
    free(statuses);
}

/* ---- MPI_Comm_idup ---- */

/* In the first call the ranks learn each other's GPUs, as on any new communicator. */
static void expect_nonblocking_direct(MPI_Comm comm, test_buffer *buffer)
{
    for (int32_t call = 0; call < 2; call++) {
        MPI_Request request;
        buffer_put_ints(buffer, test_rank + call, 1);
        start_sum(comm, buffer->data, buffer->size / sizeof(int32_t), &request);
        if (call > 0)
            expect_route(DIRECT);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        buffer_expect_ints(buffer, sum_of_ranks() + test_size * call, test_size, "the sum");
    }
}

/* The last rank starts all its duplicates before any other rank starts one. */
static void idup(void)
{
    enum {
        COPIES = 4,
        UNUSED = 1
    };
    MPI_Comm parent, copies[COPIES], grandchild;
    MPI_Request requests[COPIES];
    test_buffer buffer = buffer_new(MEM_DEVICE, 64 * KIB, 0);
    MPI_Comm_dup(MPI_COMM_WORLD, &parent);
    if (test_rank != test_size - 1)
        await_rank(test_size - 1, 0);
    for (int i = 0; i < COPIES; i++)
        MPI_Comm_idup(parent, &copies[i], &requests[i]);
    announce(0);
    wait_for(requests, COPIES);
    MPI_Comm_free(&parent);
    MPI_Comm_idup(copies[UNUSED], &grandchild, requests);
    wait_for(requests, 1);
    for (int i = 0; i < COPIES; i++) {
        test_context("duplicate %d", i);
        if (i != UNUSED)
            expect_nonblocking_direct(copies[i], &buffer);
        MPI_Comm_free(&copies[i]);
    }
    test_context("a duplicate of a duplicate");
    expect_nonblocking_direct(grandchild, &buffer);
    MPI_Comm_free(&grandchild);
    buffer_free(&buffer);
}

/* ---- Running ahead ---- */

/* Rank 0 starts `calls` sums before any other rank starts one. Of each `period` calls the last is
 * on host memory. Returns how many of the others went to `direct`. */
static int run_ahead(MPI_Comm comm, int calls, int period)
{
    MPI_Request *requests = test_alloc((size_t)calls * sizeof(MPI_Request));
    int32_t *host = test_alloc((size_t)calls * sizeof *host);
    test_buffer buffer = buffer_new(MEM_DEVICE, (size_t)calls * sizeof(int32_t), 0);
    int direct = 0, on_device = 0;
    buffer_reshape(&buffer, (size_t)(calls - calls / period) * sizeof(int32_t), 0);
    buffer_put_ints(&buffer, test_rank, 1);
    if (test_rank != 0)
        (void)test_all(true);
    for (int call = 0; call < calls; call++) {
        const bool on_host = call % period == period - 1;
        host[call] = 1;
        start_sum(comm, on_host ? &host[call] : (int32_t *)buffer.data + on_device++, 1,
                  &requests[call]);
        if (route_is(test_route(), DIRECT) && !on_host)
            direct++;
        else
            expect_route(on_host ? HOST : "staged/queue-full");
    }
    if (test_rank == 0)
        (void)test_all(true);
    for (int call = 0; call < calls; call++) {
        MPI_Wait(&requests[call], MPI_STATUS_IGNORE);
        CHECK(call % period != period - 1 || host[call] == test_size, "a host sum is wrong");
    }
    buffer_expect_ints(&buffer, sum_of_ranks(), test_size, "the sums");
    buffer_free(&buffer);
    free(host);
    free(requests);
    return direct;
}

static void one_rank_runs_ahead(void)
{
    enum {
        CALLS = RING_ENTRIES + 200
    };
    MPI_Comm comm = new_warm_comm();
    int direct = run_ahead(comm, CALLS, CALLS + 1);
    CHECK(direct == CALLS, "%d of %d calls went to direct", direct, CALLS);
    direct = run_ahead(comm, CALLS, 100);
    CHECK(direct == CALLS - CALLS / 100, "%d calls among host calls went to direct", direct);
    MPI_Comm_free(&comm);
}

/* Each change of route takes an entry. The second lap shows that there is room again. */
static void changes_of_route_fill_the_ring(void)
{
    MPI_Comm comm = new_warm_comm();
    for (int lap = 0; lap < 2; lap++) {
        const int direct = run_ahead(comm, RING_ENTRIES + 40, 2);
        CHECK(direct == RING_ENTRIES / 2 - 1, "%d calls went to direct in lap %d", direct, lap);
    }
    MPI_Comm_free(&comm);
}

/* ---- More requests than there are bounce buffers ---- */

enum {
    REQUESTS = 12
};

/* Odd ranks start the requests in the opposite order. */
static int nth_request(int n)
{
    return test_rank % 2 ? REQUESTS - 1 - n : n;
}

static void requests_on_pool_memory(size_t bytes, bool persistent)
{
    const size_t count = bytes / sizeof(int32_t);
    MPI_Comm comms[REQUESTS];
    MPI_Request requests[REQUESTS];
    test_buffer buffer = buffer_new(MEM_POOL, REQUESTS * bytes, 0);
    int32_t *values = buffer.data;
    test_context("%zu bytes", bytes);
    buffer_put_ints(&buffer, test_rank, 1);
    for (size_t i = 0; i < REQUESTS; i++) {
        comms[i] = persistent ? MPI_COMM_NULL : new_warm_comm();
#if MPI_VERSION >= 4
        if (persistent)
            MPI_Allreduce_init(MPI_IN_PLACE, values + i * count, (int)count, MPI_INT32_T, MPI_SUM,
                               MPI_COMM_WORLD, MPI_INFO_NULL, &requests[i]);
#endif
    }
    for (int n = 0; n < REQUESTS; n++) {
        const int i = nth_request(n);
        if (persistent)
            MPI_Start(&requests[i]);
        else
            start_sum(comms[i], values + (size_t)i * count, count, &requests[i]);
        expect_route(DIRECT);
    }
    wait_for(requests, REQUESTS);
    buffer_expect_ints(&buffer, sum_of_ranks(), test_size, "the sums");
    for (int i = 0; i < REQUESTS; i++) {
        if (persistent)
            MPI_Request_free(&requests[i]);
        else
            MPI_Comm_free(&comms[i]);
    }
    buffer_free(&buffer);
}

/* A request that gets no bounce buffer warns that it goes through host memory, which the job must
 * not print. The smaller size uses the host's bounce buffer, and the larger the GPU's. */
static void many_persistent_on_pool_memory(void)
{
    if (MPI_VERSION < 4) {
        test_skip("the MPI library has no persistent collectives");
        return;
    }
    requests_on_pool_memory(2 * MIB, true);
    requests_on_pool_memory(8 * MIB, true);
}

static void many_communicators_on_pool_memory(void)
{
    requests_on_pool_memory(2 * MIB, false);
}

/* ---- Thousands of allocations in turn ---- */

/* Each is mapped in its second call, and must stay so. A message then names the last one. */
static void thousands_of_allocations(void)
{
    const int count = (int)test_number("allocations", 4400);
    MPI_Comm comm = new_warm_comm();
    CUdeviceptr *all = test_alloc((size_t)count * sizeof *all);
    int32_t value = 0;
    for (int i = 0; i < count; i++) {
        CU(cuMemAlloc(&all[i], 64 * KIB));
        CU(cuMemsetD32(all[i], (unsigned)(i + test_rank), 1));
    }
    for (int lap = 0; lap < 2; lap++) {
        for (int i = 0; i < count; i++) {
            test_context("lap %d, allocation %d", lap, i);
            MPI_Bcast((void *)(uintptr_t)all[i], 1, MPI_INT32_T, 0, comm);
            if (lap > 0)
                expect_route(DIRECT);
        }
    }
    void *last = (void *)(uintptr_t)all[count - 1];
    if (test_rank == 0)
        MPI_Ssend(last, 1, MPI_INT32_T, 1, 0, comm);
    if (test_rank == 1)
        MPI_Recv((void *)(uintptr_t)all[count - 2], 1, MPI_INT32_T, 0, 0, comm, MPI_STATUS_IGNORE);
    if (test_rank < 2) /* the sender buffers the data if the receiver loses its core */
        expect_racing_route(DIRECT, "direct/buffered");
    for (int i = 0; i < count; i++) {
        CU(cuMemcpyDtoH(&value, all[i], sizeof value));
        CHECK(value == i + (test_rank == 1 && i == count - 2), "allocation %d holds %d", i, value);
    }
    test_release_caches();
    (void)test_all(true);
    for (int i = 0; i < count; i++)
        CU(cuMemFree(all[i]));
    free(all);
    MPI_Comm_free(&comm);
}

/* ---- A datatype for each step ---- */

static void indexed_type_for_each_step(void)
{
    enum {
        BLOCKS = 1000,
        STEPS = 12,
        SAME_FROM = 8 /* the later steps make the same type again */
    };
    MPI_Comm comm = new_warm_comm();
    test_buffer buffer = buffer_new(MEM_DEVICE, (size_t)3 * BLOCKS * sizeof(int32_t), 0);
    int32_t *expected = test_alloc(buffer.size);
    long allocated = 0, mapped = 0, freed = 0;
    for (int step = 0; step < STEPS; step++) {
        const int salt = step < SAME_FROM ? step : SAME_FROM;
        int starts[BLOCKS];
        MPI_Datatype type;
        test_context("step %d", step);
        for (int i = 0; i < 3 * BLOCKS; i++)
            expected[i] = test_rank == 0 ? step + i : -1;
        buffer_put(&buffer, expected);
        for (int i = 0; i < BLOCKS; i++) {
            starts[i] = 3 * i + (i * i / (salt + 3)) % 2;
            expected[starts[i]] = step + starts[i];
        }
        if (step == 2) {
            allocated = driver_calls("cuMemAlloc");
            mapped = driver_calls("cuIpcOpenMemHandle");
            freed = driver_calls("cuMemFree");
        }
        const long copies = driver_calls("cuMemcpyAsync");
        MPI_Type_create_indexed_block(BLOCKS, 1, starts, MPI_INT32_T, &type);
        MPI_Type_commit(&type);
        MPI_Bcast(buffer.data, 1, type, 0, comm);
        MPI_Type_free(&type);
        if (step > 0)
            expect_route(DIRECT);
        CHECK(step <= SAME_FROM || driver_calls("cuMemcpyAsync") == copies,
              "the same table was copied to the GPU again");
        buffer_expect(&buffer, expected, "the broadcast");
    }
    /* A rank that launches for the first time allocates a counter, and maps each peer's buffer and
     * tables. */
    CHECK(driver_calls("cuMemAlloc") - allocated <= 1, "the steps allocated device memory");
    CHECK(driver_calls("cuIpcOpenMemHandle") - mapped <= 2L * (test_size - 1), "they mapped more");
    CHECK(driver_calls("cuMemFree") == freed, "the steps freed device memory");
    free(expected);
    buffer_free(&buffer);
    MPI_Comm_free(&comm);
}

int main(int argc, char **argv)
{
    static const test_case cases[] = {
        {"idup", idup},
        {"one-rank-runs-ahead", one_rank_runs_ahead},
        {"changes-of-route-fill-the-ring", changes_of_route_fill_the_ring},
        {"many-persistent-on-pool-memory", many_persistent_on_pool_memory},
        {"many-communicators-on-pool-memory", many_communicators_on_pool_memory},
        {"thousands-of-allocations", thousands_of_allocations},
        {"indexed-type-for-each-step", indexed_type_for_each_step},
    };
    return test_main(argc, argv, cases, COUNT_OF(cases), 0);
}
