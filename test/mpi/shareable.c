/* Memory that other ranks map by file descriptor: cuMemCreate ranges as they grow, shrink and are
 * remapped, and pools. */
#include "messages/messages.h"

#include <dirent.h>
#include <dlfcn.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

#define CHUNK (2 * MIB)
#define WHOLE_RANGE (512 * CHUNK)

enum {
    EDGE = 4096, /* a buffer leaves this much of its first and last chunks, for its guards */
    TAG = 7
};

static CUdeviceptr reserve(size_t bytes)
{
    CUdeviceptr range;
    CU(cuMemAddressReserve(&range, bytes, 0, 0, 0));
    return range;
}

static void map(CUdeviceptr range, size_t first, size_t count)
{
    test_map_chunks(range + first * CHUNK, count * CHUNK, CHUNK, MEM_SHAREABLE_VMM);
}

static void unmap(CUdeviceptr range, size_t first, size_t count)
{
    for (size_t chunk = first; chunk < first + count; chunk++)
        CU(cuMemUnmap(range + chunk * CHUNK, CHUNK));
}

/* buffer_reshape would move the data of a kind with chunks, so this says that it is a pool's. */
static test_buffer buffer_at(CUdeviceptr address, size_t bytes)
{
    test_buffer buffer = {
        .kind = MEM_SHAREABLE_POOL, .base = (char *)(uintptr_t)address, .capacity = bytes + EDGE};
    buffer_reshape(&buffer, bytes, 0);
    return buffer;
}

static test_buffer over_chunks(CUdeviceptr range, size_t first, size_t count)
{
    return buffer_at(range + first * CHUNK, count * CHUNK - EDGE);
}

/* A small buffer that has half of its bytes on each side of a chunk's start. */
static test_buffer across(CUdeviceptr range, size_t chunk)
{
    return buffer_at(range + chunk * CHUNK - EDGE / 2, EDGE);
}

/* The stand-in's count, or 0 on a real GPU. */
static long count_of(const char *name)
{
    long (*count)(void) = (long (*)(void))dlsym(RTLD_DEFAULT, name);
    return count ? count() : 0;
}

static long imports_made(void)
{
    long (*calls)(const char *) = (long (*)(const char *))dlsym(RTLD_DEFAULT, "emu_calls");
    return calls ? calls("cuMemImportFromShareableHandle") : 0;
}

/* From 32 KiB, a call on memory that cannot be mapped takes `direct` too. So a small sum at each
 * end shows that the memory is used in place. */
static void sum(test_buffer *buffer)
{
    static int32_t salt;
    const size_t bytes = buffer->size;
    test_sum(WORLD, NULL, buffer, ++salt);
    test_sum(WORLD, NULL, buffer, ++salt);
    expect_route(test_one_gpu_route());
    for (size_t at = 0; bytes > EDGE && at < bytes; at += bytes - EDGE) {
        test_buffer part = buffer_at((uintptr_t)buffer->base + at, EDGE);
        test_sum(WORLD, NULL, &part, ++salt);
        expect_route(test_one_gpu_route());
    }
    buffer_reshape(buffer, bytes, 0);
}

static void sum_and_send(test_buffer buffer)
{
    test_buffer other = new_blank(MEM_DEVICE, buffer.size);
    sum(&buffer);
    pass_around(WORLD, &buffer, &other);
    pass_around(WORLD, &other, &buffer);
    buffer_free(&other);
}

/* With no further MPI call that uses the memory, all ranks must let go of it. */
static void expect_eventually(const char *name, long most)
{
    bool reached = false;
    for (int tries = 0; tries < 100 * PATIENCE_SECONDS && !reached; tries++) {
        sleep_ms(10);
        reached = test_all(count_of(name) <= most);
    }
    CHECK(reached, "%s stays at %ld, above %ld", name, count_of(name), most);
}

