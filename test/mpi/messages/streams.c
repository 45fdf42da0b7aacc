/* Messages against the work on the application's streams, under the job's GPMPI_SYNC. A host
 * function blocks a stream until the test releases it. Rank 0 sends to rank 1. */
#include "messages.h"

#include <stdlib.h>
#include <string.h>

enum {
    SENDER,
    RECEIVER,
    TAG = 5
};

typedef struct scene {
    mem_kind kind;
    size_t bytes;
    bool persistent, is_new;
} scene;

static const scene scenes[] = {{MEM_DEVICE, SMALL, false, false}, {MEM_DEVICE, LARGE, false, false},
                               {MEM_DEVICE, LARGE, true, false},  {MEM_DEVICE, SMALL, false, true},
                               {MEM_POOL, SMALL, true, false},    {MEM_POOL, LARGE, false, false}};

/* One rank's end of a message. `other` is a second buffer of the same size. */
typedef struct end {
    test_buffer buffer, other;
    MPI_Request request;
    bool persistent;
} end;

static bool sync_is(const char *value)
{
    const char *setting = getenv("GPMPI_SYNC");
    return strcmp(setting && *setting ? setting : "default-stream", value) == 0;
}

/* The buffer starts with the salt `test_rank`, and the other with MAX_RANKS. */
static end end_new(const scene *s)
{
    end mine = {buffer_new(s->kind, s->bytes, 0), buffer_new(s->kind, s->bytes, 0),
                MPI_REQUEST_NULL, s->persistent};
    test_context("%s%s message of %zu bytes of %s memory", s->is_new ? "first " : "",
                 s->persistent ? "persistent" : "nonblocking", s->bytes, mem_name(s->kind));
    pass_around(WORLD, s->is_new ? &mine.other : &mine.buffer,
                s->is_new ? &mine.buffer : &mine.other);
    put_message(&mine.buffer, test_rank);
    put_message(&mine.other, MAX_RANKS);
    return mine;
}

static void start(end *mine)
{
    const test_buffer *buffer = &mine->buffer;
    if (!mine->persistent) {
        mine->request = test_rank == SENDER ? isend_all(buffer, RECEIVER, TAG, WORLD)
                                            : irecv_all(buffer, SENDER, TAG, WORLD);
        return;
    }
    if (test_rank == SENDER)
        MPI_Send_init(buffer->data, (int)buffer->size, MPI_BYTE, RECEIVER, TAG, WORLD,
                      &mine->request);
    else
        MPI_Recv_init(buffer->data, (int)buffer->size, MPI_BYTE, SENDER, TAG, WORLD,
                      &mine->request);
    MPI_Start(&mine->request);
}

static void finish(end *mine)
{
    MPI_Wait(&mine->request, MPI_STATUS_IGNORE);
    (test_rank == SENDER ? expect_sent
                         : expect_received)(facts_of(SENDER, RECEIVER, &mine->buffer));
    if (mine->persistent)
        MPI_Request_free(&mine->request);
}

static void end_free(end *mine)
{
    buffer_free(&mine->buffer);
    buffer_free(&mine->other);
}

static void queue_copy(const test_buffer *to, const test_buffer *from, CUstream stream)
{
    CU(cuMemcpyDtoDAsync((uintptr_t)to->data, (uintptr_t)from->data, from->size, stream));
}

/* Both ranks have posted, and host messages still pass. The pause gives an early copy its chance.
 */
static void expect_still_pending(const end *mine, bool must_be_pending)
{
    int done = 0;
    meet();
    progress_for_ms(10);
    MPI_Request_get_status(mine->request, &done, MPI_STATUS_IGNORE);
    CHECK(!done || !must_be_pending, "the request completed before the stream's earlier work");
    meet();
}

/* ---- The stream that GPMPI_SYNC names is blocked ---- */

static CUstream named_stream;

static bool some_stream_is_named(void)
{
    if (sync_is("none"))
        test_skip("GPMPI_SYNC=none names no stream");
    return !sync_is("none");
}

static void send_follows_earlier_write(void)
{
    for (size_t i = 0; i < COUNT_OF(scenes) && some_stream_is_named(); i++) {
        end mine = end_new(&scenes[i]);
        if (test_rank == SENDER) {
            hold_stream(named_stream);
            queue_copy(&mine.buffer, &mine.other, named_stream);
        }
        start(&mine);
        expect_still_pending(&mine, true);
        if (test_rank == SENDER)
            release_stream();
        finish(&mine);
        expect_message(&mine.buffer, MAX_RANKS);
        end_free(&mine);
        if (!test_all(!test_failed()))
            return;
    }
}

