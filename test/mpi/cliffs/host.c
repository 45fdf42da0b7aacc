/* Host buffers stay the MPI library's in a process that uses CUDA. */
#include "cliffs.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

/* ---- Rooted collectives ---- */

enum {
    BCAST,
    REDUCE,
    GATHER,
    GATHERV,
    SCATTER,
    SCATTERV,
    ROOTED_CALLS,
    MOST_RANKS = 16
};

static void call_rooted(int which, int root, MPI_Comm comm)
{
    int mine = test_rank + 1, all[MOST_RANKS], ones[MOST_RANKS], places[MOST_RANKS];
    int result = test_rank == root ? root + 1 : 0;
    for (int rank = 0; rank < test_size; rank++) {
        all[rank] = which >= SCATTER ? rank + 1 : 0;
        ones[rank] = 1;
        places[rank] = rank;
    }
    bool right = test_rank != root;
    if (which == BCAST) {
        MPI_Bcast(&result, 1, MPI_INT, root, comm);
        right = result == root + 1;
    } else if (which == REDUCE) {
        MPI_Reduce(&mine, &result, 1, MPI_INT, MPI_MAX, root, comm);
        right |= result == test_size;
    } else if (which == GATHER || which == GATHERV) {
        if (which == GATHER)
            MPI_Gather(&mine, 1, MPI_INT, all, 1, MPI_INT, root, comm);
        else
            MPI_Gatherv(&mine, 1, MPI_INT, all, ones, places, MPI_INT, root, comm);
        right |= all[0] == 1 && all[test_size - 1] == test_size;
    } else {
        if (which == SCATTER)
            MPI_Scatter(all, 1, MPI_INT, &result, 1, MPI_INT, root, comm);
        else
            MPI_Scatterv(all, ones, places, MPI_INT, &result, 1, MPI_INT, root, comm);
        right = result == mine;
    }
    CHECK(right, "a wrong result");
    expect_route(HOST);
}

/* One rank only sends, and leaves three calls before any other rank enters the first. A sum on
 * device memory follows each time, so the communicator stays warm. */
static void rooted_calls_wait_for_no_rank(void)
{
    MPI_Comm comm = new_warm_comm();
    test_buffer buffer = buffer_new(MEM_DEVICE, 64 * KIB, 0);
    for (int which = 0; which < ROOTED_CALLS; which++) {
        const int root = 0, early = which == BCAST || which >= SCATTER ? root : test_size - 1;
        test_context("collective %d", which);
        call_rooted(which, root, comm); /* the library may connect ranks at their first message */
        if (test_rank != early)
            await_rank(early, which);
        for (int call = 0; call < 3; call++)
            call_rooted(which, root, comm);
        announce(which);
        test_sum(comm, NULL, &buffer, which);
        expect_route(DIRECT);
    }
    buffer_free(&buffer);
    MPI_Comm_free(&comm);
}

/* A large call would vote even on a cold communicator. Here the library has a rank wait only for
 * the root, so rank 1 leaves before rank 2 enters. */
static void large_rooted_call_waits_for_no_other_rank(void)
{
    enum {
        BYTES = 512 * 1024
    };
    MPI_Comm comm = new_warm_comm();
    char *sent = memset(test_alloc(BYTES), 7, BYTES);
    char *received = test_alloc((size_t)test_size * BYTES);
    if (test_rank == 2)
        await_rank(1, ROOTED_CALLS);
    MPI_Gather(sent, BYTES, MPI_BYTE, received, BYTES, MPI_BYTE, 0, comm);
    announce(ROOTED_CALLS);
    expect_route(HOST);
    CHECK(test_rank != 0 || memcmp(sent, received + (size_t)2 * BYTES, BYTES) == 0, "wrong bytes");
    free(sent);
    free(received);
    MPI_Comm_free(&comm);
}

/* Each rank in turn holds host memory, and then none does. A nonblocking sum is pending
 * throughout. */
