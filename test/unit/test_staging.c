/* Loading kernels, the pool and host copies, on the stand-in driver. */
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "backend/staged/host_copy.h"
#include "cuda/launch.h"
#include "emu_support.h"
#include "runtime/aware.h"
#include "runtime/runtime.h"
#include "util/settings.h"

#define WORDS 1024

static gpmpi_gpu *gpu;

static void enter_gpu(void)
{
    static gpmpi_guard guard;
    CUcontext context = use_device(0);
    ck_assert(gpmpi_driver_load());
    OK(gpmpi_gpu_of_context(context, &gpu));
    OK(gpmpi_gpu_enter(gpu, &guard));
    gpmpi_config.sync = GPMPI_SYNC_DEFAULT_STREAM;
}

static bool loads(void)
{
    return gpmpi_module_obstacle(gpu, GPMPI_IDLE_POLL) == GPMPI_WHY_NONE;
}

static void prepare_eventually(void)
{
    while (!loads())
        usleep(100);
}

static void stays_unprepared(void)
{
    for (int i = 0; i < 50; i++) {
        ck_assert(!loads());
        usleep(100);
    }
    ck_assert_int_eq(emu_calls("cuModuleGetFunction"), 0);
}

START_TEST(an_idle_context_loads_every_function)
{
    static const uint64_t sizes[] = {4, MIB};
    const gpmpi_view in = {.address = filled(MIB, 1)}, out = {.address = filled(MIB, 0)};
    gpmpi_launch launch;
    ck_assert(loads());
    const long lookups = emu_calls("cuModuleGetFunction");
    ck_assert_int_gt(lookups, GPMPI_KERNELS);
    hold_stream(new_stream(CU_STREAM_NON_BLOCKING));
    ck_assert(loads());
    for (int i = 0; i < 3; i++) {
        gpmpi_launch_begin(&launch, gpu, gpu->stream);
        for (int segment = 0; segment < (i < 2 ? 1 : 100); segment++)
            gpmpi_launch_copy(&launch, sizes[i % 2], &in, &out, 1);
        OK(gpmpi_launch_end(&launch, NULL));
    }
    OK(cuStreamSynchronize(gpu->stream));
    ck_assert_int_eq(emu_calls("cuModuleGetFunction"), lookups);
    ck_assert_int_eq(emu_calls("cuCtxRecordEvent"), 1);
    ck_assert_int_eq(emu_live_events(), 0);
}
END_TEST

/* A queued launch keeps its own arguments, and a repeated one still gets a new launch id. */
START_TEST(work_with_a_launch_id_goes_by_graph)
{
    const gpmpi_view in = {.address = filled(WORDS, 1)}, out = {.address = filled(WORDS, 0)};
    uint64_t launch_id = 0;
    gpmpi_launch launch;
    ck_assert(loads());
    hold_stream(gpu->stream);
    for (uint64_t i = 0; i < 200; i++) {
        const gpmpi_view word = {.address = out.address + 4 * (i < 50 ? i : 49)};
        gpmpi_launch_begin(&launch, gpu, gpu->stream);
        gpmpi_launch_copy(&launch, 4, &in, &word, 1);
        OK(gpmpi_launch_end(&launch, &launch_id));
    }
    release_stream();
    OK(cuStreamSynchronize(gpu->stream));
    ck_assert_uint_eq(*launch.flag, launch_id);
    for (uint64_t i = 0; i <= 50; i++)
        ck_assert_uint_eq(word_at(out.address + 4 * i), i < 50);
    ck_assert_int_eq(emu_calls("cuGraphLaunch"), 200);
    ck_assert_int_eq(emu_calls("cuGraphExecKernelNodeSetParams"), 50 - GPMPI_GRAPHS);
    gpmpi_gpu_finish();
    ck_assert_int_eq(emu_live_graphs(), 0);
}
END_TEST

static bool is_shared(const gpmpi_gpu *unused)
{
    (void)unused;
    return true;
}

