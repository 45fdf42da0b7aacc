/* Every op on every type, and the values that reductions are known to get wrong. One pair of
 * allocations serves all cases, so that by default every call can be `direct`. */
#include "oracle/oracle.h"

#include <limits.h>
#include <math.h>
#include <string.h>

enum {
    COUNT = 263,
    WIDEST = 32,
    ROOM = COUNT * WIDEST
};

static test_buffer in, out;

static bool expect_direct(void)
{
    return !test_plain && !test_backend_is("staged");
}

static void reduce(const void *mine, size_t bytes, int count, MPI_Datatype type, MPI_Op op)
{
    buffer_reshape(&in, bytes, 0);
    buffer_reshape(&out, bytes, 0);
    buffer_put(&in, mine);
    buffer_fill(&out, 0);
    MPI_Allreduce(in.data, out.data, count, type, op, MPI_COMM_WORLD);
}

static void expect(const void *result)
{
    buffer_expect(&out, result, "the result");
    expect_route(test_one_gpu_route());
}

/* From packed to as in memory, or back. */
static void spread(const element *e, size_t extent, char *packed, char *memory, bool back)
{
    for (size_t i = 0; i < COUNT; i++, packed += element_size(e), memory += extent) {
        char *seconds[2] = {memory + e->second_at, packed + e->first.size};
        memcpy(back ? packed : memory, back ? memory : packed, e->first.size);
        memcpy(seconds[back], seconds[!back], e->second.size);
    }
}

static void try_op_on_type(op_id op, const element *e, bool direct)
{
    char mine[ROOM] = {0}, want[ROOM], next[ROOM], memory[ROOM];
    MPI_Aint lb, wide_extent;
    MPI_Type_get_extent(e->type, &lb, &wide_extent);
    size_t extent = (size_t)wide_extent;
    for (int rank = 0; rank < test_size; rank++) {
        rng r = {rng_mix(op, (uint64_t)rank)};
        values_draw(&r, e, op, rank, direct, rank ? next : want, COUNT);
        if (rank == test_rank)
            spread(e, extent, rank ? next : want, mine, false);
        if (rank)
            values_reduce(e, op, want, next, COUNT);
    }
    reduce(mine, COUNT * extent, COUNT, e->type, op_handle(op));
    expect_route(direct ? test_one_gpu_route() : test_host_op_route());

    buffer_get(&out, memory);
    spread(e, extent, next, memory, true);
    values_adopt_padding(e, want, next, COUNT);
    memset(memory, 0, sizeof memory);
    spread(e, extent, want, memory, false);
    buffer_expect(&out, memory, "the result");
}

static void every_op_on_every_type(void)
{
    for (int op = 0; op < PREDEFINED_OPS; op++) {
        for (int i = 0; i < element_count(); i++) {
            const element *e = element_at(i);
            bool direct = expect_direct() && !op_is_host_only((op_id)op, e);
            test_context("%s on %s", op_name((op_id)op), e->name);
            if (op_takes((op_id)op, e) && (direct || !mpi_fault_in_reduction(e, (op_id)op)))
                try_op_on_type((op_id)op, e, direct);
        }
    }
}

static bool has_two_ranks(void)
{
    if (test_size < 2)
        test_skip("needs 2 ranks");
    return test_size >= 2;
}

static void i_times_i(void)
{
    if (!has_two_ranks())
        return;
    double mine[2] = {test_rank >= 2, test_rank < 2}, got[2];
    reduce(mine, sizeof mine, 1, MPI_C_DOUBLE_COMPLEX, MPI_PROD);
    buffer_get(&out, got);
    CHECK(got[0] == -1 && got[1] == 0, "the product is %g%+gi", got[0], got[1]);
    expect_route(test_one_gpu_route());
}

static void logical_is_not_bitwise(void)
{
    if (!has_two_ranks())
        return;
    int mine = test_rank == 0 ? 2 : 4;
    reduce(&mine, sizeof mine, 1, MPI_INT, MPI_LAND);
    expect(&(int){1});
    reduce(&mine, sizeof mine, 1, MPI_INT, MPI_BAND);
    expect(&(int){0});
    reduce(&mine, sizeof mine, 1, MPI_INT, MPI_LXOR);
    expect(&(int){test_size % 2});
}

