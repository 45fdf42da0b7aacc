/* Sums whose route the job states, for machines and faults that a suite sets up.
 *
 *   sum [--route=ROUTE [--racing-route=ROUTE]] [--bytes=N] [--calls=N] [--memory=KIND]
 *       [--duplicates=N] [--full-gpu] [--hide-nccl] */
#include "harness/harness.h"

#include <stdio.h>
#include <stdlib.h>

static void sums_on(MPI_Comm comm, test_buffer *send, test_buffer *recv)
{
    const char *route = test_option("route", NULL);
    for (int call = 0; call < (int)test_number("calls", 3); call++) {
        if (!route) {
            test_routed_sum(comm, send, recv, call);
            continue;
        }
        test_sum(comm, send, recv, call);
        const char *racing = test_option("racing-route", NULL);
        if (racing)
            expect_racing_route(route, racing);
        else
            expect_route(route);
    }
}

static size_t free_gpu_memory(void)
{
    size_t available, total;
    test_all(true);
    CU(cuMemGetInfo(&available, &total));
    test_all(true);
    return available;
}

/* All are alive at once, and together must cost less than one more NCCL communicator. */
static void sums_on_duplicates(size_t count, test_buffer *send, test_buffer *recv)
{
    MPI_Comm *comms = test_alloc(count * sizeof(MPI_Comm));
    size_t before = free_gpu_memory();
    for (size_t i = 0; i < count; i++) {
        test_context("duplicate %zu", i);
        MPI_Comm_dup(MPI_COMM_WORLD, &comms[i]);
        sums_on(comms[i], send, recv);
    }
    size_t after = free_gpu_memory();
    CHECK(after + 64 * MIB * (size_t)test_size >= before, "the duplicates took %zu MiB of the GPU",
          (before - after) / MIB);
    for (size_t i = 0; i < count; i++)
        MPI_Comm_free(&comms[i]);
    free(comms);
}

/* The job puts this folder first on one rank's library path. The loader stops at a broken file. */
static void hide_nccl(void)
{
    FILE *empty = fopen("libnccl.so.2", "w");
    if (!empty || fclose(empty) != 0)
        test_abort("cannot write in the job's folder");
}

static void sums(void)
{
    size_t bytes = test_number("bytes", 2 * MIB), duplicates = test_number("duplicates", 0);
    const mem_kind kind = mem_named(test_option("memory", "device"));
    test_buffer send = buffer_new(kind, bytes, 0);
    test_buffer recv = buffer_new(kind, bytes, 0);
    if (test_option("full-gpu", NULL))
        fill_gpu();
    if (test_option("hide-nccl", NULL))
        hide_nccl();
    sums_on(MPI_COMM_WORLD, &send, &recv);
    if (duplicates)
        sums_on_duplicates(duplicates, &send, &recv);
    empty_gpu();
    buffer_free(&send);
    buffer_free(&recv);
}

int main(int argc, char **argv)
{
    return test_main(argc, argv, &(test_case){"sums", sums}, 1, 0);
}
