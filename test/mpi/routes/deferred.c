/* Deferred posts over a CUDA-aware MPI library, with each rank on a host of its own. The cases
 * always/... need GPMPI_DEFER_POSTS=1, and auto/... the default.
 *
 *   --threads   asks for MPI_THREAD_MULTIPLE, for the cases never/... */
#include "../messages/messages.h"

#include <stdlib.h>
#include <string.h>

#define NATIVE "native/mpi-is-cuda-aware"

enum {
    TAG = 7,
    FACES = 6,
    BYTES = 4096,
    MOST_DEFERRED = 31,
    MOST_ROUNDS = 5000 /* within which a busy machine leaves a few rounds undisturbed */
};

/* gpmpi counts a call when the library gets it. */
static uint64_t posted(void)
{
    return test_call_count(GPMPI_BACKEND_NATIVE) + test_call_count(GPMPI_BACKEND_STAGED);
}

static void expect_posted(uint64_t before, uint64_t count)
{
    CHECK(posted() - before == count, "the library has got %d posts, expected %d",
          (int)(posted() - before), (int)count);
}

static long queries(void)
{
    return test_on_stand_in() ? stand_in_calls("cu*Query") : 0;
}

typedef struct pair {
    test_buffer out, in;
    MPI_Request requests[2];
} pair;

static pair pair_new(int salt)
{
    return (pair){new_message(MEM_DEVICE, BYTES, test_rank + salt),
                  new_blank(MEM_DEVICE, BYTES),
                  {MPI_REQUEST_NULL, MPI_REQUEST_NULL}};
}

static void pair_free(pair *own)
{
    buffer_free(&own->out);
    buffer_free(&own->in);
}

static void pair_post(pair *own, MPI_Comm comm)
{
    own->requests[0] = irecv_all(&own->in, previous_rank(), TAG, comm);
    own->requests[1] = isend_all(&own->out, next_rank(), TAG, comm);
}

static void pair_finish(pair *own, int salt)
{
    MPI_Status statuses[2];
    const bool is_pending = own->requests[0] != MPI_REQUEST_NULL;
    MPI_Waitall(2, own->requests, statuses);
    if (is_pending)
        expect_status(&statuses[0], previous_rank(), TAG, BYTES);
    expect_message(&own->in, previous_rank() + salt);
    pair_free(own);
}

/* The first use of device memory tests the library, and makes queries of its own. */
static void warm_up(void)
{
    pair own = pair_new(0);
    pair_post(&own, WORLD);
    pair_finish(&own, 0);
}

/* All have one tag, so only the order of posting gives each receive its message. */
static void series(int count)
{
    pair *pairs = test_alloc((size_t)count * sizeof *pairs);
    for (int i = 0; i < count; i++)
        pairs[i] = pair_new(10 * i);
    const uint64_t before = posted();
    const long queried = queries();
    for (int i = 0; i < count; i++)
        pair_post(&pairs[i], WORLD);
    const int flushes = 2 * count / (MOST_DEFERRED + 1);
    expect_posted(before, (uint64_t)flushes * (MOST_DEFERRED + 1));
    expect_route(NATIVE);
    MPI_Barrier(WORLD);
    expect_posted(before, 2 * (uint64_t)count);
    CHECK(!test_on_stand_in() || queries() - queried == flushes + 1, "%ld queries were made",
          queries() - queried);
    for (int i = 0; i < count; i++)
        pair_finish(&pairs[i], 10 * i);
    expect_route(NATIVE);
    free(pairs);
}

static void one_query(void)
{
    series(FACES);
    series(40);
}

/* A post that follows one in the same allocation may skip the driver's query, but not the checks.
 */
static void one_allocation(void)
{
    test_buffer out = new_message(MEM_DEVICE, BYTES, test_rank), in = new_blank(MEM_DEVICE, BYTES);
    MPI_Request requests[8], refused;
    const int from = previous_rank(), to = next_rank(), part = BYTES / 4;
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    for (int i = 0; i < 4; i++)
        MPI_Irecv((char *)in.data + (ptrdiff_t)i * part, part, MPI_BYTE, from, TAG, WORLD,
                  &requests[i]);
    for (int i = 0; i < 4; i++)
        MPI_Isend((char *)out.data + (ptrdiff_t)i * part, part, MPI_BYTE, to, TAG, WORLD,
                  &requests[4 + i]);
    const int code = MPI_Isend(out.data, 1 << 30, MPI_BYTE, to, TAG, WORLD, &refused);
    CHECK(test_error_class(code) == MPI_ERR_BUFFER,
          "a send past the allocation's end was accepted");
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_ARE_FATAL);
    wait_for_all(8, requests);
    expect_route(NATIVE);
    expect_message(&in, from);
    buffer_free(&out);
    buffer_free(&in);
}

