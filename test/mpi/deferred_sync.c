/* The launcher of a nonblocking collective may vote before it has waited for its default stream.
 * Whichever rank then launches, and whenever, the kernel must see the result of that stream's
 * earlier work, and must not wait for its later work. */
#include "harness/harness.h"

#include <dlfcn.h>
#include <unistd.h>

enum {
    LAUNCHER = 0,
    WORDS = 16 * 1024,
    STEADY_CALLS = 40, /* after these, one late rank does not become the launcher */
    LATE_US = 20000
};
#define KERNEL_NS UINT64_C(60000000)

typedef struct sum {
    MPI_Comm comm;
    MPI_Request request;
    test_buffer send, recv;
} sum;

static long stream_queries(void)
{
    long (*calls)(const char *) = (long (*)(const char *))dlsym(RTLD_DEFAULT, "emu_calls");
    return calls ? calls("cuStreamQuery") + calls("cuEventRecord") : 0;
}

static void start(sum *s)
{
    MPI_Iallreduce(s->send.data, s->recv.data, WORDS, MPI_INT32_T, MPI_SUM, s->comm, &s->request);
    expect_route("direct/shared-gpu");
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
    MPI_Comm_free(&s->comm);
    buffer_free(&s->send);
    buffer_free(&s->recv);
}

/* Returns the queries and events that the launcher's start made. */
static long sum_between_kernels(sum *s, bool launcher_is_last)
{
    if (test_rank == LAUNCHER)
        test_slow_fill(CU_STREAM_LEGACY, s->send.data, WORDS, 100, KERNEL_NS);
    const bool is_late = (test_rank == LAUNCHER) == launcher_is_last;
    if (is_late)
        (void)test_all(true);
    if (is_late && !launcher_is_last)
        usleep(LATE_US);
    const long before = stream_queries();
    start(s);
    const long queries = stream_queries() - before;
    if (test_rank == LAUNCHER)
        hold_stream_until_flag(CU_STREAM_LEGACY, "summed");
    if (!is_late)
        (void)test_all(true);
    MPI_Wait(&s->request, MPI_STATUS_IGNORE);
    if (test_rank == LAUNCHER) {
        raise_flag("summed");
        CU(cuStreamSynchronize(CU_STREAM_LEGACY));
    }
    buffer_expect_ints(&s->recv, 100 + test_size - 1, 0, "the sum");
    return queries;
}

static bool counts_launcher_calls(void)
{
    return test_rank == LAUNCHER && test_on_stand_in();
}

static void the_gpu_waits_if_the_others_have_voted(void)
{
    sum s = open_sum(MEM_DEVICE, STEADY_CALLS);
    const long queries = sum_between_kernels(&s, true);
    CHECK(queries == 0 || !counts_launcher_calls(), "the launcher made %ld queries", queries);
    close_sum(&s);
}

static void run_with_host_wait(mem_kind others, int calls, bool launcher_is_last)
{
    sum s = open_sum(others, calls);
    const long queries = sum_between_kernels(&s, launcher_is_last);
    CHECK(queries > 0 || !counts_launcher_calls(), "the launcher has not asked for its stream");
    test_sum(s.comm, &s.send, &s.recv, 0);
    close_sum(&s);
}

static void the_others_vote_late(void)
{
    run_with_host_wait(MEM_DEVICE, STEADY_CALLS, false);
}

static void a_late_rank_launches_instead(void)
{
    run_with_host_wait(MEM_DEVICE, 3, false);
}

static void the_others_need_bounce_buffers(void)
{
    run_with_host_wait(MEM_POOL, STEADY_CALLS, true);
    run_with_host_wait(MEM_POOL, STEADY_CALLS, false);
}

static void calls_that_differ_fail_on_all_ranks(void)
{
    sum s = open_sum(MEM_DEVICE, STEADY_CALLS);
    MPI_Comm_set_errhandler(s.comm, MPI_ERRORS_RETURN);
    if (test_rank == LAUNCHER)
        (void)test_all(true);
    int code = MPI_Iallreduce(s.send.data, s.recv.data, WORDS, MPI_INT32_T,
                              test_rank == LAUNCHER ? MPI_MAX : MPI_SUM, s.comm, &s.request);
    if (test_rank != LAUNCHER)
        (void)test_all(true);
    if (code == MPI_SUCCESS)
        code = MPI_Wait(&s.request, MPI_STATUS_IGNORE);
    CHECK(test_error_class(code) == MPI_ERR_OP, "the error class is %d", test_error_class(code));
    test_sum(s.comm, &s.send, &s.recv, 0);
    close_sum(&s);
}

/* The ranks vote again, and that vote must follow the launcher's kernel. */
static void the_launcher_cannot_map(void)
{
    void (*fail)(const char *) = (void (*)(const char *))dlsym(RTLD_DEFAULT, "emu_fail_set");
    if (!fail) {
        test_skip("only the stand-in injects failures");
        return;
    }
    sum s = open_sum(MEM_DEVICE, STEADY_CALLS);
    if (test_rank == LAUNCHER)
        test_release_caches();
    fail(test_rank == LAUNCHER ? "cuIpcOpenMemHandle:1+" : NULL);
    (void)sum_between_kernels(&s, true);
    fail(NULL);
    close_sum(&s);
}

int main(int argc, char **argv)
{
    static const test_case cases[] = {
        {"the-gpu-waits-if-the-others-have-voted", the_gpu_waits_if_the_others_have_voted},
        {"the-others-vote-late", the_others_vote_late},
        {"a-late-rank-launches-instead", a_late_rank_launches_instead},
        {"the-others-need-bounce-buffers", the_others_need_bounce_buffers},
        {"calls-that-differ-fail-on-all-ranks", calls_that_differ_fail_on_all_ranks},
        {"the-launcher-cannot-map", the_launcher_cannot_map},
    };
    return test_main(argc, argv, cases, COUNT_OF(cases), 0);
}
