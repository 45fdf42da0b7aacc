/* Messages in a process that uses threads, contexts, fork and resets as it likes. */
#include "messages.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    TAG = 5,
    MPS_ENABLED = 133 /* unnamed before CUDA 12.3 */
};

/* One message is copied in place, one through bounce buffers, and one to the host. */
static const mem_kind sources[] = {MEM_DEVICE, MEM_POOL, MEM_DEVICE},
                      targets[] = {MEM_DEVICE, MEM_POOL, MEM_HOST};

enum {
    WAYS = COUNT_OF(sources)
};

typedef struct batch {
    test_buffer out[WAYS], in[WAYS];
    int salt;
    bool any_direct_route;
} batch;

static CUcontext current_context(void)
{
    CUcontext context;
    CU(cuCtxGetCurrent(&context));
    return context;
}

static batch batch_new(void)
{
    static int salt;
    batch work = {.salt = salt += MAX_RANKS};
    for (int way = 0; way < WAYS; way++) {
        work.out[way] = new_message(sources[way], LARGE, salt + test_rank);
        work.in[way] = new_blank(targets[way], LARGE);
    }
    return work;
}

/* It makes no CUDA call but to ask for the current context. The second round maps the memory. */
static void *batch_run(void *argument)
{
    const batch *work = argument;
    CUcontext before = current_context();
    const call_counts counts = counts_now();
    for (int turn = 0; turn < 2 * WAYS; turn++) {
        const test_buffer *out = &work->out[turn % WAYS], *in = &work->in[turn % WAYS];
        MPI_Request request = irecv_all(in, previous_rank(), TAG, WORLD);
        ssend_all(out, next_rank(), TAG, WORLD);
        message_facts facts = facts_of(test_rank, next_rank(), out);
        facts.target = in->kind;
        if (!work->any_direct_route)
            expect_sent(facts);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        CHECK(current_context() == before, "the current context changed");
    }
    expect_counted(counts, 2 * (2 * WAYS - 1), 0); /* all but the receives into host memory */
    return NULL;
}

static void batch_check(batch *work)
{
    for (int way = 0; way < WAYS; way++) {
        expect_message(&work->in[way], work->salt + previous_rank());
        buffer_free(&work->out[way]);
        buffer_free(&work->in[way]);
    }
}

static void every_way(void)
{
    batch work = batch_new();
    batch_run(&work);
    batch_check(&work);
}

static void thread_without_context(void)
{
    pthread_t thread;
    batch work = batch_new();
    test_release_caches();
    if (pthread_create(&thread, NULL, batch_run, &work) != 0)
        test_abort("cannot start a thread");
    pthread_join(thread, NULL);
    batch_check(&work);
}

static CUcontext push_new_context(void)
{
    CUcontext context;
    CUdevice device;
    CU(cuCtxGetDevice(&device));
#if CUDA_VERSION >= 13000
    CU(cuCtxCreate(&context, NULL, 0, device));
#else
    CU(cuCtxCreate(&context, 0, device));
#endif
    return context;
}

static void another_context_is_current(void)
{
    CUcontext own = current_context();
    CUdevice device;
    batch work = batch_new();
    int mps = 0;
    CU(cuCtxGetDevice(&device));
    /* Under MPS, driver 580 refuses IPC handles between processes that have a second context. */
    work.any_direct_route =
        cuDeviceGetAttribute(&mps, (CUdevice_attribute)MPS_ENABLED, device) == CUDA_SUCCESS && mps;
    CUcontext other = push_new_context();
    batch_run(&work);
    meet();
    CU(cuCtxDestroy(other));
    CHECK(current_context() == own, "the stack of contexts changed");
    batch_check(&work);
    every_way();
}

/* A process cannot map its own memory into another of its contexts. */
static void send_to_self_between_contexts(void)
{
    CUcontext other = push_new_context();
    test_buffer in = new_blank(MEM_DEVICE, LARGE);
    CU(cuCtxPopCurrent(&other));
    test_buffer out = buffer_new(MEM_DEVICE, LARGE, 0);
    for (int salt = 0; salt < 3; salt++) {
        put_message(&out, salt);
        MPI_Request request = irecv_all(&in, test_rank, TAG, WORLD);
        ssend_all(&out, test_rank, TAG, WORLD);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        expect_route_among(test_route(), "direct/map-failed|direct/buffered");
        CU(cuCtxPushCurrent(other));
        expect_message(&in, salt);
        CU(cuCtxPopCurrent(&other));
    }
    buffer_free(&out);
    CU(cuCtxPushCurrent(other));
    buffer_free(&in);
    CU(cuCtxDestroy(other));
    meet();
    every_way();
}