START_TEST(after_a_pause_on_a_shared_gpu_only_mps_gets_a_graph)
{
    const gpmpi_view in = {.address = filled(WORDS, 1)}, out = {.address = filled(WORDS, 0)};
    uint64_t launch_id = 0;
    gpmpi_launch launch;
    ck_assert(loads());
    gpmpi_gpu_set_sharing(is_shared);
    for (int i = 0; i < 6; i++) {
        gpu->mps = i % 2;
        usleep(1000);
        gpmpi_launch_begin(&launch, gpu, gpu->stream);
        gpmpi_launch_copy(&launch, 4, &in, &out, 1);
        OK(gpmpi_launch_end(&launch, &launch_id));
        OK(cuStreamSynchronize(gpu->stream));
        ck_assert_uint_eq(*launch.flag, launch_id);
        ck_assert_int_eq(emu_calls("cuGraphLaunch"), (i + 1) / 2);
    }
}
END_TEST

/* The first event completes while other work is running, so it must not be trusted. */
START_TEST(a_busy_context_loads_nothing)
{
    CUstream first = new_stream(CU_STREAM_NON_BLOCKING),
             second = new_stream(CU_STREAM_NON_BLOCKING);
    hold_stream(first);
    stays_unprepared();
    ck_assert_int_eq(emu_calls("cuCtxRecordEvent"), 1);
    release_stream();
    OK(cuStreamSynchronize(first));
    hold_stream(second);
    stays_unprepared();
    ck_assert_int_eq(emu_calls("cuCtxRecordEvent"), 2);
    ck_assert_int_eq(emu_live_modules(), 0);
    release_stream();
    prepare_eventually();
    ck_assert_int_eq(emu_live_modules(), 1);
}
END_TEST

START_TEST(short_copies_do_not_keep_it_from_loading)
{
    const CUdeviceptr from = filled(WORDS, 1), to = filled(WORDS, 0);
    do {
        OK(cuStreamSynchronize(gpu->stream));
        OK(cuMemcpyAsync(to, from, WORDS, gpu->stream));
    } while (!loads());
    ck_assert_int_eq(emu_live_modules(), 1);
}
END_TEST

START_TEST(a_capture_survives)
{
    CUstream stream = new_stream(CU_STREAM_DEFAULT);
    OK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    stays_unprepared();
    OK(cuStreamEndCapture(stream, NULL));
    prepare_eventually();
}
END_TEST

START_TEST(an_older_driver_loads_at_once)
{
    if (_i == 0)
        gpmpi_cu.cuCtxRecordEvent = NULL;
    else
        setenv("EMU_DRIVER_VERSION", "12040", 1);
    ck_assert(loads());
    ck_assert_int_eq(emu_live_modules(), 1);
}
END_TEST

START_TEST(a_failure_to_load_is_not_final)
{
    static const char *const calls[] = {"cuEventCreate", "cuCtxRecordEvent", "cuModuleLoadData",
                                        "cuModuleGetFunction:3"};
    emu_fail_set(calls[_i]);
    ck_assert(!loads());
    prepare_eventually();
    ck_assert_int_eq(emu_live_events(), 0);
}
END_TEST

static size_t resident_pages(char *data, size_t bytes)
{
    const size_t page = (size_t)sysconf(_SC_PAGESIZE);
    unsigned char *flags = calloc(bytes / page, 1);
    size_t resident = 0;
    OK(mincore(data, bytes, flags));
    for (size_t i = 0; i < bytes / page; i++)
        resident += flags[i] & 1;
    free(flags);
    return resident;
}

START_TEST(unused_buffers_take_no_memory)
{
    gpmpi_buffer buffers[13];
    char *first[13];
    const long registered = emu_live_registrations();
    for (int round = 0; round < 2; round++) {
        for (int i = 0; i < 13; i++) {
            const size_t bytes = i < 12 ? 16 * MIB : 8192 * MIB;
            OK(gpmpi_pool_get_for_receive(&buffers[i], bytes, gpu));
            ck_assert_uint_eq(resident_pages(buffers[i].data, bytes), 0);
            ck_assert(round == 0 || buffers[i].data == first[i]);
            first[i] = buffers[i].data;
        }
        for (int i = 0; i < 13; i++)
            gpmpi_pool_put(&buffers[i]);
        ck_assert_uint_eq(resident_pages(first[12], MIB), 0); /* it is still mapped */
    }
    ck_assert_int_eq(emu_live_registrations(), registered);
}
END_TEST

