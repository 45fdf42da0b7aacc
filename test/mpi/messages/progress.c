/* A message completes whenever MPI says that it must, whatever the other rank is doing. Rank 0
 * sends to rank 1, unless a case says otherwise. */
#include "messages.h"

#include <stdio.h>
#include <stdlib.h>

enum {
    SENDER,
    RECEIVER,
    TAG = 5
};

static const mem_kind kinds[] = {MEM_DEVICE, MEM_POOL};

static message_facts usual_facts(const test_buffer *buffer)
{
    return facts_of(SENDER, RECEIVER, buffer);
}

static void receive_and_check(const test_buffer *in, message_facts facts, int salt)
{
    MPI_Status status;
    recv_all(in, facts.from, TAG, WORLD, &status);
    expect_received(facts);
    expect_status(&status, facts.from, TAG, in->size);
    expect_message(in, salt);
}

/* ---- No receive is posted ---- */

static void send_standard(const test_buffer *out, int to)
{
    MPI_Send(out->data, (int)out->size, MPI_BYTE, to, TAG, WORLD);
}

static void send_and_wait(const test_buffer *out, int to)
{
    MPI_Request request = isend_all(out, to, TAG, WORLD);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
}

static void send_and_test(const test_buffer *out, int to)
{
    MPI_Request request = isend_all(out, to, TAG, WORLD);
    for (int done = 0; !done; sleep_ms(0.05))
        MPI_Test(&request, &done, MPI_STATUS_IGNORE);
}

