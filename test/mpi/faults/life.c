/* gpmpi as a guest in a process that starts, resets and shares CUDA as it likes. The first cases
 * build on each other, up to `late-gpu`. */
#include "faults.h"

#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    SMALL = 400,
    LARGE = 320000,    /* votes anywhere */
    WARMING_CALLS = 19 /* an epoch, a first use, and the call that must be offloaded */
};

static CUcontext current_context(void)
{
    CUcontext context;
    CU(cuCtxGetCurrent(&context));
    return context;
}

static int active_primary_contexts(void)
{
    int devices, count = 0;
    CU(cuDeviceGetCount(&devices));
    for (int ordinal = 0; ordinal < devices; ordinal++) {
        CUdevice device;
        unsigned flags;
        int active;
        CU(cuDeviceGet(&device, ordinal));
        CU(cuDevicePrimaryCtxGetState(device, &flags, &active));
        count += active;
    }
    return count;
}

static void expect_contexts(int count)
{
    CHECK(active_primary_contexts() == count, "%d primary contexts are active, not %d",
          active_primary_contexts(), count);
    CHECK(count > 0 || !current_context(), "a context is current");
    CHECK(stand_in_count("emu_contexts_created") <= count, "a context came and went");
}

/* With no `route`, the harness works it out. */
static void sums(MPI_Comm comm, mem_kind kind, size_t bytes, const char *route)
{
    test_buffer send = buffer_new(kind, bytes, 0), recv = buffer_new(kind, bytes, 0);
    for (call_form form = 0; form < (MPI_VERSION >= 4 ? FORMS : FORM_PERSISTENT); form++) {
        test_context("%s sums of %zu bytes of %s memory", form_name(form), bytes, mem_name(kind));
        for (int32_t salt = 1; salt <= 2; salt++) {
            run_sum(comm, form, &send, &recv, salt);
            if (route)
                expect_route(route);
            else
                expect_routed(&(test_call){.comm = comm,
                                           .form = form,
                                           .send = &send,
                                           .recv = &recv,
                                           .send_bytes = bytes,
                                           .recv_bytes = bytes});
        }
    }
    buffer_free(&send);
    buffer_free(&recv);
}

static void host_sums(void)
{
    for (int i = 0; i < 10; i++)
        sums(MPI_COMM_WORLD, MEM_HOST, i == 0 ? LARGE : SMALL, "host/host-memory");
}

static void cuda_is_not_started(void)
{
    int devices;
    host_sums();
    test_release_caches();
    CHECK(cuDeviceGetCount(&devices) == CUDA_ERROR_NOT_INITIALIZED, "cuInit has been called");
}

static void no_context_is_made(void)
{
    CU(cuInit(0));
    host_sums();
    expect_contexts(0);
}

static void not_even_for_a_peer(void)
{
    MPI_Comm comm = new_noting_comm();
    if (test_rank == 0)
        test_start_gpu();
    sums(comm, MEM_DEVICE, LARGE, NULL);
    expect_contexts(test_rank == 0);
    MPI_Comm_free(&comm);
}

static void late_gpu(void)
{
    test_start_gpu();
    test_buffer send = buffer_new(MEM_DEVICE, SMALL, 0), recv = buffer_new(MEM_DEVICE, SMALL, 0);
    for (int32_t i = 0; i < WARMING_CALLS; i++)
        run_sum(MPI_COMM_WORLD, FORM_BLOCKING, &send, &recv, i);
    expect_route("direct/shared-gpu");
    expect_contexts(1);
    buffer_free(&send);
    buffer_free(&recv);
}

/* Mapped, through a bounce buffer, and staged: with caches released, each makes what it needs. */
enum {
    MAPPED,
    BOUNCED,
    STAGED,
    WAYS
};

typedef struct batch {
    test_buffer send[WAYS], recv[WAYS], spread, message, staged_message;
    MPI_Comm pair;
    MPI_Datatype scattered;
    MPI_Op user_sum;
    int32_t salt;
    bool may_not_map; /* the driver may refuse a mapping, depending on which rank launches */
} batch;

