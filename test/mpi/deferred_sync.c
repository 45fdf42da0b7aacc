/* The launcher of a nonblocking collective may vote before it has waited for its default stream.
 * Whichever rank then launches, and whenever, the kernel must see the result of that stream's
 * earlier work, and must not wait for its later work. */
#include "faults/faults.h"

enum {
    LAUNCHER = 0,
    WORDS = 16 * 1024,
    STEADY_CALLS = 40, /* after these, one late rank does not become the launcher */
    FEW_CALLS = 3,
    LATE_MS = 20
};
#define KERNEL_NS UINT64_C(60000000)

typedef struct sum {
    MPI_Comm comm;
    MPI_Request request;
    test_buffer send, recv;
} sum;

/* How often this rank has made the GPU wait. Only the stand-in counts that. */
static long gpu_waits(void)
{
    return stand_in_calls("cuStreamWaitEvent");
}

static void expect_gpu_waits(long before, long expected)
{
    const long waits = gpu_waits() - before;
    if (test_rank == LAUNCHER && test_on_stand_in())
        CHECK(waits == expected, "the launcher made the GPU wait %ld times", waits);
}

static void fail_on_launcher(const char *calls)
{
    stand_in_fail(test_rank == LAUNCHER ? calls : NULL);
}

/* Under MPS, rank 0 launches every blocking call, and so it expects to launch the next. */
static sum open_sum(mem_kind others, int calls)
{
    sum s = {0};
    const mem_kind kind = test_rank == LAUNCHER ? MEM_DEVICE : others;
    s.send = buffer_new(kind, WORDS * sizeof(int32_t), 0);
    s.recv = buffer_new(kind, WORDS * sizeof(int32_t), 0);
    MPI_Comm_dup(MPI_COMM_WORLD, &s.comm);
    for (int call = 0; call < calls; call++)
        test_sum(s.comm, &s.send, &s.recv, call);
    buffer_put_ints(&s.send, 1, 0);
    return s;
}

static void close_sum(sum *s)
{
    test_sum(s->comm, &s->send, &s->recv, 0);
    MPI_Comm_free(&s->comm);
    buffer_free(&s->send);
    buffer_free(&s->recv);
}

static void start(sum *s, MPI_Op op)
{
    MPI_Iallreduce(s->send.data, s->recv.data, WORDS, MPI_INT32_T, op, s->comm, &s->request);
    expect_route("direct/shared-gpu");
}

/* The launcher starts after all other ranks, or long before them. */
static void start_in_turn(sum *s, MPI_Op op, bool launcher_is_last)
{
    const bool is_late = (test_rank == LAUNCHER) == launcher_is_last;
    if (is_late)
        (void)test_all(true);
    if (is_late && !launcher_is_last)
        sleep_ms(LATE_MS);
    start(s, op);
    if (!is_late)
        (void)test_all(true);
}

static void hold_launcher(void)
{
    if (test_rank == LAUNCHER)
        hold_stream_until_flag(CU_STREAM_LEGACY, "go-on");
}

static void let_launcher_go_on(void)
{
    if (test_rank != LAUNCHER)
        return;
    raise_flag("go-on");
    CU(cuStreamSynchronize(CU_STREAM_LEGACY));
}

static void sum_between_kernels(sum *s, bool launcher_is_last, long waits)
{
    const long before = gpu_waits();
    if (test_rank == LAUNCHER)
        test_slow_fill(CU_STREAM_LEGACY, s->send.data, WORDS, 100, KERNEL_NS);
    start_in_turn(s, MPI_SUM, launcher_is_last);
    hold_launcher();
    MPI_Wait(&s->request, MPI_STATUS_IGNORE);
    let_launcher_go_on();
    buffer_expect_ints(&s->recv, 100 + test_size - 1, 0, "the sum");
    expect_gpu_waits(before, waits);
}

static void check_sum(mem_kind others, int calls, bool launcher_is_last, long waits)
{
    sum s = open_sum(others, calls);
    sum_between_kernels(&s, launcher_is_last, waits);
    close_sum(&s);
}

static void the_gpu_waits(void)
{
    check_sum(MEM_DEVICE, STEADY_CALLS, true, 1);
}

static void the_others_vote_late(void)
{
    check_sum(MEM_DEVICE, STEADY_CALLS, false, test_size == 2);
    check_sum(MEM_DEVICE, FEW_CALLS, false, 0);
}

static void the_others_need_bounce_buffers(void)
{
    check_sum(MEM_POOL, STEADY_CALLS, true, 0);
    check_sum(MEM_POOL, STEADY_CALLS, false, 0);
}

static void the_buffers_are_not_mapped(void)
{
    sum s = open_sum(MEM_DEVICE, STEADY_CALLS);
    if (test_rank == LAUNCHER)
        test_release_caches();
    sum_between_kernels(&s, true, 0);
    close_sum(&s);
}

/* The second call's votes are in first. If its kernel waited on the same stream as the first one's,
 * it would keep that one waiting. */
static void the_next_call_waits_for_this_one(void)
{
    sum first = open_sum(MEM_DEVICE, STEADY_CALLS), second = open_sum(MEM_DEVICE, STEADY_CALLS);
    if (test_rank == LAUNCHER)
        start(&first, MPI_SUM);
    hold_launcher();
    start_in_turn(&second, MPI_SUM, true);
    (void)test_all(true);
    if (test_rank != LAUNCHER)
        start(&first, MPI_SUM);
    MPI_Wait(&first.request, MPI_STATUS_IGNORE);
    let_launcher_go_on();
    MPI_Wait(&second.request, MPI_STATUS_IGNORE);
    buffer_expect_ints(&first.recv, test_size, 0, "the first sum");
    buffer_expect_ints(&second.recv, test_size, 0, "the second sum");
    close_sum(&first);
    test_context("after a call that found the stream busy");
    for (int call = 0; call < FEW_CALLS; call++)
        test_sum(second.comm, &second.send, &second.recv, call);
    buffer_put_ints(&second.send, 1, 0);
    sum_between_kernels(&second, true, 0);
    close_sum(&second);
}

