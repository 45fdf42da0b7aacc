/* The calls on requests, over arrays that mix gpmpi's with the library's. A device MPI_Iallreduce
 * is gpmpi's own request under GPMPI_BACKEND=direct, and a wrapped one under staged. */
#include "p2p_ring.h"

#if defined MPI_ABI_VERSION && !defined MPICH_VERSION /* the standard ABI has other names */
#define MPI_Request_c2f MPI_Request_toint
#define MPI_Request_f2c MPI_Request_fromint
#endif

enum {
    COUNT = 6,
    LARGE = 70001,
    TAG = 3
};

/* The mixed array. The first five are active. */
enum {
    DEVICE_RECV,
    HOST_RECV,
    PERSISTENT_RECV,
    SUM,
    DEVICE_SEND,
    ACTIVE,
    NULL_REQUEST = ACTIVE,
    INACTIVE,
    MIXED
};

typedef struct mixture {
    MPI_Request requests[MIXED];
    test_buffer buffers[MIXED];
    bool seen[MIXED];
    int left;
} mixture;

/* A large call votes. Then the communicator is warm, and later sums have one possible route. */
static void warm(void)
{
    test_buffer buffer = buffer_new(MEM_DEVICE, 256 * KIB, 0);
    test_sum(WORLD, NULL, &buffer, 0);
    buffer_free(&buffer);
}

static void start_sum(test_buffer *buffer, MPI_Request *request)
{
    buffer_put_ints(buffer, test_rank + 1, 0);
    MPI_Iallreduce(MPI_IN_PLACE, buffer->data, COUNT, MPI_INT, MPI_SUM, WORLD, request);
    expect_route(test_one_gpu_route());
}

static void expect_sum(const test_buffer *buffer)
{
    buffer_expect_ints(buffer, test_size * (test_size + 1) / 2, 0, "the sum");
}

static void send_to_next(int tag, int count, MPI_Comm comm)
{
    test_buffer out = outgoing(MEM_HOST, count, tag);
    MPI_Send(out.data, count, MPI_INT, next_rank(), tag, comm);
    buffer_free(&out);
}

static void mix(mixture *mixed)
{
    *mixed = (mixture){.left = ACTIVE};
    MPI_Request *requests = mixed->requests;
    void *data[MIXED];
    for (int i = 0; i < MIXED; i++) {
        mixed->buffers[i] = incoming(i == HOST_RECV ? MEM_HOST : MEM_DEVICE, COUNT);
        data[i] = mixed->buffers[i].data;
    }
    requests[NULL_REQUEST] = MPI_REQUEST_NULL;
    for (int i = DEVICE_RECV; i <= HOST_RECV; i++)
        MPI_Irecv(data[i], COUNT, MPI_INT, previous_rank(), i, WORLD, &requests[i]);
    MPI_Recv_init(data[INACTIVE], COUNT, MPI_INT, previous_rank(), INACTIVE, WORLD,
                  &requests[INACTIVE]);
    MPI_Recv_init(data[PERSISTENT_RECV], COUNT, MPI_INT, previous_rank(), PERSISTENT_RECV, WORLD,
                  &requests[PERSISTENT_RECV]);
    MPI_Start(&requests[PERSISTENT_RECV]);
    start_sum(&mixed->buffers[SUM], &requests[SUM]);
    buffer_put_ints(&mixed->buffers[DEVICE_SEND], first_of(test_rank, HOST_RECV), 1);
    MPI_Issend(data[DEVICE_SEND], COUNT, MPI_INT, next_rank(), HOST_RECV, WORLD,
               &requests[DEVICE_SEND]);
    expect_posted();
    send_to_next(DEVICE_RECV, COUNT, WORLD);
    send_to_next(PERSISTENT_RECV, COUNT, WORLD);
}