static void device_ranks_follow_a_host_rank(void)
{
    MPI_Comm comm = new_warm_comm();
    test_buffer device = buffer_new(MEM_DEVICE, 64 * KIB, 0),
                host = buffer_new(MEM_HOST, 64 * KIB, 0);
    test_buffer pending = buffer_new(MEM_DEVICE, 64, 0);
    for (int call = 0; call < 4 * (test_size + 1); call++) {
        const int on_host = call % (test_size + 1), root = call % test_size;
        test_buffer *buffer = test_rank == on_host ? &host : &device;
        MPI_Request request;
        test_context("call %d", call);
        buffer_put_ints(&pending, 1, 0);
        buffer_put_ints(buffer, test_rank == root ? call : -1, 1);
        MPI_Iallreduce(MPI_IN_PLACE, pending.data, 16, MPI_INT32_T, MPI_SUM, comm, &request);
        MPI_Bcast(buffer->data, 16 * KIB, MPI_INT32_T, root, comm);
        expect_route(on_host == test_size ? DIRECT : (buffer == &host ? HOST : "staged/host-peer"));
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        buffer_expect_ints(buffer, call, 1, "the broadcast");
        buffer_expect_ints(&pending, test_size, 0, "the pending sum");
    }
    buffer_free(&pending);
    buffer_free(&host);
    buffer_free(&device);
    MPI_Comm_free(&comm);
}

/* MPICH 4.0 cannot receive these from a packed copy, so the host ranks must still vote there. */
static void padded_structs_reach_host_ranks(void)
{
    enum {
        PAIRS = 5000
    };
    MPI_Comm comm = new_warm_comm();
    struct pair {
        double value;
        int index, gap;
    } *pairs = test_alloc(PAIRS * sizeof *pairs);
    test_buffer buffer =
        buffer_new(test_rank == 0 ? MEM_DEVICE : MEM_HOST, PAIRS * sizeof *pairs, 0);
    buffer_put(&buffer, pairs);
    for (int i = 0; i < PAIRS; i++)
        pairs[i] = (struct pair){i + 0.5, i, 0};
    if (test_rank == 0)
        buffer_put(&buffer, pairs);
    MPI_Bcast(buffer.data, PAIRS, MPI_DOUBLE_INT, 0, comm);
    buffer_expect(&buffer, pairs, "the pairs");
    buffer_free(&buffer);
    free(pairs);
    MPI_Comm_free(&comm);
}

/* ---- Indexed types ---- */

/* The array is outside the heap, so only the driver can say that it is host memory. */
static void indexed_type_costs_few_queries(void)
{
    enum {
        BLOCKS = 100003, /* a prime */
        SPACING = 16,
        MOST_QUERIES = 100
    };
    const size_t bytes = (size_t)BLOCKS * SPACING * sizeof(int);
    const int right = (test_rank + 1) % test_size, left = (test_rank + test_size - 1) % test_size;
    int *array = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    int *starts = test_alloc(BLOCKS * sizeof(int)), *received = test_alloc(BLOCKS * sizeof(int));
    MPI_Datatype type;
    if (array == MAP_FAILED)
        test_abort("out of memory");
    for (int i = 0; i < BLOCKS; i++) {
        starts[i] = (int)((int64_t)i * 40009 % BLOCKS) * SPACING + i % 7;
        array[starts[i]] = i + test_rank;
    }
    MPI_Type_create_indexed_block(BLOCKS, 1, starts, MPI_INT, &type);
    MPI_Type_commit(&type);
    test_release_caches(); /* so that the progress thread has no allocation to ask about */
    const long before = driver_calls("cuPointerGetAttributes");
    MPI_Sendrecv(array, 1, type, right, 0, received, BLOCKS, MPI_INT, left, 0, MPI_COMM_WORLD,
                 MPI_STATUS_IGNORE);
    for (int i = 0; i < BLOCKS && CHECK(received[i] == i + left, "element %d is wrong", i); i++)
        continue;
    MPI_Bcast(array, 1, type, 0, MPI_COMM_WORLD);
    expect_route(HOST);
    CHECK(array[starts[BLOCKS - 1]] == BLOCKS - 1, "the broadcast is wrong");
    const long queries = driver_calls("cuPointerGetAttributes") - before;
    CHECK(queries <= MOST_QUERIES, "the two calls made %ld queries", queries);
    MPI_Type_free(&type);
    free(received);
    free(starts);
    munmap(array, bytes);
}

