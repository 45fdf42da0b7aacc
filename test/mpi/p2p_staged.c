/* Staged messages have no cliffs. Driver calls are counted where the stand-in driver runs. */
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

#include "p2p_ring.h"

enum {
    MOST = 64,
    TAG = 5
};

/* Messages of `ints` ints each. A strided one fills every second int of its buffer. */
typedef struct exchange {
    int messages, ints;
    bool strided[MOST];
    test_buffer in[MOST];
    MPI_Request receives[MOST];
} exchange;

typedef struct counts {
    long launches, copies, waits;
} counts;

static counts counted(void)
{
    long (*calls)(const char *) = (long (*)(const char *))dlsym(RTLD_DEFAULT, "emu_calls");
    if (!calls)
        return (counts){0};
    return (counts){calls("cuLaunchKernel"), calls("cuMemcpy*Async"),
                    calls("cuEventRecord") + calls("cuStreamSynchronize")};
}

static counts since(counts before)
{
    const counts now = counted();
    return (counts){now.launches - before.launches, now.copies - before.copies,
                    now.waits - before.waits};
}

static void expect_counts(counts got, counts expected)
{
    CHECK(!test_on_stand_in() || (got.launches == expected.launches &&
                                  got.copies == expected.copies && got.waits == expected.waits),
          "%ld launches, %ld copies and %ld waits; expected %ld, %ld and %ld", got.launches,
          got.copies, got.waits, expected.launches, expected.copies, expected.waits);
}

static void fail_driver_call(const char *text)
{
    void (*set)(const char *) = (void (*)(const char *))dlsym(RTLD_DEFAULT, "emu_fail_set");
    if (set)
        set(text);
}

static MPI_Datatype every_second(int ints)
{
    MPI_Datatype type;
    MPI_Type_vector(ints, 1, 2, MPI_INT, &type);
    MPI_Type_commit(&type);
    return type;
}

/* Of each `period` messages the last is strided; with 0, none is. The senders use host memory. */
static void post(exchange *work, int messages, int ints, int period)
{
    MPI_Datatype vector = every_second(ints);
    *work = (exchange){.messages = messages, .ints = ints};
    for (int i = 0; i < messages; i++) {
        work->strided[i] = period > 0 && i % period == period - 1;
        work->in[i] = incoming(i % 3 ? MEM_DEVICE : MEM_POOL, 2 * ints);
    }
    for (int i = 0; i < messages; i++) {
        MPI_Irecv(work->in[i].data, work->strided[i] ? 1 : ints,
                  work->strided[i] ? vector : MPI_INT, previous_rank(), i, WORLD,
                  &work->receives[i]);
        expect_route(STAGED);
    }
    for (int i = 0; i < messages; i++) {
        test_buffer out = outgoing(MEM_HOST, ints, i);
        MPI_Send(out.data, ints, MPI_INT, next_rank(), i, WORLD);
        buffer_free(&out);
    }
    MPI_Type_free(&vector);
}

static counts complete(exchange *work)
{
    MPI_Status statuses[MOST];
    const counts before = counted();
    MPI_Waitall(work->messages, work->receives, statuses);
    return since(before);
}

static void check_and_free(exchange *work)
{
    const size_t ints = (size_t)work->ints;
    int32_t *expected = test_alloc(2 * ints * sizeof *expected);
    for (int i = 0; i < work->messages; i++) {
        memset(expected, BLANK, 2 * ints * sizeof *expected);
        for (size_t k = 0; k < ints; k++)
            expected[work->strided[i] ? 2 * k : k] =
                first_of(previous_rank(), i) + (int32_t)(k % INT_PERIOD);
        buffer_expect(&work->in[i], expected, "the message");
        buffer_free(&work->in[i]);
    }
    free(expected);
}

static counts run(int messages, int ints, int period)
{
    exchange work;
    post(&work, messages, ints, period);
    const counts got = complete(&work);
    check_and_free(&work);
    return got;
}

/* gpmpi loads the copy kernel only when it finds the context idle, which may take a few tries. */
static void load_kernels(void)
{
    while (!test_all(run(MOST, 1, 0).launches > 0 || !test_on_stand_in()))
        continue;
    run(2, 2, 1);
}

static void batches(void)
{
    load_kernels();
    expect_counts(run(1, 100, 0), (counts){0, 1, 1});
    /* A few copies cost less than a context switch. */
    expect_counts(run(6, 101, 0), test_under_mps() ? (counts){1, 0, 1} : (counts){0, 6, 1});
    expect_counts(run(MOST, 101, 0), (counts){1, 0, 1});
    expect_counts(run(12, 101, 1), (counts){1, 0, 1});
    expect_counts(run(24, 101, 2), (counts){2, 0, 1});
    expect_counts(run(6, MIB / 4, 2), (counts){1, 3, 1});
}

static void failed_batch(void)
{
    exchange work;
    load_kernels();
    post(&work, 6, 10, 2);
    fail_driver_call("cuLaunchKernel:1+");
    const counts got = complete(&work);
    fail_driver_call(NULL);
    check_and_free(&work);
    expect_counts(got, (counts){0, 3 + 3 * 10, 1 + 6});
}

