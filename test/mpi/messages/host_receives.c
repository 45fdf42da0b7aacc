/* MPI_Irecv into small host buffers, which has a fast path while nothing else is pending. Rank 1
 * receives: first without CUDA, and then with it. So the cases build on each other. */
#include "messages.h"

enum {
    TAG = 3,
    MOST = 80,  /* receives in a round: more than the fast path holds */
    SPREAD = 4, /* the array of a round may have a request in only each fourth place */
    ROOM = 2 * SMALL,
    ENOUGH_TO_RETURN = 20 /* after this many plain receives, a rank is back on the fast path */
};

typedef enum completion {
    WAIT_FORWARDS,
    WAIT_BACKWARDS,
    TEST_BACKWARDS,
    PEEK_THEN_WAIT,
    WAIT_ALL,
    TEST_ALL,
    WAIT_ANY,
    TEST_ANY,
    WAIT_SOME,
    TEST_SOME,
    COMPLETIONS
} completion;

/* What the receiver does between posting and completing. All but the first two are about one more
 * message, which has the tag of the others and so must not be confused with them. */
typedef enum interlude {
    NOTHING,
    FREE_THE_COMMUNICATOR,
    RECEIVE,
    PROBE,
    START_PERSISTENT,
    RECEIVE_ON_DEVICE,
    INTERLUDES
} interlude;

typedef struct round {
    int count, stride;
    completion completion;
    interlude interlude;
    bool ignores_statuses;
    struct {
        mem_kind source;
        size_t bytes;
        int from, tag; /* as the receive names them */
    } messages[MOST + 1];
} round;

static round draw_round(uint64_t seed)
{
    rng random = {rng_mix(7, seed)};
    round drawn = {.completion = (completion)(seed % COMPLETIONS)};
    const bool only_data = rng_below(&random, 3) == 0;
    drawn.count = rng_below(&random, 8) == 0 ? MOST : 1 + (int)rng_below(&random, 5);
    drawn.stride = rng_below(&random, 2) ? 1 : SPREAD;
    drawn.interlude = rng_below(&random, 2) ? NOTHING : (interlude)rng_below(&random, INTERLUDES);
    drawn.ignores_statuses = rng_below(&random, 2);
    for (int i = 0; i <= drawn.count; i++) {
        drawn.messages[i].source = !only_data && rng_below(&random, 2) ? MEM_DEVICE : MEM_HOST;
        drawn.messages[i].bytes = !only_data && rng_below(&random, 4) == 0 ? 0 : SMALL + (size_t)i;
        drawn.messages[i].from = rng_below(&random, 4) ? 0 : MPI_ANY_SOURCE;
        drawn.messages[i].tag = rng_below(&random, 4) ? TAG : MPI_ANY_TAG;
    }
    return drawn;
}

static void send_round(const round *drawn, MPI_Comm comm)
{
    const int count = drawn->count + (drawn->interlude > FREE_THE_COMMUNICATOR);
    test_buffer out[MOST + 1];
    MPI_Request requests[MOST + 1];
    for (int i = 0; i < count; i++) {
        out[i] = new_message(drawn->messages[i].source, drawn->messages[i].bytes, i);
        requests[i] = isend_all(&out[i], 1, TAG, comm);
    }
    for (int i = 0; i < count; i++) {
        message_facts facts = facts_of(0, 1, &out[i]);
        facts.target = MEM_HOST;
        facts.target_is_unknown = i == drawn->count && drawn->interlude == RECEIVE_ON_DEVICE;
        if (facts.target_is_unknown)
            facts.target = MEM_DEVICE;
        MPI_Wait(&requests[i], MPI_STATUS_IGNORE);
        if (out[i].size > 0 && out[i].kind == MEM_DEVICE)
            expect_sent(facts);
        buffer_free(&out[i]);
    }
}

/* Checks that the buffer begins with the message, and frees it. */
static void expect_arrival(test_buffer *in, const MPI_Status *status, size_t bytes, int salt)
{
    uint8_t expected[ROOM];
    test_buffer message = new_message(MEM_HOST, bytes, salt);
    if (status)
        expect_status(status, 0, TAG, bytes);
    for (size_t at = 0; at < ROOM; at++)
        expected[at] = at < bytes ? ((const uint8_t *)message.data)[at] : BLANK;
    buffer_expect(in, expected, "the message");
    buffer_free(&message);
    buffer_free(in);
}