static void release(CUdeviceptr range, size_t first, size_t count)
{
    unmap(range, first, count);
    CU(cuMemAddressFree(range, WHOLE_RANGE));
    expect_eventually("emu_live_reservations", 0);
}

static void grow_and_shrink(void)
{
    const CUdeviceptr range = reserve(WHOLE_RANGE);
    for (size_t chunks = 1; chunks <= 3; chunks++) {
        map(range, chunks - 1, 1);
        sum_and_send(over_chunks(range, 0, chunks));
    }
    CHECK(!test_option("cached", NULL) || imports_made() <= 3L * (test_size - 1),
          "%ld imports, so some chunk was imported twice", imports_made());
    unmap(range, 0, 2);
    sum_and_send(over_chunks(range, 2, 1));
    map(range, 0, 2);
    sum_and_send(across(range, 2));
    release(range, 0, 3);
}

/* Nothing waits between the steps, so the progress thread has no time to notice. */
static void remap(void)
{
    const CUdeviceptr range = reserve(WHOLE_RANGE);
    map(range, 0, 3);
    for (size_t round = 0; round < 9; round++) {
        test_buffer buffer = over_chunks(range, 0, 3);
        test_sum(WORLD, NULL, &buffer, (int32_t)round);
        unmap(range, round % 3, 1);
        map(range, round % 3, 1);
        sum_and_send(across(range, 1 + round % 3 / 2));
    }
    release(range, 0, 3);
}

static void chunks_of_another_size(void)
{
    const CUdeviceptr range = reserve(WHOLE_RANGE);
    for (int round = 0; round < 2; round++) {
        map(range, 0, 2);
        sum_and_send(across(range, 1));
        unmap(range, 0, 2);
        test_map_chunks(range, 2 * CHUNK, 2 * CHUNK, MEM_SHAREABLE_VMM);
        sum_and_send(across(range, 1));
        CU(cuMemUnmap(range, 2 * CHUNK));
    }
    release(range, 0, 0);
}

static void adjacent_reservations(void)
{
    CUdeviceptr first = reserve(2 * CHUNK), second;
    CU(cuMemAddressFree(first, 2 * CHUNK));
    CU(cuMemAddressReserve(&first, CHUNK, 0, first, 0));
    CU(cuMemAddressReserve(&second, CHUNK, 0, first + CHUNK, 0));
    if (test_all(second == first + CHUNK)) {
        map(first, 0, 1);
        map(second, 0, 1);
        sum_and_send(buffer_at(first, EDGE));
        sum_and_send(across(first, 1));
        unmap(first, 0, 2);
    } else {
        test_skip("the driver has put the reservations apart");
    }
    CU(cuMemAddressFree(first, CHUNK));
    CU(cuMemAddressFree(second, CHUNK));
}

static void chunk_without_descriptor(void)
{
    const CUdeviceptr range = reserve(WHOLE_RANGE);
    map(range, 0, 1);
    test_map_chunks(range + CHUNK, CHUNK, CHUNK, MEM_VMM);
    map(range, 2, 1);
    for (size_t chunk = 1; chunk <= 2; chunk++) {
        test_buffer buffer = across(range, chunk);
        for (int32_t salt = 0; salt < 20; salt++)
            test_sum(WORLD, NULL, &buffer, salt);
        expect_route(test_backend_is("auto") && !test_under_mps() ? "staged/unmappable"
                                                                  : test_one_gpu_route());
    }
    test_buffer whole = over_chunks(range, 0, 3);
    test_sum(WORLD, NULL, &whole, 0);
    release(range, 0, 3);
}

