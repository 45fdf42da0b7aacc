/* Copies that fail, on the stand-in driver. One failure is absorbed; lasting ones become errors. */
#include "p2p_ring.h"

#include "../emu/emu.h"

enum {
    COUNT = 6,
    TAG = 1
};

#define COPY "cuMemcpy*Async"

static void post_pair(test_buffer *in, MPI_Comm comm, MPI_Request *requests)
{
    test_buffer out = outgoing(MEM_HOST, COUNT, 1);
    for (int i = 0; i < 2; i++) {
        in[i] = incoming(i ? MEM_DEVICE : MEM_HOST, COUNT);
        MPI_Irecv(in[i].data, COUNT, MPI_INT, previous_rank(), TAG, comm, &requests[i]);
        MPI_Send(out.data, COUNT, MPI_INT, next_rank(), TAG, comm);
    }
    buffer_free(&out);
}

static void one_failure(void)
{
    static const char *const failures[] = {COPY ":1", COPY ":2"};
    for (int i = 0; i < 2; i++) {
        test_buffer out = outgoing(MEM_DEVICE, COUNT, i), in = incoming(MEM_DEVICE, COUNT);
        emu_fail_set(failures[i]);
        MPI_Sendrecv(out.data, COUNT, MPI_INT, next_rank(), TAG, in.data, COUNT, MPI_INT,
                     previous_rank(), TAG, WORLD, MPI_STATUS_IGNORE);
        emu_fail_set(NULL);
        expect_message(&in, i);
        expect_route(STAGED);
        buffer_free(&out);
        buffer_free(&in);
    }
}

static void failed_sends(void)
{
    MPI_Comm comm = counting_comm();
    test_buffer out = outgoing(MEM_DEVICE, COUNT, 0);
    MPI_Request request;
    emu_fail_set(COPY ":1+");
    expect_class(MPI_Send(out.data, COUNT, MPI_INT, next_rank(), TAG, comm), MPI_ERR_OTHER);
    expect_class(MPI_Isend(out.data, COUNT, MPI_INT, next_rank(), TAG, comm, &request),
                 MPI_ERR_OTHER);
    CHECK(request == MPI_REQUEST_NULL, "a request was made");
    MPI_Send_init(out.data, COUNT, MPI_INT, next_rank(), TAG, comm, &request);
    expect_class(MPI_Start(&request), MPI_ERR_OTHER);
    emu_fail_set(NULL);
    expect_handled(3);
    MPI_Request_free(&request);
    buffer_free(&out);
    MPI_Comm_free(&comm);
}

static void failed_receive(bool free_first)
{
    MPI_Comm comm = counting_comm();
    test_buffer in[2];
    MPI_Request requests[2];
    MPI_Status statuses[2] = {{.MPI_ERROR = -1}, {.MPI_ERROR = -1}};
    post_pair(in, comm, requests);
    if (free_first)
        MPI_Comm_free(&comm);
    emu_fail_set(COPY ":1+");
    expect_class(MPI_Waitall(2, requests, statuses), MPI_ERR_IN_STATUS);
    emu_fail_set(NULL);
    expect_handled(!free_first);
    expect_class(statuses[0].MPI_ERROR, MPI_SUCCESS);
    expect_class(statuses[1].MPI_ERROR, MPI_ERR_OTHER);
    CHECK(requests[1] == MPI_REQUEST_NULL, "the request is left");
    expect_message(&in[0], 1);
    buffer_free(&in[0]);
    buffer_free(&in[1]);
    if (!free_first)
        MPI_Comm_free(&comm);
}

static void failed_in_status(void)
{
    failed_receive(false);
}

static void failed_on_freed_communicator(void)
{
    failed_receive(true);
}

int main(int argc, char **argv)
{
    static const test_case cases[] = {
        {"one-failure", one_failure},
        {"failed-sends", failed_sends},
        {"failed-in-status", failed_in_status},
        {"failed-on-freed-communicator", failed_on_freed_communicator}};
    return test_main(argc, argv, cases, COUNT_OF(cases), 0);
}
