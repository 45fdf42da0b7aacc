/* Very large messages, and very many. */
#include "messages.h"

#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>

enum {
    TAG = 5,
    PIECE = 4 << 20,
    HOST_MEMORY_LIMIT = 160 << 20 /* the stand-in counts the peer's bounce buffers too */
};

/* ---- More data than all bounce buffers hold ---- */

static size_t huge_bytes(void)
{
    return test_number("huge", test_on_stand_in() ? 224 * MIB : 8 * GIB);
}

/* Piece i of a buffer is this pattern from byte i + salt on, so no two pieces are alike. */
static const uint8_t *piece_of(size_t index, int salt)
{
    static uint8_t pattern[PIECE + 64 * KIB];
    static bool made;
    if (!made)
        rng_bytes(&(rng){1}, pattern, sizeof pattern);
    made = true;
    return pattern + (index + 4096 * (size_t)salt) % (64 * KIB);
}

/* The cases share one allocation, which the end of the process frees. */
static test_buffer fill_huge(int salt)
{
    static test_buffer buffer;
    if (!buffer.base)
        buffer = buffer_new(MEM_POOL, huge_bytes(), 0);
    for (size_t i = 0; i < buffer.size / PIECE; i++)
        buffer_write(&buffer, i * PIECE, piece_of(i, salt), PIECE);
    return buffer;
}

static void expect_huge(const test_buffer *buffer, int salt)
{
    uint8_t *got = test_alloc(PIECE);
    for (size_t i = 0; i < buffer->size / PIECE && !test_failed(); i++) {
        buffer_read(buffer, i * PIECE, got, PIECE);
        CHECK(memcmp(got, piece_of(i, salt), PIECE) == 0, "the bytes from %zu MiB on are wrong",
              i * PIECE / MIB);
    }
    buffer_expect_guards(buffer, "the message");
    free(got);
}

static size_t peak_resident_bytes(void)
{
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    return (size_t)usage.ru_maxrss * KIB;
}

/* Rank 1 is blocked in another call for the whole of the transfer. The stand-in's device memory is
 * resident too, so the peak is first read once the buffers are filled. */
static void huge_message(void)
{
    const test_buffer buffer = fill_huge(test_rank);
    const int count = (int)(buffer.size / sizeof(int64_t));
    const size_t before = peak_resident_bytes();
    MPI_Request request = MPI_REQUEST_NULL;
    MPI_Comm comm;
    MPI_Status status;
    if (test_rank == 0) {
        MPI_Send(buffer.data, count, MPI_INT64_T, 1, TAG, WORLD);
        expect_sent(facts_of(0, 1, &buffer));
    } else if (test_rank == 1) {
        MPI_Irecv(buffer.data, count, MPI_INT64_T, 0, TAG, WORLD, &request);
    }
    MPI_Comm_dup(WORLD, &comm);
    MPI_Comm_free(&comm);
    MPI_Wait(&request, &status);
    if (test_rank == 1) {
        int received;
        MPI_Get_count(&status, MPI_INT64_T, &received);
        CHECK(received == count, "the status has %d elements, not %d", received, count);
        expect_received(facts_of(0, 1, &buffer));
        expect_huge(&buffer, 0);
    }
    const size_t growth = peak_resident_bytes() - before;
    CHECK(growth < HOST_MEMORY_LIMIT, "host memory grew by %zu MiB", growth / MIB);
}

/* Neither rank may overwrite a piece that it has not sent yet. */
static void huge_replace(void)
{
    const test_buffer buffer = fill_huge(test_rank);
    const call_counts before = counts_now();
    MPI_Sendrecv_replace(buffer.data, (int)(buffer.size / sizeof(int64_t)), MPI_INT64_T,
                         next_rank(), TAG, previous_rank(), TAG, WORLD, MPI_STATUS_IGNORE);
    expect_counted(before, 1, 0);
    expect_huge(&buffer, previous_rank());
}