/* The earlier work saves the old contents, and then overwrites them. */
static void receive_follows_earlier_use(void)
{
    for (size_t i = 0; i < COUNT_OF(scenes) && some_stream_is_named(); i++) {
        end mine = end_new(&scenes[i]);
        if (test_rank == RECEIVER) {
            hold_stream(named_stream);
            queue_copy(&mine.other, &mine.buffer, named_stream);
            CU(cuMemsetD8Async((uintptr_t)mine.buffer.data, BLANK, mine.buffer.size, named_stream));
        }
        start(&mine);
        expect_still_pending(&mine, test_rank == RECEIVER);
        if (test_rank == RECEIVER)
            release_stream();
        finish(&mine);
        expect_message(&mine.buffer, SENDER);
        CU(cuStreamSynchronize(named_stream));
        expect_message(&mine.buffer, SENDER);
        if (test_rank == RECEIVER)
            expect_message(&mine.other, RECEIVER);
        end_free(&mine);
        if (!test_all(!test_failed()))
            return;
    }
}

/* The receiver's stream ends only once the send has completed. The receiver has found its message
 * by then, but cannot take it. */
static void send_outlasts_receivers_stream(void)
{
    for (size_t i = 0; i < COUNT_OF(scenes) && some_stream_is_named(); i++) {
        end mine = end_new(&scenes[i]);
        if (test_rank == RECEIVER)
            hold_stream(named_stream);
        start(&mine);
        expect_still_pending(&mine, test_rank == RECEIVER);
        if (test_rank == SENDER)
            finish(&mine);
        meet();
        if (test_rank == RECEIVER) {
            release_stream();
            finish(&mine);
        }
        expect_message(&mine.buffer, SENDER);
        end_free(&mine);
        if (!test_all(!test_failed()))
            return;
    }
}

/* A host message with the same tag is ready first, but must match the second receive. */
static void blocked_send_keeps_its_place(void)
{
    if (!some_stream_is_named())
        return;
    end mine = end_new(&scenes[0]);
    test_buffer later = new_message(MEM_HOST, SMALL / 2, 10 + test_rank);
    if (test_rank == SENDER) {
        hold_stream(named_stream);
        queue_copy(&mine.buffer, &mine.other, named_stream);
    }
    start(&mine);
    if (test_rank == SENDER)
        ssend_all(&later, RECEIVER, TAG, WORLD);
    else
        recv_all(&later, SENDER, TAG, WORLD, MPI_STATUS_IGNORE);
    if (test_rank == SENDER)
        release_stream();
    finish(&mine);
    expect_message(&mine.buffer, MAX_RANKS);
    expect_message(&later, 10 + SENDER);
    buffer_free(&later);
    end_free(&mine);
}

/* The receiver has freed its request. None of its later calls may wait for the sender's stream. */
static void freed_receive_holds_up_no_call(void)
{
    if (!some_stream_is_named())
        return;
    end mine = end_new(&scenes[1]);
    if (test_rank == SENDER) {
        hold_stream(named_stream);
        queue_copy(&mine.buffer, &mine.other, named_stream);
    }
    start(&mine);
    if (test_rank == RECEIVER)
        MPI_Request_free(&mine.request);
    meet();
    meet();
    if (test_rank == SENDER) {
        release_stream();
        finish(&mine);
    }
    meet();
    expect_message(&mine.buffer, MAX_RANKS);
    end_free(&mine);
}

/* A blocking call cannot be released by its own thread, so a kernel that takes a while stands in.
 */
static void blocking_calls_follow_a_slow_kernel(void)
{
    enum {
        SLOW_NS = 10000000,
        VALUE = 1000
    };
    for (size_t i = 0; i < COUNT_OF(scenes) && some_stream_is_named(); i++) {
        end mine = end_new(&scenes[i]);
        const test_buffer *buffer = &mine.buffer;
        const bool receiver_is_slower = i % 2;
        test_slow_fill(named_stream, buffer->data, buffer->size / sizeof(int32_t),
                       VALUE + test_rank,
                       (test_rank == RECEIVER) == receiver_is_slower ? SLOW_NS : 0);
        if (test_rank == SENDER)
            MPI_Send(buffer->data, (int)buffer->size, MPI_BYTE, RECEIVER, TAG, WORLD);
        else
            recv_all(buffer, SENDER, TAG, WORLD, MPI_STATUS_IGNORE);
        (test_rank == SENDER ? expect_sent : expect_received)(facts_of(SENDER, RECEIVER, buffer));
        buffer_expect_ints(buffer, VALUE + SENDER, 0, "the message, read at once");
        CU(cuStreamSynchronize(named_stream));
        buffer_expect_ints(buffer, VALUE + SENDER, 0, "the message, once the kernel has ended");
        end_free(&mine);
    }
}