/* The heap is below device memory, and the stack above it. */
static void device_block_between_host_blocks_is_found(void)
{
    int32_t on_stack = test_rank == 0 ? 3 : 0, *on_heap = test_alloc(sizeof *on_heap);
    test_buffer device = buffer_new(MEM_DEVICE, sizeof(int32_t), 0);
    MPI_Comm comm = new_warm_comm();
    MPI_Aint places[3];
    MPI_Datatype type;
    *on_heap = test_rank == 0 ? 1 : 0;
    buffer_put_ints(&device, test_rank == 0 ? 2 : 0, 0);
    MPI_Get_address(on_heap, &places[0]);
    MPI_Get_address(device.data, &places[1]);
    MPI_Get_address(&on_stack, &places[2]);
    MPI_Type_create_hindexed_block(3, 1, places, MPI_INT32_T, &type);
    MPI_Type_commit(&type);
    MPI_Bcast(MPI_BOTTOM, 1, type, 0, comm);
    CHECK(!route_is(test_route(), HOST), "the library got device memory");
    CHECK(*on_heap == 1 && on_stack == 3, "the host blocks are wrong");
    buffer_expect_ints(&device, 2, 0, "the device block");
    MPI_Type_free(&type);
    MPI_Comm_free(&comm);
    buffer_free(&device);
    free(on_heap);
}

/* ---- A host function, where CUDA may not be called ---- */

static void expect_no_cuda_call_there(void)
{
    long (*refused)(void) = (long (*)(void))dlsym(RTLD_DEFAULT, "emu_calls_in_host_functions");
    CHECK(!refused || refused() == 0, "gpmpi called CUDA there");
}

typedef struct staging {
    MPI_Comm comm;
    test_buffer sent, received, sum;
} staging;

static void CUDA_CB exchange_and_sum(void *argument)
{
    const staging *host = argument;
    const int count = (int)(host->sent.size / sizeof(int32_t));
    MPI_Request requests[2];
    MPI_Status statuses[2];
    MPI_Irecv(host->received.data, count, MPI_INT32_T, (test_rank + test_size - 1) % test_size, 0,
              host->comm, &requests[0]);
    MPI_Isend(host->sent.data, count, MPI_INT32_T, (test_rank + 1) % test_size, 0, host->comm,
              &requests[1]);
    MPI_Waitall(2, requests, statuses);
    MPI_Allreduce(host->sent.data, host->sum.data, count, MPI_INT32_T, MPI_SUM, host->comm);
    expect_route(HOST);
}