static void play_interlude(const round *drawn, MPI_Comm *comm)
{
    const size_t bytes = drawn->messages[drawn->count].bytes;
    MPI_Request request;
    MPI_Status status;
    if (drawn->interlude == FREE_THE_COMMUNICATOR)
        MPI_Comm_free(comm);
    if (drawn->interlude <= FREE_THE_COMMUNICATOR)
        return;
    test_buffer in = new_blank(drawn->interlude == RECEIVE_ON_DEVICE ? MEM_DEVICE : MEM_HOST, ROOM);
    if (drawn->interlude == PROBE) {
        MPI_Probe(0, TAG, *comm, &status);
        expect_status(&status, 0, TAG, bytes);
    }
    if (drawn->interlude == START_PERSISTENT) {
        MPI_Recv_init(in.data, ROOM, MPI_BYTE, 0, TAG, *comm, &request);
        MPI_Start(&request);
        MPI_Wait(&request, &status);
        MPI_Request_free(&request);
    } else {
        recv_all(&in, 0, TAG, *comm, &status);
    }
    expect_arrival(&in, &status, bytes, drawn->count);
}

static void complete_one(completion how, MPI_Request *request, MPI_Status *status)
{
    const MPI_Request handle = *request;
    for (int flag = 0; how == PEEK_THEN_WAIT && !flag;)
        MPI_Request_get_status(handle, &flag, status);
    for (int flag = 0; how == TEST_BACKWARDS && !flag;) {
        MPI_Test(request, &flag, status);
        CHECK(flag || *request == handle, "a pending request has changed its handle");
    }
    if (how != TEST_BACKWARDS)
        MPI_Wait(request, status);
}

/* Leaves each request's status at its index, unless the round ignores them. */
static void complete(const round *drawn, int count, MPI_Request *requests, MPI_Status *statuses)
{
    const completion how = drawn->completion;
    MPI_Status reported[MOST * SPREAD];
    MPI_Status *volatile several = drawn->ignores_statuses ? MPI_STATUSES_IGNORE : reported;
    MPI_Status *one = drawn->ignores_statuses ? MPI_STATUS_IGNORE : reported;
    int indices[MOST * SPREAD] = {0};
    for (int step = 0, done = 0; done != MPI_UNDEFINED; step++) {
        int flag = 1;
        if (how <= PEEK_THEN_WAIT) {
            indices[0] = how == WAIT_FORWARDS ? step : count - 1 - step;
            done = step < count ? 1 : MPI_UNDEFINED;
            if (step < count)
                complete_one(how, &requests[indices[0]], one);
        } else if (how <= TEST_ALL) {
            for (int i = 0; i < count; i++)
                indices[i] = i;
            if (done == 0 && how == WAIT_ALL)
                MPI_Waitall(count, requests, several);
            else if (done == 0)
                MPI_Testall(count, requests, &flag, several);
            done = done > 0 ? MPI_UNDEFINED : flag * count;
        } else if (how <= TEST_ANY) {
            if (how == WAIT_ANY)
                MPI_Waitany(count, requests, indices, one);
            else
                MPI_Testany(count, requests, indices, &flag, one);
            done = flag && indices[0] == MPI_UNDEFINED ? MPI_UNDEFINED : flag;
        } else {
            (how == WAIT_SOME ? MPI_Waitsome : MPI_Testsome)(count, requests, &done, indices,
                                                             several);
        }
        for (int i = 0; i < done && !drawn->ignores_statuses; i++)
            statuses[indices[i]] = reported[i];
    }
}

static void receive_round(const round *drawn, MPI_Comm *comm)
{
    const int places = drawn->count * drawn->stride;
    test_buffer in[MOST];
    MPI_Request requests[MOST * SPREAD];
    MPI_Status statuses[MOST * SPREAD];
    for (int at = 0; at < places; at++)
        requests[at] = MPI_REQUEST_NULL;
    for (int i = 0, at = 0; i < drawn->count; i++, at += drawn->stride) {
        in[i] = new_blank(MEM_HOST, ROOM);
        requests[at] = irecv_all(&in[i], drawn->messages[i].from, drawn->messages[i].tag, *comm);
    }
    play_interlude(drawn, comm);
    complete(drawn, places, requests, statuses);
    for (int i = 0, at = 0; i < drawn->count; i++, at += drawn->stride) {
        CHECK(requests[at] == MPI_REQUEST_NULL, "receive %d still has a handle", i);
        expect_arrival(&in[i], drawn->ignores_statuses ? NULL : &statuses[at],
                       drawn->messages[i].bytes, i);
    }
}