static void ties_go_to_the_lower_index(void)
{
    int mine[2] = {7, 100 - test_rank}, want[2] = {7, 101 - test_size};
    reduce(mine, sizeof mine, 1, MPI_2INT, MPI_MAXLOC);
    expect(want);
    reduce(mine, sizeof mine, 1, MPI_2INT, MPI_MINLOC);
    expect(want);
}

static void unsigned_minimum(void)
{
    if (!expect_direct() && mpi_fault_in_reduction(element_of(MPI_UNSIGNED_LONG), OP_MIN)) {
        test_skip("this MPI library compares unsigned values as signed");
        return;
    }
    unsigned long mine = test_rank == 0 ? 0 : ULONG_MAX;
    reduce(&mine, sizeof mine, 1, MPI_UNSIGNED_LONG, MPI_MIN);
    expect(&(unsigned long){0});
}

static bool is_direct_on_two_ranks(void)
{
    if (!expect_direct())
        test_skip("only direct promises this");
    return expect_direct() && has_two_ranks();
}

static void nan_wins(void)
{
    for (int holder = 0; is_direct_on_two_ranks() && holder < test_size; holder++) {
        struct {
            float value;
            int index;
        } mine = {test_rank == holder ? NAN : (float)test_rank, test_rank}, got;
        static const op_id ops[] = {OP_MIN, OP_MAX, OP_MINLOC, OP_MAXLOC};
        for (size_t i = 0; i < COUNT_OF(ops); i++) {
            bool located = i >= 2;
            reduce(&mine, located ? sizeof mine : sizeof mine.value, 1,
                   located ? MPI_FLOAT_INT : MPI_FLOAT, op_handle(ops[i]));
            buffer_get(&out, &got);
            CHECK(isnan(got.value) && (!located || got.index == holder), "%s lost rank %d's NaN",
                  op_name(ops[i]), holder);
            expect_route(test_one_gpu_route());
        }
    }
}

static float ill_conditioned(int rank, int i)
{
    static const float terms[] = {1e8F, 1.5F, -1e8F, 0.3F, 3e-3F};
    return terms[(rank + i) % 5];
}

static void same_bits_every_time(void)
{
    float mine[COUNT], want[COUNT];
    for (int i = 0; i < COUNT; i++) {
        mine[i] = ill_conditioned(test_rank, i);
        want[i] = ill_conditioned(0, i);
        for (int rank = 1; rank < test_size; rank++)
            want[i] += ill_conditioned(rank, i);
    }
    for (int round = 0; is_direct_on_two_ranks() && round < 10; round++) {
        reduce(mine, sizeof mine, COUNT, MPI_FLOAT, MPI_SUM);
        expect(want);
    }
}

/* Each value is a string of hexadecimal digits, none of them 0. */
static void append_digits(void *first, void *second, int *count, MPI_Datatype *type)
{
    (void)type;
    for (int i = 0; i < *count; i++) {
        uint64_t head = ((uint64_t *)first)[i], *tail = (uint64_t *)second + i;
        for (uint64_t rest = *tail; rest; rest >>= 4)
            head <<= 4;
        *tail |= head;
    }
}

static void user_op_in_rank_order(void)
{
    uint64_t mine = (uint64_t)test_rank + 1, want = 0;
    for (int rank = 0; rank < test_size; rank++)
        want = want << 4 | (uint64_t)(rank + 1);
    MPI_Op op;
    MPI_Op_create(append_digits, 0, &op);
    reduce(&mine, sizeof mine, 1, MPI_UINT64_T, op);
    buffer_expect(&out, &want, "the digits");
    expect_route(test_host_op_route());
    MPI_Op_free(&op);
}

int main(int argc, char **argv)
{
    test_start(argc, argv, 0);
    in = buffer_new(MEM_DEVICE, ROOM, 0);
    out = buffer_new(MEM_DEVICE, ROOM, 0);
    test_routed_sum(MPI_COMM_WORLD, &in, &out, 0);
    test_run("every-op-on-every-type", every_op_on_every_type);
    test_run("i-times-i", i_times_i);
    test_run("logical-is-not-bitwise", logical_is_not_bitwise);
    test_run("ties-go-to-the-lower-index", ties_go_to_the_lower_index);
    test_run("unsigned-minimum", unsigned_minimum);
    test_run("nan-wins", nan_wins);
    test_run("same-bits-every-time", same_bits_every_time);
    test_run("user-op-in-rank-order", user_op_in_rank_order);
    buffer_free(&in);
    buffer_free(&out);
    return test_finish();
}
