/* The driver stand-in: the order of work, captures, and kernels. */
#include <signal.h>
#include <stdlib.h>
#include <string.h>

#include "cuda/kernel.h"
#include "emu_support.h"

static uint32_t word_now(CUdeviceptr address)
{
    uint32_t word;
    OK(cuMemcpyDtoHAsync(&word, address, sizeof word, new_stream(CU_STREAM_NON_BLOCKING)));
    return word;
}

static CUevent recorded_on(CUstream stream)
{
    CUevent event;
    OK(cuEventCreate(&event, CU_EVENT_DISABLE_TIMING));
    OK(cuEventRecord(event, stream));
    return event;
}

START_TEST(work_is_asynchronous)
{
    use_device(0);
    CUdeviceptr address = filled(1, 1);
    uint32_t pageable = 2;
    hold_stream(NULL);
    OK(cuMemcpyHtoDAsync(address, &pageable, sizeof pageable, NULL));
    pageable = 3;
    GIVES(1, word_now(address));
    release_stream();
    GIVES(2, word_at(address));
}
END_TEST

START_TEST(blocking_streams_wait_for_the_legacy_one)
{
    use_device(0);
    hold_stream(NULL);
    CUevent event = recorded_on(new_stream(0));
    FAILS(NOT_READY, cuEventQuery(event));
    FAILS(NOT_READY, cuEventQuery(recorded_on(CU_STREAM_PER_THREAD)));
    OK(cuEventQuery(recorded_on(new_stream(CU_STREAM_NON_BLOCKING))));
    release_stream();
    OK(cuEventSynchronize(event));
}
END_TEST

START_TEST(the_legacy_stream_waits_for_blocking_ones)
{
    use_device(0);
    hold_stream(new_stream(CU_STREAM_NON_BLOCKING));
    OK(cuStreamQuery(NULL));
    hold_stream(new_stream(0));
    FAILS(NOT_READY, cuStreamQuery(NULL));
    OK(cuEventQuery(recorded_on(new_stream(0))));
    release_stream();
    release_stream();
    OK(cuStreamSynchronize(NULL));
    OK(cuStreamQuery(NULL));
}
END_TEST

START_TEST(looking_up_a_function_holds_up_every_stream)
{
    CUmodule module;
    CUfunction function;
    use_device(0);
    OK(cuModuleLoadData(&module, ".version 7.0 .entry empty"));
    hold_stream(new_stream(CU_STREAM_NON_BLOCKING));
    OK(cuEventQuery(recorded_on(new_stream(CU_STREAM_NON_BLOCKING))));
    OK(cuModuleGetFunction(&function, module, "empty"));
    CUevent event = recorded_on(new_stream(CU_STREAM_NON_BLOCKING));
    FAILS(NOT_READY, cuEventQuery(event));
    release_stream();
    OK(cuEventSynchronize(event));
}
END_TEST

START_TEST(events_order_streams)
{
    setenv("EMU_DELAY_US", "1000", 1);
    use_device(0);
    CUdeviceptr address = filled(2, 0);
    CUstream first = new_stream(CU_STREAM_NON_BLOCKING),
             second = new_stream(CU_STREAM_NON_BLOCKING);
    hold_stream(first);
    OK(cuMemsetD32Async(address, 4, 1, first));
    OK(cuStreamWaitEvent(second, recorded_on(first), 0));
    OK(cuMemcpyAsync(address + 4, address, 4, second));
    OK(cuStreamDestroy(first));
    FAILS(NOT_READY, cuStreamQuery(second));
    release_stream();
    OK(cuStreamSynchronize(second));
    GIVES(4, word_at(address + 4));
}
END_TEST

START_TEST(a_dead_stream_aborts)
{
    use_device(0);
    CUstream stream = new_stream(0);
    OK(cuDevicePrimaryCtxReset(0));
    use_device(0);
    cuStreamQuery(stream);
}
END_TEST

START_TEST(handles_belong_to_their_context)
{
    setenv("EMU_DEVICES", "2", 1);
    use_device(0);
    CUstream stream = new_stream(0);
    CUevent event = recorded_on(stream);
    OK(launch_fill(stream, 0, 0, 0));
    use_device(1);
    FAILS(INVALID_HANDLE, cuEventRecord(event, NULL));
    FAILS(INVALID_HANDLE, launch_fill(NULL, 0, 0, 0));
}
END_TEST

START_TEST(kernels_reach_peers_only_once_enabled)
{
    setenv("EMU_DEVICES", "2", 1);
    CUcontext peer = use_device(1);
    CUdeviceptr address = filled(1, 0);
    use_device(0);
    OK(cuCtxEnablePeerAccess(peer, 0));
    OK(launch_fill(NULL, address, 1, 6));
    GIVES(6, word_at(address));
    OK(cuCtxDisablePeerAccess(peer));
    OK(launch_fill(NULL, address, 1, 7));
    FAILS(ILLEGAL_ADDRESS, cuCtxSynchronize());
}
END_TEST