static void make_other_call(int which)
{
    MPI_Request request = MPI_REQUEST_NULL;
    MPI_Comm comm;
    int word = 0, flag = 0;
    if (which == 0)
        MPI_Test(&request, &flag, MPI_STATUS_IGNORE);
    if (which == 1)
        MPI_Iprobe(MPI_ANY_SOURCE, TAG + 1, WORLD, &flag, MPI_STATUS_IGNORE);
    if (which == 2)
        MPI_Allreduce(MPI_IN_PLACE, &word, 1, MPI_INT, MPI_SUM, WORLD);
    if (which == 3)
        MPI_Send(&word, 1, MPI_INT, MPI_PROC_NULL, TAG, WORLD);
    if (which == 4)
        MPI_Isend(&word, 1, MPI_INT, MPI_PROC_NULL, TAG, WORLD, &request);
    if (which == 5)
        MPI_Irecv(&word, 1, MPI_INT, MPI_PROC_NULL, TAG, WORLD, &request);
    if (which == 6)
        MPI_Comm_dup(WORLD, &comm);
    if (which == 7)
        MPI_Ibarrier(WORLD, &request);
    const uint64_t after = posted();
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    expect_posted(after, 0);
    if (which == 6)
        MPI_Comm_free(&comm);
}

static void any_call_flushes(void)
{
    for (int which = 0; which <= 7; which++) {
        pair own = pair_new(which);
        const uint64_t before = posted();
        test_context("call %d", which);
        pair_post(&own, WORLD);
        expect_posted(before, 0);
        make_other_call(which);
        expect_posted(before, 2);
        pair_finish(&own, which);
    }
}

/* A later post that is not deferred must not overtake one that is. */
static void order_with_other_memory(void)
{
    static const mem_kind kinds[] = {MEM_HOST, MEM_PINNED, MEM_VMM};
    for (size_t i = 0; i < 2 * COUNT_OF(kinds); i++) {
        const bool sends_first = i % 2;
        pair first = pair_new(0);
        pair second = {
            new_message(kinds[i / 2], BYTES, test_rank + 10), new_blank(kinds[i / 2], BYTES), {0}};
        test_context("%s memory", mem_name(kinds[i / 2]));
        for (int turn = 0; turn < 4; turn++) {
            pair *own = turn % 2 ? &second : &first;
            if (turn / 2 == sends_first)
                own->requests[0] = irecv_all(&own->in, previous_rank(), TAG, WORLD);
            else
                own->requests[1] = isend_all(&own->out, next_rank(), TAG, WORLD);
        }
        pair_finish(&first, 0);
        pair_finish(&second, 10);
    }
}

static void send_follows_earlier_work(void)
{
    pair own = pair_new(0);
    own.requests[0] = irecv_all(&own.in, previous_rank(), TAG, WORLD);
    test_slow_fill(CU_STREAM_LEGACY, own.out.data, BYTES / 4, (uint32_t)test_rank + 5, 30000000);
    own.requests[1] = isend_all(&own.out, next_rank(), TAG, WORLD);
    wait_for_all(2, own.requests);
    buffer_expect_ints(&own.in, previous_rank() + 5, 0, "the message");
    pair_free(&own);
}

static void later_work_is_not_awaited(void)
{
    pair own = pair_new(0);
    pair_post(&own, WORLD);
    hold_stream(CU_STREAM_LEGACY);
    wait_for_all(2, own.requests);
    expect_route(NATIVE);
    release_stream();
    pair_finish(&own, 0);
}