static void expect_result(const mixture *mixed, int index, const MPI_Status *status)
{
    if (index <= PERSISTENT_RECV)
        expect_message(&mixed->buffers[index], index);
    if (index <= PERSISTENT_RECV && status)
        expect_status(status, previous_rank(), index, COUNT);
    if (index == SUM)
        expect_sum(&mixed->buffers[SUM]);
    if (index >= ACTIVE && status)
        expect_status(status, MPI_ANY_SOURCE, MPI_ANY_TAG, 0);
}

/* A completion call has named this index. */
static void completed(mixture *mixed, int index, const MPI_Status *status)
{
    if (!CHECK(index >= 0 && index < ACTIVE && !mixed->seen[index], "index %d", index))
        test_abort("the completions cannot be trusted");
    mixed->seen[index] = true;
    mixed->left--;
    expect_result(mixed, index, status);
    CHECK((mixed->requests[index] == MPI_REQUEST_NULL) == (index != PERSISTENT_RECV),
          "the handle at %d", index);
}

static void unmix(mixture *mixed)
{
    CHECK(mixed->left == 0, "%d requests were not completed", mixed->left);
    buffer_expect_ints(&mixed->buffers[INACTIVE], BLANK, 0, "the inactive receive");
    MPI_Request_free(&mixed->requests[PERSISTENT_RECV]);
    MPI_Request_free(&mixed->requests[INACTIVE]);
    for (int i = 0; i < MIXED; i++) {
        CHECK(mixed->requests[i] == MPI_REQUEST_NULL, "the handle at %d is left", i);
        buffer_free(&mixed->buffers[i]);
    }
}

/* GCC takes MPICH's constant for an array that is too small, unless it cannot see the value. */
static MPI_Status *or_ignore(MPI_Status *statuses)
{
    MPI_Status *volatile ignore = MPI_STATUSES_IGNORE;
    return statuses ? statuses : ignore;
}

/* Each of these completes the mixture, by a Test form or a Wait form. `statuses` may be NULL. */
typedef void completer(mixture *mixed, bool test, MPI_Status *statuses);

static void by_one(mixture *mixed, bool test, MPI_Status *statuses)
{
    MPI_Status *status = statuses ? statuses : MPI_STATUS_IGNORE;
    for (int i = 0; i < MIXED; i++) {
        for (int flag = 0; test && !flag;)
            MPI_Test(&mixed->requests[i], &flag, status);
        if (!test)
            MPI_Wait(&mixed->requests[i], status);
        if (i < ACTIVE)
            completed(mixed, i, statuses);
        else
            expect_result(mixed, i, statuses);
    }
}

static void by_all(mixture *mixed, bool test, MPI_Status *statuses)
{
    for (int flag = 0; test && !flag;)
        MPI_Testall(MIXED, mixed->requests, &flag, or_ignore(statuses));
    if (!test)
        MPI_Waitall(MIXED, mixed->requests, or_ignore(statuses));
    for (int i = 0; i < ACTIVE; i++)
        completed(mixed, i, statuses ? &statuses[i] : NULL);
    for (int i = ACTIVE; i < MIXED && statuses; i++)
        expect_result(mixed, i, &statuses[i]);
}

static void by_any(mixture *mixed, bool test, MPI_Status *statuses)
{
    MPI_Status *status = statuses ? statuses : MPI_STATUS_IGNORE;
    for (int index = 0, flag = 1; !flag || index != MPI_UNDEFINED;) {
        if (test)
            MPI_Testany(MIXED, mixed->requests, &index, &flag, status);
        else
            MPI_Waitany(MIXED, mixed->requests, &index, status);
        if (index != MPI_UNDEFINED)
            completed(mixed, index, statuses);
    }
}

static void by_some(mixture *mixed, bool test, MPI_Status *statuses)
{
    for (int done = 0, indices[MIXED]; done != MPI_UNDEFINED;) {
        (test ? MPI_Testsome : MPI_Waitsome)(MIXED, mixed->requests, &done, indices,
                                             or_ignore(statuses));
        CHECK(test || done != 0, "MPI_Waitsome completed nothing");
        for (int i = 0; i < done; i++)
            completed(mixed, indices[i], statuses ? &statuses[i] : NULL);
    }
}