static void capture_on(unsigned stream_flags)
{
    CUstream stream;
    CUgraph graph = NULL;
    batch work = batch_new();
    test_release_caches();
    CU(cuStreamCreate(&stream, stream_flags));
    CU(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    CU(cuMemsetD8Async((uintptr_t)work.out[0].data, 0, SMALL, stream));
    batch_run(&work);
    const CUresult result = cuStreamEndCapture(stream, &graph);
    if (CHECK(result == CUDA_SUCCESS, "the capture ended with error %d", (int)result))
        CU(cuGraphDestroy(graph));
    CU(cuStreamDestroy(stream));
    batch_check(&work);
}

static void capture_on_nonblocking_stream(void)
{
    capture_on(CU_STREAM_NON_BLOCKING);
}

static void capture_on_blocking_stream(void)
{
    capture_on(CU_STREAM_DEFAULT);
}

/* ---- Events that happen while messages are pending ---- */

static void with_messages_pending(void (*event)(void))
{
    batch work = batch_new();
    MPI_Request requests[2 * WAYS];
    const call_counts before = counts_now();
    for (int way = 0; way < WAYS; way++)
        requests[way] = isend_all(&work.out[way], next_rank(), TAG, WORLD);
    meet();
    event();
    meet();
    for (int way = 0; way < WAYS; way++)
        requests[WAYS + way] = irecv_all(&work.in[way], previous_rank(), TAG, WORLD);
    event();
    wait_for_all(2 * WAYS, requests);
    expect_counted(before, 2 * WAYS - 1, 0);
    batch_check(&work);
    every_way();
}

static void fork_a_child(void)
{
    int status = -1;
    fflush(NULL);
    const pid_t child = fork();
    if (child == 0)
        exit(EXIT_SUCCESS); /* with every exit handler */
    CHECK(child > 0 && waitpid(child, &status, 0) == child && status == 0,
          "the child ended with status %d", status);
}

static void forked_child_exits(void)
{
    with_messages_pending(fork_a_child);
    /* A rank that seemed dead after its child's exit would be given up on here. */
    batch work = batch_new();
    sleep_ms(test_rank == 0 ? 600 : 0);
    batch_run(&work);
    batch_check(&work);
}

static void caches_are_released(void)
{
    with_messages_pending(test_release_caches);
}

/* ---- cudaDeviceReset ---- */

static void reset_ranks(bool mine)
{
    for (int round = 0; round < 2; round++) {
        pass_new_around(WORLD, MEM_DEVICE, MEM_DEVICE, LARGE);
        every_way();
        meet();
        if (mine && round == 0)
            reset_gpu();
    }
}

static void reset_everywhere(void)
{
    reset_ranks(true);
}

static void reset_on_one_rank(void)
{
    reset_ranks(test_rank == 1);
}

/* A send that has completed needs nothing more from the sender's context. */
static void reset_after_a_small_send(void)
{
    test_buffer buffer = new_message(MEM_DEVICE, SMALL, test_rank);
    if (test_rank == 0) {
        MPI_Send(buffer.data, SMALL, MPI_BYTE, 1, TAG, WORLD);
        expect_sent(facts_of(0, 1, &buffer));
        buffer_free(&buffer);
        reset_gpu();
    }
    meet();
    if (test_rank == 1) {
        recv_all(&buffer, 0, TAG, WORLD, MPI_STATUS_IGNORE);
        expect_received(facts_of(0, 1, &buffer));
        expect_message(&buffer, 0);
    }
    buffer_free(&buffer);
    every_way();
}

/* ---- A host function, where CUDA may not be called ---- */

static void CUDA_CB receive_in_host_function(void *buffer)
{
    MPI_Status status;
    recv_all(buffer, 0, TAG, WORLD, &status);
    expect_status(&status, 0, TAG, SMALL);
}

/* Rank 1 uses host memory there, which is legal. It cannot know that rank 0 sends from the GPU. */
static void receive_inside_a_host_function(void)
{
    test_buffer buffer = new_message(test_rank == 0 ? MEM_DEVICE : MEM_PINNED, SMALL, test_rank);
    CUstream stream;
    CU(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
    for (int salt = 0; salt < 2 * MAX_RANKS; salt += MAX_RANKS) {
        put_message(&buffer, salt + test_rank);
        if (test_rank == 0)
            ssend_all(&buffer, 1, TAG, WORLD);
        if (test_rank == 1) {
            CU(cuLaunchHostFunc(stream, receive_in_host_function, &buffer));
            CU(cuStreamSynchronize(stream));
            expect_message(&buffer, salt);
        }
    }
    CU(cuStreamDestroy(stream));
    buffer_free(&buffer);
}

int main(int argc, char **argv)
{
    static const test_case cases[] = {
        {"guest/thread-without-context", thread_without_context},
        {"guest/another-context", another_context_is_current},
        {"guest/self-between-contexts", send_to_self_between_contexts},
        {"guest/fork", forked_child_exits},
        {"guest/caches-are-released", caches_are_released},
        {"guest/reset-everywhere", reset_everywhere},
        {"guest/reset-on-one-rank", reset_on_one_rank},
        {"guest/reset-after-a-small-send", reset_after_a_small_send},
        {"guest/capture-nonblocking", capture_on_nonblocking_stream},
        {"guest/capture-blocking", capture_on_blocking_stream},
        {"host-function", receive_inside_a_host_function}};
    messages_start(argc, argv, TEST_THREADS);
    return messages_run(cases, COUNT_OF(cases));
}