static batch batch_new(void)
{
    static int32_t salt;
    batch work = {.spread = buffer_new(MEM_DEVICE, SMALL, 0),
                  .message = buffer_new(MEM_DEVICE, SMALL, 0),
                  .staged_message = buffer_new(MEM_DEVICE, SMALL, 0),
                  .pair = new_pair_intercomm(),
                  .scattered = new_scattered_type(SMALL / 4),
                  .user_sum = new_user_sum(),
                  .salt = ++salt};
    for (int way = 0; way < WAYS; way++) {
        work.send[way] = buffer_new(way == BOUNCED ? MEM_POOL : MEM_DEVICE, LARGE, 0);
        work.recv[way] = buffer_new(way == BOUNCED ? MEM_POOL : MEM_DEVICE, LARGE, 0);
        put_addends(&work.send[way], salt);
    }
    put_scattered(&work.spread, salt);
    buffer_put_ints(&work.message, salt + test_rank, 1);
    buffer_put_ints(&work.staged_message, salt + test_rank, 2);
    return work;
}

static void expect_direct(const batch *work)
{
    if (work->may_not_map)
        expect_racing_route("direct/shared-gpu", "staged/map-failed");
    else
        expect_route("direct/shared-gpu");
}

/* It makes no CUDA call but to ask for the current context. */
static void *batch_run(void *argument)
{
    const batch *work = argument;
    CUcontext before = current_context();
    for (int turn = 0; turn < 2 * WAYS; turn++) {
        const int way = turn % WAYS;
        call sum = sum_of(MPI_COMM_WORLD, turn < WAYS ? FORM_BLOCKING : FORM_NONBLOCKING,
                          &work->send[way], &work->recv[way]);
        sum.op = way == STAGED ? work->user_sum : MPI_SUM;
        expect_class(call_run(&sum), MPI_SUCCESS);
        if (way == STAGED)
            expect_route("staged/host-op");
        else
            expect_direct(work);
        CHECK(current_context() == before, "the current context changed");
    }
    MPI_Sendrecv_replace(work->message.data, SMALL, MPI_BYTE,
                         (test_rank + test_size - 1) % test_size, 0, (test_rank + 1) % test_size, 0,
                         MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    expect_route("direct/buffered");
    MPI_Sendrecv_replace(work->staged_message.data, SMALL, MPI_BYTE, 0, 0, 0, 0, work->pair,
                         MPI_STATUS_IGNORE);
    expect_route("staged/intercomm");
    for (int turn = 0; turn < 2; turn++)
        MPI_Bcast(work->spread.data, 1, work->scattered, 0, MPI_COMM_WORLD);
    expect_direct(work);
    CHECK(current_context() == before, "the current context changed");
    return NULL;
}

static void batch_check(batch *work)
{
    for (int way = 0; way < WAYS; way++) {
        expect_sum(&work->recv[way], work->salt);
        buffer_free(&work->send[way]);
        buffer_free(&work->recv[way]);
    }
    expect_scattered(&work->spread, work->salt);
    buffer_free(&work->spread);
    buffer_expect_ints(&work->message, work->salt + (test_rank + 1) % test_size, 1, "the message");
    buffer_free(&work->message);
    buffer_expect_ints(&work->staged_message, work->salt + (test_rank ^ 1), 2,
                       "the staged message");
    buffer_free(&work->staged_message);
    MPI_Comm_free(&work->pair);
    MPI_Type_free(&work->scattered);
    MPI_Op_free(&work->user_sum);
}

static void every_way(void)
{
    batch work = batch_new();
    batch_run(&work);
    batch_check(&work);
}

static void thread_without_context(void)
{
    pthread_t thread;
    batch work = batch_new();
    test_release_caches();
    if (pthread_create(&thread, NULL, batch_run, &work) != 0)
        test_abort("cannot start a thread");
    pthread_join(thread, NULL);
    batch_check(&work);
}

static void another_context_is_current(void)
{
    CUcontext own = current_context(), other;
    CUdevice device;
    batch work = batch_new();
    CU(cuCtxGetDevice(&device));
    /* Under MPS, driver 580 refuses IPC handles between processes that have a second context. */
    work.may_not_map = test_under_mps();
#if CUDA_VERSION >= 13000
    CU(cuCtxCreate(&other, NULL, 0, device));
#else
    CU(cuCtxCreate(&other, 0, device));
#endif
    batch_run(&work);
    test_release_caches();
    CHECK(current_context() == other, "gpmpi_release_caches changed the current context");
    CU(cuCtxDestroy(other));
    CHECK(current_context() == own, "the stack of contexts changed");
    batch_check(&work);
}

static void capture_on(unsigned stream_flags)
{
    CUstream stream;
    CUgraph graph = NULL;
    batch work = batch_new();
    test_release_caches();
    CU(cuStreamCreate(&stream, stream_flags));
    CU(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    CU(cuMemsetD8Async((uintptr_t)work.spread.data, 0, SMALL, stream));
    batch_run(&work);
    const CUresult result = cuStreamEndCapture(stream, &graph);
    if (CHECK(result == CUDA_SUCCESS, "the capture ended with error %d", (int)result))
        CU(cuGraphDestroy(graph));
    CU(cuStreamDestroy(stream));
    batch_check(&work);
}

static void capture_on_nonblocking_stream(void)
{
    capture_on(CU_STREAM_NON_BLOCKING);
}

static void capture_on_blocking_stream(void)
{
    capture_on(CU_STREAM_DEFAULT);
}

static void forked_child_exits(void)
{
    int status = -1;
    every_way();
    fflush(NULL);
    const pid_t child = fork();
    if (child == 0)
        exit(EXIT_SUCCESS); /* with every exit handler */
    CHECK(child > 0 && waitpid(child, &status, 0) == child && status == 0,
          "the child ended with status %d", status);
    every_way();
    /* A rank that seemed dead after its child's exit would be given up on here. */
    if (test_rank == 0)
        sleep_ms(600);
    every_way();
}

/* A type and its table outlive the context, as do the mappings on both sides. */
static void reset_ranks(bool mine)
{
    MPI_Datatype type = new_scattered_type(LARGE / 4);
    for (int round = 0; round < 2; round++) {
        test_buffer spread = buffer_new(MEM_DEVICE, LARGE, 0);
        every_way();
        run_scattered(MPI_COMM_WORLD, type, &spread, 1);
        run_scattered(MPI_COMM_WORLD, type, &spread, 2);
        expect_route("direct/shared-gpu");
        if (mine && round == 0)
            reset_gpu();
        else
            buffer_free(&spread);
    }
    MPI_Type_free(&type);
}

static void reset_everywhere(void)
{
    reset_ranks(true);
}

static void reset_on_one_rank(void)
{
    reset_ranks(test_rank == 1);
}

/* A file with no name goes with its last process, however that ends. */
static void shared_memory_is_private(void)
{
    struct stat file = {0};
    const int fd = arena_descriptor();
    if (!CHECK(fd >= 0 && fstat(fd, &file) == 0, "gpmpi's shared memory was not found"))
        return;
    CHECK((file.st_mode & 0777) == 0600, "its mode is %o", file.st_mode & 0777);
    CHECK(file.st_uid == geteuid(), "it belongs to user %d", (int)file.st_uid);
    CHECK(file.st_nlink == 0, "it has a name");
    CHECK(fcntl(fd, F_GETFD) & FD_CLOEXEC, "programs that the job starts inherit it");
}

int main(int argc, char **argv)
{
    static const test_case first[] = {{"cuda-is-not-started", cuda_is_not_started},
                                      {"no-context-is-made", no_context_is_made},
                                      {"not-even-for-a-peer", not_even_for_a_peer},
                                      {"late-gpu", late_gpu}};
    static const test_case rest[] = {{"shared-memory-is-private", shared_memory_is_private},
                                     {"thread-without-context", thread_without_context},
                                     {"another-context", another_context_is_current},
                                     {"fork", forked_child_exits},
                                     {"reset-everywhere", reset_everywhere},
                                     {"reset-on-one-rank", reset_on_one_rank},
                                     {"capture-nonblocking", capture_on_nonblocking_stream},
                                     {"capture-blocking", capture_on_blocking_stream}};
    test_start(argc, argv, TEST_LATE_GPU | TEST_THREADS);
    for (size_t i = 0; i < COUNT_OF(first); i++)
        test_run(first[i].name, first[i].run);
    test_start_gpu();
    for (size_t i = 0; i < COUNT_OF(rest); i++)
        test_run(rest[i].name, rest[i].run);
    return test_finish();
}