/* The result is there once a status says so, and is not written a second time. */
static void by_status(mixture *mixed, bool test, MPI_Status *statuses)
{
    MPI_Status status;
    for (int i = 0; i < MIXED; i++) {
        for (int flag = 0; !flag;)
            MPI_Request_get_status(mixed->requests[i], &flag, &status);
        expect_result(mixed, i, &status);
    }
    buffer_put_ints(&mixed->buffers[DEVICE_RECV], 5, 0);
    MPI_Wait(&mixed->requests[DEVICE_RECV], &status);
    expect_status(&status, previous_rank(), DEVICE_RECV, COUNT);
    buffer_expect_ints(&mixed->buffers[DEVICE_RECV], 5, 0, "what the program wrote afterwards");
    MPI_Wait(&mixed->requests[PERSISTENT_RECV], &status); /* inactive by now in MPICH 5 */
    mixed->left -= 2;
    by_any(mixed, test, statuses);
}

#if MPI_VERSION > 4 || (MPI_VERSION == 4 && MPI_SUBVERSION >= 1)
static void by_array_status(mixture *mixed, bool test, MPI_Status *statuses)
{
    MPI_Status seen[MIXED];
    int flag = 0, done = 0, indices[MIXED];
    while (!flag)
        MPI_Request_get_status_any(MIXED, mixed->requests, indices, &flag, seen);
    expect_result(mixed, indices[0], seen);
    while (test && done == 0) {
        MPI_Request_get_status_some(MIXED, mixed->requests, &done, indices, seen);
        for (int i = 0; i < done; i++)
            expect_result(mixed, indices[i], &seen[i]);
    }
    for (flag = 0; !flag;)
        MPI_Request_get_status_all(MIXED, mixed->requests, &flag, seen);
    for (int i = 0; i < ACTIVE; i++)
        expect_result(mixed, i, i == PERSISTENT_RECV ? NULL : &seen[i]);
    (void)statuses;
    by_all(mixed, test, NULL);
}
#define BY_ARRAY_STATUS by_array_status
#else
#define BY_ARRAY_STATUS
#endif

static void mixed_arrays(void)
{
    static completer *const completers[] = {by_one,  by_all,    by_any,
                                            by_some, by_status, BY_ARRAY_STATUS};
    for (size_t i = 0; i < COUNT_OF(completers); i++) {
        for (int way = 0; way < 4; way++) {
            test_context("completer %zu, way %d", i, way);
            mixture mixed;
            MPI_Status statuses[MIXED];
            const call_counts before = counts_now();
            mix(&mixed);
            completers[i](&mixed, way % 2, way / 2 ? statuses : NULL);
            unmix(&mixed);
            /* The sum and the send take the job's backend. The two device receives have host peers.
             */
            expect_counted(before, job_stages() ? 0 : 2, job_stages() ? 4 : 2);
        }
    }
}

/* Rank 0's sum cannot end before the others hear from it. */
static void pending_sum(void)
{
    test_buffer buffer = incoming(MEM_DEVICE, COUNT);
    MPI_Request requests[2] = {MPI_REQUEST_NULL};
    if (test_rank > 0)
        test_all(true);
    start_sum(&buffer, &requests[1]);
    requests[0] = MPI_REQUEST_NULL;
    if (test_rank == 0 && test_size > 1) {
        int flags[4], index, done;
        MPI_Status statuses[2];
        MPI_Request handle = requests[1];
        MPI_Test(&requests[1], &flags[0], statuses);
        MPI_Testall(2, requests, &flags[1], statuses);
        MPI_Request_get_status(requests[1], &flags[2], statuses);
        MPI_Testany(2, requests, &index, &flags[3], statuses);
        CHECK(!(flags[0] || flags[1] || flags[2] || flags[3]) && index == MPI_UNDEFINED,
              "it ended");
        MPI_Testsome(2, requests, &done, flags, statuses);
        CHECK(done == 0 && requests[1] == handle, "MPI_Testsome gave %d", done);
        requests[1] = MPI_Request_f2c(MPI_Request_c2f(handle));
        test_all(true);
    }
    MPI_Wait(&requests[1], MPI_STATUS_IGNORE);
    expect_sum(&buffer);
    buffer_free(&buffer);
}