/* The first message holds the reservation while other chunks of it come and go. */
static void change_during_a_message(void)
{
    const CUdeviceptr range = reserve(WHOLE_RANGE);
    map(range, 0, 1);
    test_buffer out = over_chunks(range, 0, 1), in = new_blank(MEM_DEVICE, out.size);
    sum_and_send(out);
    put_message(&out, test_rank);
    MPI_Request request = issend_all(&out, next_rank(), TAG, WORLD);
    for (int round = 0; round < 3; round++) {
        map(range, 1, 2);
        sum_and_send(across(range, 2));
        unmap(range, 1, 2);
        sleep_ms(25 * round);
    }
    recv_all(&in, previous_rank(), TAG, WORLD, MPI_STATUS_IGNORE);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    expect_message(&in, previous_rank());
    buffer_free(&in);
    release(range, 0, 1);
}

/* Rank 0 is outside MPI while rank 1 maps its memory. */
static void owner_is_away(void)
{
    const CUdeviceptr range = reserve(WHOLE_RANGE);
    map(range, 0, 17);
    test_buffer buffer = over_chunks(range, 0, 17); /* so large that it is mapped at once */
    MPI_Request request = MPI_REQUEST_NULL;
    if (test_rank == 1)
        request = irecv_all(&buffer, 0, TAG, WORLD);
    else
        put_message(&buffer, 1);
    test_all(true);
    if (test_rank == 0) {
        request = isend_all(&buffer, 1, TAG, WORLD);
        await_flag("received");
    }
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    if (test_rank == 1) {
        expect_received(facts_of(0, 1, &buffer));
        raise_flag("received");
    }
    expect_message(&buffer, 1);
    release(range, 0, 17);
}

static size_t free_gpu_memory(void)
{
    size_t free_bytes, total;
    test_all(true);
    CU(cuMemGetInfo(&free_bytes, &total));
    test_all(true);
    return free_bytes;
}

static int open_descriptors(void)
{
    DIR *folder = opendir("/proc/self/fd");
    int count = 0;
    while (folder && readdir(folder))
        count++;
    if (folder)
        closedir(folder);
    return count;
}

/* There are more chunks than a process may have descriptors. Most are then unmapped. */
static void many_chunks_return(void)
{
    enum {
        CHUNKS = 96,
        SPARE_DESCRIPTORS = 32
    };
    struct rlimit before, tight;
    const CUdeviceptr range = reserve(WHOLE_RANGE);
    map(range, 0, 2);
    sum_and_send(across(range, 1));
    const size_t free_before = free_gpu_memory();
    map(range, 2, CHUNKS);
    getrlimit(RLIMIT_NOFILE, &before);
    tight = (struct rlimit){(rlim_t)open_descriptors() + SPARE_DESCRIPTORS, before.rlim_max};
    setrlimit(RLIMIT_NOFILE, &tight);
    for (size_t chunk = 3; chunk < 2 + CHUNKS; chunk += 2) {
        test_buffer buffer = across(range, chunk);
        sum(&buffer);
    }
    setrlimit(RLIMIT_NOFILE, &before);
    unmap(range, 2, CHUNKS);
    bool returned = false;
    for (int tries = 0; tries < 100 * PATIENCE_SECONDS && !returned; tries++) {
        sleep_ms(10);
        returned = test_all(free_gpu_memory() + CHUNKS * CHUNK / 2 >= free_before);
    }
    CHECK(returned, "the unmapped chunks are still allocated");
    sum_and_send(across(range, 1));
    release(range, 0, 2);
}

static CUdeviceptr from_pool(CUmemoryPool pool, size_t bytes)
{
    CUdeviceptr address;
    CU(cuMemAllocFromPoolAsync(&address, bytes, pool, NULL));
    CU(cuStreamSynchronize(NULL));
    return address;
}

