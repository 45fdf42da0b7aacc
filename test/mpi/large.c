/* Buffers too large to compare whole, which are filled on the GPU and sampled. */
#include "harness/harness.h"

#include <limits.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

enum {
    SAMPLES = 61,
    SAMPLE_BYTES = 16
};

/* The first is at the start of the buffer, and the last at its end. */
static size_t sample_at(const test_buffer *buffer, int i)
{
    return (buffer->size - SAMPLE_BYTES) * (size_t)i / (SAMPLES - 1);
}

/* Sample i holds `value` + i, in a buffer of `value`. */
static void mark(const test_buffer *buffer, int value)
{
    uint8_t bytes[SAMPLE_BYTES];
    buffer_fill(buffer, (uint8_t)value);
    for (int i = 0; i < SAMPLES; i++) {
        memset(bytes, value + i, sizeof bytes);
        buffer_write(buffer, sample_at(buffer, i), bytes, sizeof bytes);
    }
}

static void expect_marks(const test_buffer *buffer, int value, int step, const char *route)
{
    for (int i = 0; i < SAMPLES; i++) {
        uint8_t got[SAMPLE_BYTES + 1], want[SAMPLE_BYTES + 1];
        size_t at = sample_at(buffer, i), bytes = SAMPLE_BYTES + (i < SAMPLES - 1);
        memset(want, value + step * i, SAMPLE_BYTES);
        want[SAMPLE_BYTES] = (uint8_t)value;
        buffer_read(buffer, at, got, bytes);
        CHECK(memcmp(got, want, bytes) == 0, "the bytes at %zu are wrong", at);
    }
    buffer_expect_guards(buffer, "the buffer");
    expect_route(route);
}

static void sum_and_bcast(size_t bytes)
{
    test_buffer buffer = buffer_new(MEM_DEVICE, bytes, 0);
    mark(&buffer, test_rank + 1); /* no byte's sum carries */
    MPI_Allreduce(MPI_IN_PLACE, buffer.data, (int)(bytes / 8), MPI_UINT64_T, MPI_SUM,
                  MPI_COMM_WORLD);
    expect_marks(&buffer, test_size * (test_size + 1) / 2, test_size, test_one_gpu_route());
    mark(&buffer, test_rank + 9);
    MPI_Bcast(buffer.data, (int)(bytes / 8), MPI_UINT64_T, test_size - 1, MPI_COMM_WORLD);
    expect_marks(&buffer, test_size + 8, 1, test_one_gpu_route());
    buffer_free(&buffer);
}

static void over_2_gib(void)
{
    sum_and_bcast(2 * GIB + 4104);
}

static void over_int_max_elements(void)
{
#if MPI_VERSION >= 4
    MPI_Count count = (MPI_Count)INT_MAX + 1000;
    test_buffer buffer = buffer_new(MEM_DEVICE, (size_t)count, 0);
    mark(&buffer, test_rank + 1);
    MPI_Allreduce_c(MPI_IN_PLACE, buffer.data, count, MPI_UINT8_T, MPI_SUM, MPI_COMM_WORLD);
    expect_marks(&buffer, test_size * (test_size + 1) / 2, test_size, test_one_gpu_route());
    mark(&buffer, test_rank + 9);
    MPI_Bcast_c(buffer.data, count, MPI_BYTE, 0, MPI_COMM_WORLD);
    expect_marks(&buffer, 9, 1, test_one_gpu_route());
    buffer_free(&buffer);
#else
    test_skip("this MPI has no large counts");
#endif
}

static size_t peak_resident_bytes(void)
{
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    return (size_t)usage.ru_maxrss * KIB;
}

/* A user op is staged after a vote. The stand-in's device memory is resident too, so the peak is
 * first read once the buffer is filled. */
static void add_words(void *in, void *inout, int *count, MPI_Datatype *type)
{
    (void)type;
    for (int i = 0; i < *count; i++)
        ((uint64_t *)inout)[i] += ((uint64_t *)in)[i];
}