/* Lets the progress thread find that no device message is left, and outlasts the receives that skip
 * the fast path after an empty message. */
static void return_to_fast_path(void)
{
    sleep_ms(rank_has_gpu(1) ? 2 : 0);
    for (int i = 0; i < ENOUGH_TO_RETURN; i++) {
        MPI_Request requests[2];
        int in = -1;
        MPI_Irecv(&in, 1, MPI_INT, 0, TAG, MPI_COMM_SELF, &requests[0]);
        MPI_Isend(&i, 1, MPI_INT, 0, TAG, MPI_COMM_SELF, &requests[1]);
        wait_for_all(2, requests);
        CHECK(in == i, "a message to this rank itself has %d, not %d", in, i);
    }
}

static void drawn_rounds(void)
{
    const uint64_t first = test_number("seed", 0), draws = test_number("draws", 100);
    for (uint64_t seed = first; seed < first + draws; seed++) {
        round drawn = draw_round(seed);
        MPI_Comm comm;
        test_context("--seed=%lu --draws=1", (unsigned long)seed);
        MPI_Comm_dup(WORLD, &comm);
        return_to_fast_path();
        if (test_rank == 0)
            send_round(&drawn, comm);
        else
            receive_round(&drawn, &comm);
        if (comm != MPI_COMM_NULL)
            MPI_Comm_free(&comm);
    }
}

/* A cancelled receive has an empty status too, but has had no message. */
static void cancelled_and_freed(void)
{
    test_buffer out = new_message(MEM_DEVICE, SMALL, 0);
    return_to_fast_path();
    if (test_rank == 0) {
        MPI_Barrier(WORLD);
        ssend_all(&out, 1, TAG, WORLD);
        MPI_Ssend(NULL, 0, MPI_BYTE, 1, TAG, WORLD);
        MPI_Barrier(WORLD);
    } else {
        test_buffer in[3];
        MPI_Request requests[3];
        MPI_Status status;
        int cancelled = 0;
        for (int i = 0; i < 3; i++) {
            in[i] = new_blank(MEM_HOST, ROOM);
            requests[i] = irecv_all(&in[i], 0, TAG, WORLD);
        }
        MPI_Cancel(&requests[0]);
        MPI_Wait(&requests[0], &status);
        MPI_Test_cancelled(&status, &cancelled);
        CHECK(cancelled, "the receive was not cancelled");
        MPI_Request_free(&requests[1]);
        MPI_Barrier(WORLD);
        MPI_Wait(&requests[2], &status);
        MPI_Barrier(WORLD);
        expect_arrival(&in[0], NULL, 0, 0);
        expect_arrival(&in[1], NULL, SMALL, 0);
        expect_arrival(&in[2], &status, 0, 0);
    }
    buffer_free(&out);
}

static int errors_handled;

/* A handler may call MPI while the completion call is at work on its receives. */
static void exchange_in_handler(MPI_Comm *comm, int *code, ...)
{
    MPI_Comm other;
    (void)comm;
    (void)code;
    errors_handled++;
    return_to_fast_path();
    MPI_Comm_dup(MPI_COMM_SELF, &other);
    MPI_Comm_free(&other);
}