START_TEST(large_buffers_return_their_pages)
{
    gpmpi_buffer buffers[2];
    for (int i = 0; i < 2; i++) {
        OK(gpmpi_pool_get(&buffers[i], i == 0 ? 129 * MIB : 127 * MIB, gpu));
        ck_assert(!buffers[i].pinned);
    }
    gpmpi_buffer neighbor;
    OK(gpmpi_pool_get(&neighbor, 100 * MIB, gpu));
    ck_assert_ptr_eq(neighbor.region, buffers[0].region);
    char *data = memset(buffers[0].data, 1, MIB);
    neighbor.data[0] = 2;
    gpmpi_pool_put(&buffers[0]);
    ck_assert_uint_eq(resident_pages(data, MIB), 0);
    ck_assert_int_eq(neighbor.data[0], 2);
}
END_TEST

/* A search through the buffers in use would take hours, and so exceed the test's time limit. */
START_TEST(serves_a_million_buffers)
{
    enum {
        BUFFERS = 1000000
    };
    gpmpi_buffer *buffers = calloc(BUFFERS, sizeof *buffers);
    int wrong = 0;
    for (int i = 0; i < BUFFERS; i++)
        wrong += gpmpi_pool_get_for_receive(&buffers[i], 8, gpu) != GPMPI_OK ||
                 (i > 0 && buffers[i].data == buffers[i - 1].data);
    for (int i = 0; i < BUFFERS; i++)
        gpmpi_pool_put(&buffers[i < BUFFERS / 2 ? 2 * i : 2 * i - BUFFERS + 1]);
    OK(gpmpi_pool_get(buffers, 68 * MIB, gpu));
    ck_assert(buffers->pinned);
    ck_assert_int_eq(wrong, 0);
    gpmpi_pool_put(buffers);
    free(buffers);
}
END_TEST

/* Opens a host copy of WORDS words, and returns the buffer that the MPI library would get. */
static uint32_t *open_words(gpmpi_host_copy *copy, uint64_t address, bool receives)
{
    static gpmpi_layout word = {
        .size = 4, .extent = 4, .true_ub = 4, .predefined = true, .dense = true, .permanent = true};
    void *buffer = gpmpi_pointer(address);
    MPI_Datatype type = MPI_UINT32_T;
    copy->block = (gpmpi_block){address, WORDS, WORDS * word.size, &word, {0}};
    OK(gpmpi_block_classify(&copy->block, NULL));
    if (gpmpi_process.mpi == GPMPI_MPI_HOST_ONLY)
        copy->obstacle = GPMPI_WHY_MPI_NOT_AWARE;
    OK(gpmpi_host_copy_open(copy, receives, &buffer, &type));
    return buffer;
}

static gpmpi_status poll_delivery(gpmpi_host_copy *copy)
{
    gpmpi_status status;
    while ((status = gpmpi_host_copy_test(copy)) == GPMPI_PENDING)
        continue;
    return status;
}

START_TEST(a_polled_delivery_follows_the_application)
{
    const CUdeviceptr device = filled(WORDS, 0);
    const long registered = emu_live_registrations();
    gpmpi_host_copy copy = {0};
    uint32_t *words = open_words(&copy, device, true);
    hold_stream(NULL);
    OK(cuMemsetD32Async(device, 5, WORDS, NULL));
    OK(gpmpi_host_copy_expect(&copy));
    ck_assert_int_eq(emu_live_registrations(), registered);
    words[0] = words[1] = 7;
    gpmpi_host_copy_arrived(&copy, sizeof *words);
    for (int i = 0; i < 100; i++)
        GIVES(GPMPI_PENDING, gpmpi_host_copy_test(&copy));
    release_stream();
    OK(poll_delivery(&copy));
    OK(gpmpi_host_copy_test(&copy));
    ck_assert(copy.copy.pinned);
    ck_assert_uint_eq(word_at(device), 7);
    ck_assert_uint_eq(word_at(device + 4), 5);
    gpmpi_host_copy_close(&copy);
}
END_TEST

