/* What a program may do while nonblocking and persistent collectives are pending. */
#include "support.h"

#include <stdlib.h>

enum {
    BYTES = 48 * 1024
};

/* The last rank starts only after the others have called let_last_rank_start, so what they do in
 * between happens while their calls are pending. */
static beacon hold_last_rank(void)
{
    beacon ready = beacon_new();
    if (test_rank == test_size - 1)
        beacon_await(&ready, test_size - 1, "the other ranks to start");
    return ready;
}

static void let_last_rank_start(const beacon *ready)
{
    beacon_raise(ready);
}

static MPI_Datatype every_nth(int count, int stride)
{
    MPI_Datatype type;
    MPI_Type_vector(count, 1, stride, MPI_INT32_T, &type);
    MPI_Type_commit(&type);
    return type;
}

static void type_freed(void)
{
    MPI_Comm comm = warm_comm();
    test_buffer buffer = buffer_new(MEM_DEVICE, BYTES, 0);
    const int root = test_size - 1, count = BYTES / sizeof(int32_t);
    int32_t *expected = test_alloc(BYTES);
    for (int stride = 2; stride <= 4; stride++) {
        MPI_Request request;
        MPI_Datatype type = every_nth(count / stride, stride);
        buffer_put_ints(&buffer, test_rank == root ? 0 : -1, test_rank == root);
        beacon ready = hold_last_rank();
        MPI_Ibcast(buffer.data, 1, type, root, comm, &request);
        expect_route(test_one_gpu_route());
        MPI_Type_free(&type);
        type = every_nth(5, 7); /* likely to get the same handle */
        let_last_rank_start(&ready);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        for (int i = 0; i < count; i++)
            expected[i] = test_rank == root || i % stride == 0 ? i : -1;
        buffer_expect(&buffer, expected, "the broadcast");
        MPI_Type_free(&type);
        beacon_free(&ready);
    }
    free(expected);
    buffer_free(&buffer);
    MPI_Comm_free(&comm);
}

static void op_freed(void)
{
    MPI_Comm comm = warm_comm();
    pending_sum sum = sum_new(MEM_DEVICE, BYTES);
    MPI_Op op = new_user_sum();
    sum_fill(&sum, 3);
    beacon ready = hold_last_rank();
    MPI_Iallreduce(sum.send.data, sum.recv.data, sum.count, MPI_INT32_T, op, comm, &sum.request);
    expect_route(test_host_op_route());
    MPI_Op_free(&op);
    let_last_rank_start(&ready);
    sum_finish(&sum);
    beacon_free(&ready);
    sum_free(&sum);
    MPI_Comm_free(&comm);
}

static bool skip_freed_comm(void)
{
#ifdef OPEN_MPI
    if (test_backend_is("staged") || test_plain) {
        test_skip("Open MPI itself crashes in a collective whose communicator has been freed");
        return true;
    }
#endif
    return false;
}

/* A new communicator then takes over the handle, if the MPI library has let go of it. */
static void comm_freed(void)
{
    if (skip_freed_comm())
        return;
    pending_sum sum = sum_new(MEM_DEVICE, BYTES), next = sum_new(MEM_DEVICE, BYTES);
    for (int32_t round = 0; round < 3; round++) {
        MPI_Comm comm = warm_comm();
        beacon ready = hold_last_rank();
        sum_start(&sum, comm, round);
        expect_route(test_one_gpu_route());
        MPI_Comm_free(&comm);
        let_last_rank_start(&ready);
        comm = warm_comm();
        sum_start(&next, comm, 10 + round);
        expect_route(test_one_gpu_route());
        sum_finish(&next);
        sum_finish(&sum);
        MPI_Comm_free(&comm);
        beacon_free(&ready);
    }
    sum_free(&sum);
    sum_free(&next);
}