/* One allocation stays, while another comes and goes at the same address. */
static void pools(void)
{
    for (int turn = 0; turn < 2; turn++) {
        CUmemoryPool pool = test_shareable_pool();
        const CUdeviceptr kept = from_pool(pool, 2 * EDGE);
        for (size_t round = 0; round < 4; round++) {
            const size_t bytes = round % 2 ? MIB : EDGE;
            const CUdeviceptr address = from_pool(pool, bytes + EDGE);
            sum_and_send(buffer_at(address, bytes));
            sum_and_send(buffer_at(kept, EDGE));
            CU(cuMemFreeAsync(address, NULL));
        }
        CHECK(count_of("emu_live_imported_pools") < test_size, "a pool was imported twice");
        CU(cuMemFreeAsync(kept, NULL));
        CU(cuStreamSynchronize(NULL));
        CU(cuMemPoolDestroy(pool));
        expect_eventually("emu_live_imported_pools", 0);
    }
}

/* Exporting one more must not cost a query for each that there is. */
static void many_from_one_pool(void)
{
    enum {
        ALLOCATIONS = 1000,
        MOST_QUERIES = 400 /* for each, with those of the progress thread */
    };
    CUmemoryPool pool = test_shareable_pool();
    CUdeviceptr all[ALLOCATIONS];
    const long before =
        stand_in_calls("cuPointerGetAttributes") + stand_in_calls("cuPointerGetAttribute");
    for (int i = 0; i < ALLOCATIONS; i++) {
        test_buffer buffer = buffer_at(all[i] = from_pool(pool, 2 * EDGE), EDGE);
        sum(&buffer);
    }
    const long queries =
        stand_in_calls("cuPointerGetAttributes") + stand_in_calls("cuPointerGetAttribute") - before;
    CHECK(queries <= (long)ALLOCATIONS * MOST_QUERIES, "%ld queries", queries);
    CHECK(count_of("emu_live_imported_pools") < test_size, "a pool was imported twice");
    for (int i = 0; i < ALLOCATIONS; i++)
        CU(cuMemFreeAsync(all[i], NULL));
    CU(cuStreamSynchronize(NULL));
    CU(cuMemPoolDestroy(pool));
    expect_eventually("emu_live_imported_pools", 0);
}

/* The driver may crash if a peer's pool memory is freed beside the program's own allocations. So
 * that must wait for an MPI call, and any that blocks will do. */
static void pool_is_freed_in_a_call(void)
{
    CUmemoryPool pool = test_shareable_pool();
    const CUdeviceptr address = from_pool(pool, 2 * EDGE);
    sum_and_send(buffer_at(address, EDGE));
    const bool none = test_all(count_of("emu_live_imported_pools") == 0);
    const long imported = count_of("emu_live_imported_pools");
    CHECK(!none, "no rank has imported a pool");
    CU(cuMemFreeAsync(address, NULL));
    CU(cuStreamSynchronize(NULL));
    CU(cuMemPoolDestroy(pool));
    sleep_ms(200); /* ten sweeps of the progress thread */
    CHECK(count_of("emu_live_imported_pools") == imported, "a pool was freed outside MPI");
    expect_eventually("emu_live_imported_pools", 0);
}