START_TEST(the_legacy_stream_spoils_a_capture)
{
    CUgraph graph;
    CUstreamCaptureStatus status;
    use_device(0);
    CUstream stream = new_stream(0);
    OK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_RELAXED));
    FAILS(STREAM_CAPTURE_IMPLICIT, cuStreamIsCapturing(NULL, &status));
    OK(cuStreamIsCapturing(stream, &status));
    GIVES(CU_STREAM_CAPTURE_STATUS_ACTIVE, status);
    FAILS(STREAM_CAPTURE_IMPLICIT, cuStreamQuery(NULL));
    FAILS(STREAM_CAPTURE_INVALIDATED, cuStreamEndCapture(stream, &graph));
}
END_TEST

START_TEST(allocating_in_a_capture_needs_relaxed_mode)
{
    CUdeviceptr address;
    CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
    use_device(0);
    OK(cuStreamBeginCapture(new_stream(0), CU_STREAM_CAPTURE_MODE_GLOBAL));
    OK(cuThreadExchangeStreamCaptureMode(&mode));
    OK(cuMemAlloc(&address, 4));
    OK(cuThreadExchangeStreamCaptureMode(&mode));
    FAILS(STREAM_CAPTURE_UNSUPPORTED, cuMemAlloc(&address, 4));
}
END_TEST

/* Copies 64 bytes with one of the library's kernels; gives the flag, which is 1 once it is done. */
static const uint64_t *launch_copy(const char *name, CUdeviceptr to, CUdeviceptr from)
{
    CUmodule module;
    CUfunction function;
    void *flag;
    OK(cuModuleLoadData(&module, "\177ELF"));
    OK(cuModuleGetFunction(&function, module, name));
    OK(cuMemAllocHost(&flag, sizeof(uint64_t)));
    memset(flag, 0, sizeof(uint64_t));
    gpmpi_batch batch = {.flag = (uintptr_t)flag,
                         .id_step = 1,
                         .counter = filled(sizeof(gpmpi_counter) / 4, 0),
                         .tiles = 1,
                         .segments = 1,
                         .depth = 1};
    const gpmpi_segment segment = {.bytes = 64, .width = GPMPI_UNIT, .inputs = 1, .outputs = 1};
    memcpy(batch.word, &segment, sizeof segment);
    batch.word[GPMPI_SEGMENT_WORDS] = from;
    batch.word[GPMPI_SEGMENT_WORDS + 1] = to;
    OK(cuLaunchKernel(function, 1, 1, 1, GPMPI_THREADS, 1, 1, 0, NULL, (void *[]){&batch}, NULL));
    return flag;
}

START_TEST(a_kernel_sets_its_flag)
{
    use_device(0);
    CUdeviceptr to = filled(16, 0);
    const uint64_t *flag = launch_copy(_i ? "gpmpi_copy_short" : "gpmpi_copy", to, filled(16, 8));
    GIVES(8, word_at(to + 60));
    GIVES(1, *flag);
}
END_TEST

/* An overrun, pageable memory, and an injected fault. */
START_TEST(a_fault_is_sticky_and_sets_no_flag)
{
    static uint32_t pageable[16];
    use_device(0);
    const CUdeviceptr targets[] = {filled(15, 0), (uintptr_t)pageable, filled(16, 0)};
    if (_i == 2)
        setenv("EMU_FAULT_KERNEL", "1", 1);
    const uint64_t *flag = launch_copy("gpmpi_copy", targets[_i], filled(16, 8));
    FAILS(ILLEGAL_ADDRESS, cuCtxSynchronize());
    FAILS(ILLEGAL_ADDRESS, cuStreamQuery(NULL));
    GIVES(0, *flag);
    OK(cuDevicePrimaryCtxReset(0));
    use_device(0);
    OK(cuCtxSynchronize());
}
END_TEST

int main(void)
{
    TCase *cases = tcase_create("streams");
    tcase_add_test(cases, work_is_asynchronous);
    tcase_add_test(cases, blocking_streams_wait_for_the_legacy_one);
    tcase_add_test(cases, the_legacy_stream_waits_for_blocking_ones);
    tcase_add_test(cases, looking_up_a_function_holds_up_every_stream);
    tcase_add_test(cases, events_order_streams);
    tcase_add_test_raise_signal(cases, a_dead_stream_aborts, SIGABRT);
    tcase_add_test(cases, handles_belong_to_their_context);
    tcase_add_test(cases, kernels_reach_peers_only_once_enabled);
    tcase_add_test(cases, the_legacy_stream_spoils_a_capture);
    tcase_add_test(cases, allocating_in_a_capture_needs_relaxed_mode);
    tcase_add_loop_test(cases, a_kernel_sets_its_flag, 0, 2);
    tcase_add_loop_test(cases, a_fault_is_sticky_and_sets_no_flag, 0, 3);
    return run_cases("emu", cases);
}