/* The second of three receives is too short. The others must still get their messages. */
static void truncated(void)
{
    MPI_Errhandler handler, before;
    MPI_Comm_create_errhandler(exchange_in_handler, &handler);
    MPI_Comm_get_errhandler(WORLD, &before);
    MPI_Comm_set_errhandler(WORLD, handler);
    for (int all = 0; all < 2; all++) {
        test_buffer buffers[3] = {0};
        MPI_Request requests[] = {MPI_REQUEST_NULL, MPI_REQUEST_NULL, MPI_REQUEST_NULL};
        MPI_Status statuses[3];
        return_to_fast_path();
        errors_handled = 0;
        for (int i = 0; i < 3 && test_rank == 1; i++) {
            buffers[i] = new_blank(MEM_HOST, i == 1 ? SMALL / 2 : ROOM);
            requests[i] = irecv_all(&buffers[i], 0, TAG, WORLD);
        }
        MPI_Barrier(WORLD);
        for (int i = 0; i < 3 && test_rank == 0; i++) {
            buffers[i] = new_message(i == 2 ? MEM_DEVICE : MEM_HOST, SMALL, i);
            requests[i] = isend_all(&buffers[i], 1, TAG, WORLD);
        }
        if (all)
            MPI_Waitall(3, requests, statuses);
        for (int i = 0; i < 3; i++)
            if (requests[i] != MPI_REQUEST_NULL)
                MPI_Wait(&requests[i], &statuses[i]);
        CHECK(errors_handled == test_rank, "the handler was called %d times", errors_handled);
        for (int i = 0; i < 3; i++) {
            if (test_rank == 1 && i != 1)
                expect_arrival(&buffers[i], &statuses[i], SMALL, i);
            buffer_free(&buffers[i]);
        }
    }
    MPI_Comm_set_errhandler(WORLD, before);
    MPI_Errhandler_free(&before);
    MPI_Errhandler_free(&handler);
}

static MPI_Comm doomed;

static void free_in_handler(MPI_Comm *comm, int *code, ...)
{
    (void)comm;
    (void)code;
    errors_handled++;
    MPI_Comm_free(&doomed);
}

/* The receive outlives its communicator, in the middle of the call that completes it. */
static void handler_frees_the_communicator(void)
{
    test_buffer buffer = new_message(MEM_HOST, test_rank == 0 ? SMALL : SMALL / 2, 0);
    MPI_Errhandler handler, before;
    MPI_Comm_split(WORLD, 0, test_rank, &doomed);
    MPI_Comm_create_errhandler(free_in_handler, &handler);
    MPI_Comm_set_errhandler(doomed, handler);
    MPI_Comm_get_errhandler(WORLD, &before);
    MPI_Comm_set_errhandler(WORLD, handler); /* which MPICH 4.0 calls for every request */
    return_to_fast_path();
    errors_handled = 0;
    if (test_rank == 0) {
        MPI_Send(buffer.data, SMALL, MPI_BYTE, 1, TAG, doomed);
        MPI_Comm_free(&doomed);
    } else {
        MPI_Request request = irecv_all(&buffer, 0, TAG, doomed);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        CHECK(errors_handled == 1, "the handler was called %d times", errors_handled);
    }
    MPI_Comm_set_errhandler(WORLD, before);
    MPI_Errhandler_free(&before);
    MPI_Errhandler_free(&handler);
    buffer_free(&buffer);
}

/* The pair changes over to direct messages only if the receiver has counted every empty message of
 * the cases before. */
static void receiver_starts_cuda(void)
{
    test_buffer early = new_blank(MEM_HOST, ROOM);
    MPI_Request request = test_rank == 1 ? irecv_all(&early, 0, TAG, WORLD) : MPI_REQUEST_NULL;
    MPI_Status status;
    if (test_rank == 1)
        test_start_gpu();
    learn_places();
    meet();
    if (test_rank == 0) {
        test_buffer out = new_message(MEM_DEVICE, SMALL, 0);
        ssend_all(&out, 1, TAG, WORLD);
        expect_route("staged/cold");
        buffer_free(&out);
    } else {
        MPI_Wait(&request, &status);
        expect_arrival(&early, &status, SMALL, 0);
    }
    buffer_free(&early);
    meet();
    pass_new_around(WORLD, MEM_DEVICE, MEM_DEVICE, SMALL);
}

int main(int argc, char **argv)
{
    static const test_case cases[] = {
        {"without-cuda/rounds", drawn_rounds},
        {"without-cuda/cancelled-and-freed", cancelled_and_freed},
        {"without-cuda/truncated", truncated},
        {"receiver-starts-cuda", receiver_starts_cuda},
        {"with-cuda/rounds", drawn_rounds},
        {"with-cuda/cancelled-and-freed", cancelled_and_freed},
        {"with-cuda/truncated", truncated},
        {"with-cuda/handler-frees-the-communicator", handler_frees_the_communicator}};
    test_start(argc, argv, TEST_LATE_GPU);
    if (test_size != 2)
        test_abort("this test takes 2 ranks");
    if (test_rank == 0)
        test_start_gpu();
    learn_places();
    return messages_run(cases, COUNT_OF(cases));
}