/* Both libraries give such sends one handle. */
static void sends_complete_at_once(void)
{
    enum {
        SENDS = 300
    };
    test_buffer out = outgoing(MEM_DEVICE, SENDS, 1), in = incoming(MEM_DEVICE, SENDS);
    MPI_Request sends[SENDS], receives[SENDS];
    static MPI_Status statuses[SENDS];
    const call_counts before = counts_now();
    for (int i = 0; i < SENDS; i++)
        MPI_Irecv((int *)in.data + i, 1, MPI_INT, previous_rank(), i, WORLD, &receives[i]);
    for (int i = 0; i < SENDS; i++)
        MPI_Isend((int *)out.data + i, 1, MPI_INT, next_rank(), i, WORLD, &sends[i]);
    if (job_stages())
        expect_ring_calls(before, 2 * SENDS, MEM_DEVICE, MEM_DEVICE);
    MPI_Request_free(&sends[7]);
    MPI_Wait(&sends[8], MPI_STATUS_IGNORE);
    MPI_Waitall(SENDS, sends, statuses);
    MPI_Waitall(SENDS, receives, statuses);
    for (int i = 0; i < SENDS; i++)
        expect_status(&statuses[i], previous_rank(), i, 1);
    expect_message(&in, 1);
    MPI_Barrier(WORLD); /* the freed send is over */
    expect_ring_calls(before, 2 * SENDS, MEM_DEVICE, MEM_DEVICE);
    buffer_free(&out);
    buffer_free(&in);
}

/* PETSc's exchange: persistent requests, on host and device, started together over and over. */
static void persistent_exchange(void)
{
    enum {
        LINKS = 3
    };
    test_buffer out[LINKS], in[LINKS];
    MPI_Request requests[2 * LINKS];
    MPI_Status statuses[2 * LINKS];
    for (int i = 0; i < LINKS; i++) {
        const int count = i == 0 ? LARGE : COUNT;
        out[i] = incoming(i == 1 ? MEM_HOST : MEM_DEVICE, count);
        in[i] = incoming(i == 2 ? MEM_HOST : MEM_DEVICE, count);
        MPI_Recv_init(in[i].data, count, MPI_INT, previous_rank(), TAG, WORLD, &requests[i]);
        MPI_Send_init(out[i].data, count, MPI_INT, next_rank(), TAG, WORLD, &requests[LINKS + i]);
    }
    for (int step = 0; step < 10; step++) {
        const call_counts before = counts_now();
        for (int i = 0; i < LINKS; i++)
            buffer_put_ints(&out[i], first_of(test_rank, step * LINKS + i), 1);
        MPI_Startall(LINKS, requests);
        MPI_Startall(LINKS, requests + LINKS);
        MPI_Waitall(2 * LINKS, requests, statuses);
        /* Of the four requests on device memory, one receives from a host buffer. */
        expect_counted(before, job_stages() ? 0 : 3, job_stages() ? 4 : 1);
        expect_posted();
        for (int i = 0; i < LINKS; i++)
            expect_message(&in[i], step * LINKS + i);
    }
    for (int i = 0; i < LINKS; i++) {
        MPI_Request_free(&requests[i]);
        MPI_Request_free(&requests[LINKS + i]);
        buffer_free(&out[i]);
        buffer_free(&in[i]);
    }
}

