/* Several threads of each rank send and receive at once, on one communicator. */
#include "messages.h"

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>

enum {
    THREADS = 3,
    EACH = 40, /* messages that a thread sends */
    LARGEST = 100000,
    TAG = 5
};

typedef struct worker {
    pthread_t thread;
    void (*run)(int index);
    int index;
} worker;

static void *work(void *argument)
{
    const worker *w = argument;
    test_start_gpu();
    w->run(w->index);
    return NULL;
}

static void in_threads(int count, void (*run)(int index))
{
    worker workers[2 * THREADS];
    for (int i = 0; i < count; i++) {
        workers[i] = (worker){.run = run, .index = i};
        if (pthread_create(&workers[i].thread, NULL, work, &workers[i]) != 0)
            test_abort("cannot start a thread");
    }
    for (int i = 0; i < count; i++)
        pthread_join(workers[i].thread, NULL);
}

/* ---- Threads compete for messages that all have one tag ---- */

/* A message's size tells which thread sent it, and when. Every fifth message is empty instead. */
static size_t size_of(int thread, int number)
{
    if (number % 5 == 4)
        return 0;
    const int bytes = 1 + number * THREADS + thread + (number % 8 == 1 ? 90 * 1000 : 0);
    return (size_t)bytes;
}

static int identity_of(size_t bytes)
{
    return (int)(bytes % 1000) - 1;
}

static int salt_of(int rank, size_t bytes)
{
    return MAX_RANKS * identity_of(bytes) + rank;
}

static int destination_of(int rank, int number)
{
    return (rank + number) % test_size;
}

static atomic_int times_received[MAX_RANKS][THREADS * EACH], empty_received, receives_begun;
static atomic_uint device_ends; /* with data from device memory: gpmpi must count them as direct */

static mem_kind source_of(int number)
{
    return number % 7 == 2 ? MEM_HOST : number % 7 == 5 ? MEM_POOL : MEM_DEVICE;
}

static void send_mine(int thread)
{
    test_buffer buffers[MEM_KINDS] = {0};
    for (int number = 0; number < EACH; number++) {
        const size_t bytes = size_of(thread, number);
        const int to = destination_of(test_rank, number);
        test_buffer *out = &buffers[source_of(number)];
        if (!out->base)
            *out = buffer_new(source_of(number), LARGEST, 0);
        buffer_reshape(out, bytes, 0);
        put_message(out, salt_of(test_rank, bytes));
        if (number % 3 == 0)
            ssend_all(out, to, TAG, WORLD);
        else
            MPI_Send(out->data, (int)bytes, MPI_BYTE, to, TAG, WORLD);
        message_facts facts = facts_of(test_rank, to, out);
        facts.target_is_unknown = true;
        if (bytes > 0)
            expect_sent(facts);
        device_ends += bytes > 0 && mem_is_device(out->kind);
    }
    for (int kind = 0; kind < MEM_KINDS; kind++)
        buffer_free(&buffers[kind]);
}

typedef enum receive_call {
    BY_RECV,
    BY_IRECV_AND_TEST,
    BY_MPROBE,
    BY_IMPROBE,
    RECEIVE_CALLS
} receive_call;

static MPI_Status receive_any(const test_buffer *in, receive_call how, int tag)
{
    MPI_Status status, probed = {0};
    MPI_Request request;
    MPI_Message message;
    int done = 0, count;
    if (how == BY_RECV) {
        recv_all(in, MPI_ANY_SOURCE, tag, WORLD, &status);
        return status;
    }
    if (how == BY_IRECV_AND_TEST) {
        for (request = irecv_all(in, MPI_ANY_SOURCE, tag, WORLD); !done; sched_yield())
            MPI_Test(&request, &done, &status);
        return status;
    }
    if (how == BY_MPROBE)
        MPI_Mprobe(MPI_ANY_SOURCE, tag, WORLD, &message, &probed);
    for (; how == BY_IMPROBE && !done; sched_yield())
        MPI_Improbe(MPI_ANY_SOURCE, tag, WORLD, &done, &message, &probed);
    MPI_Get_count(&probed, MPI_BYTE, &count);
    MPI_Mrecv(in->data, count, MPI_BYTE, &message, &status);
    expect_status(&status, probed.MPI_SOURCE, probed.MPI_TAG, (size_t)count);
    return status;
}

