/* NCCL starts, and then fails in a call for which it has to connect. The job lets only large
 * collectives succeed, on some ranks or all. The other ranks' kernels spoil their receive buffers.
 */
#include "../harness/harness.h"

#include <stdlib.h>

enum {
    COUNT = 80000, /* ints: enough for NCCL by default, and small for the stand-in */
    BLOCK = COUNT * sizeof(int32_t)
};

/* The routes before the failure, and from it on. */
#define BEFORE test_option("before", "nccl/many-gpus")
#define AFTER test_option("after", "staged/no-nccl")

static MPI_Comm comm;
static test_buffer data;
static int32_t *expected;

/* What `rank` holds at first in element `i`. */
static int32_t input(int rank, int i)
{
    return 1000 * i + rank + 1;
}

static int32_t total(int i)
{
    return 1000 * i * test_size + test_size * (test_size + 1) / 2;
}

static void sum_of(size_t bytes, const char *route)
{
    test_buffer buffer = buffer_new(MEM_DEVICE, bytes, 0);
    test_sum(comm, NULL, &buffer, 1);
    expect_route(route);
    buffer_free(&buffer);
}

/* Gives the case a communicator on which NCCL has worked, and a buffer of `blocks` blocks. */
static void begin(int blocks)
{
    const bool on_host = test_rank == (int)test_number("host-rank", test_size);
    MPI_Comm_dup(MPI_COMM_WORLD, &comm);
    sum_of(2 * MIB, BEFORE);
    data = buffer_new(on_host ? MEM_HOST : MEM_DEVICE, (size_t)blocks * BLOCK, 0);
    expected = test_alloc(data.size);
    for (int i = 0; i < blocks * COUNT; i++)
        expected[i] = input(test_rank, i);
    buffer_put(&data, expected);
}

static void end(void)
{
    expect_route(AFTER);
    buffer_expect(&data, expected, "the result");
    CHECK(!test_on_stand_in() || test_nccl_count("emu_nccl_live_comms") == 0,
          "the communicator was not aborted");
    sum_of(2 * MIB, AFTER);
    MPI_Comm_free(&comm);
    buffer_free(&data);
    free(expected);
}

static void allreduce(void)
{
    begin(1);
    MPI_Allreduce(MPI_IN_PLACE, data.data, COUNT, MPI_INT, MPI_SUM, comm);
    for (int i = 0; i < COUNT; i++)
        expected[i] = total(i);
    end();
}

/* NCCL lacks this op, so the call is made of sends and receives. */
static void slices(void)
{
    begin(1);
    MPI_Allreduce(MPI_IN_PLACE, data.data, COUNT, MPI_INT, MPI_BXOR, comm);
    for (int i = 0; i < COUNT; i++)
        for (int rank = 0; rank < test_size; rank++)
            expected[i] ^= rank == test_rank ? 0 : input(rank, i);
    end();
}

static void reduce(void)
{
    begin(1);
    MPI_Reduce(test_rank == 0 ? MPI_IN_PLACE : data.data, test_rank == 0 ? data.data : NULL, COUNT,
               MPI_INT, MPI_SUM, 0, comm);
    for (int i = 0; i < COUNT && test_rank == 0; i++)
        expected[i] = total(i);
    end();
}

static void allgather(void)
{
    begin(test_size);
    MPI_Allgather(MPI_IN_PLACE, 0, MPI_INT, data.data, COUNT, MPI_INT, comm);
    for (int i = 0; i < test_size * COUNT; i++)
        expected[i] = input(i / COUNT, i);
    end();
}

/* Every other int, so that the gaps must survive too. */
static void alltoall(void)
{
    MPI_Datatype spaced;
    MPI_Type_create_resized(MPI_INT, 0, 2 * sizeof(int32_t), &spaced);
    MPI_Type_commit(&spaced);
    begin(test_size);
    MPI_Alltoall(MPI_IN_PLACE, 0, MPI_INT, data.data, COUNT / 2, spaced, comm);
    for (int i = 0; i < test_size * COUNT; i += 2)
        expected[i] = input(i / COUNT, test_rank * COUNT + i % COUNT);
    end();
    MPI_Type_free(&spaced);
}

/* The job makes the fourth launch fail: the one after the probe and two sums of other sizes. */
static void new_size(void)
{
    begin(1);
    sum_of(4 * MIB, BEFORE);
    MPI_Allreduce(MPI_IN_PLACE, data.data, COUNT, MPI_INT, MPI_SUM, comm);
    for (int i = 0; i < COUNT; i++)
        expected[i] = total(i);
    end();
}

int main(int argc, char **argv)
{
    static const test_case cases[] = {{"any/allreduce", allreduce}, {"any/slices", slices},
                                      {"any/reduce", reduce},       {"any/allgather", allgather},
                                      {"any/alltoall", alltoall},   {"new-size", new_size}};
    return test_main(argc, argv, cases, COUNT_OF(cases), 0);
}
