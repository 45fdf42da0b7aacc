/* MPI calls while another thread captures graphs, in every mode and on both kinds of stream. */
#include "guest.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>

static const CUstreamCaptureMode modes[] = {CU_STREAM_CAPTURE_MODE_GLOBAL,
                                            CU_STREAM_CAPTURE_MODE_THREAD_LOCAL,
                                            CU_STREAM_CAPTURE_MODE_RELAXED};

/* The capturing thread. It makes one long capture, or with `repeats` many short ones. */
static struct {
    pthread_t thread;
    CUcontext context;
    CUstream stream;
    test_buffer target;
    bool repeats;
    atomic_bool began, stop;
    unsigned good, broken;
} other;

static void capture_once(CUstreamCaptureMode mode)
{
    CUgraph graph = NULL;
    CU(cuStreamBeginCapture(other.stream, mode));
    const CUresult added = cuMemsetD32Async((uintptr_t)other.target.data, 1, 1, other.stream);
    other.began = true;
    do
        sleep_ms(0.02);
    while (!other.repeats && !other.stop);
    const bool good = cuStreamEndCapture(other.stream, &graph) == CUDA_SUCCESS && !added;
    *(good ? &other.good : &other.broken) += 1;
    if (graph)
        CU(cuGraphDestroy(graph));
}

static void *capture(void *unused)
{
    CU(cuCtxSetCurrent(other.context));
    for (size_t turn = 0; !other.stop; turn++) {
        capture_once(modes[turn % COUNT_OF(modes)]);
        sleep_ms(0.02);
    }
    return unused;
}

static void begin_captures(unsigned flags, bool repeats)
{
    other.began = other.stop = false;
    other.good = other.broken = 0;
    other.repeats = repeats;
    other.target = buffer_new(MEM_DEVICE, sizeof(int32_t), 0);
    CU(cuCtxGetCurrent(&other.context));
    CU(cuStreamCreate(&other.stream, flags));
    if (pthread_create(&other.thread, NULL, capture, NULL) != 0)
        test_abort("cannot start a thread");
    while (!other.began)
        sleep_ms(0.1);
    meet();
}

static void end_captures(unsigned broken)
{
    meet();
    other.stop = true;
    pthread_join(other.thread, NULL);
    CHECK(other.broken == broken, "%u captures were broken, and %u were not", other.broken,
          other.good);
    CU(cuStreamDestroy(other.stream));
    buffer_free(&other.target);
}

static bool is_capture_safe(void)
{
    return getenv("GPMPI_CAPTURE_SAFE") != NULL;
}

static void call_all_beside(const workload *work, unsigned flags, bool repeats)
{
    workload_reset(work);
    begin_captures(flags, repeats);
    workload_call_all(work);
    for (int round = 0; repeats && round < (test_on_stand_in() ? 50 : 1000); round++) {
        workload_call(work, BLOCKING_SUM);
        expect_route("direct/shared-gpu");
        workload_call(work, NONBLOCKING_SUM);
        workload_call(work, MESSAGE);
    }
    end_captures(0);
    workload_expect(work);
}

/* The long capture shows gpmpi that the program captures on blocking streams. From then on it must
 * not query the legacy stream, whenever the next capture begins. */
static void after_the_first_call(void)
{
    test_release_caches(); /* or unmapping the buffers of the start-up would test the context */
    workload work = workload_new(MEM_DEVICE);
    workload_await_route(&work, "direct/shared-gpu");
    for (int tries = 0; tries < 500; tries++) { /* until this rank has loaded the kernels too */
        workload_call(&work, LOCAL_SUM);
        if (route_is(test_route(), "direct"))
            break;
        sleep_ms(2);
    }
    const long tests = stand_in_calls("cuCtxRecordEvent");
    call_all_beside(&work, CU_STREAM_NON_BLOCKING, false);
    call_all_beside(&work, CU_STREAM_NON_BLOCKING, true);
    call_all_beside(&work, CU_STREAM_DEFAULT, false);
    const long asked = stand_in_calls("cuStreamIsCapturing");
    call_all_beside(&work, CU_STREAM_DEFAULT, true);
    CHECK(stand_in_calls("cuStreamIsCapturing") == asked, "the legacy stream is still queried");
    CHECK(stand_in_calls("cuCtxRecordEvent") == tests, "the context was tested again");
    workload_free(&work);
}

/* gpmpi can see a capture on a blocking stream, and then does without kernels. */
static void from_the_first_call(void)
{
    start_afresh();
    workload work = workload_new(MEM_DEVICE);
    call_all_beside(&work, is_capture_safe() ? CU_STREAM_NON_BLOCKING : CU_STREAM_DEFAULT, false);
    workload_await_route(&work, "direct/shared-gpu");
    workload_free(&work);
}

static void while_a_peer_frees(void)
{
    workload work = workload_new(MEM_DEVICE);
    for (int round = 0; round < 3; round++)
        workload_call(&work, MESSAGE);
    workload_await_route(&work, "direct/shared-gpu");
    for (int turn = 0; turn < 2; turn++) {
        if (test_rank == turn)
            begin_captures(is_capture_safe() ? CU_STREAM_NON_BLOCKING : CU_STREAM_DEFAULT, false);
        else
            meet();
        if (test_rank != turn)
            buffer_free(turn == 0 ? &work.in : &work.out[BLOCKING_SUM]);
        sleep_ms(100); /* the progress threads notice the free */
        if (test_rank == turn)
            end_captures(0);
        else
            meet();
    }
    workload_free(&work);
    CHECK(!is_capture_safe() || stand_in_calls("cuCtxRecordEvent") == 0, "a context was tested");
}

/* This is the risk that the manual describes. The call must still succeed, and name the cure. */
static void a_broken_capture_is_reported(void)
{
    if (is_capture_safe() || !test_on_stand_in()) {
        test_skip("it needs the stand-in, and no GPMPI_CAPTURE_SAFE");
        return;
    }
    start_afresh();
    workload work = workload_new(MEM_DEVICE);
    begin_captures(CU_STREAM_NON_BLOCKING, false);
    log_begin();
    workload_call(&work, BLOCKING_SUM);
    expect_text(log_end(), "set GPMPI_CAPTURE_SAFE=1");
    expect_route("staged/gpu-busy");
    end_captures(1);
    expect_sum(&work.out[BLOCKING_SUM], 0);
    workload_free(&work);
}

int main(int argc, char **argv)
{
    static const test_case cases[] = {
        {"after-the-first-call", after_the_first_call},
        {"from-the-first-call", from_the_first_call},
        {"while-a-peer-frees", while_a_peer_frees},
        {"a-broken-capture-is-reported", a_broken_capture_is_reported}};
    messages_start(argc, argv, 0);
    return messages_run(cases, COUNT_OF(cases));
}