/* The last message is received first. Those before it must leave it a bounce buffer. */
static void unmatched_messages_leave_room(void)
{
    const test_buffer buffer = fill_huge(test_rank);
    const int count = (int)(buffer.size / PIECE);
    MPI_Request *requests = test_alloc((size_t)count * sizeof(MPI_Request));
    const call_counts before = counts_now();
    for (int i = 0; test_rank == 0 && i < count; i++)
        MPI_Isend((char *)buffer.data + (size_t)i * PIECE, PIECE, MPI_BYTE, 1, i, WORLD,
                  &requests[i]);
    meet();
    progress_for_ms(50);
    for (int i = count - 1; test_rank == 1 && i >= 0; i--)
        MPI_Recv((char *)buffer.data + (size_t)i * PIECE, PIECE, MPI_BYTE, 0, i, WORLD,
                 MPI_STATUS_IGNORE);
    if (test_rank == 0)
        wait_for_all(count, requests);
    if (test_rank == 1)
        expect_huge(&buffer, 0);
    expect_counted(before, test_rank <= 1 ? (uint64_t)count : 0, 0);
    free(requests);
}

/* ---- Rings on the GPU that the receiver cannot map, so that it asks again for one on the host
 * ----
 */

/* Rank 0 sends its buffer to rank 1: `first` pieces as one message, and then each other piece as
 * one. With `in_steps`, rank 1 posts the other receives once it has failed to map the first ring.
 */
static void pass_pieces(int first, bool in_steps)
{
    const test_buffer buffer = fill_huge(test_rank);
    const int count = (int)(buffer.size / PIECE) - first + 1;
    MPI_Request *requests = test_alloc((size_t)count * sizeof(MPI_Request));
    const call_counts before = counts_now();
    const long failures = stand_in_count("emu_failures_injected");
    if (test_rank == 1)
        await_flag("posted");
    for (int i = 0; i < count; i++) {
        char *data = (char *)buffer.data + (size_t)(i == 0 ? 0 : first + i - 1) * PIECE;
        const int bytes = i == 0 ? first * PIECE : PIECE;
        if (test_rank == 0)
            MPI_Isend(data, bytes, MPI_BYTE, 1, TAG, WORLD, &requests[i]);
        else
            MPI_Irecv(data, bytes, MPI_BYTE, 0, TAG, WORLD, &requests[i]);
        for (int done = 0; test_rank == 1 && in_steps && !done &&
                           stand_in_count("emu_failures_injected") == failures;)
            MPI_Request_get_status(requests[0], &done, MPI_STATUS_IGNORE);
    }
    if (test_rank == 0) {
        progress_for_ms(300); /* lets it fill its bounce buffers */
        raise_flag("posted");
    }
    for (int i = 0; i < count; i++) /* MPI_Waitall would also empty rings out of order */
        MPI_Wait(&requests[i], MPI_STATUS_IGNORE);
    CHECK(test_rank == 0 || stand_in_count("emu_failures_injected") > failures,
          "this case needs EMU_FAIL=cuIpcOpenMemHandle:1+");
    expect_huge(&buffer, 0);
    expect_counted(before, (uint64_t)count, 0);
    free(requests);
}

/* The host has room for only a few rings, which the receiver empties in the order of its requests.
 * So later messages must not get theirs while the first still waits for a copy into its old ring.
 */
static void second_request_keeps_its_place(void)
{
    pass_pieces(8, true); /* too large to be copied whole */
}

/* The messages that have yet to get their first ring need the room that the old rings take. */
static void old_rings_are_given_back(void)
{
    pass_pieces(1, false);
}

/* ---- Many outstanding requests. Time that is not linear shows as the job's timeout. ---- */

typedef enum ending {
    ALL_AT_ONCE,
    LAST_FIRST,
    FREED
} ending;

/* Rank 0 sends each word of its buffer as a message, and the rank `first` posts all its requests
 * before the other begins. */
static void exchange_words(mem_kind kind, int first, ending how)
{
    const int count = (int)test_number("requests", 100000);
    test_buffer buffer = new_message(kind, (size_t)count * sizeof(int64_t), test_rank);
    MPI_Request *requests = test_alloc((size_t)count * sizeof(MPI_Request));
    int64_t *words = buffer.data;
    const bool frees = how == FREED && test_rank == 0;
    const call_counts before = counts_now();
    if (test_rank != first)
        meet();
    for (int i = 0; i < count; i++) {
        requests[i] = MPI_REQUEST_NULL;
        if (test_rank == 0)
            MPI_Isend(&words[i], 1, MPI_INT64_T, 1, TAG, WORLD, &requests[i]);
        else if (test_rank == 1)
            MPI_Irecv(&words[i], 1, MPI_INT64_T, 0, TAG, WORLD, &requests[i]);
        if (frees)
            MPI_Request_free(&requests[i]);
    }
    if (test_rank == first)
        meet();
    for (int i = count - 1; how == LAST_FIRST && i >= 0; i--)
        MPI_Wait(&requests[i], MPI_STATUS_IGNORE);
    wait_for_all(count, requests);
    if (test_rank <= 1 && !frees) {
        expect_counted(before, (uint64_t)count, 0);
        expect_message(&buffer, 0);
    }
    meet();
    free(requests);
    buffer_free(&buffer);
}