/* The sender's datatype has its second half on another GPU, where a kernel has yet to fill it. */
static void type_spans_two_gpus(void)
{
    enum {
        HALF = 64,
        VALUE = 9,
        SLOW_NS = 50000000
    };
    test_buffer first = buffer_new(MEM_DEVICE, 2 * sizeof(int32_t) * HALF, 0);
    if (test_rank == SENDER) {
        CUcontext other;
        MPI_Datatype type;
        test_slow_fill(NULL, first.data, HALF, VALUE, 0);
        CU(cuDevicePrimaryCtxRetain(&other, 1));
        CU(cuCtxPushCurrent(other));
        test_buffer second = new_blank(MEM_DEVICE, HALF * sizeof(int32_t));
        test_slow_fill(NULL, second.data, HALF, VALUE, SLOW_NS);
        CU(cuCtxPopCurrent(&other));
        MPI_Type_create_hindexed_block(
            2, HALF, (MPI_Aint[]){(MPI_Aint)first.data, (MPI_Aint)second.data}, MPI_INT32_T, &type);
        MPI_Type_commit(&type);
        MPI_Send(MPI_BOTTOM, 1, type, RECEIVER, TAG, WORLD);
        expect_route("direct/unmappable");
        MPI_Type_free(&type);
        buffer_free(&second);
    } else {
        MPI_Recv(first.data, 2 * HALF, MPI_INT32_T, SENDER, TAG, WORLD, MPI_STATUS_IGNORE);
        buffer_expect_ints(&first, VALUE, 0, "both halves");
    }
    buffer_free(&first);
}

/* ---- The same stream is blocked, under GPMPI_BACKEND=staged ---- */

/* Each call must return, and find only the host message. */
static void expect_only_host_message(MPI_Request device)
{
    MPI_Request requests[2] = {device, MPI_REQUEST_NULL};
    MPI_Status statuses[2];
    int flag = 0, index = 0, done = 0, indices[2];
    MPI_Test(&requests[0], &flag, statuses);
    CHECK(!flag, "MPI_Test has completed it");
    MPI_Request_get_status(requests[0], &flag, statuses);
    CHECK(!flag, "MPI_Request_get_status has found it complete");
    MPI_Testall(2, requests, &flag, statuses);
    CHECK(!flag, "MPI_Testall has completed it");
    MPI_Testany(2, requests, &index, &flag, statuses);
    CHECK(!flag, "MPI_Testany has given index %d", index);
    MPI_Testsome(2, requests, &done, indices, statuses);
    CHECK(done == 0, "MPI_Testsome has completed %d", done);
    MPI_Irecv(NULL, 0, MPI_BYTE, SENDER, TAG + 1, WORLD, &requests[1]);
    MPI_Waitany(2, requests, &index, statuses);
    CHECK(index == 1, "MPI_Waitany has given index %d", index);
    MPI_Irecv(NULL, 0, MPI_BYTE, SENDER, TAG + 1, WORLD, &requests[1]);
    MPI_Waitsome(2, requests, &done, indices, statuses);
    CHECK(done == 1 && indices[0] == 1, "MPI_Waitsome has completed %d", done);
    CHECK(requests[0] == device, "the pending request has changed its handle");
}

