/* Under GPMPI_SYNC=per-thread, a call follows its own thread's default stream, and no other
 * thread's. mpi/order and mpi/messages/streams check the rest of that setting. */
#include "guest.h"

#include <pthread.h>

enum {
    HELD_TAG,
    FREE_TAG,
    LATE_SALT = 7
};

static CUcontext context;
static test_buffer held, late;
static MPI_Request held_request;
static pthread_barrier_t barrier;

/* The thread stays until the test is over, since its stream ends with it. */
static void *send_behind_a_held_stream(void *unused)
{
    CU(cuCtxSetCurrent(context));
    hold_stream(CU_STREAM_PER_THREAD);
    CU(cuMemcpyDtoDAsync((uintptr_t)held.data, (uintptr_t)late.data, held.size,
                         CU_STREAM_PER_THREAD));
    held_request = isend_all(&held, next_rank(), HELD_TAG, WORLD);
    pthread_barrier_wait(&barrier);
    pthread_barrier_wait(&barrier);
    return unused;
}

static void threads_are_independent(void)
{
    test_buffer out = new_blank(MEM_DEVICE, LARGE), in = new_blank(MEM_DEVICE, LARGE),
                late_in = new_blank(MEM_DEVICE, LARGE);
    pthread_t thread;
    int done = 0;
    test_release_caches(); /* or the progress thread may be unmapping just as the hold begins */
    held = new_blank(MEM_DEVICE, LARGE);
    late = new_message(MEM_DEVICE, LARGE, LATE_SALT);
    put_message(&out, test_rank);
    CU(cuCtxGetCurrent(&context));
    pthread_barrier_init(&barrier, NULL, 2);
    if (pthread_create(&thread, NULL, send_behind_a_held_stream, NULL) != 0)
        test_abort("cannot start a thread");
    pthread_barrier_wait(&barrier);
    MPI_Request late_request = irecv_all(&late_in, previous_rank(), HELD_TAG, WORLD);
    MPI_Sendrecv(out.data, LARGE, MPI_BYTE, next_rank(), FREE_TAG, in.data, LARGE, MPI_BYTE,
                 previous_rank(), FREE_TAG, WORLD, MPI_STATUS_IGNORE);
    CHECK(route_is(test_route(), "direct"), "the route is %s", test_route());
    progress_for_ms(10);
    MPI_Test(&late_request, &done, MPI_STATUS_IGNORE);
    CHECK(!done, "a message overtook its thread's earlier work");
    meet();
    release_stream();
    MPI_Wait(&late_request, MPI_STATUS_IGNORE);
    MPI_Wait(&held_request, MPI_STATUS_IGNORE);
    pthread_barrier_wait(&barrier);
    pthread_join(thread, NULL);
    pthread_barrier_destroy(&barrier);
    expect_message(&in, previous_rank());
    expect_message(&late_in, LATE_SALT);
    test_buffer *buffers[] = {&out, &in, &late_in, &held, &late};
    for (size_t i = 0; i < COUNT_OF(buffers); i++)
        buffer_free(buffers[i]);
}

/* An event on the stream would become part of the graph, and could never be queried. */
static void own_stream_is_being_captured(void)
{
    CUgraph graph = NULL;
    workload work = workload_new(MEM_DEVICE);
    workload_await_route(&work, "direct/shared-gpu");
    CU(cuStreamBeginCapture(CU_STREAM_PER_THREAD, CU_STREAM_CAPTURE_MODE_GLOBAL));
    workload_call_all(&work);
    if (CHECK(cuStreamEndCapture(CU_STREAM_PER_THREAD, &graph) == CUDA_SUCCESS, "it was broken"))
        CU(cuGraphDestroy(graph));
    workload_expect(&work);
    workload_free(&work);
}

int main(int argc, char **argv)
{
    static const test_case cases[] = {
        {"threads-are-independent", threads_are_independent},
        {"own-stream-is-being-captured", own_stream_is_being_captured}};
    messages_start(argc, argv, TEST_THREADS);
    return messages_run(cases, COUNT_OF(cases));
}