/* The message arrives while the kernel that writes the same buffer is still held back. */
static void receive_behind_a_kernel(void)
{
    test_buffer out = new_message(MEM_HOST, BYTES, test_rank), in = new_blank(MEM_DEVICE, BYTES);
    int complete = 0;
    test_slow_fill(CU_STREAM_LEGACY, in.data, 1, 0, 0); /* loading a kernel waits for the GPU */
    hold_stream(CU_STREAM_LEGACY);
    test_slow_fill(CU_STREAM_LEGACY, in.data, BYTES / 4, SCRIBBLE, 0);
    MPI_Request request = irecv_all(&in, previous_rank(), TAG, WORLD);
    ssend_all(&out, next_rank(), TAG, WORLD);
    MPI_Barrier(WORLD);
    MPI_Test(&request, &complete, MPI_STATUS_IGNORE);
    CHECK(!complete, "the receive completed before the kernel");
    release_stream();
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    expect_route("staged/point-to-point");
    expect_message(&in, previous_rank());
    buffer_free(&out);
    buffer_free(&in);
}

static void empty_message_behind_a_kernel(void)
{
    test_buffer in = new_blank(MEM_DEVICE, BYTES);
    MPI_Status status;
    hold_stream(CU_STREAM_LEGACY);
    MPI_Request request = irecv_all(&in, previous_rank(), TAG, WORLD);
    MPI_Send(NULL, 0, MPI_BYTE, next_rank(), TAG, WORLD);
    MPI_Wait(&request, &status);
    release_stream();
    expect_status(&status, previous_rank(), TAG, 0);
    expect_blank(&in);
    buffer_free(&in);
}

static void cancel(void)
{
    for (int held = 0; held <= 1; held++) {
        test_buffer in = new_blank(MEM_DEVICE, BYTES);
        MPI_Status status;
        int cancelled = 0;
        if (held)
            hold_stream(CU_STREAM_LEGACY);
        MPI_Request request = irecv_all(&in, previous_rank(), TAG + 1, WORLD);
        MPI_Cancel(&request);
        MPI_Wait(&request, &status);
        if (held)
            release_stream();
        MPI_Test_cancelled(&status, &cancelled);
        CHECK(cancelled, "the receive was not cancelled");
        expect_blank(&in);
        buffer_free(&in);
    }
}

static void freed_send_and_communicator(void)
{
    pair own = pair_new(0);
    MPI_Comm comm;
    MPI_Comm_dup(WORLD, &comm);
    own.requests[1] = isend_all(&own.out, next_rank(), TAG, comm);
    MPI_Request_free(&own.requests[1]);
    own.requests[0] = irecv_all(&own.in, previous_rank(), TAG, comm);
    MPI_Comm_free(&comm);
    MPI_Wait(&own.requests[0], MPI_STATUS_IGNORE);
    MPI_Barrier(WORLD); /* the send's buffer is free once its receiver has the message */
    pair_finish(&own, 0);
}

static void errors(void)
{
    pair own = pair_new(0);
    MPI_Request request;
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    CHECK(test_error_class(MPI_Isend(own.out.data, 1, MPI_INT, test_size, TAG, WORLD, &request)) ==
              MPI_ERR_RANK,
          "the call accepted a wrong rank");
    CHECK(test_error_class(MPI_Irecv(own.in.data, 1, MPI_INT, next_rank(), -77, WORLD, &request)) ==
              MPI_ERR_TAG,
          "the call accepted a wrong tag");
    MPI_Irecv(own.in.data, 1, MPI_INT, previous_rank(), TAG, WORLD, &own.requests[0]);
    MPI_Isend(own.out.data, 2, MPI_INT, next_rank(), TAG, WORLD, &own.requests[1]);
    CHECK(test_error_class(MPI_Wait(&own.requests[0], MPI_STATUS_IGNORE)) == MPI_ERR_TRUNCATE,
          "the truncation was not reported");
    CHECK(MPI_Wait(&own.requests[1], MPI_STATUS_IGNORE) == MPI_SUCCESS, "the send failed");
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_ARE_FATAL);
    pair_free(&own);
}

