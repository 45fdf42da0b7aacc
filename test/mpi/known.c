/* Answers that can be checked by eye, with no oracle. */
#include "harness/harness.h"

enum {
    N = 12,
    HALF = N / 2,
    UNTOUCHED = -1
};

static const float inputs[2][N] = {{1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12},
                                   {10, 20, 30, 40, 50, 60, 70, 80, 90, 100, 110, 120}};
static const float total[N] = {11, 22, 33, 44, 55, 66, 77, 88, 99, 110, 121, 132};
static const float first_halves[N] = {1, 2, 3, 4, 5, 6, 10, 20, 30, 40, 50, 60};
static const float second_halves[N] = {7, 8, 9, 10, 11, 12, 70, 80, 90, 100, 110, 120};

static MPI_Comm pair;
static test_buffer in, out;

static void reset(void)
{
    float blank[N];
    for (int i = 0; i < N; i++)
        blank[i] = UNTOUCHED;
    buffer_put(&in, inputs[test_rank]);
    buffer_put(&out, blank);
}

/* The output starts with `count` values, and the rest of it is untouched. */
static void expect(const char *call, const float *values, int count)
{
    float whole[N];
    for (int i = 0; i < N; i++)
        whole[i] = i < count ? values[i] : UNTOUCHED;
    test_context("%s", call);
    buffer_expect(&out, whole, "the output");
    buffer_expect(&in, inputs[test_rank], "the input");
    expect_route(test_one_gpu_route());
    reset();
}

static void reduce_two(void)
{
    MPI_Allreduce(in.data, out.data, N, MPI_FLOAT, MPI_SUM, pair);
    expect("MPI_Allreduce", total, N);
    MPI_Reduce(in.data, out.data, N, MPI_FLOAT, MPI_SUM, 1, pair);
    expect("MPI_Reduce", total, test_rank == 1 ? N : 0);
    MPI_Reduce_scatter(in.data, out.data, (int[]){HALF, HALF}, MPI_FLOAT, MPI_SUM, pair);
    expect("MPI_Reduce_scatter", total + test_rank * HALF, HALF);
    MPI_Reduce_scatter_block(in.data, out.data, HALF, MPI_FLOAT, MPI_SUM, pair);
    expect("MPI_Reduce_scatter_block", total + test_rank * HALF, HALF);
    MPI_Scan(in.data, out.data, N, MPI_FLOAT, MPI_SUM, pair);
    expect("MPI_Scan", test_rank == 0 ? inputs[0] : total, N);
}

static void move_between_two(void)
{
    MPI_Bcast(test_rank == 1 ? in.data : out.data, N, MPI_FLOAT, 1, pair);
    expect("MPI_Bcast", inputs[1], test_rank == 1 ? 0 : N);
    MPI_Allgather(in.data, HALF, MPI_FLOAT, out.data, HALF, MPI_FLOAT, pair);
    expect("MPI_Allgather", first_halves, N);
    MPI_Alltoall(in.data, HALF, MPI_FLOAT, out.data, HALF, MPI_FLOAT, pair);
    expect("MPI_Alltoall", test_rank == 0 ? first_halves : second_halves, N);
    MPI_Gather(in.data, HALF, MPI_FLOAT, out.data, HALF, MPI_FLOAT, 0, pair);
    expect("MPI_Gather", first_halves, test_rank == 0 ? N : 0);
    MPI_Scatter(in.data, HALF, MPI_FLOAT, out.data, HALF, MPI_FLOAT, 1, pair);
    expect("MPI_Scatter", inputs[1] + test_rank * HALF, HALF);
}

static void two_ranks(void)
{
    if (test_size < 2)
        test_skip("needs 2 ranks");
    MPI_Comm_split(MPI_COMM_WORLD, test_size >= 2 && test_rank < 2 ? 0 : MPI_UNDEFINED, 0, &pair);
    if (pair == MPI_COMM_NULL)
        return;
    in = buffer_new(MEM_DEVICE, sizeof total, 0);
    out = buffer_new(MEM_DEVICE, sizeof total, 0);
    test_routed_sum(pair, &in, &out, 0); /* from here on gpmpi knows both buffers */
    reset();
    reduce_two();
    move_between_two();
    buffer_free(&in);
    buffer_free(&out);
    MPI_Comm_free(&pair);
}

static void count_ranks_of(MPI_Comm comm, size_t count)
{
    int rank, size;
    MPI_Comm_rank(comm, &rank);
    MPI_Comm_size(comm, &size);
    test_context("%d ranks, %zu elements", size, count);
    size_t bytes = count * sizeof(int32_t);
    test_buffer ones = buffer_new(MEM_DEVICE, bytes, 0), sum = buffer_new(MEM_DEVICE, bytes, 0);
    buffer_put_ints(&ones, 1, 0);
    for (int round = 0; round < 2; round++) {
        buffer_put_ints(&sum, UNTOUCHED, 0);
        MPI_Reduce(ones.data, sum.data, (int)count, MPI_INT32_T, MPI_SUM, 0, comm);
        expect_routed(&(test_call){.comm = comm,
                                   .send = &ones,
                                   .recv = rank == 0 ? &sum : NULL,
                                   .send_bytes = bytes,
                                   .recv_bytes = bytes});
        MPI_Bcast(sum.data, (int)count, MPI_INT32_T, 0, comm);
        expect_routed(&(test_call){
            .comm = comm, .pattern = PATTERN_BROADCAST, .recv = &sum, .recv_bytes = bytes});
        buffer_expect_ints(&sum, size, 0, "the count of ranks");
    }
    buffer_free(&ones);
    buffer_free(&sum);
}

/* On the first 1, 2, ... ranks of the job. */
static void ones_count_the_ranks(void)
{
    static const size_t counts[] = {4, 10, 100, 1000, 10000, 40320, 100000};
    for (int size = 1; size <= test_size; size++) {
        MPI_Comm comm;
        MPI_Comm_split(MPI_COMM_WORLD, test_rank < size ? 0 : MPI_UNDEFINED, 0, &comm);
        if (comm == MPI_COMM_NULL)
            continue;
        for (size_t i = 0; i < COUNT_OF(counts); i++)
            count_ranks_of(comm, counts[i]);
        MPI_Comm_free(&comm);
    }
}

int main(int argc, char **argv)
{
    static const test_case cases[] = {{"two-ranks", two_ranks},
                                      {"ones-count-the-ranks", ones_count_the_ranks}};
    return test_main(argc, argv, cases, COUNT_OF(cases), 0);
}
