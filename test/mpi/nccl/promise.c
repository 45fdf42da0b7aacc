/* Order and progress under GPMPI_NCCL_NONBLOCKING=1, with one rank on each GPU. */
#include "../harness/harness.h"

enum {
    COUNT = 70000,
    MANY = 40
};

static test_buffer new_input(mem_kind kind, int32_t salt)
{
    test_buffer data = buffer_new(kind, COUNT * sizeof(int), 0);
    buffer_put_ints(&data, salt + test_rank, 1);
    return data;
}

static void start_sum(const test_buffer *data, MPI_Comm comm, MPI_Request *request)
{
    MPI_Iallreduce(MPI_IN_PLACE, data->data, COUNT, MPI_INT, MPI_SUM, comm, request);
}

/* Of the first `ranks` ranks' inputs. It frees the buffer. */
static void expect_sum(test_buffer *data, int32_t salt, int ranks)
{
    buffer_expect_ints(data, salt * ranks + ranks * (ranks - 1) / 2, ranks, "the sum");
    buffer_free(data);
}

/* A communicator's first call waits for all ranks. */
static void first_sum(MPI_Comm comm)
{
    test_buffer data = new_input(MEM_DEVICE, 0);
    MPI_Request request;
    start_sum(&data, comm, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    expect_route(test_many_gpus_route());
    expect_sum(&data, 0, test_size);
}

/* A first scan makes NCCL connect pairs of ranks. Rank 0 waits in that for rank 1, which first
 * needs rank 0's MPI to take a message. */
static void send_during_connection(void)
{
    test_buffer data = new_input(MEM_DEVICE, 3);
    MPI_Request scan, message = MPI_REQUEST_NULL;
    int word = test_rank, ready = 0;
    first_sum(MPI_COMM_WORLD);
    if (test_rank == 0)
        MPI_Irecv(&word, 1, MPI_INT, 1, 0, MPI_COMM_WORLD, &message);
    if (test_rank == 1) {
        MPI_Recv(&ready, 1, MPI_INT, 0, 1, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        MPI_Ssend(&word, 1, MPI_INT, 0, 0, MPI_COMM_WORLD);
    }
    MPI_Iscan(MPI_IN_PLACE, data.data, COUNT, MPI_INT, MPI_SUM, MPI_COMM_WORLD, &scan);
    expect_route(test_many_gpus_route());
    if (test_rank == 0)
        MPI_Send(&ready, 1, MPI_INT, 1, 1, MPI_COMM_WORLD);
    MPI_Wait(&scan, MPI_STATUS_IGNORE);
    MPI_Wait(&message, MPI_STATUS_IGNORE); /* NOLINT(clang-analyzer-optin.mpi.MPI-Checker) */
    CHECK(test_rank != 0 || word == 1, "the message held %d", word);
    expect_sum(&data, 3, test_rank + 1);
}

/* Rank 0 sits in the MPI library until rank 1 has the result of a call of several steps. */
static void progress_while_blocked(void)
{
    test_buffer data = new_input(MEM_DEVICE, 4);
    MPI_Request request;
    int word = 0;
    first_sum(MPI_COMM_WORLD);
    MPI_Iscan(MPI_IN_PLACE, data.data, COUNT, MPI_INT, MPI_SUM, MPI_COMM_WORLD, &request);
    expect_route(test_many_gpus_route());
    if (test_rank == 0)
        MPI_Recv(&word, 1, MPI_INT, 1, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    if (test_rank == 1)
        MPI_Send(&word, 1, MPI_INT, 0, 0, MPI_COMM_WORLD);
    expect_sum(&data, 4, test_rank + 1);
}

/* On two communicators, one freed early, with a blocking call behind and waits in reverse. */
static void many_in_flight(void)
{
    test_buffer data[MANY], last = buffer_new(MEM_DEVICE, COUNT * sizeof(int), 0);
    MPI_Request requests[MANY];
    MPI_Comm other;
    MPI_Comm_dup(MPI_COMM_WORLD, &other);
    for (int i = 0; i < MANY; i++)
        data[i] = new_input(MEM_DEVICE, i);
    for (int i = 0; i < MANY; i++) {
        start_sum(&data[i], i % 2 ? other : MPI_COMM_WORLD, &requests[i]);
        expect_route(test_many_gpus_route());
    }
    MPI_Comm_free(&other);
    test_sum(MPI_COMM_WORLD, NULL, &last, 9);
    expect_route(test_many_gpus_route());
    for (int i = MANY - 1; i >= 0; i--) {
        MPI_Wait(&requests[i], MPI_STATUS_IGNORE);
        expect_sum(&data[i], i, test_size);
    }
    buffer_free(&last);
}

static void host_calls_stay(void)
{
    test_buffer data = new_input(MEM_HOST, 2);
    MPI_Request request;
    first_sum(MPI_COMM_WORLD);
    start_sum(&data, MPI_COMM_WORLD, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    expect_route("host/host-memory");
    expect_sum(&data, 2, test_size);
}

/* A blocking call connects again. */
static void reconnect(test_buffer *data)
{
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_ARE_FATAL);
    test_sum(MPI_COMM_WORLD, NULL, data, 1);
    expect_route(test_many_gpus_route());
    first_sum(MPI_COMM_WORLD);
}

/* One rank's host buffer fails the call everywhere. */
static void break_promise(__typeof__(MPI_Iscan) *start)
{
    test_buffer send = new_input(test_rank == 1 ? MEM_HOST : MEM_DEVICE, 0);
    test_buffer recv = new_input(MEM_DEVICE, 0);
    MPI_Request request;
    int class = MPI_SUCCESS;
    first_sum(MPI_COMM_WORLD);
    /* The failure ends every call that a rank still has open, the one before it too. */
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    start(send.data, recv.data, COUNT, MPI_INT, MPI_SUM, MPI_COMM_WORLD, &request);
    MPI_Error_class(MPI_Wait(&request, MPI_STATUS_IGNORE), &class);
    CHECK(class == (test_rank == 1 ? MPI_ERR_BUFFER : MPI_ERR_OTHER), "the class is %d", class);
    reconnect(&recv);
    buffer_free(&send);
    buffer_free(&recv);
}

static void broken_promise(void)
{
    break_promise(MPI_Iallreduce);
}

/* The other ranks are left waiting for connections that a first scan needs. */
static void broken_while_connecting(void)
{
    break_promise(MPI_Iscan);
}

/* Under GPMPI_TIMEOUT. Rank 1 comes to a first scan only when the others have given it up. */
static void timeout_while_connecting(void)
{
    test_buffer data = new_input(MEM_DEVICE, 5);
    MPI_Request request;
    first_sum(MPI_COMM_WORLD);
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    if (test_rank == 1)
        MPI_Barrier(MPI_COMM_WORLD);
    MPI_Iscan(MPI_IN_PLACE, data.data, COUNT, MPI_INT, MPI_SUM, MPI_COMM_WORLD, &request);
    CHECK(MPI_Wait(&request, MPI_STATUS_IGNORE) != MPI_SUCCESS, "the scan did not fail");
    if (test_rank != 1) { /* rank 1 may find their offers to connect, and launch its kernels */
        MPI_Barrier(MPI_COMM_WORLD);
        buffer_expect_ints(&data, 5 + test_rank, 1, "the buffer of a scan that never connected");
    }
    reconnect(&data);
    buffer_free(&data);
}

int main(int argc, char **argv)
{
    static const test_case cases[] = {{"send-during-connection", send_during_connection},
                                      {"send-during-repeat", send_during_connection},
                                      {"progress-while-blocked", progress_while_blocked},
                                      {"many-in-flight", many_in_flight},
                                      {"host-calls-stay", host_calls_stay},
                                      {"broken-promise", broken_promise},
                                      {"broken-while-connecting", broken_while_connecting},
                                      {"timeout-while-connecting", timeout_while_connecting}};
    return test_main(argc, argv, cases, COUNT_OF(cases), 0);
}