/* The library may leave the send pending once the receive has failed. */
static void truncation_in_an_array(void)
{
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    for (int with_statuses = 0; with_statuses <= 1; with_statuses++) {
        pair own = pair_new(0);
        MPI_Status statuses[2];
        MPI_Isend(own.out.data, 2, MPI_INT, next_rank(), TAG, WORLD, &own.requests[0]);
        MPI_Irecv(own.in.data, 1, MPI_INT, previous_rank(), TAG, WORLD, &own.requests[1]);
        const int class = test_error_class(with_statuses ? MPI_Waitall(2, own.requests, statuses)
                                                         : wait_for_all(2, own.requests));
        CHECK(class == MPI_ERR_IN_STATUS || (!with_statuses && class == MPI_ERR_TRUNCATE),
              "the call returned class %d", class);
        CHECK(!with_statuses || test_error_class(statuses[1].MPI_ERROR) == MPI_ERR_TRUNCATE,
              "the receive's status lacks the truncation");
        CHECK(own.requests[1] == MPI_REQUEST_NULL, "the failed receive was left");
        CHECK(MPI_Wait(&own.requests[0], MPI_STATUS_IGNORE) == MPI_SUCCESS, "the send failed");
        pair_free(&own);
    }
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_ARE_FATAL);
}

/* Returns whether the call has found the request complete. */
static bool test_once(int which, MPI_Request *request)
{
    MPI_Status status;
    int complete = 0, index = 0;
    if (which == 0)
        MPI_Test(request, &complete, &status);
    if (which == 1)
        MPI_Testall(1, request, &complete, &status);
    if (which == 2)
        MPI_Testany(1, request, &index, &complete, &status);
    if (which == 3)
        MPI_Testsome(1, request, &complete, &index, &status);
    if (which == 4)
        MPI_Request_get_status(*request, &complete, &status);
    return complete;
}

/* The library knows a deferred request by another handle, which the program must never see. */
static void handle_is_kept(void)
{
    for (int which = 0; which <= 4; which++) {
        pair own = pair_new(which);
        test_context("call %d", which);
        const MPI_Request given = own.requests[0] = irecv_all(&own.in, previous_rank(), TAG, WORLD);
        CHECK(!test_once(which, &own.requests[0]), "the receive completed before the send");
        CHECK(own.requests[0] == given, "the handle has changed");
        MPI_Barrier(WORLD);
        own.requests[1] = isend_all(&own.out, next_rank(), TAG, WORLD);
        while (!test_once(which, &own.requests[0]))
            continue;
        CHECK(own.requests[0] == (which == 4 ? given : MPI_REQUEST_NULL), "the handle is wrong");
        expect_route(NATIVE);
        pair_finish(&own, which);
    }
}

/* MPI_Start must refuse it both before and after MPI_Request_get_status has found it complete. */
static void start_is_refused(void)
{
    pair own = pair_new(0);
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    pair_post(&own, WORLD);
    for (int turn = 0; turn < 2; turn++) {
        CHECK(test_error_class(MPI_Start(&own.requests[0])) == MPI_ERR_REQUEST,
              "turn %d started a request that is not persistent", turn);
        while (!test_once(4, &own.requests[0]))
            continue;
    }
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_ARE_FATAL);
    pair_finish(&own, 0);
}

/* The library receives into a copy, which gpmpi must deliver without a completion call. */
static void freed_busy_receive(void)
{
    pair own = pair_new(0);
    test_slow_fill(CU_STREAM_LEGACY, own.in.data, 1, 0, 0); /* loading a kernel waits for the GPU */
    test_buffer out = new_message(MEM_HOST, BYTES, test_rank);
    hold_stream(CU_STREAM_LEGACY);
    test_slow_fill(CU_STREAM_LEGACY, own.in.data, BYTES / 4, SCRIBBLE, 0);
    const uint64_t staged = test_call_count(GPMPI_BACKEND_STAGED);
    MPI_Request request = irecv_all(&own.in, previous_rank(), TAG, WORLD);
    MPI_Request_free(&request);
    CHECK(test_call_count(GPMPI_BACKEND_STAGED) == staged + 1, "the receive was not staged");
    release_stream();
    ssend_all(&out, next_rank(), TAG, WORLD);
    MPI_Barrier(WORLD);
    pair_finish(&own, 0);
    buffer_free(&out);
}

static int handled;

static void count_error(MPI_Comm *comm, int *code,
                        ...) /* NOLINT(readability-non-const-parameter) */
{
    (void)comm;
    handled += test_error_class(*code) == MPI_ERR_OTHER;
}

/* A failed query means that the data may not be ready, so nothing is sent. The program must hear of
 * that before it waits for a reply. */