static void cancel(void)
{
    test_buffer in = incoming(MEM_DEVICE, COUNT);
    MPI_Request requests[2];
    MPI_Status statuses[2];
    MPI_Irecv(in.data, COUNT, MPI_INT, previous_rank(), TAG, WORLD, &requests[0]);
    MPI_Cancel(&requests[0]);
    MPI_Wait(&requests[0], &statuses[0]);
    MPI_Recv_init(in.data, COUNT, MPI_INT, previous_rank(), TAG, WORLD, &requests[1]);
    MPI_Start(&requests[1]);
    MPI_Cancel(&requests[1]);
    MPI_Wait(&requests[1], &statuses[1]);
    for (int i = 0, cancelled; i < 2; i++) {
        MPI_Test_cancelled(&statuses[i], &cancelled);
        CHECK(cancelled, "receive %d was not cancelled", i);
    }
    buffer_expect_ints(&in, BLANK, 0, "the cancelled receives");
    test_all(true);
    MPI_Start(&requests[1]);
    send_to_next(TAG, COUNT, WORLD);
    MPI_Wait(&requests[1], MPI_STATUS_IGNORE);
    expect_message(&in, TAG);
    expect_ring_route(MEM_HOST, MEM_DEVICE);
    MPI_Request_free(&requests[1]);
    buffer_free(&in);
}

/* The sender knows that a small synchronous send has arrived, and says so in one of three ways. */
static void freed_receives(void)
{
    for (int way = 0; way < 6; way++) {
        test_context("way %d", way);
        test_buffer out = outgoing(MEM_DEVICE, COUNT, way), in = incoming(MEM_DEVICE, COUNT);
        MPI_Request request;
        (way % 2 ? MPI_Recv_init : MPI_Irecv)(in.data, COUNT, MPI_INT, previous_rank(), TAG, WORLD,
                                              &request);
        if (way % 2)
            MPI_Start(&request);
        MPI_Request_free(&request);
        CHECK(request == MPI_REQUEST_NULL, "the handle is left");
        MPI_Ssend(out.data, COUNT, MPI_INT, next_rank(), TAG, WORLD);
        expect_ring_route(MEM_DEVICE, MEM_DEVICE);
        int word = 0;
        if (way / 2 == 0)
            MPI_Barrier(WORLD);
        else if (way / 2 == 1)
            MPI_Allreduce(MPI_IN_PLACE, &word, 1, MPI_INT, MPI_SUM, WORLD);
        else
            MPI_Sendrecv_replace(&word, 1, MPI_INT, next_rank(), 0, previous_rank(), 0, WORLD,
                                 MPI_STATUS_IGNORE);
        expect_message(&in, way);
        buffer_free(&out);
        buffer_free(&in);
    }
}

/* Its copy must outlive the handle, while other messages want the pool. */
static void freed_send(void)
{
    test_buffer first = outgoing(MEM_DEVICE, LARGE, 1), second = outgoing(MEM_DEVICE, LARGE, 2);
    test_buffer in = incoming(MEM_DEVICE, LARGE);
    MPI_Request request;
    MPI_Isend(first.data, LARGE, MPI_INT, next_rank(), 1, WORLD, &request);
    MPI_Request_free(&request);
    MPI_Sendrecv(second.data, LARGE, MPI_INT, next_rank(), 2, in.data, LARGE, MPI_INT,
                 previous_rank(), 2, WORLD, MPI_STATUS_IGNORE);
    MPI_Recv(in.data, LARGE, MPI_INT, previous_rank(), 1, WORLD, MPI_STATUS_IGNORE);
    expect_message(&in, 1);
    expect_ring_route(MEM_DEVICE, MEM_DEVICE);
    test_all(true);
    buffer_free(&first);
    buffer_free(&second);
    buffer_free(&in);
}