/* `latest` holds, for each sending thread, one more than the last number that this thread got. */
static void check_arrival(test_buffer *in, const MPI_Status *status, int latest[][THREADS])
{
    int count;
    MPI_Get_count(status, MPI_BYTE, &count);
    if (count == 0) {
        empty_received++;
        return;
    }
    const size_t bytes = (size_t)count;
    const int from = status->MPI_SOURCE, identity = identity_of(bytes);
    const int thread = identity % THREADS, number = identity / THREADS;
    if (!CHECK(from >= 0 && from < test_size && identity >= 0 && number < EACH &&
                   size_of(thread, number) == bytes && destination_of(from, number) == test_rank,
               "rank %d sent this rank no message of %zu bytes", from, bytes))
        return;
    message_facts facts = facts_of(from, test_rank, in);
    facts.source = test_plain ? MEM_HOST : source_of(number);
    facts.receive = (buffer_use){.may_involve_own_host = true, .may_be_busy = true};
    expect_received(facts);
    device_ends += mem_is_device(in->kind) && mem_is_device(facts.source);
    CHECK(number >= latest[from][thread], "message %d of rank %d's thread %d was overtaken", number,
          from, thread);
    latest[from][thread] = number + 1;
    times_received[from][identity]++;
    buffer_reshape(in, bytes, 0);
    expect_message(in, salt_of(from, bytes));
}

static int calls_used; /* a bit for each receive_call */

static void receive_a_share(int thread)
{
    test_buffer in = buffer_new(thread == 0 ? MEM_HOST : MEM_DEVICE, LARGEST, 0);
    int latest[MAX_RANKS][THREADS] = {{0}};
    for (int turn = thread; receives_begun++ < THREADS * EACH; turn++) {
        while (!(calls_used & 1 << turn % RECEIVE_CALLS))
            turn++;
        buffer_reshape(&in, LARGEST, 0);
        const MPI_Status status =
            receive_any(&in, (receive_call)(turn % RECEIVE_CALLS), turn % 3 ? TAG : MPI_ANY_TAG);
        check_arrival(&in, &status, latest);
    }
    buffer_free(&in);
}

static void send_or_receive(int index)
{
    (index < THREADS ? send_mine : receive_a_share)(index % THREADS);
}

static void compete(int calls)
{
    const call_counts before = counts_now();
    calls_used = calls;
    receives_begun = empty_received = 0;
    device_ends = 0;
    in_threads(2 * THREADS, send_or_receive);
    for (int from = 0; from < test_size; from++) {
        for (int identity = 0; identity < THREADS * EACH; identity++) {
            const int number = identity / THREADS;
            const int times = atomic_exchange(&times_received[from][identity], 0);
            CHECK(times == (destination_of(from, number) == test_rank && size_of(0, number) > 0),
                  "message %d of rank %d's thread %d came %d times", number, from,
                  identity % THREADS, times);
        }
    }
    CHECK(empty_received == THREADS * EACH / 5, "%d empty messages came", empty_received);
    CHECK(!routes_are_checked() || counts_now().direct - before.direct >= device_ends,
          "fewer than %u calls were counted as direct", device_ends);
}

static void wildcard_receives(void)
{
    compete(1 << BY_RECV | 1 << BY_IRECV_AND_TEST);
}

static void matched_probes(void)
{
    compete(1 << BY_MPROBE | 1 << BY_IMPROBE);
}

static void receives_and_matched_probes(void)
{
    compete((1 << RECEIVE_CALLS) - 1);
}

/* ---- A communicator for each thread, whose routes must be the best ones ---- */

static MPI_Comm own_comms[THREADS];

static void pass_on_own_comm(int thread)
{
    for (int round = 0; round < 4; round++)
        pass_new_around(own_comms[thread], (round + thread) % 2 ? MEM_POOL : MEM_DEVICE, MEM_DEVICE,
                        round < 2 ? SMALL : LARGE);
}

