/* Makes, moves and checks messages whose bytes follow from a salt. */
#include "messages.h"

#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    RING_TAG = 900
};

void switch_all_pairs(void)
{
    test_buffer out = new_message(MEM_DEVICE, SMALL, test_rank), in = new_blank(MEM_DEVICE, SMALL);
    learn_places();
    MPI_Barrier(WORLD);
    for (int shift = 0; shift < test_size; shift++) {
        const int from = (test_rank + test_size - shift) % test_size;
        MPI_Request request = irecv_all(&in, from, RING_TAG, WORLD);
        ssend_all(&out, (test_rank + shift) % test_size, RING_TAG, WORLD);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        expect_message(&in, from);
    }
    meet();
    buffer_free(&out);
    buffer_free(&in);
}

void messages_start(int argc, char **argv, unsigned flags)
{
    test_start(argc, argv, flags);
    switch_all_pairs();
}

int messages_run(const test_case *cases, size_t count)
{
    for (size_t i = 0; i < count; i++)
        test_run(cases[i].name, cases[i].run);
    return test_finish();
}

int next_rank(void)
{
    return (test_rank + 1) % test_size;
}

int previous_rank(void)
{
    return (test_rank + test_size - 1) % test_size;
}

static void *contents_of(size_t bytes, int salt)
{
    void *contents = test_alloc(bytes);
    rng_bytes(&(rng){rng_mix(1, (uint64_t)salt)}, contents, bytes);
    return contents;
}

void put_message(const test_buffer *buffer, int salt)
{
    void *contents = contents_of(buffer->size, salt);
    buffer_put(buffer, contents);
    free(contents);
}

bool expect_message(const test_buffer *buffer, int salt)
{
    void *contents = contents_of(buffer->size, salt);
    const bool right = buffer_expect(buffer, contents, "the message");
    free(contents);
    return right;
}

test_buffer new_message(mem_kind kind, size_t bytes, int salt)
{
    const test_buffer buffer = buffer_new(kind, bytes, 0);
    put_message(&buffer, salt);
    return buffer;
}

test_buffer new_blank(mem_kind kind, size_t bytes)
{
    const test_buffer buffer = buffer_new(kind, bytes, 0);
    buffer_fill(&buffer, BLANK);
    return buffer;
}

bool expect_blank(const test_buffer *buffer)
{
    void *contents = memset(test_alloc(buffer->size), BLANK, buffer->size);
    const bool right = buffer_expect(buffer, contents, "a buffer that received nothing");
    free(contents);
    return right;
}

void expect_status(const MPI_Status *status, int source, int tag, size_t bytes)
{
    int count = -1;
    MPI_Get_count(status, MPI_BYTE, &count);
    CHECK(status->MPI_SOURCE == source && status->MPI_TAG == tag && (size_t)count == bytes,
          "the status has source %d, tag %d and %d bytes, not %d, %d and %zu", status->MPI_SOURCE,
          status->MPI_TAG, count, source, tag, bytes);
}

int ssend_all(const test_buffer *buffer, int to, int tag, MPI_Comm comm)
{
    return MPI_Ssend(buffer->data, (int)buffer->size, MPI_BYTE, to, tag, comm);
}

int recv_all(const test_buffer *buffer, int from, int tag, MPI_Comm comm, MPI_Status *status)
{
    return MPI_Recv(buffer->data, (int)buffer->size, MPI_BYTE, from, tag, comm, status);
}

MPI_Request isend_all(const test_buffer *buffer, int to, int tag, MPI_Comm comm)
{
    MPI_Request request;
    MPI_Isend(buffer->data, (int)buffer->size, MPI_BYTE, to, tag, comm, &request);
    return request;
}

MPI_Request issend_all(const test_buffer *buffer, int to, int tag, MPI_Comm comm)
{
    MPI_Request request;
    MPI_Issend(buffer->data, (int)buffer->size, MPI_BYTE, to, tag, comm, &request);
    return request;
}

MPI_Request irecv_all(const test_buffer *buffer, int from, int tag, MPI_Comm comm)
{
    MPI_Request request;
    MPI_Irecv(buffer->data, (int)buffer->size, MPI_BYTE, from, tag, comm, &request);
    return request;
}

