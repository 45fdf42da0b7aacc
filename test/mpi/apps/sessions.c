/* A program that uses an MPI session. Its argument is the order of its steps: S starts a session
 * and s ends it, W is MPI_Init and w MPI_Finalize. After each, it uses whatever is open. */
#include "support.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#if HAVE_MPI4_CALLS
static MPI_Session session = MPI_SESSION_NULL;
static MPI_Comm session_comm = MPI_COMM_NULL;

static void start_session(void)
{
    MPI_Group group;
    MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &session);
    MPI_Group_from_session_pset(session, "mpi://WORLD", &group);
    MPI_Comm_create_from_group(group, "sessions", MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL,
                               &session_comm);
    MPI_Group_free(&group);
}

/* Rank 1's default stream is blocked until rank 0's synchronous send has completed. So rank 1 must
 * keep MPI progressing while it waits for that stream. */
static void progress_behind_a_stream(MPI_Comm comm, const test_buffer *buffer)
{
    MPI_Request request;
    int index;
    if (test_rank == 0) {
        MPI_Recv(NULL, 0, MPI_BYTE, 1, 1, comm, MPI_STATUS_IGNORE);
        usleep(20000); /* until rank 1 has left the library's send */
        MPI_Ssend(&test_size, 1, MPI_INT, 1, 1, comm);
        raise_flag("sent");
    } else if (test_rank == 1) {
        hold_stream_until_flag(NULL, "sent");
        MPI_Irecv(buffer->data, 1, MPI_INT, 0, 1, comm, &request);
        MPI_Send(NULL, 0, MPI_BYTE, 0, 1, comm);
        MPI_Waitany(1, &request, &index, MPI_STATUS_IGNORE);
        buffer_read(buffer, 0, &index, sizeof index);
        CHECK(index == test_size, "the message is %d", index);
    }
}

static void use(MPI_Comm parent, const char *route, const char *message_route)
{
    MPI_Comm comm;
    MPI_Comm_dup(parent, &comm);
    MPI_Comm_rank(comm, &test_rank);
    MPI_Comm_size(comm, &test_size);
    pending_sum sum = sum_new(MEM_DEVICE, 4 * MIB);
    test_sum(parent, &sum.send, &sum.recv, 1);
    expect_route(route);
    test_sum(comm, &sum.send, &sum.recv, 2);
    expect_route(route);
    sum_start(&sum, comm, 3);
    expect_route(route);
    sum_finish(&sum);

    const int left = (test_rank + test_size - 1) % test_size, right = (test_rank + 1) % test_size;
    MPI_Sendrecv_replace(sum.send.data, sum.count, MPI_INT32_T, right, 0, left, 0, comm,
                         MPI_STATUS_IGNORE);
    expect_route(message_route);
    buffer_expect_ints(&sum.send, left + sum.salt, 1, "the message");
    if (!test_plain)
        progress_behind_a_stream(comm, &sum.recv);
    sum_free(&sum);
    MPI_Comm_free(&comm);
}

int main(int argc, char **argv)
{
    bool world = false;
    if (argc < 2)
        test_abort("usage: sessions STEPS [--plain]");
    test_plain = argc > 2;
    test_start_gpu();
    for (const char *step = argv[1]; *step; step++) {
        test_context("step %c of %s", *step, argv[1]);
        if (*step == 'S') {
            start_session();
        } else if (*step == 's') {
            MPI_Comm_free(&session_comm);
            MPI_Session_finalize(&session);
        } else if ((world = *step == 'W')) {
            MPI_Init(NULL, NULL);
        } else {
            MPI_Finalize();
        }
        if (session_comm != MPI_COMM_NULL)
            use(session_comm, "staged/outside-world", "staged/outside-world");
        if (world)
            use(MPI_COMM_WORLD, test_one_gpu_route(), "direct/buffered");
    }
    return test_failed() ? EXIT_FAILURE : EXIT_SUCCESS;
}
#else
int main(void)
{
    puts("SKIP needs MPI 4");
    return 77;
}
#endif