static void staged_in_chunks(void)
{
    size_t bytes = test_on_stand_in() ? 512 * MIB : GIB;
    test_buffer buffer = buffer_new(MEM_DEVICE, bytes, 0);
    MPI_Op op;
    MPI_Op_create(add_words, 1, &op);
    mark(&buffer, test_rank + 1);
    size_t before = peak_resident_bytes();
    MPI_Allreduce(MPI_IN_PLACE, buffer.data, (int)(bytes / 8), MPI_UINT64_T, op, MPI_COMM_WORLD);
    size_t growth = peak_resident_bytes() - before;
    CHECK(growth < 256 * MIB, "host memory grew by %zu MiB", growth / MIB);
    expect_marks(&buffer, test_size * (test_size + 1) / 2, test_size, test_host_op_route());
    MPI_Op_free(&op);
    buffer_free(&buffer);
}

static size_t free_gpu_memory(void)
{
    size_t available, total;
    test_all(true);
    CU(cuMemGetInfo(&available, &total));
    return available;
}

/* Twice, since by default gpmpi may map an allocation only on its second use. */
static test_buffer broadcast_new_buffer(size_t bytes, int value)
{
    test_buffer buffer = buffer_new(MEM_DEVICE, bytes, 0);
    for (int use = 0; use < 2; use++) {
        mark(&buffer, test_rank + value + use);
        MPI_Bcast(buffer.data, (int)bytes, MPI_BYTE, 0, MPI_COMM_WORLD);
        expect_marks(&buffer, value + use, 1, test_one_gpu_route());
    }
    return buffer;
}

/* Memory that its owner has freed stays allocated while a peer maps it. */
static void freed_memory_returns(void)
{
    /* gpmpi may keep 64 MiB a rank; any one buffer is larger than all of that. */
    size_t kept = 64 * MIB * (size_t)test_size, bytes = test_on_stand_in() ? kept + 8 * MIB : GIB;
    test_buffer small = broadcast_new_buffer(MIB, 0); /* loading kernels takes memory too */
    buffer_free(&small);
    size_t before = free_gpu_memory();
    test_all(true);
    for (int round = 0; round < (test_on_stand_in() ? 2 : 6); round++) {
        test_buffer buffer = broadcast_new_buffer(bytes, round);
        buffer_free(&buffer);
    }
    /* Unmapping follows a free with no further MPI collective. */
    bool returned = false;
    for (int attempt = 0; attempt < 100 && !returned; attempt++) {
        usleep(50000);
        returned = test_all(free_gpu_memory() + kept >= before);
    }
    size_t after = free_gpu_memory();
    test_all(true);
    CHECK(returned, "%zu MiB are still allocated", (before - after) / MIB);
}

static void vector_of_100000_blocks(void)
{
    enum {
        BLOCKS = 100000
    };
    MPI_Datatype type;
    MPI_Type_vector(BLOCKS, 1, 3, MPI_INT32_T, &type);
    MPI_Type_commit(&type);
    test_buffer buffer = buffer_new(MEM_DEVICE, 3 * BLOCKS * sizeof(int32_t), 0);
    static int32_t want[3 * BLOCKS];
    for (int round = 0; round < 2; round++) {
        for (int i = 0; i < 3 * BLOCKS; i++)
            want[i] = i % INT_PERIOD + round + (i % 3 ? test_rank : 0);
        buffer_put_ints(&buffer, round + test_rank, 1);
        MPI_Bcast(buffer.data, 1, type, 0, MPI_COMM_WORLD);
        buffer_expect(&buffer, want, "the vector");
    }
    expect_route(test_one_gpu_route());
    buffer_free(&buffer);
    MPI_Type_free(&type);
}

int main(int argc, char **argv)
{
    static const test_case cases[] = {
        {"staged-in-chunks", staged_in_chunks}, /* first, while the peak of memory is low */
        {"vector-of-100000-blocks", vector_of_100000_blocks},
        {"freed-memory-returns", freed_memory_returns},
        {"over-2-gib", over_2_gib},
        {"over-int-max-elements", over_int_max_elements},
    };
    return test_main(argc, argv, cases, COUNT_OF(cases), 0);
}
