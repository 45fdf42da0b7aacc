/* Messages between pool buffers, which pass through host memory. Without MPS, small ones must not
 * need the compute engine, since that costs a context switch. */
#include "messages.h"

enum {
    FEW = 6,
    MANY = 40,
    INLINE_BYTES = 25 * 1024 /* the driver gives smaller copies from the host to that engine */
};

static const size_t sizes[] = {1, 2, 3, 64, 4095, INLINE_BYTES - 1, INLINE_BYTES, BUFFERED_LIMIT};

typedef struct calls {
    long kernels, of_rows, batches;
} calls;

static calls calls_since(calls before)
{
    return (calls){stand_in_count("emu_kernels_launched") - before.kernels,
                   stand_in_calls("cuMemcpy2DAsync") - before.of_rows,
                   stand_in_calls("cuMemcpyBatchAsync") - before.batches};
}

static calls exchange(int count, size_t bytes)
{
    test_buffer out[MANY], in[MANY];
    MPI_Request requests[2 * MANY];
    test_context("%d messages of %zu bytes", count, bytes);
    for (int i = 0; i < count; i++) {
        out[i] = new_message(MEM_POOL, bytes, test_rank * MANY + i);
        in[i] = new_blank(MEM_POOL, bytes);
    }
    const call_counts counts = counts_now();
    const calls before = calls_since((calls){0});
    for (int i = 0; i < count; i++) {
        requests[i] = irecv_all(&in[i], previous_rank(), i, WORLD);
        requests[count + i] = isend_all(&out[i], next_rank(), i, WORLD);
    }
    wait_for_all(2 * count, requests);
    const calls made = calls_since(before);
    expect_counted(counts, 2 * count, 0);
    for (int i = 0; i < count; i++) {
        expect_message(&in[i], previous_rank() * MANY + i);
        buffer_free(&out[i]);
        buffer_free(&in[i]);
    }
    return made;
}

static void check_calls(int count, size_t bytes)
{
    const calls made = exchange(count, bytes);
    if (!test_on_stand_in())
        return;
    const bool by_rows = !test_under_mps() && bytes > 1 && bytes < INLINE_BYTES;
    CHECK(made.of_rows == (by_rows ? count * (long)(1 + bytes % 2) : 0), "%ld copies of rows",
          made.of_rows);
    CHECK(made.kernels == 0 || test_under_mps(), "%ld kernels", made.kernels);
}

static void one(void)
{
    for (size_t i = 0; i < COUNT_OF(sizes); i++)
        check_calls(1, sizes[i]);
}

/* With or without MPS, one copy by the driver is faster than a kernel. */
static void one_way(void)
{
    test_buffer buffer = new_message(MEM_POOL, BUFFERED_LIMIT, test_rank);
    const calls before = calls_since((calls){0});
    if (test_rank == 0)
        ssend_all(&buffer, 1, 0, WORLD);
    else
        recv_all(&buffer, 0, 0, WORLD, MPI_STATUS_IGNORE);
    CHECK(calls_since(before).kernels == 0, "it launched a kernel");
    expect_route("direct/unmappable");
    expect_message(&buffer, 0);
    buffer_free(&buffer);
}

static void few(void)
{
    for (size_t i = 0; i < COUNT_OF(sizes); i++)
        check_calls(FEW, sizes[i]);
}

/* How many messages are ready together depends on timing, so one round suffices. */
static void many(void)
{
    bool batched = !test_on_stand_in();
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        const calls made = exchange(MANY, sizes[i]);
        batched |= test_under_mps() ? made.kernels > 0 : made.batches > 0 || CUDA_VERSION < 13000;
    }
    CHECK(batched, "no copies shared a driver call");
}

/* Each has a copy of its own, so that its receiver need not wait for the others. */
static void large(void)
{
    (void)exchange(1, MIB + 1);
    const calls made = exchange(FEW, MIB + 1);
    CHECK(made.batches == 0, "%ld batches of copies", made.batches);
}

int main(int argc, char **argv)
{
    static const test_case cases[] = {
        {"one", one}, {"one-way", one_way}, {"few", few}, {"many", many}, {"large", large}};
    messages_start(argc, argv, 0);
    return messages_run(cases, COUNT_OF(cases));
}