static void send_persistent(const test_buffer *out, int to)
{
    MPI_Request request;
    MPI_Send_init(out->data, (int)out->size, MPI_BYTE, to, TAG, WORLD, &request);
    MPI_Start(&request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    MPI_Request_free(&request);
}

static void send_buffered(const test_buffer *out, int to)
{
    MPI_Bsend(out->data, (int)out->size, MPI_BYTE, to, TAG, WORLD);
}

/* Every rank sends before any receives, and then overwrites and frees what it sent. */
static void send_first(void (*send)(const test_buffer *, int), size_t bytes)
{
    static int salt;
    for (size_t i = 0; i < COUNT_OF(kinds); i++) {
        test_context("%zu bytes of %s memory", bytes, mem_name(kinds[i]));
        salt += MAX_RANKS;
        test_buffer out = buffer_new(kinds[i], bytes, 0), in = new_blank(kinds[i], bytes);
        message_facts sent = facts_of(test_rank, next_rank(), &out),
                      received = facts_of(previous_rank(), test_rank, &in);
        sent.buffered = received.buffered = SURELY;
        sent.is_new = received.is_new = NEVER;
        pass_once(WORLD, &out, &in, PERHAPS);
        put_message(&out, salt + test_rank);
        send(&out, next_rank());
        expect_sent(sent);
        buffer_fill(&out, SCRIBBLE);
        buffer_free(&out);
        meet();
        receive_and_check(&in, received, salt + previous_rank());
        buffer_free(&in);
    }
}

/* MPI does not promise this, but every library does it and many programs rely on it. */
static void small_send_needs_no_receive(void)
{
    static void (*const sends[])(const test_buffer *, int) = {send_standard, send_and_wait,
                                                              send_and_test, send_persistent};
    for (size_t i = 0; i < COUNT_OF(sends); i++) {
        send_first(sends[i], 1);
        send_first(sends[i], SMALL);
    }
}

static void buffered_send_needs_no_receive(void)
{
    int bytes = 2 * (int)MIB;
    void *attached = test_alloc((size_t)bytes);
    MPI_Buffer_attach(attached, bytes);
    send_first(send_buffered, SMALL);
    send_first(send_buffered, LARGE);
    MPI_Buffer_detach(&attached, &bytes);
    free(attached);
}

static void many_small_sends_need_no_receive(void)
{
    enum {
        MESSAGES = 1500,
        BYTES = 24
    };
    test_buffer all = test_rank == SENDER ? new_message(MEM_DEVICE, MESSAGES * BYTES, 1)
                                          : new_blank(MEM_DEVICE, MESSAGES * BYTES);
    const call_counts before = counts_now();
    for (int i = 0; test_rank == SENDER && i < MESSAGES; i++)
        MPI_Send((char *)all.data + i * BYTES, BYTES, MPI_BYTE, RECEIVER, TAG, WORLD);
    if (test_rank == SENDER)
        buffer_fill(&all, SCRIBBLE);
    meet();
    for (int i = 0; test_rank == RECEIVER && i < MESSAGES; i++)
        MPI_Recv((char *)all.data + i * BYTES, BYTES, MPI_BYTE, SENDER, TAG, WORLD,
                 MPI_STATUS_IGNORE);
    if (test_rank == RECEIVER)
        expect_message(&all, 1);
    expect_counted(before, test_rank <= RECEIVER ? MESSAGES : 0, 0);
    buffer_free(&all);
}

/* A probe shows the message but does not match it. */
static void synchronous_send_waits_for_its_receive(void)
{
    for (size_t i = 0; i < COUNT_OF(kinds); i++) {
        test_buffer buffer = new_message(kinds[i], SMALL, test_rank);
        MPI_Request request = MPI_REQUEST_NULL;
        int done = 0;
        if (test_rank == SENDER)
            request = issend_all(&buffer, RECEIVER, TAG, WORLD);
        if (test_rank == RECEIVER)
            MPI_Probe(SENDER, TAG, WORLD, MPI_STATUS_IGNORE);
        meet();
        progress_for_ms(30);
        MPI_Test(&request, &done, MPI_STATUS_IGNORE);
        CHECK(test_rank != SENDER || !done, "MPI_Issend completed with no receive posted");
        meet();
        if (test_rank == RECEIVER)
            receive_and_check(&buffer, usual_facts(&buffer), SENDER);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        if (test_rank == SENDER)
            expect_sent(usual_facts(&buffer));
        buffer_free(&buffer);
    }
}

/* ---- The peer is blocked in another call. No rank leaves one before all have entered it. ---- */

static MPI_Win window;

static void in_barrier(void)
{
    MPI_Barrier(WORLD);
}

static void in_host_allreduce(void)
{
    int one = 1;
    MPI_Allreduce(MPI_IN_PLACE, &one, 1, MPI_INT, MPI_SUM, WORLD);
    CHECK(one == test_size, "the sum is %d", one);
}

static void in_nonblocking_barrier(void)
{
    MPI_Request request;
    MPI_Ibarrier(WORLD, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
}

static void in_comm_dup(void)
{
    MPI_Comm comm;
    MPI_Comm_dup(WORLD, &comm);
    MPI_Comm_free(&comm);
}

static void in_win_fence(void)
{
    MPI_Win_fence(0, window);
}

static void in_file_open(void)
{
    MPI_File file;
    if (MPI_File_open(WORLD, "shared-file",
                      MPI_MODE_CREATE | MPI_MODE_RDWR | MPI_MODE_DELETE_ON_CLOSE, MPI_INFO_NULL,
                      &file) != MPI_SUCCESS)
        test_abort("cannot open a file in the job's folder");
    MPI_File_close(&file);
}

static const test_case blocking_calls[] = {{"host-receive", meet},
                                           {"barrier", in_barrier},
                                           {"ibarrier", in_nonblocking_barrier},
                                           {"host-allreduce", in_host_allreduce},
                                           {"comm-dup", in_comm_dup},
                                           {"win-fence", in_win_fence},
                                           {"file-open", in_file_open}};

static void (*blocking_call)(void);

/* The rank `blocked` starts its end and enters the call. Its peer enters only after completing. */
static void exchange_while_blocked(const test_buffer *buffer, int blocked, int salt)
{
    MPI_Request request = MPI_REQUEST_NULL;
    MPI_Status status;
    test_context("%s memory, rank %d is blocked", mem_name(buffer->kind), blocked);
    put_message(buffer, salt + test_rank);
    if (test_rank != blocked)
        sleep_ms(2); /* makes it likely that the peer is inside the call */
    if (test_rank == SENDER)
        request = issend_all(buffer, RECEIVER, TAG, WORLD);
    if (test_rank == RECEIVER)
        request = irecv_all(buffer, SENDER, TAG, WORLD);
    if (test_rank == blocked)
        blocking_call();
    MPI_Wait(&request, &status);
    if (test_rank == SENDER) {
        expect_sent(usual_facts(buffer));
        buffer_fill(buffer, SCRIBBLE);
    } else if (test_rank == RECEIVER) {
        expect_received(usual_facts(buffer));
        expect_status(&status, SENDER, TAG, buffer->size);
        expect_message(buffer, salt + SENDER);
    }
    if (test_rank != blocked)
        blocking_call();
}

static void peer_is_blocked(void)
{
    for (size_t i = 0; i < COUNT_OF(kinds); i++) {
        test_buffer buffer = buffer_new(kinds[i], LARGE, 0);
        for (int turn = 0; turn < 4; turn++) /* only the first turn has a new allocation */
            exchange_while_blocked(&buffer, turn % 2 ? SENDER : RECEIVER, MAX_RANKS * turn);
        buffer_free(&buffer);
    }
}

/* The sender enters the call after MPI_Ssend, so the call's return proves that the receive matched.
 * The receiver has no other way to learn that, and may now read its buffer. */
static void freed_receive_is_proven(void)
{
    for (size_t i = 0; i < COUNT_OF(kinds); i++) {
        test_buffer buffer = buffer_new(kinds[i], SMALL, 0);
        for (int salt = 0; salt < 2 * MAX_RANKS; salt += MAX_RANKS) {
            test_context("%s memory", mem_name(kinds[i]));
            put_message(&buffer, salt + test_rank);
            if (test_rank == RECEIVER) {
                MPI_Request request = irecv_all(&buffer, SENDER, TAG, WORLD);
                MPI_Request_free(&request);
            } else if (test_rank == SENDER) {
                ssend_all(&buffer, RECEIVER, TAG, WORLD);
                expect_sent(usual_facts(&buffer));
            }
            blocking_call();
            if (test_rank == RECEIVER)
                expect_message(&buffer, salt + SENDER);
        }
        buffer_free(&buffer);
    }
}

/* gpmpi must write a device message into host memory itself, however many freed receives are
 * waiting in front of that one. */
static void freed_host_receive_is_proven(void)
{
    enum {
        UNMATCHED = 100
    };
    test_buffer buffer = new_message(test_rank == SENDER ? MEM_DEVICE : MEM_HOST, SMALL, test_rank);
    message_facts facts = usual_facts(&buffer);
    facts.target = MEM_HOST;
    for (int i = 0; test_rank == RECEIVER && i <= UNMATCHED; i++) {
        MPI_Request request;
        MPI_Irecv(buffer.data, i < UNMATCHED ? 0 : SMALL, MPI_BYTE, SENDER, TAG + (i < UNMATCHED),
                  WORLD, &request);
        MPI_Request_free(&request);
    }
    if (test_rank == SENDER) {
        ssend_all(&buffer, RECEIVER, TAG, WORLD);
        expect_sent(facts);
    }
    blocking_call();
    if (test_rank == RECEIVER)
        expect_message(&buffer, SENDER);
    for (int i = 0; test_rank == SENDER && i < UNMATCHED; i++)
        MPI_Ssend(NULL, 0, MPI_BYTE, RECEIVER, TAG + 1, WORLD);
    meet();
    buffer_free(&buffer);
}

/* ---- The peer computes outside MPI ---- */

/* An MPI library by itself moves only a small message without both ranks' help. */
static size_t size_for_turn(int turn)
{
    return turn < 2 || test_plain ? SMALL : LARGE;
}

static void for_each_buffer(void (*exchange)(const test_buffer *))
{
    for (int turn = 0; turn < 4; turn++) {
        test_buffer buffer = buffer_new(kinds[turn % 2], size_for_turn(turn), 0);
        for (int use = 0; use < 2 && test_all(!test_failed()); use++) {
            test_context("use %d of %zu bytes of %s memory", use, buffer.size,
                         mem_name(buffer.kind));
            put_message(&buffer, test_rank);
            exchange(&buffer);
        }
        buffer_free(&buffer);
    }
}

static void receive_from_computing_sender(const test_buffer *buffer)
{
    if (test_rank == SENDER) {
        MPI_Request request = isend_all(buffer, RECEIVER, TAG, WORLD);
        await_flag("received");
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        expect_sent(usual_facts(buffer));
    } else if (test_rank == RECEIVER) {
        receive_and_check(buffer, usual_facts(buffer), SENDER);
        raise_flag("received");
    }
}

/* The MPI library matches only inside a call, so the ranks meet after both ends are posted. */
static void send_to_computing_receiver(const test_buffer *buffer)
{
    MPI_Request request = MPI_REQUEST_NULL;
    if (test_rank == SENDER)
        request = isend_all(buffer, RECEIVER, TAG, WORLD);
    if (test_rank == RECEIVER)
        request = irecv_all(buffer, SENDER, TAG, WORLD);
    meet();
    meet();
    if (test_rank == RECEIVER)
        await_flag("sent");
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    if (test_rank == SENDER) {
        expect_sent(usual_facts(buffer));
        buffer_fill(buffer, SCRIBBLE);
        raise_flag("sent");
    } else if (test_rank == RECEIVER) {
        expect_received(usual_facts(buffer));
        expect_message(buffer, SENDER);
    }
}

static void sender_computes(void)
{
    for_each_buffer(receive_from_computing_sender);
}

static void receiver_computes(void)
{
    for_each_buffer(send_to_computing_receiver);
}

static void small_send_to_absent_receiver(void)
{
    test_buffer buffer = new_message(MEM_DEVICE, SMALL, test_rank);
    message_facts facts = usual_facts(&buffer);
    facts.buffered = SURELY;
    if (test_rank == SENDER) {
        send_standard(&buffer, RECEIVER);
        expect_sent(facts);
        buffer_fill(&buffer, SCRIBBLE);
        raise_flag("sent");
    } else if (test_rank == RECEIVER) {
        await_flag("sent");
        receive_and_check(&buffer, facts, SENDER);
    }
    buffer_free(&buffer);
}

/* ---- MPI_Cancel ---- */

static bool cancel_succeeds(MPI_Request *request, MPI_Status *status)
{
    int cancelled = 0;
    MPI_Wait(request, status);
    MPI_Test_cancelled(status, &cancelled);
    return cancelled;
}

static void device_send_is_not_cancelled(void)
{
    if (!routes_are_checked()) {
        test_skip("an MPI library may cancel a send");
        return;
    }
    for (int turn = 0; turn < 4; turn++) {
        test_buffer buffer = new_message(kinds[turn % 2], size_for_turn(turn), test_rank);
        MPI_Request request = MPI_REQUEST_NULL;
        MPI_Status status;
        if (test_rank == SENDER) {
            request = isend_all(&buffer, RECEIVER, TAG, WORLD);
            MPI_Cancel(&request);
        }
        meet();
        if (test_rank == RECEIVER)
            receive_and_check(&buffer, usual_facts(&buffer), SENDER);
        if (test_rank == SENDER && cancel_succeeds(&request, &status))
            test_abort("a send of device memory was cancelled");
        buffer_free(&buffer);
    }
}

static void matched_receive_is_not_cancelled(void)
{
    test_buffer buffer = new_message(MEM_DEVICE, LARGE, test_rank);
    MPI_Request request = MPI_REQUEST_NULL;
    MPI_Status status;
    if (test_rank == RECEIVER)
        request = irecv_all(&buffer, SENDER, TAG, WORLD);
    if (test_rank == SENDER)
        ssend_all(&buffer, RECEIVER, TAG, WORLD);
    meet();
    if (test_rank == RECEIVER) {
        MPI_Cancel(&request);
        CHECK(!cancel_succeeds(&request, &status), "a receive was cancelled after it had matched");
        expect_received(usual_facts(&buffer));
        expect_status(&status, SENDER, TAG, LARGE);
        expect_message(&buffer, SENDER);
    }
    buffer_free(&buffer);
}

static void run_with_each_call(const char *prefix, void (*run)(void))
{
    for (size_t i = 0; i < COUNT_OF(blocking_calls); i++) {
        static char name[80];
        snprintf(name, sizeof name, "%s/%s", prefix, blocking_calls[i].name);
        blocking_call = blocking_calls[i].run;
        test_run(name, run);
    }
}

int main(int argc, char **argv)
{
    static const test_case cases[] = {
        {"small-send-needs-no-receive", small_send_needs_no_receive},
        {"buffered-send-needs-no-receive", buffered_send_needs_no_receive},
        {"many-small-sends-need-no-receive", many_small_sends_need_no_receive},
        {"synchronous-send-waits", synchronous_send_waits_for_its_receive},
        {"sender-computes", sender_computes},
        {"receiver-computes", receiver_computes},
        {"small-send-to-absent-receiver", small_send_to_absent_receiver},
        {"device-send-is-not-cancelled", device_send_is_not_cancelled},
        {"matched-receive-is-not-cancelled", matched_receive_is_not_cancelled}};
    void *base;
    messages_start(argc, argv, 0);
    MPI_Win_allocate(8, 1, MPI_INFO_NULL, WORLD, &base, &window);
    run_with_each_call("peer-blocked", peer_is_blocked);
    run_with_each_call("freed-receive", freed_receive_is_proven);
    run_with_each_call("freed-host-receive", freed_host_receive_is_proven);
    MPI_Win_free(&window);
    return messages_run(cases, COUNT_OF(cases));
}