/* The message is in its host copy, but must not go into the buffer yet. */
static void tests_do_not_wait(void)
{
    for (size_t i = 0; i < COUNT_OF(scenes) + HAVE_ISENDRECV && test_all(!test_failed()); i++) {
        end mine = end_new(&scenes[i % COUNT_OF(scenes)]);
        if (test_rank == RECEIVER)
            hold_stream(named_stream);
        if (test_rank == SENDER || i < COUNT_OF(scenes))
            start(&mine);
#if HAVE_ISENDRECV
        else
            MPI_Isendrecv(NULL, 0, MPI_BYTE, MPI_PROC_NULL, TAG, mine.buffer.data,
                          (int)mine.buffer.size, MPI_BYTE, SENDER, TAG, WORLD, &mine.request);
#endif
        if (test_rank == SENDER)
            finish(&mine);
        meet();
        for (int sent = 0; sent < 2 && test_rank == SENDER; sent++)
            MPI_Send(NULL, 0, MPI_BYTE, RECEIVER, TAG + 1, WORLD);
        if (test_rank == RECEIVER) {
            int index = 0;
            expect_only_host_message(mine.request);
            release_stream();
            MPI_Waitany(1, &mine.request, &index, MPI_STATUS_IGNORE);
            expect_route("staged/setting");
            if (mine.persistent)
                MPI_Request_free(&mine.request);
        }
        expect_message(&mine.buffer, SENDER);
        end_free(&mine);
    }
}

/* MPI says that a cancelled receive completes, whatever else happens. */
static void cancelled_receive_completes(void)
{
    end mine = end_new(&scenes[0]);
    if (test_rank == RECEIVER) {
        MPI_Status status;
        int flag = 0;
        hold_stream(named_stream);
        start(&mine);
        MPI_Cancel(&mine.request);
        while (!flag)
            MPI_Test(&mine.request, &flag, &status);
        MPI_Test_cancelled(&status, &flag);
        CHECK(flag, "the receive was not cancelled");
        release_stream();
    }
    meet();
    end_free(&mine);
}

/* ---- A stream that GPMPI_SYNC does not name is blocked, on both ranks ---- */

static void complete_beside(CUstream stream)
{
    if (sync_is("device") || !test_on_stand_in()) {
        test_skip(sync_is("device") ? "GPMPI_SYNC=device names every stream"
                                    : "on a real GPU, streams may share a hardware queue");
        return;
    }
    for (size_t i = 0; i < COUNT_OF(scenes) && test_all(!test_failed()); i++) {
        /* Beside the blocked stream, a mapping of the last scene's freed buffers could not be
         * closed, and would change the route. */
        test_release_caches();
        meet();
        end mine = end_new(&scenes[i]);
        hold_stream(stream);
        start(&mine);
        finish(&mine);
        meet();
        release_stream();
        expect_message(&mine.buffer, SENDER);
        end_free(&mine);
    }
}

static void complete_beside_new_stream(unsigned flags)
{
    CUstream stream;
    CU(cuStreamCreate(&stream, flags));
    complete_beside(stream);
    CU(cuStreamDestroy(stream));
}

static void beside_nonblocking_stream(void)
{
    complete_beside_new_stream(CU_STREAM_NON_BLOCKING);
}

static void beside_blocking_stream(void)
{
    complete_beside_new_stream(CU_STREAM_DEFAULT);
}

static void beside_default_stream(void)
{
    if (sync_is("none"))
        complete_beside(NULL);
    else
        test_skip("only GPMPI_SYNC=none leaves out the default stream");
}

int main(int argc, char **argv)
{
    static const test_case cases[] = {
        {"named/send-follows-earlier-write", send_follows_earlier_write},
        {"named/receive-follows-earlier-use", receive_follows_earlier_use},
        {"named/send-outlasts-receivers-stream", send_outlasts_receivers_stream},
        {"named/blocked-send-keeps-its-place", blocked_send_keeps_its_place},
        {"named/freed-receive-holds-up-no-call", freed_receive_holds_up_no_call},
        {"named/blocking-calls-follow-a-slow-kernel", blocking_calls_follow_a_slow_kernel},
        {"two-gpus/type-spans-both", type_spans_two_gpus},
        {"staged/tests-do-not-wait", tests_do_not_wait},
        {"staged/cancelled-receive-completes", cancelled_receive_completes},
        {"other/nonblocking-stream", beside_nonblocking_stream},
        {"other/blocking-stream", beside_blocking_stream},
        {"other/default-stream", beside_default_stream}};
    messages_start(argc, argv, 0);
    if (test_size != 2 || !test_has_gpu())
        test_abort("this test takes 2 ranks with a GPU");
    if (sync_is("device"))
        CU(cuStreamCreate(&named_stream, CU_STREAM_NON_BLOCKING));
    if (sync_is("per-thread"))
        named_stream = CU_STREAM_PER_THREAD;
    return messages_run(cases, COUNT_OF(cases));
}
