/* Ranks that start CUDA late. Rank 0 starts it first. Each case then takes another rank through its
 * start, so the cases build on each other and the job has 4 ranks. */
#include "messages.h"

enum {
    TAG = 5,
    OTHER_TAG = 6
};

static message_facts facts_to(int peer, const test_buffer *buffer, certainty cold)
{
    message_facts facts = facts_of(0, peer, buffer);
    facts.source = MEM_DEVICE;
    facts.cold = cold;
    return facts;
}

static void start_cuda_on(int rank)
{
    if (test_rank == rank)
        test_start_gpu();
    learn_places();
}

/* With nothing left in flight, the two ranks must end up on direct messages. */
static void expect_switch(int peer)
{
    MPI_Comm pair;
    MPI_Comm_split(WORLD, test_rank == 0 || test_rank == peer ? 0 : MPI_UNDEFINED, 0, &pair);
    meet();
    if (pair == MPI_COMM_NULL)
        return;
    test_buffer out = new_message(MEM_DEVICE, SMALL, test_rank), in = new_blank(MEM_DEVICE, SMALL);
    const int other = test_rank == 0;
    MPI_Sendrecv(out.data, SMALL, MPI_BYTE, other, TAG, in.data, SMALL, MPI_BYTE, other, TAG, pair,
                 MPI_STATUS_IGNORE);
    expect_message(&in, test_rank == 0 ? peer : 0);
    pass_around(pair, &out, &in);
    buffer_free(&out);
    buffer_free(&in);
    MPI_Comm_free(&pair);
}

static void expect_cuda_untouched(void)
{
    int devices;
    CHECK(cuDeviceGetCount(&devices) == CUDA_ERROR_NOT_INITIALIZED, "cuInit has been called");
    expect_counted((call_counts){0, 0}, 0, 0);
}

static void nobody_uses_cuda(void)
{
    pass_new_around(WORLD, MEM_HOST, MEM_HOST, 0);
    pass_new_around(WORLD, MEM_HOST, MEM_HOST, LARGE);
    expect_cuda_untouched();
}

/* The peer receives by PMPI calls too, which shows that the message holds the data itself. */
static void peers_never_use_cuda(void)
{
    start_cuda_on(0);
    pass_new_around(WORLD, MEM_DEVICE, MEM_DEVICE, SMALL);
    pass_new_around(WORLD, MEM_POOL, MEM_POOL, LARGE);
    test_buffer buffer = new_message(MEM_DEVICE, LARGE, test_rank);
    MPI_Status status;
    if (test_rank == 0)
        ssend_all(&buffer, 1, TAG, WORLD);
    if (test_rank == 1) {
        PMPI_Recv(buffer.data, LARGE, MPI_BYTE, 0, TAG, WORLD, &status);
        expect_status(&status, 0, TAG, LARGE);
        expect_message(&buffer, 0);
    }
    if (test_rank != 0)
        expect_cuda_untouched();
    buffer_free(&buffer);
}

/* ---- Receives that were posted before CUDA started ---- */

enum {
    BY_NAME,
    BY_WILDCARDS,
    STARTED_BEFORE,
    STARTED_AFTER,
    POSTED_AFTER,
    RECEIVES
};

static size_t size_of_message(int index)
{
    return index % 2 ? LARGE : SMALL + (size_t)index;
}

static void receive_across_the_start(MPI_Comm comm)
{
    test_buffer in[RECEIVES];
    MPI_Request requests[RECEIVES];
    for (int i = 0; i < POSTED_AFTER; i++)
        in[i] = new_blank(MEM_HOST, size_of_message(i));
    requests[BY_NAME] = irecv_all(&in[BY_NAME], 0, TAG, comm);
    requests[BY_WILDCARDS] = irecv_all(&in[BY_WILDCARDS], MPI_ANY_SOURCE, MPI_ANY_TAG, comm);
    for (int i = STARTED_BEFORE; i <= STARTED_AFTER; i++)
        MPI_Recv_init(in[i].data, (int)in[i].size, MPI_BYTE, 0, TAG, comm, &requests[i]);
    MPI_Start(&requests[STARTED_BEFORE]);

    start_cuda_on(1);
    MPI_Start(&requests[STARTED_AFTER]);
    in[POSTED_AFTER] = new_blank(MEM_DEVICE, size_of_message(POSTED_AFTER));
    requests[POSTED_AFTER] = irecv_all(&in[POSTED_AFTER], 0, TAG, comm);
    meet();

    for (int i = RECEIVES - 1; i >= 0; i--) {
        MPI_Status status;
        test_context("receive %d", i);
        MPI_Wait(&requests[i], &status);
        expect_received(facts_to(1, &in[i], PERHAPS));
        expect_status(&status, 0, TAG, in[i].size);
        expect_message(&in[i], i);
        if (requests[i] != MPI_REQUEST_NULL)
            MPI_Request_free(&requests[i]);
        buffer_free(&in[i]);
    }
}

