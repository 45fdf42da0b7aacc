/* The driver stand-in on hosts with several GPUs: links that are broken, slow or counted, and
 * handles that do or do not open. */
#include <signal.h>
#include <stdlib.h>
#include <string.h>

#include "../emu/env.h"
#include "cuda/kernel.h"
#include "emu_support.h"

#define WORDS 256
#define BYTES (WORDS * sizeof(uint32_t))
#define BROKEN UINT32_MAX
#define COUNT_OF(array) ((int)(sizeof(array) / sizeof *(array)))

/* Memory of GPU 0 that holds 10, of GPU 1 that holds 11, and of GPU 2 that holds 12. */
static CUdeviceptr on_gpu[3];
static CUcontext contexts[3];

/* Leaves GPU 0 current, with peer access to the others. */
static void start_three_gpus(void)
{
    setenv("EMU_DEVICES", "3", 1);
    for (int gpu = 2; gpu >= 0; gpu--) {
        contexts[gpu] = use_device(gpu);
        on_gpu[gpu] = filled(WORDS, 10 + (uint32_t)gpu);
    }
    OK(cuCtxEnablePeerAccess(contexts[1], 0));
    OK(cuCtxEnablePeerAccess(contexts[2], 0));
}

/* The last word of a GPU's memory, as that GPU sees it. */
static uint32_t held_by(int gpu)
{
    OK(cuCtxPushCurrent(contexts[gpu]));
    const uint32_t word = word_at(on_gpu[gpu] + BYTES - sizeof word);
    OK(cuCtxPopCurrent(NULL));
    return word;
}

static void by_copy(CUdeviceptr to, CUdeviceptr from)
{
    OK(cuMemcpyDtoD(to, from, BYTES));
    OK(cuCtxSynchronize());
}

static void by_rows(CUdeviceptr to, CUdeviceptr from)
{
    OK(cuMemcpy2D(&(CUDA_MEMCPY2D){.srcMemoryType = CU_MEMORYTYPE_DEVICE,
                                   .srcDevice = from,
                                   .srcPitch = BYTES / 4,
                                   .dstMemoryType = CU_MEMORYTYPE_DEVICE,
                                   .dstDevice = to,
                                   .dstPitch = BYTES / 4,
                                   .WidthInBytes = BYTES / 4,
                                   .Height = 4}));
    OK(cuCtxSynchronize());
}

/* Waits for the kernel's completion flag only, as the library does. */
static void by_kernel(CUdeviceptr to, CUdeviceptr from)
{
    static _Atomic uint64_t *flag;
    static gpmpi_counter *counter;
    if (!flag) {
        OK(cuMemAllocHost((void **)&flag, sizeof *flag));
        OK(cuMemAllocHost((void **)&counter, sizeof *counter));
    }
    *flag = 0;
    *counter = (gpmpi_counter){0};
    const gpmpi_segment segment = {.bytes = BYTES, .width = GPMPI_UNIT, .inputs = 1, .outputs = 1};
    gpmpi_batch batch = {.flag = (uintptr_t)flag,
                         .id_step = 1,
                         .counter = (uintptr_t)counter,
                         .tiles = 1,
                         .segments = 1,
                         .depth = 1};
    memcpy(batch.word, &segment, sizeof segment);
    batch.word[GPMPI_SEGMENT_WORDS] = from;
    batch.word[GPMPI_SEGMENT_WORDS + 1] = to;
    CUmodule module;
    CUfunction function;
    OK(cuModuleLoadData(&module, ".version 7.0 .entry gpmpi_copy"));
    OK(cuModuleGetFunction(&function, module, "gpmpi_copy"));
    OK(cuLaunchKernel(function, 1, 1, 1, GPMPI_THREADS, 1, 1, 0, NULL, (void *[]){&batch}, NULL));
    while (*flag == 0)
        emu_sleep(1000);
}

static void (*const movers[])(CUdeviceptr, CUdeviceptr) = {by_copy, by_rows, by_kernel};

static void expect_crossed(size_t read, size_t written)
{
    GIVES(read, emu_link_bytes_read());
    GIVES(written, emu_link_bytes_written());
}

START_TEST(bytes_are_counted_by_direction)
{
    start_three_gpus();
    movers[_i](filled(WORDS, 0), on_gpu[0]);
    expect_crossed(0, 0);
    movers[_i](on_gpu[1], on_gpu[0]);
    expect_crossed(0, BYTES);
    GIVES(10, held_by(1));
    movers[_i](on_gpu[0], on_gpu[2]);
    expect_crossed(BYTES, BYTES);
    GIVES(12, held_by(0));
    movers[_i](on_gpu[1], on_gpu[2]);
    expect_crossed(2 * BYTES, 2 * BYTES);
    GIVES(12, held_by(1));
}
END_TEST

START_TEST(a_broken_link_spoils_reads_and_loses_writes)
{
    int can = 0;
    setenv("EMU_LINK_BROKEN", "1-0", 1);
    start_three_gpus();
    OK(cuDeviceCanAccessPeer(&can, 0, 1));
    GIVES(1, can);
    movers[_i](on_gpu[1], on_gpu[0]);
    GIVES(11, held_by(1));
    movers[_i](on_gpu[0], on_gpu[1]);
    GIVES(BROKEN, held_by(0));
    movers[_i](on_gpu[0], on_gpu[2]);
    GIVES(12, held_by(0));
}
END_TEST

