/* Corners of the shared-memory protocol that chance seldom reaches. */
#include "harness/harness.h"

#include <dlfcn.h>
#include <stdlib.h>

#define EPOCH 16       /* calls that a communicator may take to warm */
#define QUIET_VOTES 16 /* host-only votes in a row that cool it */
#define DECISIONS 2048 /* entries in the ring */

static void host_calls(MPI_Comm comm, int count)
{
    for (int call = 0, value = 0; call < count; call++)
        MPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_INT, MPI_SUM, comm);
}

/* Each rest is one call longer, so that the first device call falls on every part of an epoch. The
 * second comes an epoch later, and before there have been enough votes to cool it again. */
static void warms_again_for_rare_device_calls(void)
{
    MPI_Comm comm;
    test_buffer buffer = buffer_new(MEM_DEVICE, 64, 0);
    MPI_Comm_dup(MPI_COMM_WORLD, &comm);
    for (int call = 0; call < 3; call++)
        test_sum(comm, NULL, &buffer, call);
    for (int rest = QUIET_VOTES; rest < QUIET_VOTES + EPOCH; rest++) {
        test_context("after %d host calls", rest);
        host_calls(comm, rest);
        test_sum(comm, NULL, &buffer, rest);
        host_calls(comm, EPOCH - 1);
        test_sum(comm, NULL, &buffer, rest);
        expect_route("direct/shared-gpu");
    }
    MPI_Comm_free(&comm);
    buffer_free(&buffer);
}

/* Rank 0 decides every call before any other rank has started one. */
static void one_rank_runs_a_whole_ring_ahead(void)
{
    enum {
        CALLS = DECISIONS + 40
    };
    MPI_Request *requests = test_alloc(CALLS * sizeof(MPI_Request));
    test_buffer buffer = buffer_new(MEM_DEVICE, CALLS * sizeof(int32_t), 0);
    const int32_t ranks = test_size;
    for (int call = 0; call < 3; call++)
        test_sum(MPI_COMM_WORLD, NULL, &buffer, call);
    for (int lap = 0; lap < 2; lap++) {
        buffer_put_ints(&buffer, test_rank + lap, 1);
        if (test_rank != 0)
            (void)test_all(true);
        for (int call = 0; call < CALLS; call++) {
            test_context("lap %d, call %d", lap, call);
            MPI_Iallreduce(MPI_IN_PLACE, (int32_t *)buffer.data + call, 1, MPI_INT32_T, MPI_SUM,
                           MPI_COMM_WORLD, &requests[call]);
            expect_route("direct/shared-gpu");
        }
        if (test_rank == 0)
            (void)test_all(true);
        for (int call = 0; call < CALLS; call++)
            MPI_Wait(&requests[call], MPI_STATUS_IGNORE);
        buffer_expect_ints(&buffer, ranks * (ranks - 1) / 2 + ranks * lap, ranks, "the sums");
    }
    buffer_free(&buffer);
    free(requests);
}

/* The launcher cannot map the last rank's bounce buffer, and that rank cannot fill it. If it kept
 * its failure, the others would wait for it in the MPI library. */
static void a_refusal_outranks_a_failed_copy(void)
{
    void (*fail)(const char *) = (void (*)(const char *))dlsym(RTLD_DEFAULT, "emu_fail_set");
    long (*injected)(void) = (long (*)(void))dlsym(RTLD_DEFAULT, "emu_failures_injected");
    if (!fail || !injected) {
        test_skip("only the stand-in injects failures");
        return;
    }
    const bool owner = test_rank == test_size - 1;
    test_buffer buffer = buffer_new(owner ? MEM_POOL : MEM_DEVICE, MIB, 0);
    test_sum(MPI_COMM_WORLD, NULL, &buffer, 0);
    test_sum(MPI_COMM_WORLD, NULL, &buffer, 1);
    buffer_put_ints(&buffer, 1, 1);
    test_release_caches();
    MPI_Comm comm; /* under MPS, rank 0 launches on a new communicator */
    MPI_Comm_dup(MPI_COMM_WORLD, &comm);
    const long before = injected();
    fail(owner ? "cuMemcpyAsync" : (test_rank == 0 ? "cuIpcOpenMemHandle:1+" : NULL));
    MPI_Allreduce(MPI_IN_PLACE, buffer.data, MIB / sizeof(int32_t), MPI_INT32_T, MPI_SUM, comm);
    fail(NULL);
    CHECK(injected() > before || !(owner || test_rank == 0), "no failure was injected");
    expect_route("staged/map-failed");
    buffer_expect_ints(&buffer, test_size, test_size, "the sum");
    MPI_Comm_free(&comm);
    buffer_free(&buffer);
}

int main(int argc, char **argv)
{
    static const test_case cases[] = {
        {"warms-again-for-rare-device-calls", warms_again_for_rare_device_calls},
        {"one-rank-runs-a-whole-ring-ahead", one_rank_runs_a_whole_ring_ahead},
        {"a-refusal-outranks-a-failed-copy", a_refusal_outranks_a_failed_copy},
    };
    return test_main(argc, argv, cases, COUNT_OF(cases), 0);
}