/* Afterwards, the launcher can leave a wait to the GPU again. */
static void the_calls_differ(void)
{
    sum s = open_sum(MEM_DEVICE, STEADY_CALLS);
    MPI_Comm_set_errhandler(s.comm, MPI_ERRORS_RETURN);
    start_in_turn(&s, test_rank == LAUNCHER ? MPI_MAX : MPI_SUM, true);
    const int class = test_error_class(MPI_Wait(&s.request, MPI_STATUS_IGNORE));
    CHECK(class == MPI_ERR_OP, "the error class is %d", class);
    sum_between_kernels(&s, true, 1);
    close_sum(&s);
}

/* A persistent request has a launcher of its own, which defers only after starts for which no rank
 * was late. That is usual on a real GPU with a core for each rank. */
static void the_request_is_persistent(void)
{
#if MPI_VERSION >= 4
    sum s = open_sum(MEM_DEVICE, FEW_CALLS);
    MPI_Allreduce_init(s.send.data, s.recv.data, WORDS, MPI_INT32_T, MPI_SUM, s.comm, MPI_INFO_NULL,
                       &s.request);
    for (int32_t step = 0; step < 20; step++) {
        for (int call = 0; call <= FEW_CALLS; call++) {
            if (call == FEW_CALLS && test_rank == LAUNCHER)
                test_slow_fill(CU_STREAM_LEGACY, s.send.data, WORDS, (uint32_t)step, 1000000);
            MPI_Start(&s.request);
            expect_route("direct/shared-gpu");
            MPI_Wait(&s.request, MPI_STATUS_IGNORE);
        }
        buffer_expect_ints(&s.recv, step + test_size - 1, 0, "the sum");
    }
    MPI_Request_free(&s.request);
    close_sum(&s);
#else
    test_skip("persistent collectives need MPI 4");
#endif
}

/* The ranks vote again, and that vote must follow the launcher's kernel. */
static void failure_to_map(void)
{
    sum s = open_sum(MEM_DEVICE, STEADY_CALLS);
    if (test_rank == LAUNCHER)
        test_release_caches();
    fail_on_launcher("cuIpcOpenMemHandle:1+");
    sum_between_kernels(&s, true, 0);
    fail_on_launcher(NULL);
    close_sum(&s);
}

/* An in-place reduce-scatter of two ranks takes two kernels. The first is queued behind the
 * program's work, so the call can fail only after that, and must not block until then. */
static void failure_of_a_second_launch(void)
{
    sum s = open_sum(MEM_DEVICE, STEADY_CALLS);
    int done = 0;
    const long before = gpu_waits();
    MPI_Comm_set_errhandler(s.comm, MPI_ERRORS_RETURN);
    hold_launcher();
    fail_on_launcher("cu*Launch*:2+");
    if (test_rank == LAUNCHER)
        (void)test_all(true);
    MPI_Ireduce_scatter_block(MPI_IN_PLACE, s.recv.data, WORDS / test_size, MPI_INT32_T, MPI_SUM,
                              s.comm, &s.request);
    if (test_rank != LAUNCHER)
        (void)test_all(true);
    MPI_Test(&s.request, &done, MPI_STATUS_IGNORE);
    CHECK(test_all(!done), "the call has ended before its kernel");
    let_launcher_go_on();
    CHECK(MPI_Wait(&s.request, MPI_STATUS_IGNORE) != MPI_SUCCESS, "the call did not fail");
    fail_on_launcher(NULL);
    expect_gpu_waits(before, 1);
    close_sum(&s);
}

/* No kernel is queued, so every rank gets the error at once. */
static void failure_to_launch(void)
{
    static const char *const calls[] = {"cuStreamWaitEvent", "cu*Launch*:1+"};
    for (size_t i = 0; i < COUNT_OF(calls); i++) {
        sum s = open_sum(MEM_DEVICE, STEADY_CALLS);
        MPI_Comm_set_errhandler(s.comm, MPI_ERRORS_RETURN);
        hold_launcher();
        fail_on_launcher(calls[i]);
        start_in_turn(&s, MPI_SUM, true);
        CHECK(MPI_Wait(&s.request, MPI_STATUS_IGNORE) != MPI_SUCCESS, "%s did not fail", calls[i]);
        fail_on_launcher(NULL);
        let_launcher_go_on();
        close_sum(&s);
    }
}

int main(int argc, char **argv)
{
    static const test_case cases[] = {
        {"the-gpu-waits", the_gpu_waits},
        {"the-others-vote-late", the_others_vote_late},
        {"the-others-need-bounce-buffers", the_others_need_bounce_buffers},
        {"the-buffers-are-not-mapped", the_buffers_are_not_mapped},
        {"the-next-call-waits-for-this-one", the_next_call_waits_for_this_one},
        {"the-calls-differ", the_calls_differ},
        {"the-request-is-persistent", the_request_is_persistent},
        {"failure-to-map", failure_to_map},
        {"failure-of-a-second-launch", failure_of_a_second_launch},
        {"failure-to-launch", failure_to_launch},
    };
    return test_main(argc, argv, cases, COUNT_OF(cases), 0);
}