START_TEST(fills_cross_links_too)
{
    setenv("EMU_LINK_BROKEN", "0-1", 1);
    start_three_gpus();
    for (int gpu = 1; gpu <= 2; gpu++)
        OK(_i ? launch_fill(NULL, on_gpu[gpu], WORDS, 5) : cuMemsetD32(on_gpu[gpu], 5, WORDS));
    OK(cuCtxSynchronize());
    GIVES(11, held_by(1));
    GIVES(5, held_by(2));
    expect_crossed(0, 2 * BYTES);
}
END_TEST

START_TEST(a_copy_without_peer_access_crosses_no_link)
{
    setenv("EMU_LINK_BROKEN", "all", 1);
    start_three_gpus();
    OK(cuCtxDisablePeerAccess(contexts[1]));
    by_copy(on_gpu[0], on_gpu[1]);
    GIVES(11, held_by(0));
    expect_crossed(0, 0);
}
END_TEST

/* A sleep is never short, so this lower bound holds on any machine. */
START_TEST(a_slow_link_takes_its_time)
{
    setenv("EMU_LINK_NS_PER_KIB", "30000000", 1);
    start_three_gpus();
    const uint64_t start = emu_now();
    movers[_i](on_gpu[1], on_gpu[2]);
    ck_assert_uint_ge(emu_now() - start, 2 * 30000000);
    GIVES(12, held_by(1));
}
END_TEST

/* GPU 0 exports memory that holds 7. Another process opens it on the first GPU that it sees. */
static const struct {
    const char *visible, *hidden, *variable, *value;
    CUresult result;
    uint32_t word;
    size_t crossed;
} imports[] = {
    {"1,0", "0", "EMU_IPC_FAIL", "", CUDA_SUCCESS, 7, 4},
    {"1,0", "0", "EMU_IPC_FAIL", "all", CUDA_ERROR_INVALID_VALUE, 0, 0},
    {"0,1", "0", "EMU_IPC_FAIL", "all", CUDA_SUCCESS, 7, 0},
    {"1,0", "0", "EMU_IPC_FAIL", "1-2,0-1", CUDA_ERROR_INVALID_VALUE, 0, 0},
    {"2,0", "0", "EMU_IPC_FAIL", "1-2,0-1", CUDA_SUCCESS, 7, 4},
    {"1,0", "0", "EMU_LINK_BROKEN", "all", CUDA_SUCCESS, BROKEN, 4},
    {"0,1", "0", "EMU_LINK_BROKEN", "all", CUDA_SUCCESS, 7, 0},
    {"2", "0", "EMU_IPC_FAIL", "", CUDA_ERROR_INVALID_VALUE, 0, 0},
    {"2", "1", "EMU_IPC_FAIL", "", CUDA_SUCCESS, 7, 4},
    {"2", "1", "EMU_IPC_FAIL", "0-2", CUDA_ERROR_INVALID_VALUE, 0, 0},
    {"2", "1", "EMU_LINK_BROKEN", "0-2", CUDA_SUCCESS, BROKEN, 4},
    {"2", "1", "EMU_PEER_ACCESS", "0", CUDA_ERROR_PEER_ACCESS_UNSUPPORTED, 0, 0},
};

START_TEST(handles_open_as_the_machine_allows)
{
    const int rank = fork_ranks(2);
    CUipcMemHandle *handle = mailbox();
    CUdeviceptr address;
    setenv("EMU_DEVICES", "3", 1);
    setenv("CUDA_VISIBLE_DEVICES", rank == 0 ? "0" : imports[_i].visible, 1);
    setenv("EMU_IPC_HIDDEN", imports[_i].hidden, 1);
    setenv(imports[_i].variable, imports[_i].value, 1);
    use_device(0);
    if (rank == 0)
        OK(cuIpcGetMemHandle(handle, filled(WORDS, 7)));
    meet();
    if (rank == 1) {
        GIVES(imports[_i].result,
              cuIpcOpenMemHandle(&address, *handle, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS));
        if (imports[_i].result == CUDA_SUCCESS)
            GIVES(imports[_i].word, word_at(address));
        expect_crossed(imports[_i].crossed, 0);
    }
    meet();
    join_ranks();
}
END_TEST

static const char *const bad_pairs[] = {"1", "0-", "0-0", "0-3", "0-1,", "0-1;1-2", "-1-0", "yes"};

START_TEST(bad_pairs_end_the_process)
{
    setenv("EMU_LINK_BROKEN", bad_pairs[_i], 1);
    start_three_gpus();
}
END_TEST

int main(void)
{
    TCase *cases = tcase_create("links");
    tcase_add_loop_test(cases, bytes_are_counted_by_direction, 0, COUNT_OF(movers));
    tcase_add_loop_test(cases, a_broken_link_spoils_reads_and_loses_writes, 0, COUNT_OF(movers));
    tcase_add_loop_test(cases, fills_cross_links_too, 0, 2);
    tcase_add_test(cases, a_copy_without_peer_access_crosses_no_link);
    tcase_add_loop_test(cases, a_slow_link_takes_its_time, 0, COUNT_OF(movers));
    tcase_add_loop_test(cases, handles_open_as_the_machine_allows, 0, COUNT_OF(imports));
    tcase_add_loop_test_raise_signal(cases, bad_pairs_end_the_process, SIGABRT, 0,
                                     COUNT_OF(bad_pairs));
    return run_cases("emu", cases);
}
