/* Memory that is, or may be, on the host: managed memory, and cuMemCreate memory located there. */
#include "messages/messages.h"

#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum {
    TAG = 3,
    WORDS = 2,
    ALLOCATION = 8 << 20,
    RECEIVED = 4 /* where in the allocation the results go */
};

/* The harness's managed buffers are advised to stay on the GPU. This is not. */
static int32_t *new_managed(void)
{
    CUdeviceptr address;
    CU(cuMemAllocManaged(&address, ALLOCATION, CU_MEM_ATTACH_GLOBAL));
    return (int32_t *)(uintptr_t)address;
}

static size_t page_bytes(void)
{
    return (size_t)sysconf(_SC_PAGESIZE);
}

static bool is_on_cpu(const void *address)
{
    unsigned char resident = 0;
    mincore((void *)((uintptr_t)address / page_bytes() * page_bytes()), 1, &resident);
    return resident & 1;
}

/* Skips the case in a sandbox that reports every page as resident. */
static bool can_see_pages(void)
{
    void *untouched = mmap(NULL, 1, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    const bool can = !is_on_cpu(untouched);
    munmap(untouched, 1);
    if (!can)
        test_skip("mincore does not work here");
    return can;
}

/* Leaves zeros there. The stand-in moves no pages, so there this drops them. */
static void move_to_gpu(int32_t *words)
{
    test_slow_fill(NULL, words, ALLOCATION / sizeof *words, 0, 0);
    CU(cuStreamSynchronize(NULL));
    if (test_on_stand_in())
        madvise(words, ALLOCATION, MADV_DONTNEED);
}

static int32_t sum_of_ranks(int32_t salt)
{
    return test_size * (test_size - 1) / 2 + test_size * salt;
}

static void exchange(int32_t *words, bool blocking)
{
    MPI_Request requests[2];
    if (blocking) {
        MPI_Sendrecv(words, WORDS, MPI_INT32_T, next_rank(), TAG, words + RECEIVED, WORDS,
                     MPI_INT32_T, previous_rank(), TAG, WORLD, MPI_STATUS_IGNORE);
        return;
    }
    MPI_Irecv(words + RECEIVED, WORDS, MPI_INT32_T, previous_rank(), TAG, WORLD, &requests[0]);
    MPI_Isend(words, WORDS, MPI_INT32_T, next_rank(), TAG, WORLD, &requests[1]);
    wait_for_all(2, requests);
}

static void managed_stays_on_cpu(void)
{
    if (!can_see_pages())
        return;
    int32_t *words = new_managed();
    const call_counts before = counts_now();
    for (int32_t round = 0; round < 40; round++) {
        words[0] = test_rank + round;
        exchange(words, round % 2);
        CHECK(is_on_cpu(words), "a message has moved the page");
        CHECK(words[RECEIVED] == previous_rank() + round, "received %d", words[RECEIVED]);
        MPI_Request request = MPI_REQUEST_NULL;
        if (round % 2)
            MPI_Allreduce(words, words + RECEIVED, WORDS, MPI_INT32_T, MPI_SUM, WORLD);
        else
            MPI_Iallreduce(words, words + RECEIVED, WORDS, MPI_INT32_T, MPI_SUM, WORLD, &request);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        expect_route("host/host-memory");
        CHECK(is_on_cpu(words), "a sum has moved the page");
        CHECK(words[RECEIVED] == sum_of_ranks(round), "the sum is %d", words[RECEIVED]);
    }
    expect_counted(before, 0, 0);
    CU(cuMemFree((uintptr_t)words));
}

static void expect_device_route(void)
{
    CHECK(route_is(test_route(), "staged|direct"), "the route is %s", test_route());
}

static void managed_stays_on_gpu(void)
{
    int32_t *words = new_managed();
    for (int round = 0; round < 2; round++) {
        move_to_gpu(words);
        MPI_Allreduce(words, words + RECEIVED, WORDS, MPI_INT32_T, MPI_SUM, WORLD);
        expect_device_route();
        move_to_gpu(words);
        exchange(words, true);
        expect_device_route();
        CHECK(words[RECEIVED] == 0, "received %d", words[RECEIVED]); /* it is on the CPU again */
    }
    CU(cuMemFree((uintptr_t)words));
}

/* The page is on the CPU when the call starts, but a kernel has yet to write it. */
static void managed_behind_a_kernel(void)
{
    int32_t *words = new_managed();
    for (int32_t round = 0; round < 2; round++) {
        words[0] = -1;
        test_slow_fill(NULL, words, WORDS, (uint32_t)(test_rank + round), 30000000);
        if (round)
            exchange(words, true);
        else
            MPI_Allreduce(words, words + RECEIVED, WORDS, MPI_INT32_T, MPI_SUM, WORLD);
        CHECK(words[RECEIVED] == (round ? previous_rank() + round : sum_of_ranks(round)),
              "the kernel's values were not used: %d", words[RECEIVED]);
    }
    CU(cuMemFree((uintptr_t)words));
}

/* The page is on the CPU when the request is made, and a kernel writes it before the start. */
static void managed_persistent(void)
{
    int32_t *words = new_managed(), received[WORDS];
    MPI_Request request;
    words[0] = -1;
    MPI_Send_init(words, WORDS, MPI_INT32_T, next_rank(), TAG, WORLD, &request);
    test_slow_fill(NULL, words, WORDS, (uint32_t)test_rank, 30000000);
    MPI_Start(&request);
    MPI_Recv(received, WORDS, MPI_INT32_T, previous_rank(), TAG, WORLD, MPI_STATUS_IGNORE);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    MPI_Request_free(&request);
    CHECK(received[0] == previous_rank(), "the kernel's values were not used: %d", received[0]);
    CU(cuMemFree((uintptr_t)words));
}

static void managed_differs_by_rank(void)
{
    int32_t *words = new_managed();
    for (int32_t round = 0; round < 24; round++) {
        const int32_t on_gpu = round % test_size;
        const bool sends = round / 4 % 2;
        if (test_rank == on_gpu)
            move_to_gpu(words);
        else
            words[0] = test_rank + round;
        if (sends)
            exchange(words, round / 2 % 2);
        else
            MPI_Allreduce(words, words + RECEIVED, WORDS, MPI_INT32_T, MPI_SUM, WORLD);
        const int32_t from_previous = previous_rank() == on_gpu ? 0 : previous_rank() + round;
        CHECK(words[RECEIVED] == (sends ? from_previous : sum_of_ranks(round) - on_gpu - round),
              "round %d gave %d", round, words[RECEIVED]);
    }
    CU(cuMemFree((uintptr_t)words));
}

/* Two chunks on the host, which the GPU may access. */
static void on_host(bool open_to_cpu)
{
    const size_t chunk = 2 * MIB;
    const CUmemLocation host = {(CUmemLocationType)3, 0}; /* HOST_NUMA, from CUDA 12.2 */
    const CUmemAllocationProp properties = {.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                            .location = host};
    CUmemAccessDesc access[] = {
        {{CU_MEM_LOCATION_TYPE_DEVICE, 0}, CU_MEM_ACCESS_FLAGS_PROT_READWRITE},
        {host, CU_MEM_ACCESS_FLAGS_PROT_READWRITE}};
    CUmemGenericAllocationHandle handles[2];
    CUdeviceptr range;
    if (cuMemCreate(&handles[0], chunk, &properties, 0) != CUDA_SUCCESS) {
        test_skip("the driver cannot locate a chunk on the host");
        return;
    }
    CU(cuMemCreate(&handles[1], chunk, &properties, 0));
    CU(cuCtxGetDevice(&access[0].location.id));
    CU(cuMemAddressReserve(&range, 2 * chunk, 0, 0, 0));
    for (size_t i = 0; i < 2; i++) {
        CU(cuMemMap(range + i * chunk, chunk, 0, handles[i], 0));
        CU(cuMemRelease(handles[i]));
    }
    CU(cuMemSetAccess(range, 2 * chunk, access, open_to_cpu ? 2 : 1));
    test_buffer buffer = {.kind = open_to_cpu ? MEM_PINNED : MEM_VMM,
                          .base = (char *)(uintptr_t)range,
                          .capacity = 2 * chunk};
    for (size_t bytes = SMALL; bytes < 2 * chunk; bytes *= 16000) {
        test_buffer other = new_blank(MEM_DEVICE, bytes);
        buffer_reshape(&buffer, bytes, 0);
        test_sum(WORLD, NULL, &buffer, 1);
        if (open_to_cpu)
            expect_route("host/host-memory");
        else
            expect_device_route();
        pass_around(WORLD, &buffer, &other);
        pass_around(WORLD, &other, &buffer);
        buffer_free(&other);
    }
    CU(cuMemUnmap(range, 2 * chunk));
    CU(cuMemAddressFree(range, 2 * chunk));
}

/* gpmpi looks at the buffer once for each half of the call, and may get two answers. A failed query
 * stands in for GPU work that ends in between. The peer's message has come already. */
static void managed_replaced(void)
{
    if (!test_on_stand_in())
        test_skip("needs the stand-in's injected failures");
    if (!test_on_stand_in() || !can_see_pages() || test_rank > 1)
        return;
    int32_t on_host[WORDS], *words = test_rank == 0 ? new_managed() : on_host;
    const int peer = 1 - test_rank;
    words[0] = words[1] = 100 + test_rank;
    if (test_rank == 0) {
        MPI_Probe(peer, TAG, WORLD, MPI_STATUS_IGNORE);
        stand_in_fail("cuDeviceGetAttribute:1");
    }
    MPI_Sendrecv_replace(words, WORDS, MPI_INT32_T, peer, TAG, peer, TAG, WORLD, MPI_STATUS_IGNORE);
    CHECK(words[0] == 100 + peer && words[1] == words[0], "it has received %d", words[0]);
    if (test_rank == 0) {
        expect_route_among(test_route(), "direct");
        stand_in_fail(NULL);
        CU(cuMemFree((uintptr_t)words));
    }
}

static void chunks_closed_to_cpu(void)
{
    on_host(false);
}

static void chunks_open_to_cpu(void)
{
    on_host(true);
}

int main(int argc, char **argv)
{
    static const test_case cases[] = {
        {"managed-stays-on-cpu", managed_stays_on_cpu},
        {"managed-stays-on-gpu", managed_stays_on_gpu},
        {"managed-behind-a-kernel", managed_behind_a_kernel},
        {"managed-persistent", managed_persistent},
        {"managed-differs-by-rank", managed_differs_by_rank},
        {"managed-replaced", managed_replaced},
        {"chunks-closed-to-cpu", chunks_closed_to_cpu},
        {"chunks-open-to-cpu", chunks_open_to_cpu},
    };
    messages_start(argc, argv, 0);
    return messages_run(cases, COUNT_OF(cases));
}