static void separate_rings(void)
{
    for (int i = 0; i < THREADS; i++)
        MPI_Comm_dup(WORLD, &own_comms[i]);
    in_threads(THREADS, pass_on_own_comm);
    for (int i = 0; i < THREADS; i++)
        MPI_Comm_free(&own_comms[i]);
}

/* ---- Threads complete the requests of one that has ended ---- */

static test_buffer handed[2];
static MPI_Request handed_requests[2];

static void post_both(int unused)
{
    (void)unused;
    handed_requests[0] = isend_all(&handed[0], next_rank(), TAG, WORLD);
    handed_requests[1] = irecv_all(&handed[1], previous_rank(), TAG, WORLD);
}

static void complete_one(int index)
{
    MPI_Wait(&handed_requests[index], MPI_STATUS_IGNORE);
    if (index == 0)
        expect_sent(facts_of(test_rank, next_rank(), &handed[0]));
    else
        expect_received(facts_of(previous_rank(), test_rank, &handed[1]));
}

static void requests_change_threads(void)
{
    handed[0] = buffer_new(MEM_DEVICE, LARGE, 0);
    handed[1] = new_blank(MEM_DEVICE, LARGE);
    for (int salt = 0; salt < 3 * MAX_RANKS; salt += MAX_RANKS) {
        put_message(&handed[0], salt + test_rank);
        in_threads(1, post_both);
        in_threads(2, complete_one);
        expect_message(&handed[1], salt + previous_rank());
    }
    buffer_free(&handed[0]);
    buffer_free(&handed[1]);
}

/* ---- MPI_Cancel, when several threads may call MPI ---- */

static test_buffer cancelled_buffer;
static MPI_Request cancelled_request;

static void expect_cancelled(MPI_Request request)
{
    MPI_Status status;
    int cancelled = 0;
    MPI_Wait(&request, &status);
    MPI_Test_cancelled(&status, &cancelled);
    if (!cancelled)
        test_abort("a receive was not cancelled, though no message had been sent");
    expect_blank(&cancelled_buffer);
}

/* The message comes before the cancelled request is next tested, and must go to a later receive. */
static void cancel_acts_at_once(void)
{
    test_buffer out = new_message(MEM_DEVICE, SMALL, test_rank);
    cancelled_buffer = new_blank(MEM_DEVICE, SMALL);
    MPI_Request receive = irecv_all(&cancelled_buffer, previous_rank(), TAG, WORLD);
    MPI_Cancel(&receive);
    MPI_Barrier(WORLD);
    MPI_Request send = isend_all(&out, next_rank(), TAG, WORLD);
    meet();
    expect_cancelled(receive);
    recv_all(&cancelled_buffer, previous_rank(), TAG, WORLD, MPI_STATUS_IGNORE);
    expect_received(facts_of(previous_rank(), test_rank, &cancelled_buffer));
    expect_message(&cancelled_buffer, previous_rank());
    MPI_Wait(&send, MPI_STATUS_IGNORE);
    buffer_free(&out);
    buffer_free(&cancelled_buffer);
}

static void wait_or_cancel(int index)
{
    if (index == 0) {
        expect_cancelled(cancelled_request);
    } else {
        sleep_ms(10); /* makes it likely that the other thread is inside MPI_Wait */
        MPI_Cancel(&cancelled_request);
    }
}

static void cancel_ends_a_wait(void)
{
    cancelled_buffer = new_blank(MEM_DEVICE, SMALL);
    cancelled_request = irecv_all(&cancelled_buffer, previous_rank(), TAG, WORLD);
    in_threads(2, wait_or_cancel);
    buffer_free(&cancelled_buffer);
}

int main(int argc, char **argv)
{
    static const test_case cases[] = {{"wildcard-receives", wildcard_receives},
                                      {"matched-probes", matched_probes},
                                      {"receives-and-matched-probes", receives_and_matched_probes},
                                      {"separate-rings", separate_rings},
                                      {"requests-change-threads", requests_change_threads},
                                      {"cancel-acts-at-once", cancel_acts_at_once},
                                      {"cancel-ends-a-wait", cancel_ends_a_wait}};
    messages_start(argc, argv, TEST_THREADS);
    return messages_run(cases, COUNT_OF(cases));
}