static void failed_query(void)
{
    if (!test_on_stand_in()) {
        test_skip("needs the stand-in driver");
        return;
    }
    pair own = pair_new(0);
    MPI_Errhandler handler;
    MPI_Comm_create_errhandler(count_error, &handler);
    MPI_Comm_set_errhandler(WORLD, handler);
    MPI_Request request = isend_all(&own.in, next_rank(), TAG, WORLD);
    stand_in_fail("cu*Query:1+");
    MPI_Barrier(WORLD);
    stand_in_fail("");
    CHECK(handled == 1, "the error handler has run %d times", handled);
    CHECK(test_error_class(MPI_Wait(&request, MPI_STATUS_IGNORE)) == MPI_ERR_OTHER,
          "the send succeeded");
    CHECK(handled == 1, "the error handler has run again");
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_ARE_FATAL);
    MPI_Errhandler_free(&handler);
    pair_post(&own, WORLD);
    pair_finish(&own, 0);
}

static int post_on_delete(MPI_Comm comm, int key, void *own, void *extra)
{
    (void)key;
    (void)extra;
    const uint64_t before = posted();
    pair_post(own, comm);
    expect_posted(before, 2);
    pair_finish(own, 0); /* MPICH 5 aborts if a request outlives this function */
    return MPI_SUCCESS;
}

static void post_from_delete_function(void)
{
    pair own = pair_new(0);
    MPI_Comm comm;
    int key;
    MPI_Comm_dup(WORLD, &comm);
    MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, post_on_delete, &key, NULL);
    MPI_Comm_set_attr(comm, key, &own);
    MPI_Comm_free(&comm);
    MPI_Comm_free_keyval(&key);
}

/* A program that posts the next step's receives ahead has some left at its end. */
static void cancel_after_reset(void)
{
    const test_buffer in = new_blank(MEM_DEVICE, BYTES);
    MPI_Status status;
    CUdevice device;
    int cancelled = 0;
    MPI_Request request = irecv_all(&in, previous_rank(), TAG, WORLD);
    CU(cuCtxGetDevice(&device));
    CU(cuDevicePrimaryCtxReset(device));
    MPI_Cancel(&request);
    MPI_Wait(&request, &status);
    MPI_Test_cancelled(&status, &cancelled);
    CHECK(cancelled, "the receive was not cancelled");
}

/* The rank is in MPI all the while, so there is nothing to warn of. */
static void long_kernel(void)
{
    pair own = pair_new(0);
    test_slow_fill(CU_STREAM_LEGACY, own.out.data, BYTES / 4, 3, 5500000000);
    pair_post(&own, WORLD);
    wait_for_all(2, own.requests);
    buffer_expect_ints(&own.in, 3, 0, "the message");
    pair_free(&own);
}

static void long_wait(void)
{
    pair own = pair_new(0);
    pair_post(&own, WORLD);
    sleep_ms(test_rank == 0 ? 6000 : 0);
    pair_finish(&own, 0);
}

/* One halo exchange of the first `faces` pairs. Returns how many posts the library had got before
 * the last was made, and after it. */
typedef struct round_counts {
    uint64_t before_last, after_last;
} round_counts;

static round_counts halo(pair *pairs, int faces)
{
    const int from = previous_rank(), to = next_rank();
    const uint64_t before = posted();
    MPI_Request requests[2 * FACES];
    round_counts counts = {0};
    for (int i = 0; i < faces; i++)
        MPI_Irecv(pairs[i].in.data, BYTES, MPI_BYTE, from, TAG, WORLD, &requests[i]);
    for (int i = 0; i < faces; i++) {
        counts.before_last = posted() - before;
        MPI_Isend(pairs[i].out.data, BYTES, MPI_BYTE, to, TAG, WORLD, &requests[faces + i]);
    }
    counts.after_last = posted() - before;
    wait_for_all(2 * faces, requests);
    sleep_ms(0.05);
    return counts;
}

static void finish_halo(pair *pairs)
{
    for (int i = 0; i < FACES; i++)
        pair_finish(&pairs[i], 10 * i);
}