int wait_for_all(int count, MPI_Request *requests)
{
    /* GCC takes MPICH's constant for an array that is too small, unless it cannot see the value. */
    MPI_Status *volatile ignore = MPI_STATUSES_IGNORE;
    return MPI_Waitall(count, requests, ignore);
}

message_facts facts_of(int from, int to, const test_buffer *buffer)
{
    return (message_facts){.from = from,
                           .to = to,
                           .source = buffer->kind,
                           .target = buffer->kind,
                           .bytes = buffer->size,
                           .buffered = PERHAPS,
                           .is_new = PERHAPS};
}

typedef struct ring_member {
    int world_rank, salt;
    mem_kind source, target;
} ring_member;

static message_facts facts_between(const ring_member *from, const ring_member *to, size_t bytes,
                                   certainty is_new)
{
    return (message_facts){.from = from->world_rank,
                           .to = to->world_rank,
                           .source = from->source,
                           .target = to->target,
                           .bytes = bytes,
                           .buffered = PERHAPS,
                           .is_new = is_new};
}

static bool last_was_buffered(const test_buffer *buffer)
{
    return routes_are_checked() && mem_is_device(buffer->kind) && route_is_buffered(test_route());
}

bool pass_once(MPI_Comm comm, const test_buffer *out, const test_buffer *in, certainty is_new)
{
    static atomic_int turn; /* tells a stale message from this one */
    const ring_member me = {test_rank, MAX_RANKS * ++turn + test_rank, out->kind, in->kind};
    ring_member members[MAX_RANKS];
    bool buffered[MAX_RANKS] = {false};
    int rank, size;
    MPI_Status status;
    MPI_Comm_rank(comm, &rank);
    MPI_Comm_size(comm, &size);
    const int from = (rank + size - 1) % size, to = (rank + 1) % size;
    put_message(out, me.salt);
    MPI_Request request = irecv_all(in, from, RING_TAG, comm);
    test_allgather(comm, &me, members, sizeof me);
    message_facts received = facts_between(&members[from], &me, in->size, is_new);
    snprintf(received.posted, sizeof received.posted, "%s", test_route());

    /* A blocking host send would wait in the MPI library. The receive would then be left to the
     * progress thread, which is always late on a busy machine. */
    MPI_Request send = MPI_REQUEST_NULL;
    if (mem_is_device(out->kind))
        ssend_all(out, to, RING_TAG, comm);
    else
        send = issend_all(out, to, RING_TAG, comm);
    expect_sent(facts_between(&me, &members[to], out->size, is_new));
    bool mine = last_was_buffered(out);
    MPI_Wait(&request, &status);
    expect_received(received);
    mine |= last_was_buffered(in);
    MPI_Wait(&send, MPI_STATUS_IGNORE);

    expect_status(&status, from, RING_TAG, in->size);
    expect_message(in, members[from].salt);
    test_allgather(comm, &mine, buffered, sizeof mine);
    return memchr(buffered, true, sizeof buffered) == NULL;
}

void pass_around(MPI_Comm comm, const test_buffer *out, const test_buffer *in)
{
    pass_once(comm, out, in, PERHAPS);
    for (int tries = 0; tries < TRIES; tries++) {
        if (pass_once(comm, out, in, NEVER))
            return;
    }
    test_fail("messages were buffered %d times in a row, though their receives were posted", TRIES);
}

void pass_new_around(MPI_Comm comm, mem_kind source, mem_kind target, size_t bytes)
{
    test_buffer out = buffer_new(source, bytes, 0), in = new_blank(target, bytes);
    pass_around(comm, &out, &in);
    buffer_free(&out);
    buffer_free(&in);
}

void progress_for_ms(double ms)
{
    const double end = seconds_now() + ms / 1000;
    do {
        int found;
        MPI_Iprobe(MPI_ANY_SOURCE, RING_TAG, WORLD, &found, MPI_STATUS_IGNORE);
        sleep_ms(0.05);
    } while (seconds_now() < end);
}