/* MPI_Comm_idup may not wait, but the copy has its shared memory from the start. */
static void comm_idup(void)
{
    MPI_Comm parent = warm_comm(), copy;
    MPI_Request request;
    pending_sum sum = sum_new(MEM_DEVICE, BYTES);
    sum_start(&sum, parent, 1);
    MPI_Comm_idup(parent, &copy, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    sum_finish(&sum);

    sum_start(&sum, copy, 2); /* the ranks learn each other's GPUs */
    sum_finish(&sum);
    sum_start(&sum, copy, 3);
    expect_route(test_one_gpu_route());
    sum_finish(&sum);
    test_sum(copy, &sum.send, &sum.recv, 3);
    sum_start(&sum, copy, 4);
    expect_route(test_one_gpu_route());
    sum_finish(&sum);
    sum_free(&sum);
    MPI_Comm_free(&copy);
    MPI_Comm_free(&parent);
}

enum {
    DEVICE_SUM,
    NOTHING,
    HOST_RECEIVE,
    HOST_SUM,
    DEVICE_RECEIVE,
    BARRIER,
    HOST_SEND,
    DEVICE_SEND,
    MIXED
};

/* Each completes some of the requests, and gives how many. */
static int by_waitall(MPI_Request *requests)
{
    MPI_Status statuses[MIXED];
    MPI_Waitall(MIXED, requests, statuses);
    CHECK(statuses[DEVICE_RECEIVE].MPI_TAG == DEVICE_SEND &&
              statuses[HOST_RECEIVE].MPI_TAG == HOST_SEND,
          "a receive has the wrong status");
    return MIXED - 1;
}

static int by_testall(MPI_Request *requests)
{
    MPI_Status statuses[MIXED];
    int done = 0;
    MPI_Testall(MIXED, requests, &done, statuses);
    return done ? MIXED - 1 : 0;
}

static int by_waitany(MPI_Request *requests)
{
    int index = MPI_UNDEFINED;
    MPI_Waitany(MIXED, requests, &index, MPI_STATUS_IGNORE);
    CHECK(index != MPI_UNDEFINED && requests[index] == MPI_REQUEST_NULL, "index %d", index);
    return 1;
}

static int by_testsome(MPI_Request *requests)
{
    MPI_Status statuses[MIXED];
    int count = 0, indices[MIXED];
    MPI_Testsome(MIXED, requests, &count, indices, statuses);
    return CHECK(count != MPI_UNDEFINED, "the requests ran out") ? count : MIXED;
}

static void complete_mixture(MPI_Comm comm, MPI_Comm cold, int (*complete)(MPI_Request *))
{
    const int left = (test_rank + test_size - 1) % test_size, right = (test_rank + 1) % test_size;
    pending_sum device = sum_new(MEM_DEVICE, BYTES), host = sum_new(MEM_HOST, 64);
    test_buffer arrived = buffer_new(MEM_DEVICE, BYTES, 0);
    MPI_Request requests[MIXED] = {[NOTHING] = MPI_REQUEST_NULL};
    int sender = -1;
    sum_start(&device, comm, 5);
    expect_route(test_one_gpu_route());
    sum_start(&host, cold, 6);
    requests[DEVICE_SUM] = device.request;
    requests[HOST_SUM] = host.request;
    MPI_Irecv(&sender, 1, MPI_INT, left, HOST_SEND, comm, &requests[HOST_RECEIVE]);
    MPI_Irecv(arrived.data, BYTES, MPI_BYTE, left, DEVICE_SEND, comm, &requests[DEVICE_RECEIVE]);
    MPI_Ibarrier(comm, &requests[BARRIER]);
    MPI_Isend(&test_rank, 1, MPI_INT, right, HOST_SEND, comm, &requests[HOST_SEND]);
    MPI_Isend(device.send.data, BYTES, MPI_BYTE, right, DEVICE_SEND, comm, &requests[DEVICE_SEND]);
    for (int open = MIXED - 1; open > 0;)
        open -= complete(requests);
    for (int i = 0; i < MIXED; i++)
        CHECK(requests[i] == MPI_REQUEST_NULL, "request %d is left", i);
    CHECK(sender == left, "received %d from rank %d", sender, left);
    buffer_expect_ints(&arrived, left + device.salt, 1, "the message");
    sum_expect(&device);
    sum_expect(&host);
    buffer_free(&arrived);
    sum_free(&device);
    sum_free(&host);
}

static void mixed_requests(void)
{
    int (*const ways[])(MPI_Request *) = {by_waitall, by_testall, by_waitany, by_testsome};
    MPI_Comm comm = warm_comm(), cold;
    MPI_Comm_dup(MPI_COMM_WORLD, &cold);
    for (size_t i = 0; i < COUNT_OF(ways); i++) {
        test_context("way %zu", i);
        complete_mixture(comm, cold, ways[i]);
    }
    MPI_Comm_free(&cold);
    MPI_Comm_free(&comm);
}

/* Told to use `direct`, a rank cannot know that no other has device memory. */
static void host_calls_stay_host(void)
{
    MPI_Comm comm = warm_comm();
    pending_sum host = sum_new(MEM_HOST, BYTES), device = sum_new(MEM_DEVICE, BYTES);
    for (int32_t round = 0; round < 4; round++) {
        sum_start(&device, comm, round);
        expect_route(test_one_gpu_route());
        sum_start(&host, comm, 10 + round);
        expect_route(test_backend_is("direct") ? "direct/setting" : "host/host-memory");
        sum_finish(&host);
        sum_finish(&device);
    }
    sum_free(&host);
    sum_free(&device);
    MPI_Comm_free(&comm);
}

/* The message is too large to leave at once, so a staged one waits in the attached buffer. */
static void device_send_buffer(void)
{
    const int left = (test_rank + test_size - 1) % test_size, right = (test_rank + 1) % test_size;
    pending_sum pair = sum_new(MEM_DEVICE, MIB);
    test_buffer space = buffer_new(MEM_DEVICE, MIB + MPI_BSEND_OVERHEAD + 64, 0);
    for (int32_t round = 0; round < 2; round++) {
        const message_facts facts =
            facts_to_next(MEM_DEVICE, MEM_DEVICE, MIB, round == 0 ? SURELY : NEVER);
        void *detached = NULL;
        int size = 0;
        sum_fill(&pair, round);
        MPI_Buffer_attach(space.data, (int)space.size);
        MPI_Bsend(pair.send.data, pair.count, MPI_INT32_T, right, 0, MPI_COMM_WORLD);
        expect_sent(facts);
        MPI_Recv(pair.recv.data, pair.count, MPI_INT32_T, left, 0, MPI_COMM_WORLD,
                 MPI_STATUS_IGNORE);
        expect_received(facts);
        MPI_Buffer_detach(&detached, &size);
        CHECK(detached == space.data && size == (int)space.size, "another buffer was detached");
        buffer_expect_ints(&pair.recv, left + round, 1, "the message");
    }
    buffer_free(&space);
    sum_free(&pair);
}

#if HAVE_MPI4_CALLS
enum {
    PERSISTENT = 3
};

static void sum_init(pending_sum *sum, MPI_Comm comm)
{
    MPI_Allreduce_init(sum->send.data, sum->recv.data, sum->count, MPI_INT32_T, MPI_SUM, comm,
                       MPI_INFO_NULL, &sum->request);
}

static void restart(pending_sum *sum, int32_t salt)
{
    sum_fill(sum, salt);
    MPI_Start(&sum->request);
    expect_route(test_one_gpu_route());
}

static void persistent_orders(void)
{
    MPI_Comm comm;
    pending_sum sums[PERSISTENT];
    MPI_Comm_dup(MPI_COMM_WORLD, &comm);
    for (int i = 0; i < PERSISTENT; i++) {
        sums[i] = sum_new(i == 0 ? MEM_POOL : MEM_DEVICE, BYTES);
        sum_init(&sums[i], comm);
    }
    for (int round = 0; round < 4; round++) {
        for (int i = 0; i < PERSISTENT; i++) {
            const int which = (i + test_rank + round) % PERSISTENT;
            restart(&sums[which], 10 * round + which);
        }
        for (int i = PERSISTENT - 1; i >= 0; i--)
            sum_finish(&sums[(i + test_rank) % PERSISTENT]);
    }
    for (int i = 0; i < PERSISTENT; i++) {
        MPI_Request_free(&sums[i].request);
        sum_free(&sums[i]);
    }
    MPI_Comm_free(&comm);
}

static void persistent_outlives_comm(void)
{
    if (skip_freed_comm())
        return;
    MPI_Comm comm = warm_comm();
    pending_sum sum = sum_new(MEM_DEVICE, BYTES);
    sum_init(&sum, comm);
    MPI_Comm_free(&comm);
    for (int32_t round = 0; round < 3; round++) {
        restart(&sum, round);
        sum_finish(&sum);
    }
    MPI_Request_free(&sum.request);
    sum_free(&sum);
}
#endif

/* The job makes a rank's mapping fail. The route was announced before, so it stays `direct`. */
static void failed_mapping(void)
{
    MPI_Comm comm;
    MPI_Comm_dup(MPI_COMM_WORLD, &comm);
    pending_sum sum = sum_new(MEM_DEVICE, MIB + 12);
    for (int32_t round = 0; round < 4; round++) {
        sum_start(&sum, comm, round);
        expect_route("direct/setting");
        sum_finish(&sum);
    }
    sum_free(&sum);
    MPI_Comm_free(&comm);
}

int main(int argc, char **argv)
{
    static const test_case cases[] = {
        {"type-freed", type_freed},
        {"op-freed", op_freed},
        {"comm-freed", comm_freed},
        {"comm-idup", comm_idup},
        {"mixed-requests", mixed_requests},
        {"host-calls-stay-host", host_calls_stay_host},
        {"device-send-buffer", device_send_buffer},
#if HAVE_MPI4_CALLS
        {"persistent-orders", persistent_orders},
        {"persistent-outlives-comm", persistent_outlives_comm},
#endif
    };
    if (getenv("EMU_FAIL"))
        return test_main(argc, argv, &(test_case){"failed-mapping", failed_mapping}, 1, 0);
    return test_main(argc, argv, cases, COUNT_OF(cases), 0);
}