/* Mapping and unmapping must wait for no work of the application. */
static void beside_a_busy_stream(void)
{
    const CUdeviceptr range = reserve(WHOLE_RANGE);
    CUmemoryPool pool = test_shareable_pool();
    CUstream stream;
    CU(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
    for (int round = 0; round < 3; round++) {
        if (round == 1)
            hold_stream(stream);
        map(range, 0, 2);
        test_buffer chunks = across(range, 1), pooled = buffer_at(from_pool(pool, 2 * EDGE), EDGE);
        sum(&chunks);
        sum(&pooled);
        unmap(range, 0, 2);
        CU(cuMemFreeAsync((uintptr_t)pooled.base, NULL));
        sleep_ms(60);
        expect_eventually("emu_live_reservations", 1);
        expect_eventually("emu_live_imported_pools", 0);
    }
    release_stream();
    CU(cuStreamDestroy(stream));
    CU(cuMemPoolDestroy(pool));
    release(range, 0, 0);
}

/* Chunks outlive a context, both the application's and those that gpmpi has imported. */
static void device_reset(void)
{
    const CUdeviceptr range = reserve(WHOLE_RANGE);
    CUdevice device;
    map(range, 0, 2);
    sum_and_send(across(range, 1));
    test_all(true);
    CU(cuCtxGetDevice(&device));
    CU(cuDevicePrimaryCtxReset(device));
    test_start_gpu();
    sum_and_send(across(range, 1));
    release(range, 0, 2);
}

/* While no descriptor can be opened, calls take another route. */
static void out_of_descriptors(void)
{
    struct rlimit before;
    const CUdeviceptr range = reserve(WHOLE_RANGE);
    map(range, 0, 4);
    sum_and_send(across(range, 1));
    test_buffer buffer = across(range, 3);
    getrlimit(RLIMIT_NOFILE, &before);
    setrlimit(RLIMIT_NOFILE, &(struct rlimit){3, before.rlim_max});
    test_all(true);
    test_sum(WORLD, NULL, &buffer, 0);
    expect_route("staged/map-failed");
    setrlimit(RLIMIT_NOFILE, &before);
    test_all(true);
    sum(&buffer);
    release(range, 0, 4);
}

/* The job makes one step of sharing fail. Calls first find that out, and soon stop trying. */
static void fall_back(void)
{
    const char *kind = test_option("failing", NULL);
    const bool hidden = test_option("hidden", NULL); /* each rank sees only a GPU of its own */
    if (!kind) {
        test_skip("needs --failing=vmm or --failing=pool");
        return;
    }
    test_buffer buffer = buffer_new(*kind == 'v' ? MEM_SHAREABLE_VMM : MEM_SHAREABLE_POOL, MIB, 0);
    test_sum(WORLD, NULL, &buffer, 0);
    test_sum(WORLD, NULL, &buffer, 1);
    expect_route(hidden ? "nccl/map-failed" : "staged/map-failed");
    /* Each rank must see its own memory fail, and chance decides which one maps it for a sum. */
    for (int32_t salt = 0; salt < 40; salt++) {
        const int sender = salt % 2;
        if (test_rank == sender) {
            put_message(&buffer, salt);
            ssend_all(&buffer, 1 - sender, TAG, WORLD);
        } else if (test_rank == 1 - sender) {
            recv_all(&buffer, sender, TAG, WORLD, MPI_STATUS_IGNORE);
            expect_route_among(test_route(), "direct/map-failed|direct/buffered");
            expect_message(&buffer, salt);
        }
        test_sum(WORLD, NULL, &buffer, salt);
    }
    expect_route(hidden ? "direct/many-gpus" : "direct/shared-gpu");
    buffer_reshape(&buffer, EDGE, 0);
    test_sum(WORLD, NULL, &buffer, 0);
    expect_route(hidden ? "direct/many-gpus" : "staged/unmappable");
    buffer_free(&buffer);
    expect_eventually("emu_live_reservations", 0);
    expect_eventually("emu_live_imported_pools", 0);
}

int main(int argc, char **argv)
{
    static const test_case cases[] = {
        {"grow-and-shrink", grow_and_shrink},
        {"remap", remap},
        {"chunks-of-another-size", chunks_of_another_size},
        {"adjacent-reservations", adjacent_reservations},
        {"chunk-without-descriptor", chunk_without_descriptor},
        {"change-during-a-message", change_during_a_message},
        {"owner-is-away", owner_is_away},
        {"many-chunks-return", many_chunks_return},
        {"pools", pools},
        {"many-from-one-pool", many_from_one_pool},
        {"pool-is-freed-in-a-call", pool_is_freed_in_a_call},
        {"beside-a-busy-stream", beside_a_busy_stream},
        {"device-reset", device_reset},
        {"fall-back", fall_back},
        {"out-of-descriptors", out_of_descriptors},
    };
    messages_start(argc, argv, 0);
    return messages_run(cases, COUNT_OF(cases));
}