/* With `pending`, a sum and a message on device memory are still running meanwhile. */
static void in_host_function(size_t bytes, bool pending)
{
    const int left = (test_rank + test_size - 1) % test_size;
    staging host = {new_warm_comm(), buffer_new(MEM_PINNED, bytes, 0),
                    buffer_new(MEM_PINNED, bytes, 0), buffer_new(MEM_PINNED, bytes, 0)};
    test_buffer sum = buffer_new(MEM_DEVICE, KIB, 0), out = buffer_new(MEM_DEVICE, KIB, 0),
                in = buffer_new(MEM_DEVICE, KIB, 0);
    MPI_Request requests[3];
    MPI_Status statuses[3];
    CUstream stream;
    test_context("%zu bytes", bytes);
    CU(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
    buffer_put_ints(&host.sent, test_rank, 1);
    if (pending) {
        test_slow_fill(NULL, sum.data, KIB / 4, 1, 10000000);
        test_slow_fill(NULL, out.data, KIB / 4, (uint32_t)test_rank, 0);
        MPI_Irecv(in.data, KIB, MPI_BYTE, left, 1, host.comm, &requests[0]);
        MPI_Isend(out.data, KIB, MPI_BYTE, (test_rank + 1) % test_size, 1, host.comm, &requests[1]);
        MPI_Iallreduce(MPI_IN_PLACE, sum.data, KIB / 4, MPI_INT32_T, MPI_SUM, host.comm,
                       &requests[2]);
    }
    CU(cuLaunchHostFunc(stream, exchange_and_sum, &host));
    CU(cuStreamSynchronize(stream));
    buffer_expect_ints(&host.received, left, 1, "the host message");
    buffer_expect_ints(&host.sum, test_size * (test_size - 1) / 2, test_size, "the host sum");
    if (pending) {
        MPI_Waitall(3, requests, statuses);
        buffer_expect_ints(&in, left, 0, "the device message");
        buffer_expect_ints(&sum, test_size, 0, "the device sum");
    }
    expect_no_cuda_call_there();
    CU(cuStreamDestroy(stream));
    test_buffer *all[] = {&host.sent, &host.received, &host.sum, &sum, &out, &in};
    for (size_t i = 0; i < COUNT_OF(all); i++)
        buffer_free(all[i]);
    MPI_Comm_free(&host.comm);
}

static void host_function(void)
{
    in_host_function(64, false);
    in_host_function(512 * KIB, false);
}

static void host_function_beside_device_requests(void)
{
    in_host_function(64, true);
}

typedef struct host_put {
    MPI_Win win;
    MPI_Aint target;
} host_put;

static void CUDA_CB put_between_fences(void *argument)
{
    const host_put *put = argument;
    const int32_t value = test_rank + 1;
    MPI_Win_fence(0, put->win);
    MPI_Put(&value, 1, MPI_INT32_T, (test_rank + 1) % test_size, put->target, 1, MPI_INT32_T,
            put->win);
    MPI_Win_fence(0, put->win);
}

/* The window has had device memory, and now has only host memory. */
static void host_function_with_a_window(void)
{
    if (test_on_open_mpi()) {
        test_skip("the `pt2pt` component makes no window under MPI_THREAD_MULTIPLE");
        return;
    }
    test_buffer device = buffer_new(MEM_DEVICE, KIB, 0);
    MPI_Aint own, all[MOST_RANKS];
    int32_t received = 0;
    host_put put;
    CUstream stream;
    MPI_Win_create_dynamic(MPI_INFO_NULL, MPI_COMM_WORLD, &put.win);
    MPI_Win_attach(put.win, device.data, KIB);
    MPI_Win_detach(put.win, device.data);
    MPI_Win_attach(put.win, &received, sizeof received);
    MPI_Get_address(&received, &own);
    test_allgather(MPI_COMM_WORLD, &own, all, sizeof own);
    put.target = all[(test_rank + 1) % test_size];
    CU(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
    CU(cuLaunchHostFunc(stream, put_between_fences, &put));
    CU(cuStreamSynchronize(stream));
    CHECK(received == (test_rank + test_size - 1) % test_size + 1, "%d has arrived", received);
    expect_no_cuda_call_there();
    CU(cuStreamDestroy(stream));
    MPI_Win_detach(put.win, &received);
    MPI_Win_free(&put.win);
    buffer_free(&device);
}

int main(int argc, char **argv)
{
    static const test_case cases[] = {
        {"rooted-calls-wait-for-no-rank", rooted_calls_wait_for_no_rank},
        {"large-rooted-call-waits-for-no-other-rank", large_rooted_call_waits_for_no_other_rank},
        {"device-ranks-follow-a-host-rank", device_ranks_follow_a_host_rank},
        {"padded-structs-reach-host-ranks", padded_structs_reach_host_ranks},
        {"indexed-type-costs-few-queries", indexed_type_costs_few_queries},
        {"device-block-between-host-blocks-is-found", device_block_between_host_blocks_is_found},
        {"host-function", host_function},
        {"host-function-beside-device-requests", host_function_beside_device_requests},
        {"host-function-with-a-window", host_function_with_a_window},
    };
    return test_main(argc, argv, cases, COUNT_OF(cases), TEST_THREADS);
}
