/* Sums of 16-bit floats between GPUs, against the oracle. Many MPI libraries cannot reduce these
 * types, so gpmpi must use NCCL for them at every size.
 *
 *   halves [exact] [rounded] [--nonblocking] */
#include "../oracle/oracle.h"

#include <stdlib.h>

enum {
    HALF_BYTES = 2,
    PERIOD = 1009, /* a prime; the inputs repeat, since the oracle is slow */
    ROOT = 1
};

typedef enum coll {
    ALLREDUCE,
    ALLREDUCE_IN_PLACE,
    REDUCE,
    REDUCE_SCATTER_BLOCK,
    SCAN,
    COLLS
} coll;

static const char *const names[COLLS] = {"allreduce", "allreduce in place", "reduce",
                                         "reduce_scatter_block", "scan"};

/* The sum of the inputs of ranks `first` to `last`. */
static uint16_t *sum_of(const element *e, bool rounded, int first, int last, size_t count)
{
    const size_t period = count < PERIOD ? count : PERIOD;
    uint16_t *sum = test_alloc(count * HALF_BYTES), next[PERIOD];
    for (int rank = first; rank <= last; rank++) {
        rng r = {rng_mix(count, (uint64_t)rank)};
        values_draw(&r, e, OP_SUM, rank, rounded, rank == first ? sum : next, period);
        if (rank > first)
            values_reduce(e, OP_SUM, sum, next, period);
    }
    tile(sum, period * HALF_BYTES, count * HALF_BYTES);
    return sum;
}

#define IN_FORM(Name, name, ...)                                                                   \
    (request ? MPI_I##name(__VA_ARGS__, MPI_COMM_WORLD, request)                                   \
             : MPI_##Name(__VA_ARGS__, MPI_COMM_WORLD))

/* The call is nonblocking if there is a `request`. */
static int call(coll id, const void *send, void *recv, int count, MPI_Datatype type,
                MPI_Request *request)
{
    switch (id) {
    case ALLREDUCE:
        return IN_FORM(Allreduce, allreduce, send, recv, count, type, MPI_SUM);
    case ALLREDUCE_IN_PLACE:
        return IN_FORM(Allreduce, allreduce, MPI_IN_PLACE, recv, count, type, MPI_SUM);
    case REDUCE:
        return IN_FORM(Reduce, reduce, send, recv, count, type, MPI_SUM, ROOT);
    case REDUCE_SCATTER_BLOCK:
        return IN_FORM(Reduce_scatter_block, reduce_scatter_block, send, recv, count, type,
                       MPI_SUM);
    default:
        return IN_FORM(Scan, scan, send, recv, count, type, MPI_SUM);
    }
}

static void try_sum(coll id, const element *e, bool rounded, size_t count)
{
    const bool scatters = id == REDUCE_SCATTER_BLOCK;
    const size_t inputs = scatters ? count * (size_t)test_size : count;
    uint16_t *mine = sum_of(e, rounded, test_rank, test_rank, inputs);
    uint16_t *sum = sum_of(e, rounded, 0, id == SCAN ? test_rank : test_size - 1, inputs);
    test_buffer send = buffer_new(MEM_DEVICE, inputs * HALF_BYTES, 0);
    test_buffer recv = buffer_new(MEM_DEVICE, count * HALF_BYTES, 0);
    MPI_Request request = MPI_REQUEST_NULL;
    test_context("%s of %zu x %s", names[id], count, e->name);
    buffer_put(&send, mine);
    buffer_put(&recv, mine);
    CHECK(call(id, send.data, recv.data, (int)count, e->type,
               test_option("nonblocking", NULL) ? &request : NULL) == MPI_SUCCESS,
          "the call failed");
    MPI_Wait(&request, MPI_STATUS_IGNORE); /* NOLINT(clang-analyzer-optin.mpi.MPI-Checker) */
    expect_route(test_option("route", test_many_gpus_route()));
    const uint16_t *result = sum + (scatters ? count * (size_t)test_rank : 0);
    buffer_expect(&recv, id == REDUCE && test_rank != ROOT ? mine : result, "the sum");
    buffer_expect(&send, mine, "the input");
    buffer_free(&send);
    buffer_free(&recv);
    free(mine);
    free(sum);
}

static void try_all(bool rounded)
{
    static const size_t counts[] = {1, 1001, 150001}; /* only the last is large enough for floats */
    bool any = false;
    for (int i = 0; i < element_count(); i++) {
        const element *e = element_at(i);
        if (e->group != FLOATING || e->first.size != HALF_BYTES)
            continue;
        any = true;
        for (size_t size = 0; size < COUNT_OF(counts); size++)
            for (coll id = 0; id < COLLS; id++)
                try_sum(id, e, rounded, counts[size]);
    }
    if (!any)
        test_skip("this MPI library has no 16-bit float type");
}

/* Small whole numbers, whose sum is the same in any order. */
static void exact(void)
{
    try_all(false);
}

/* NCCL chooses the order of its additions. Two ranks have only one, so every bit counts. */
static void rounded(void)
{
    if (test_size == 2)
        try_all(true);
    else
        test_skip("needs exactly 2 ranks");
}

int main(int argc, char **argv)
{
    static const test_case cases[] = {{"exact", exact}, {"rounded", rounded}};
    return test_main(argc, argv, cases, COUNT_OF(cases), 0);
}