static void receives_first(void)
{
    exchange_words(MEM_DEVICE, 1, LAST_FIRST);
}

static void sends_first(void)
{
    exchange_words(MEM_DEVICE, 0, ALL_AT_ONCE);
}

static void freed_sends(void)
{
    exchange_words(MEM_POOL, 0, FREED);
}

/* The requests of both directions together come near to all that MPICH can hold. */
static void both_ways(void)
{
    const int count = (int)test_number("requests", 100000), peer = test_rank ^ 1;
    test_buffer sent = new_message(MEM_DEVICE, (size_t)count * sizeof(int64_t), test_rank);
    test_buffer received = new_message(MEM_DEVICE, (size_t)count * sizeof(int64_t), test_rank);
    MPI_Request *requests = test_alloc(2 * (size_t)count * sizeof(MPI_Request));
    int64_t *sent_words = sent.data, *received_words = received.data;
    const call_counts before = counts_now();
    for (int i = 0; i < count; i++)
        MPI_Irecv(&received_words[i], 1, MPI_INT64_T, peer, TAG, WORLD, &requests[i]);
    meet();
    for (int i = 0; i < count; i++)
        MPI_Isend(&sent_words[i], 1, MPI_INT64_T, peer, TAG, WORLD, &requests[count + i]);
#ifndef MPI_ABI_VERSION /* which has no Fortran handles */
    /* Under MPICH, the last handle is one that the library did not make. */
    requests[2 * count - 1] = MPI_Request_f2c(MPI_Request_c2f(requests[2 * count - 1]));
#endif
    wait_for_all(2 * count, requests);
    expect_counted(before, 2 * (uint64_t)count, 0);
    expect_message(&received, peer);
    meet();
    free(requests);
    buffer_free(&sent);
    buffer_free(&received);
}

/* Rank 1 makes as many calls as it has freed receives. No call may look at them all. */
static void freed_host_receives(void)
{
    const int count = (int)test_number("requests", 100000);
    test_buffer buffer = new_message(MEM_HOST, (size_t)count * sizeof(int64_t), test_rank);
    int64_t *words = buffer.data;
    for (int i = 0; test_rank == 1 && i < count; i++) {
        MPI_Request request;
        MPI_Irecv(&words[i], 1, MPI_INT64_T, 0, TAG, WORLD, &request);
        MPI_Request_free(&request);
        MPI_Send(words, 1, MPI_INT64_T, MPI_PROC_NULL, TAG, WORLD);
    }
    meet();
    for (int i = 0; test_rank == 0 && i < count; i++)
        (i + 1 < count ? MPI_Send : MPI_Ssend)(&words[i], 1, MPI_INT64_T, 1, TAG, WORLD);
    meet();
    if (test_rank == 1)
        expect_message(&buffer, 0);
    buffer_free(&buffer);
}

int main(int argc, char **argv)
{
    static const test_case cases[] = {
        {"huge/message", huge_message}, /* first, while the peak of memory is low */
        {"huge/replace", huge_replace},
        {"huge/unmatched-messages-leave-room", unmatched_messages_leave_room},
        {"rings/second-request-keeps-its-place", second_request_keeps_its_place},
        {"rings/old-rings-are-given-back", old_rings_are_given_back},
        {"many/receives-first", receives_first},
        {"many/sends-first", sends_first},
        {"many/both-ways", both_ways},
        {"many/freed-host-receives", freed_host_receives},
        {"many/freed-sends", freed_sends}}; /* last, since gpmpi may count them at any time */
    messages_start(argc, argv, 0);
    return messages_run(cases, COUNT_OF(cases));
}