static void receives_are_pending(void)
{
    MPI_Comm comm;
    MPI_Comm_dup(WORLD, &comm);
    if (test_rank == 1) {
        receive_across_the_start(comm);
    } else {
        start_cuda_on(1);
        meet();
    }
    for (int i = 0; test_rank == 0 && i < RECEIVES; i++) {
        test_buffer out = new_message(MEM_DEVICE, size_of_message(i), i);
        ssend_all(&out, 1, TAG, comm);
        expect_sent(facts_to(1, &out, PERHAPS));
        buffer_free(&out);
    }
    MPI_Comm_free(&comm);
    expect_switch(1);
}

/* ---- Empty messages that were sent before CUDA started ---- */

/* The sizes of rank 0's messages to rank 2, all with one tag. The first EARLY precede the start. */
static const size_t sizes[] = {0, 0, SMALL, 0, SMALL + 1, 0, LARGE, 0};

enum {
    EARLY = 4,
    MESSAGES = COUNT_OF(sizes)
};

static void send_across_the_start(void)
{
    test_buffer out[MESSAGES];
    MPI_Request requests[MESSAGES];
    for (int i = 0; i < MESSAGES; i++) {
        if (i == EARLY) {
            start_cuda_on(2);
            meet();
        }
        out[i] = new_message(i == 1 || i == 5 ? MEM_HOST : MEM_DEVICE, sizes[i], i);
        requests[i] = isend_all(&out[i], 2, TAG, WORLD);
    }
    meet();
    for (int i = 0; i < MESSAGES; i++) {
        MPI_Wait(&requests[i], MPI_STATUS_IGNORE);
        if (sizes[i] > 0)
            expect_sent(facts_to(2, &out[i], i < EARLY ? SURELY : PERHAPS));
        buffer_free(&out[i]);
    }
}

static void receive_after_the_start(void)
{
    MPI_Message first;
    MPI_Status status;
    MPI_Mprobe(0, TAG, WORLD, &first, MPI_STATUS_IGNORE);
    start_cuda_on(2);
    meet();
    meet();
    for (int i = 0; i < MESSAGES; i++) {
        test_buffer in = new_blank(MEM_DEVICE, sizes[i] ? sizes[i] : LARGE);
        test_context("message %d", i);
        if (i == 0) {
            MPI_Mrecv(in.data, LARGE, MPI_BYTE, &first, &status);
        } else {
            MPI_Probe(0, TAG, WORLD, &status);
            expect_status(&status, 0, TAG, sizes[i]);
            recv_all(&in, 0, TAG, WORLD, &status);
        }
        expect_status(&status, 0, TAG, sizes[i]);
        if (sizes[i] > 0)
            expect_message(&in, i);
        else
            expect_blank(&in);
        buffer_free(&in);
    }
}

static void empty_messages_are_pending(void)
{
    if (test_rank == 0) {
        send_across_the_start();
    } else if (test_rank == 2) {
        receive_after_the_start();
    } else {
        start_cuda_on(2);
        meet();
        meet();
    }
    expect_switch(2);
}

/* Rank 3 has started CUDA, but has made no point-to-point call since. A barrier is enough to make
 * it accept direct messages. */
static void first_call_after_the_start(void)
{
    MPI_Request request = MPI_REQUEST_NULL;
    if (test_rank == 3)
        test_start_gpu();
    test_buffer buffer = new_message(MEM_DEVICE, LARGE, test_rank);
    MPI_Barrier(WORLD);
    if (test_rank == 0)
        request = isend_all(&buffer, 3, OTHER_TAG, WORLD);
    MPI_Barrier(WORLD);
    learn_places();
    if (test_rank == 3) {
        recv_all(&buffer, 0, OTHER_TAG, WORLD, MPI_STATUS_IGNORE);
        expect_received(facts_to(3, &buffer, NEVER));
        expect_message(&buffer, 0);
    }
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    if (test_rank == 0)
        expect_sent(facts_to(3, &buffer, NEVER));
    buffer_free(&buffer);
    expect_switch(3);
}

static void no_stray_context(void)
{
    switch_all_pairs();
    pass_new_around(WORLD, MEM_DEVICE, MEM_HOST, LARGE);
    CHECK(stand_in_count("emu_contexts_created") <= 1, "a second context was made");
}

int main(int argc, char **argv)
{
    static const test_case cases[] = {{"nobody-uses-cuda", nobody_uses_cuda},
                                      {"peers-never-use-cuda", peers_never_use_cuda},
                                      {"receives-are-pending", receives_are_pending},
                                      {"empty-messages-are-pending", empty_messages_are_pending},
                                      {"first-call-after-the-start", first_call_after_the_start},
                                      {"no-stray-context", no_stray_context}};
    test_start(argc, argv, TEST_LATE_GPU);
    if (test_size != 4)
        test_abort("this test takes 4 ranks");
    learn_places();
    return messages_run(cases, COUNT_OF(cases));
}
