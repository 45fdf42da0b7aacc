/* Loses time in known places, for waits.py. Each place has a size range of its own, and so its own
 * rows in the report. It takes 2 ranks. */
#include <unistd.h>

#include "../mpi/harness/harness.h"

#define DELAY_US 200000
#define WORLD MPI_COMM_WORLD

static test_buffer in, out;

/* Rank 1 comes late, so that rank 0 waits for it. */
static void delay_rank_1(void)
{
    MPI_Barrier(WORLD);
    if (test_rank == 1)
        usleep(DELAY_US);
}

static void complete_by_wait(MPI_Request *request)
{
    MPI_Wait(request, MPI_STATUS_IGNORE);
}

static void complete_by_tests(MPI_Request *request)
{
    for (int done = 0; !done;)
        MPI_Test(request, &done, MPI_STATUS_IGNORE);
}

static void complete_by_waitany(MPI_Request *request)
{
    int index = 0;
    MPI_Waitany(1, request, &index, MPI_STATUS_IGNORE);
}

static void late_message(int bytes, bool persistent, void (*complete)(MPI_Request *))
{
    MPI_Request request = MPI_REQUEST_NULL;
    delay_rank_1();
    if (test_rank == 1) {
        MPI_Send(in.data, bytes, MPI_BYTE, 0, 0, WORLD);
        return;
    }
    (persistent ? MPI_Recv_init : MPI_Irecv)(out.data, bytes, MPI_BYTE, 1, 0, WORLD, &request);
    if (persistent)
        MPI_Start(&request);
    complete(&request);
    if (persistent)
        MPI_Request_free(&request);
}

static void late_sum(const void *send, void *receive, int bytes)
{
    MPI_Request request = MPI_REQUEST_NULL;
    delay_rank_1();
    MPI_Iallreduce(send, receive, bytes / 4, MPI_INT, MPI_SUM, WORLD, &request);
    complete_by_waitany(&request);
}

/* One MPI_Waitall completes two receives, and a host message that the report does not count. */
static void two_late_messages(int first, int second)
{
    MPI_Request requests[3];
    MPI_Status statuses[3];
    char on_host = 0;
    delay_rank_1();
    if (test_rank == 1) {
        MPI_Send(in.data, first, MPI_BYTE, 0, 0, WORLD);
        MPI_Send(in.data, second, MPI_BYTE, 0, 0, WORLD);
        MPI_Send(&on_host, 1, MPI_BYTE, 0, 1, WORLD);
        return;
    }
    MPI_Irecv(out.data, first, MPI_BYTE, 1, 0, WORLD, &requests[0]);
    MPI_Irecv((char *)out.data + first, second, MPI_BYTE, 1, 0, WORLD, &requests[1]);
    MPI_Irecv(&on_host, 1, MPI_BYTE, 1, 1, WORLD, &requests[2]);
    MPI_Waitall(3, requests, statuses);
}

static void late_peer(void)
{
    int on_host[2] = {1, 0};
    test_sum(WORLD, &in, &out, 0);
    late_message(64, false, complete_by_wait);
    late_message(256, false, complete_by_tests);
    late_message(1024, true, complete_by_wait);
    two_late_messages(4096, 16384);
    late_sum(in.data, out.data, 64);
    late_sum(&on_host[0], &on_host[1], 4);
    CHECK(on_host[1] == 2, "the host sum is %d", on_host[1]);
}

static void occupy_default_stream(void)
{
    MPI_Barrier(WORLD);
    test_slow_fill(CU_STREAM_LEGACY, in.data, 1, 0, DELAY_US * UINT64_C(1000));
}

/* The sums before let the launcher settle, after which it would leave the waiting to the GPU. */
static void busy_stream(void)
{
    MPI_Request request = MPI_REQUEST_NULL;
    for (int i = 0; i < 4; i++)
        MPI_Allreduce(in.data, out.data, 1, MPI_INT, MPI_SUM, WORLD);
    occupy_default_stream();
    MPI_Allreduce(in.data, out.data, 1024, MPI_INT, MPI_SUM, WORLD);
    occupy_default_stream();
    if (test_rank == 0)
        MPI_Isend(in.data, 65536, MPI_BYTE, 1, 0, WORLD, &request);
    else
        MPI_Recv(out.data, 65536, MPI_BYTE, 0, 0, WORLD, MPI_STATUS_IGNORE);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
}

/* The window is device memory where `direct` is to serve it. */
static void get_with_request(void)
{
    static char on_host[4096];
    const bool direct = test_backend_is("direct");
    MPI_Request request = MPI_REQUEST_NULL;
    MPI_Win window;
    MPI_Win_create(direct ? in.data : on_host, sizeof on_host, 1, MPI_INFO_NULL, WORLD, &window);
    MPI_Win_lock_all(0, window);
    MPI_Rget(out.data, sizeof on_host, MPI_BYTE, 1 - test_rank, 0, sizeof on_host, MPI_BYTE, window,
             &request);
    complete_by_wait(&request);
    MPI_Win_unlock_all(window);
    MPI_Win_free(&window);
}

int main(int argc, char **argv)
{
    test_start(argc, argv, 0);
    in = buffer_new(MEM_DEVICE, MIB, 0);
    out = buffer_new(MEM_DEVICE, MIB, 0);
    test_run("late-peer", late_peer);
    test_run("busy-stream", busy_stream);
    test_run("get", get_with_request);
    buffer_free(&in);
    buffer_free(&out);
    return test_finish();
}