/* The last post of a series starts them all, so that they overlap the program's computation. */
static void learns_a_halo(void)
{
    pair pairs[FACES];
    bool learnt = false;
    for (int i = 0; i < FACES; i++)
        pairs[i] = pair_new(10 * i);
    for (int round = 0; round < MOST_ROUNDS && !test_all(learnt); round++) {
        const round_counts counts = halo(pairs, FACES);
        CHECK(counts.after_last == 2 * FACES, "round %d left posts deferred", round);
        CHECK(round > 0 || counts.before_last == 2 * FACES - 1, "a new post was deferred");
        learnt |= counts.before_last == 0;
    }
    CHECK(learnt, "no round deferred all its posts");
    halo(pairs, FACES - 1);
    CHECK(halo(pairs, FACES - 1).after_last == 2 * (FACES - 1), "a wrong guess was repeated");
    finish_halo(pairs);
}

/* It runs first, since new buffers may get the addresses of a halo that gpmpi has learnt. */
static void posts_far_apart(void)
{
    pair own = pair_new(0);
    for (int round = 0; round < 20; round++) {
        const uint64_t before = posted();
        own.requests[0] = irecv_all(&own.in, previous_rank(), TAG, WORLD);
        expect_posted(before, 1);
        sleep_ms(0.05);
        own.requests[1] = isend_all(&own.out, next_rank(), TAG, WORLD);
        expect_posted(before, 2);
        wait_for_all(2, own.requests);
        sleep_ms(0.05);
    }
    pair_finish(&own, 0);
}

/* The last post's own query finds the stream busy, so every post must follow its own event. */
static void halo_behind_a_kernel(void)
{
    pair pairs[FACES];
    for (int i = 0; i < FACES; i++)
        pairs[i] = pair_new(10 * i);
    for (uint32_t round = 0; round < 30; round++) {
        test_slow_fill(CU_STREAM_LEGACY, pairs[0].out.data, BYTES / 4, round, 2000000);
        test_slow_fill(CU_STREAM_LEGACY, pairs[1].in.data, BYTES / 4, SCRIBBLE, 0);
        CHECK(halo(pairs, FACES).after_last == 2 * FACES, "posts were left deferred");
        buffer_expect_ints(&pairs[0].in, (int)round, 0, "the message");
        expect_message(&pairs[1].in, previous_rank() + 10);
    }
    for (int i = 0; i < FACES; i++)
        pair_free(&pairs[i]);
}

static void never_deferred(void)
{
    pair pairs[FACES];
    for (int i = 0; i < FACES; i++)
        pairs[i] = pair_new(10 * i);
    for (int round = 0; round < 50; round++)
        CHECK(halo(pairs, FACES).before_last == 2 * FACES - 1, "round %d deferred a post", round);
    finish_halo(pairs);
}

int main(int argc, char **argv)
{
    static const test_case cases[] = {{"always/one-query", one_query},
                                      {"always/one-allocation", one_allocation},
                                      {"always/any-call-flushes", any_call_flushes},
                                      {"always/order", order_with_other_memory},
                                      {"always/earlier-work", send_follows_earlier_work},
                                      {"always/later-work", later_work_is_not_awaited},
                                      {"always/busy-receive", receive_behind_a_kernel},
                                      {"always/empty-message", empty_message_behind_a_kernel},
                                      {"always/cancel", cancel},
                                      {"always/free", freed_send_and_communicator},
                                      {"always/errors", errors},
                                      {"always/errors-in-array", truncation_in_an_array},
                                      {"always/handle", handle_is_kept},
                                      {"always/start", start_is_refused},
                                      {"always/free-busy", freed_busy_receive},
                                      {"always/failed-query", failed_query},
                                      {"always/delete-function", post_from_delete_function},
                                      {"warning/long-wait", long_wait},
                                      {"ending/long-kernel", long_kernel},
                                      {"ending/reset", cancel_after_reset},
                                      {"auto/far-apart", posts_far_apart},
                                      {"auto/halo", learns_a_halo},
                                      {"auto/busy", halo_behind_a_kernel},
                                      {"never/halo", never_deferred}};
    const bool threaded = argc > 1 && strcmp(argv[1], "--threads") == 0;
    test_start(argc, argv, threaded ? TEST_THREADS : 0);
    if (test_library() >= LIBRARY_AWARE)
        warm_up();
    test_run_if_aware(cases, COUNT_OF(cases));
    return test_finish();
}