/* One receive of three is truncated. The others are complete, or pending and then completed. */
static void error_in_status(void)
{
    if (test_size == 1) {
        test_skip("Open MPI 4.1 does not notice truncation of a rank's message to itself");
        return;
    }
    MPI_Comm comm = counting_comm();
    MPI_Errhandler handler;
    MPI_Comm_get_errhandler(comm, &handler);
    MPI_Comm_set_errhandler(WORLD, handler); /* MPICH 4.0 raises it there */
    test_buffer in[4];
    MPI_Request requests[4];
    MPI_Status statuses[4];
    for (int i = 0; i < 4; i++)
        in[i] = incoming(MEM_DEVICE, COUNT);
    for (int i = 0; i < 3; i++)
        MPI_Irecv(in[i].data, i == 1 ? 2 : COUNT, MPI_INT, previous_rank(), i, comm, &requests[i]);
    start_sum(&in[3], &requests[3]);
    for (int i = 0; i < 3; i++)
        send_to_next(i, COUNT, comm);
    const int returned = MPI_Waitall(4, requests, statuses);
    if (returned != MPI_SUCCESS || handled == 0)
        expect_class(returned, MPI_ERR_IN_STATUS);
    expect_class(statuses[1].MPI_ERROR, MPI_ERR_TRUNCATE);
    expect_handled(1);
    for (int i = 0; i < 4; i++) {
        const int code = statuses[i].MPI_ERROR;
        CHECK(i == 1 || code == (requests[i] == MPI_REQUEST_NULL ? MPI_SUCCESS : MPI_ERR_PENDING),
              "error %d at %d", code, i);
        MPI_Wait(&requests[i], MPI_STATUS_IGNORE);
    }
    expect_message(&in[0], 0);
    expect_message(&in[2], 2);
    expect_sum(&in[3]);
    for (int i = 0; i < 4; i++)
        buffer_free(&in[i]);
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_ARE_FATAL);
    MPI_Errhandler_free(&handler);
    MPI_Comm_free(&comm);
}

static void communicator_freed_first(void)
{
    MPI_Comm comm;
    MPI_Comm_dup(WORLD, &comm);
    test_buffer in = incoming(MEM_DEVICE, COUNT);
    MPI_Request request;
    MPI_Irecv(in.data, COUNT, MPI_INT, previous_rank(), TAG, comm, &request);
    send_to_next(TAG, COUNT, comm);
    MPI_Comm_free(&comm);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    expect_message(&in, TAG);
    expect_ring_route(MEM_HOST, MEM_DEVICE);
    buffer_free(&in);
}

static void started_twice(void)
{
    if (test_plain) {
        test_skip("not every library checks");
        return;
    }
    MPI_Comm comm = counting_comm();
    test_buffer in = incoming(MEM_DEVICE, COUNT);
    MPI_Request request;
    MPI_Recv_init(in.data, COUNT, MPI_INT, previous_rank(), TAG, comm, &request);
    MPI_Start(&request);
    expect_class(MPI_Start(&request), MPI_ERR_REQUEST);
    expect_handled(1);
    send_to_next(TAG, COUNT, comm);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    expect_message(&in, TAG);
    MPI_Request_free(&request);
    buffer_free(&in);
    MPI_Comm_free(&comm);
}

int main(int argc, char **argv)
{
    static const test_case cases[] = {
        {"mixed-arrays", mixed_arrays},
        {"pending-sum", pending_sum},
        {"sends-complete-at-once", sends_complete_at_once},
        {"persistent-exchange", persistent_exchange},
        {"cancel", cancel},
        {"freed-receives", freed_receives},
        {"freed-send", freed_send},
        {"error-in-status", error_in_status},
        {"communicator-freed-first", communicator_freed_first},
        {"started-twice", started_twice},
    };
    test_start(argc, argv, 0);
    warm();
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        test_run(cases[i].name, cases[i].run);
    return test_finish();
}
