/* Fails each driver call that gpmpi makes for a message, in turn, on one rank. A receive that
 * reports success must have the right bytes, nothing may hang, and the next message must work.
 *
 * For each step the victim resets its device and gpmpi's caches, so the calls of a first use are
 * walked too. Rank 0 sends to rank 1. It needs the stand-in, with EMU_FAIL_CALLER=libgpmpi. */
#include "messages.h"

#include <stdio.h>
#include <string.h>

enum {
    SENDER,
    RECEIVER,
    TAG = 5,
    MISSES = 2,     /* steps in a row that reach no failure: timing changes which calls are made */
    QUERY_STEPS = 3 /* a poll can be repeated without end */
};

typedef struct scene {
    const char *name;
    mem_kind source, target;
    bool scattered; /* the datatype needs a table on the GPU */
    bool unmatched; /* the send completes before the receive is posted */
} scene;

static const scene scenes[] = {{"mapped", MEM_DEVICE, MEM_DEVICE, false, false},
                               {"mapped-table", MEM_DEVICE, MEM_DEVICE, true, false},
                               {"bounce", MEM_POOL, MEM_POOL, false, false},
                               {"to-host", MEM_DEVICE, MEM_HOST, true, false},
                               {"buffered", MEM_DEVICE, MEM_DEVICE, false, true}};

static const scene *now;
static MPI_Comm comm;

static bool is_success(int code)
{
    int class = MPI_SUCCESS;
    MPI_Error_class(code, &class);
    CHECK(class == MPI_SUCCESS || class == MPI_ERR_OTHER || class == MPI_ERR_NO_MEM,
          "the error has class %d", class);
    return class == MPI_SUCCESS;
}

static int post(const test_buffer *buffer, MPI_Datatype type, MPI_Request *request)
{
    return test_rank == SENDER ? MPI_Isend(buffer->data, 1, type, RECEIVER, TAG, comm, request)
                               : MPI_Irecv(buffer->data, 1, type, SENDER, TAG, comm, request);
}

/* Returns whether every call succeeded on this rank. A call that fails to post must leave no trace,
 * so it is made again with no failure armed; otherwise the peer would wait for ever. */
static bool attempt(const test_buffer *buffer, MPI_Datatype type, int32_t salt)
{
    MPI_Request request;
    put_scattered(buffer, salt);
    if (!now->unmatched || test_rank == RECEIVER)
        meet();
    const bool posted = is_success(post(buffer, type, &request));
    if (!posted) {
        stand_in_fail("");
        if (post(buffer, type, &request) != MPI_SUCCESS)
            test_abort("a call failed with no failure armed");
    }
    const bool completed = is_success(MPI_Wait(&request, MPI_STATUS_IGNORE));
    if (now->unmatched && test_rank == SENDER)
        meet();
    if (completed && now->scattered)
        expect_scattered(buffer, salt);
    else if (completed)
        buffer_expect_ints(buffer, salt, 1, "the message");
    return posted && completed;
}

typedef struct outcome {
    bool injected, succeeded; /* on any rank, and on all */
} outcome;

static long absorbed, reported;

static outcome step(int victim, const char *function, long nth, bool onwards)
{
    const int ints = now->unmatched ? SMALL / 4 : 300;
    const long before = stand_in_count("emu_failures_injected");
    char failure[80];
    MPI_Datatype type;
    snprintf(failure, sizeof failure, "%s:%ld%s", function, nth, onwards ? "+" : "");
    test_context("%s failing on rank %d", failure, victim);
    if (test_rank == victim) {
        test_release_caches();
        reset_gpu();
    }
    test_buffer buffer = buffer_new(test_rank == SENDER ? now->source : now->target,
                                    (size_t)ints * sizeof(int32_t), 0);
    if (now->scattered) {
        type = new_scattered_type(ints);
    } else {
        MPI_Type_contiguous(ints, MPI_INT32_T, &type);
        MPI_Type_commit(&type);
    }

    stand_in_fail(test_rank == victim ? failure : "");
    bool succeeded = attempt(&buffer, type, 1);
    succeeded &= attempt(&buffer, type, 2); /* the second message maps the memory */
    stand_in_fail("");
    const bool injected = stand_in_count("emu_failures_injected") > before;
    const outcome result = {!test_all(!injected), test_all(succeeded)};
    CHECK(result.injected || result.succeeded, "a call failed by itself");
    CHECK(attempt(&buffer, type, 3), "the next message failed too");
    *(result.succeeded ? &absorbed : &reported) += result.injected;

    MPI_Type_free(&type);
    buffer_free(&buffer);
    return result;
}

static void walk(const char *function, long most)
{
    for (int victim = SENDER; victim <= RECEIVER; victim++) {
        int misses = 0;
        for (long nth = 1; nth <= most && misses < MISSES; nth++)
            misses = step(victim, function, nth, false).injected ? 0 : misses + 1;
    }
}

static void walk_driver(void)
{
    walk("any", INT32_MAX);
}

/* Some of what `any` leaves out. */
static void walk_queries(void)
{
    static const char *const functions[] = {"cuCtxGetId", "cuCtxPushCurrent", "cuStreamQuery",
                                            "cuEventQuery", "cuStreamIsCapturing"};
    for (size_t i = 0; i < COUNT_OF(functions); i++)
        walk(functions[i], QUERY_STEPS);
}

/* A full GPU, or a container without IPC: no message may fail for these. */
static void do_without(void)
{
    static const char *const functions[] = {"cuMemAlloc", "cuIpcGetMemHandle", "cuIpcOpenMemHandle",
                                            "cuModuleLoadData", "cuMemHostRegister"};
    for (size_t i = 0; i < COUNT_OF(functions); i++) {
        for (int victim = SENDER; victim <= RECEIVER; victim++)
            CHECK(step(victim, functions[i], 1, true).succeeded, "there was no other route");
    }
}

static void (*source)(void);

/* After all the failures, messages must take their usual route again. */
static void run_case(void)
{
    absorbed = reported = 0;
    source();
    CHECK(absorbed + reported > 0 || (!routes_are_checked() && source != walk_driver),
          "no failure was injected");
    if (test_rank == 0)
        printf("%ld failures were absorbed, and %ld became MPI errors\n", absorbed, reported);
    test_context("after the failures");
    test_release_caches();
    pass_new_around(WORLD, now->source, now->target, SMALL);
}

int main(int argc, char **argv)
{
    static const test_case sources[] = {
        {"driver", walk_driver}, {"queries", walk_queries}, {"without", do_without}};
    messages_start(argc, argv, 0);
    if (test_size != 2)
        test_abort("this test takes 2 ranks");
    MPI_Comm_dup(WORLD, &comm);
    MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
    for (size_t i = 0; i < COUNT_OF(sources); i++) {
        for (now = scenes; now < scenes + COUNT_OF(scenes); now++) {
            static char name[80];
            snprintf(name, sizeof name, "%s/%s", sources[i].name, now->name);
            source = sources[i].run;
            test_run(name, run_case);
        }
    }
    MPI_Comm_free(&comm);
    return test_finish();
}