/* Loading the strided kernel would wait for the held stream, for ever. */
START_TEST(a_polled_delivery_loads_no_kernel_beside_the_application)
{
    static gpmpi_layout spaced = {
        .size = 4, .extent = 8, .true_ub = 4, .shape = {.leaf = 4, .align = 4}, .permanent = true};
    const CUdeviceptr device = filled(WORDS, 0);
    gpmpi_host_copy copy = {0};
    uint32_t *words = open_words(&copy, device, true);
    copy.block.layout = &spaced;
    copy.block.count = 2;
    hold_stream(new_stream(CU_STREAM_NON_BLOCKING));
    OK(gpmpi_host_copy_expect(&copy));
    words[0] = words[1] = 7;
    gpmpi_host_copy_arrived(&copy, 8);
    OK(poll_delivery(&copy));
    ck_assert_int_eq(emu_live_modules(), 0);
    for (uint64_t i = 0; i < 3; i++)
        ck_assert_uint_eq(word_at(device + 4 * i), i == 1 ? 0 : 7);
    gpmpi_host_copy_close(&copy);
}
END_TEST

START_TEST(a_polled_delivery_is_tried_twice)
{
    const CUdeviceptr device = filled(WORDS, 0);
    gpmpi_host_copy copy = {0};
    *open_words(&copy, device, true) = 7;
    OK(gpmpi_host_copy_expect(&copy));
    emu_fail_set(_i ? "cuMemcpyAsync:1+" : "cuMemcpyAsync:1");
    gpmpi_host_copy_arrived(&copy, 4);
    GIVES(_i ? GPMPI_ERR_CUDA : GPMPI_OK, poll_delivery(&copy));
    ck_assert_int_eq(emu_failures_injected(), 1 + _i);
    ck_assert_uint_eq(word_at(device), _i ? 0 : 7);
    gpmpi_host_copy_close(&copy);
}
END_TEST

/* Host memory, and device memory over a CUDA-aware MPI. */
START_TEST(only_a_forced_copy_is_made_where_none_is_needed)
{
    static uint32_t host[WORDS] = {3};
    const uint64_t address = _i ? filled(WORDS, 3) : gpmpi_address(host);
    gpmpi_host_copy plain = {0}, forced = {.forced = true};
    gpmpi_process.mpi = _i ? GPMPI_MPI_MOVES : GPMPI_MPI_HOST_ONLY;
    ck_assert_ptr_eq(open_words(&plain, address, false), gpmpi_pointer(address));
    uint32_t *words = open_words(&forced, address, false);
    ck_assert_ptr_ne(words, gpmpi_pointer(address));
    OK(gpmpi_host_copy_load(&forced));
    ck_assert_uint_eq(words[0], 3);
    words[0] = 9;
    OK(gpmpi_host_copy_expect(&forced));
    gpmpi_host_copy_unload(&forced, 4);
    OK(gpmpi_host_copy_wait(&forced));
    ck_assert_uint_eq(_i ? word_at(address) : host[0], 9);
    gpmpi_host_copy_close(&forced);
}
END_TEST

static void without_mpi(void)
{
    gpmpi_process.world = MPI_COMM_NULL;
}

int main(void)
{
    TCase *tests = tcase_create("staging");
    tcase_add_checked_fixture(tests, without_mpi, NULL);
    tcase_add_checked_fixture(tests, enter_gpu, NULL);
    tcase_add_test(tests, an_idle_context_loads_every_function);
    tcase_add_test(tests, work_with_a_launch_id_goes_by_graph);
    tcase_add_test(tests, after_a_pause_on_a_shared_gpu_only_mps_gets_a_graph);
    tcase_add_test(tests, a_busy_context_loads_nothing);
    tcase_add_test(tests, short_copies_do_not_keep_it_from_loading);
    tcase_add_test(tests, a_capture_survives);
    tcase_add_loop_test(tests, an_older_driver_loads_at_once, 0, 2);
    tcase_add_loop_test(tests, a_failure_to_load_is_not_final, 0, 4);
    tcase_add_test(tests, unused_buffers_take_no_memory);
    tcase_add_test(tests, large_buffers_return_their_pages);
    tcase_add_test(tests, serves_a_million_buffers);
    tcase_add_test(tests, a_polled_delivery_follows_the_application);
    tcase_add_test(tests, a_polled_delivery_loads_no_kernel_beside_the_application);
    tcase_add_loop_test(tests, a_polled_delivery_is_tried_twice, 0, 2);
    tcase_add_loop_test(tests, only_a_forced_copy_is_made_where_none_is_needed, 0, 2);
    return run_cases("staging", tests);
}