/* Receives that never get data fill the pinned pool, down to its smallest gaps. */
static void full_pool(void)
{
    enum {
        BLOCKERS = 104,
        INTS = 1200000 /* two pieces of the bounce buffer */
    };
    MPI_Request blockers[BLOCKERS];
    MPI_Datatype vector = every_second(INTS);
    test_buffer unused = buffer_new(MEM_DEVICE, BLOCKERS * MIB, 0);
    test_buffer out = outgoing(MEM_DEVICE, 2 * INTS, 0), in = incoming(MEM_HOST, INTS);
    load_kernels();
    for (int i = 0; i < BLOCKERS; i++)
        MPI_Irecv((char *)unused.data + (size_t)i * MIB, MIB, MPI_BYTE, previous_rank(), MOST,
                  WORLD, &blockers[i]);
    expect_counts(run(2, INTS, 1), (counts){4, 0, 4 + 1});

    const counts before = counted();
    MPI_Sendrecv(out.data, 1, vector, next_rank(), TAG, in.data, INTS, MPI_INT, previous_rank(),
                 TAG, WORLD, MPI_STATUS_IGNORE);
    expect_counts(since(before), (counts){2, 0, 2 + 1});
    expect_route(STAGED);
    int wrong = 0;
    for (int k = 0; k < INTS; k++)
        wrong += ((int32_t *)in.data)[k] != first_of(previous_rank(), 0) + 2 * k % INT_PERIOD;
    CHECK(wrong == 0, "%d ints are wrong", wrong);

    for (int i = 0; i < BLOCKERS; i++) {
        MPI_Cancel(&blockers[i]);
        MPI_Wait(&blockers[i], MPI_STATUS_IGNORE);
    }
    MPI_Type_free(&vector);
    buffer_free(&unused);
    buffer_free(&out);
    buffer_free(&in);
}

/* `layout` has a letter for each int of an element: 'x' for data, '.' for a gap. */
static void send_padded(MPI_Datatype type, const char *layout, int count, mem_kind from,
                        mem_kind to)
{
    const int period = (int)strlen(layout), ints = count * period;
    test_buffer out = outgoing(from, ints, 0), in = incoming(to, ints);
    int32_t *expected = test_alloc((size_t)ints * sizeof *expected);
    test_context("%d of %s, from %s to %s", count, layout, mem_name(from), mem_name(to));
    MPI_Sendrecv(out.data, count, type, next_rank(), TAG, in.data, count, type, previous_rank(),
                 TAG, WORLD, MPI_STATUS_IGNORE);
    expect_route(STAGED);
    for (int k = 0; k < ints; k++)
        expected[k] =
            layout[k % period] == 'x' ? first_of(previous_rank(), 0) + k % INT_PERIOD : BLANK;
    buffer_expect(&in, expected, "the elements");
    free(expected);
    buffer_free(&out);
    buffer_free(&in);
}

static MPI_Datatype struct_of(int members, const int *lengths, const MPI_Aint *offsets,
                              const MPI_Datatype *types, MPI_Aint extent)
{
    MPI_Datatype loose, type;
    MPI_Type_create_struct(members, lengths, offsets, types, &loose);
    MPI_Type_create_resized(loose, 0, extent, &type);
    MPI_Type_free(&loose);
    MPI_Type_commit(&type);
    return type;
}

/* Without their gaps, most of these have doubles at offsets that 8 does not divide. */
static void padded_structs(void)
{
    static const char *const layouts[] = {"x.xxxxxxx.", "xxx.", "xxxx..",
                                          "xxx.xxx...", "xxx.", "xxx.xxx."};
    static const int sizes[] = {20, 1000, 20000};
    MPI_Datatype mixed[] = {MPI_INT, MPI_DOUBLE, MPI_INT}, types[COUNT_OF(layouts)];
    types[0] = struct_of(3, (int[]){1, 3, 1}, (MPI_Aint[]){0, 8, 32}, mixed, 40);
    types[1] = struct_of(2, (int[]){1, 1}, (MPI_Aint[]){0, 8}, mixed + 1, 16);
    types[2] = struct_of(2, (int[]){1, 2}, (MPI_Aint[]){0, 8}, mixed + 1, 24);
    types[3] = struct_of(1, (int[]){2}, (MPI_Aint[]){0}, &types[1], 40);
    types[4] = MPI_DOUBLE_INT;
    MPI_Type_contiguous(2, MPI_DOUBLE_INT, &types[5]);
    MPI_Type_commit(&types[5]);
    for (size_t t = 0; t < COUNT_OF(types); t++) {
        for (size_t s = 0; s < COUNT_OF(sizes); s++) {
            send_padded(types[t], layouts[t], sizes[s], MEM_DEVICE, MEM_HOST);
            send_padded(types[t], layouts[t], sizes[s], MEM_HOST, MEM_DEVICE);
            send_padded(types[t], layouts[t], sizes[s], MEM_DEVICE, MEM_DEVICE);
        }
        if (types[t] != MPI_DOUBLE_INT)
            MPI_Type_free(&types[t]);
    }
}

int main(int argc, char **argv)
{
    static const test_case cases[] = {{"batches", batches},
                                      {"failed-batch", failed_batch},
                                      {"full-pool", full_pool},
                                      {"padded-structs", padded_structs}};
    return test_main(argc, argv, cases, COUNT_OF(cases), 0);
}
