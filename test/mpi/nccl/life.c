/* The life of NCCL communicators: the cache, errors, resets and threads. Each case wants a job of
 * its own; test/suites/nccl-own.suite has their machines. */
#include "../harness/harness.h"

#include <pthread.h>
#include <sys/socket.h>
#include <unistd.h>

enum {
    CAP = 8,
    BYTES = 256 << 10,
    DESCRIPTORS = 4096
};

static void sum_on(MPI_Comm comm)
{
    test_buffer send = buffer_new(MEM_DEVICE, BYTES, 0), recv = buffer_new(MEM_DEVICE, BYTES, 0);
    test_sum(comm, &send, &recv, 5);
    buffer_free(&send);
    buffer_free(&recv);
}

static void sum_by_nccl(MPI_Comm comm)
{
    sum_on(comm);
    expect_route("nccl/many-gpus");
}

/* The real NCCL has no counts, so its job reads gpmpi's log instead. */
static void expect_made(long expected)
{
    if (!test_on_stand_in())
        return;
    const long made = test_nccl_count("emu_nccl_comms_created");
    CHECK(made == expected, "%ld NCCL communicators were made, not %ld", made, expected);
    CHECK(test_nccl_count("emu_nccl_live_comms") <= CAP, "more than %d are alive", CAP);
}

/* Ranks 1 to 4 in their order number `order`; MPI_COMM_NULL on rank 0. */
static MPI_Comm permutation(int order)
{
    int key[] = {0, 1, 2, 3};
    MPI_Comm comm;
    for (int left = 4; left > 1; order /= left--) {
        const int last = key[left - 1];
        key[left - 1] = key[order % left];
        key[order % left] = last;
    }
    MPI_Comm_split(MPI_COMM_WORLD, test_rank == 0 ? MPI_UNDEFINED : 0, key[(test_rank + 3) % 4],
                   &comm);
    return comm;
}

/* All but rank 0 evict the world's communicator, so the leaders' caches come to differ. */
static void eviction(void)
{
    const long others = test_rank == 0 ? 0 : CAP;
    MPI_Comm again;
    sum_by_nccl(MPI_COMM_WORLD);
    for (int round = 0; round < 2; round++) { /* the second finds them all in the cache */
        for (int order = 0; order < CAP; order++) {
            MPI_Comm comm = permutation(order);
            if (comm == MPI_COMM_NULL)
                continue;
            sum_by_nccl(comm);
            MPI_Comm_free(&comm);
        }
        expect_made(1 + others);
    }
    sum_by_nccl(MPI_COMM_WORLD);
    MPI_Comm_dup(MPI_COMM_WORLD, &again);
    sum_by_nccl(again);
    MPI_Comm_free(&again);
    expect_made(2 + others);
}

static void expect_failed_sum(void)
{
    test_buffer data = buffer_new(MEM_DEVICE, BYTES, 0);
    int class = MPI_SUCCESS;
    buffer_fill(&data, 1);
    MPI_Error_class(
        MPI_Allreduce(MPI_IN_PLACE, data.data, BYTES / 4, MPI_INT, MPI_SUM, MPI_COMM_WORLD),
        &class);
    CHECK(class == MPI_ERR_OTHER, "the failed call gave class %d", class);
    buffer_free(&data);
}

/* The job makes the second sum fail on one rank. It is no first use, and so cannot fall back. */
static void error(void)
{
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    sum_by_nccl(MPI_COMM_WORLD);
    expect_failed_sum();
    CHECK(test_nccl_count("emu_nccl_live_comms") == 0, "the communicator was not aborted");
    sum_by_nccl(MPI_COMM_WORLD);
}

static bool is_tcp_connection(int descriptor)
{
    struct sockaddr_storage peer = {0};
    socklen_t size = sizeof peer;
    return getpeername(descriptor, (struct sockaddr *)&peer, &size) == 0 &&
           (peer.ss_family == AF_INET || peer.ss_family == AF_INET6);
}

/* With the real NCCL over sockets: rank 1 cuts the connections that its first call has opened. */
static void cut(void)
{
    static bool older[DESCRIPTORS];
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    for (int descriptor = 0; descriptor < DESCRIPTORS; descriptor++)
        older[descriptor] = is_tcp_connection(descriptor);
    sum_by_nccl(MPI_COMM_WORLD);
    test_all(true);
    for (int descriptor = 0; test_rank == 1 && descriptor < DESCRIPTORS; descriptor++)
        if (!older[descriptor] && is_tcp_connection(descriptor))
            shutdown(descriptor, SHUT_RDWR);
    expect_failed_sum();
    sum_by_nccl(MPI_COMM_WORLD);
}

static void reset_device(void)
{
    CUdevice device;
    CU(cuCtxGetDevice(&device));
    CU(cuDevicePrimaryCtxReset(device));
}

/* One rank resets between two calls, and all before MPI_Finalize. */
static void reset(void)
{
    sum_by_nccl(MPI_COMM_WORLD);
    test_all(true);
    if (test_rank == 0) {
        reset_device();
        test_start_gpu();
    }
    sum_by_nccl(MPI_COMM_WORLD);
    test_all(true);
    reset_device();
}

/* Of two calls at once, the one that asks for NCCL second is staged. */
static void sum_beside_another(MPI_Comm comm)
{
    sum_on(comm);
    expect_racing_route("nccl/many-gpus", "staged/nccl-busy");
}

static void *sum_on_thread(void *comm)
{
    test_start_gpu();
    sum_beside_another(*(MPI_Comm *)comm);
    return NULL;
}

/* A thread of rank 0 holds NCCL while it waits for the others, who first make another call. */
static bool overlap_calls(MPI_Comm held, unsigned head_start_us)
{
    pthread_t thread;
    const bool holds = test_rank == 0;
    if (holds && pthread_create(&thread, NULL, sum_on_thread, &held) != 0)
        test_abort("cannot start a thread");
    usleep(head_start_us);
    sum_beside_another(MPI_COMM_WORLD);
    const bool refused = route_is(test_route(), "staged/nccl-busy");
    if (holds)
        pthread_join(thread, NULL);
    else
        sum_on_thread(&held);
    return test_all(refused);
}

static void busy(void)
{
    MPI_Comm held;
    bool refused = false;
    MPI_Comm_dup(MPI_COMM_WORLD, &held);
    for (int attempt = 0; attempt < 5 && !refused; attempt++) /* the thread may be late */
        refused = overlap_calls(held, 200000U << attempt);
    CHECK(refused, "no call was refused as nccl-busy");
    sum_by_nccl(held);
    MPI_Comm_free(&held);
}

int main(int argc, char **argv)
{
    static const test_case cases[] = {
        {"eviction", eviction}, {"error", error}, {"cut", cut}, {"busy", busy}, {"reset", reset}};
    return test_main(argc, argv, cases, COUNT_OF(cases), TEST_THREADS);
}
