/* What synchronisation promises on a window of device memory: exclusion, atomicity, progress, and
 * order with the application's GPU work. */
#include "rma.h"

#include <pthread.h>
#include <stdatomic.h>
#include <string.h>

enum {
    ROUNDS = 12,
    INTS = 1000,
    THREADS = 3,
    TAG = 7
};

static test_window new_ints(flavor how)
{
    return window_new(how, MEM_DEVICE, INTS * sizeof(int32_t), sizeof(int32_t));
}

static int32_t int_at(const test_buffer *buffer, size_t index)
{
    int32_t value = 0;
    buffer_read(buffer, index * sizeof value, &value, sizeof value);
    return value;
}

static void expect_total(const test_window *window, int32_t total)
{
    meet();
    if (test_rank == 0)
        CHECK(int_at(&window->memory, 0) == total, "the counter is %d, not %d",
              int_at(&window->memory, 0), total);
}

/* These three complete their operation on the first int32_t of rank 0. */
static int32_t fetch_and(const test_window *window, MPI_Op op, int32_t value)
{
    int32_t old = -1;
    MPI_Fetch_and_op(&value, &old, MPI_INT32_T, 0, displacement_of(window, 0, 0), op, window->win);
    expect_access_route(window, 0);
    MPI_Win_flush(0, window->win);
    return old;
}

static bool swap_if(const test_window *window, int32_t expected, int32_t value)
{
    int32_t old = -1;
    MPI_Compare_and_swap(&value, &expected, &old, MPI_INT32_T, 0, 0, window->win);
    expect_access_route(window, 0);
    MPI_Win_flush(0, window->win);
    return old == expected;
}

static int32_t get_first(const test_window *window)
{
    int32_t value = -1;
    MPI_Get(&value, 1, MPI_INT32_T, 0, 0, 1, MPI_INT32_T, window->win);
    MPI_Win_flush(0, window->win);
    return value;
}

static void tickets_are_unique(void)
{
    test_window window = new_ints(DYNAMIC);
    int32_t own[ROUNDS], all[MAX_RANKS * ROUNDS];
    bool seen[MAX_RANKS * ROUNDS] = {false};
    MPI_Win_lock_all(0, window.win);
    for (int i = 0; i < ROUNDS; i++)
        own[i] = fetch_and(&window, MPI_SUM, 1);
    MPI_Win_unlock_all(window.win);
    test_allgather(WORLD, own, all, sizeof own);
    for (int i = 0; i < test_size * ROUNDS; i++)
        if (CHECK(all[i] >= 0 && all[i] < test_size * ROUNDS && !seen[all[i]], "ticket %d", all[i]))
            seen[all[i]] = true;
    expect_total(&window, test_size * ROUNDS);
    window_free(&window);
}

static void swaps_lose_nothing(void)
{
    test_window window = new_ints(CREATED);
    MPI_Win_lock_all(0, window.win);
    for (int done = 0; done < ROUNDS;) {
        const int32_t old = fetch_and(&window, MPI_NO_OP, 0);
        done += swap_if(&window, old, old + 1);
    }
    MPI_Win_unlock_all(window.win);
    expect_total(&window, test_size * ROUNDS);
    window_free(&window);
}

/* A kernel adds the device buffers, and the CPU adds the host buffers. */
static void sums_lose_nothing(void)
{
    test_window window = new_ints(CREATED);
    test_buffer addend = buffer_new(test_rank % 2 ? MEM_HOST : MEM_DEVICE, window.memory.size, 0);
    buffer_put_ints(&addend, 1, 1);
    MPI_Win_lock(MPI_LOCK_SHARED, 0, 0, window.win);
    for (int i = 0; i < ROUNDS; i++) {
        MPI_Accumulate(addend.data, INTS, MPI_INT32_T, 0, 0, INTS, MPI_INT32_T, MPI_SUM,
                       window.win);
        expect_access_route(&window, 0);
        MPI_Win_flush_local(0, window.win);
    }
    MPI_Win_unlock(0, window.win);
    meet();
    if (test_rank == 0)
        buffer_expect_ints(&window.memory, test_size * ROUNDS, test_size * ROUNDS, "the sums");
    buffer_free(&addend);
    window_free(&window);
}

/* Writers add to a counter with a get and a put. Meanwhile the last rank takes every lock, shared,
 * and the counter must then stand still. */
static void locks_exclude(void)
{
    test_window window = new_ints(CREATED);
    for (int i = 0; i < ROUNDS; i++) {
        if (test_rank == test_size - 1) {
            MPI_Win_lock_all(0, window.win);
            const int32_t first = get_first(&window);
            CHECK(get_first(&window) == first, "the counter changed under a shared lock");
            MPI_Win_unlock_all(window.win);
        }
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, window.win);
        const int32_t next = get_first(&window) + 1;
        MPI_Put(&next, 1, MPI_INT32_T, 0, 0, 1, MPI_INT32_T, window.win);
        MPI_Win_unlock(0, window.win);
    }
    expect_total(&window, test_size * ROUNDS);
    window_free(&window);
}

/* The other ranks take the lock again as soon as they have given it back. */
static void pollers_let_a_writer_in(void)
{
    test_window window = new_ints(CREATED);
    const double end = seconds_now() + PATIENCE_SECONDS;
    for (int32_t value = 0;
         value == 0 && CHECK(seconds_now() < end, "the writer never got the lock");) {
        MPI_Win_lock(test_rank < 2 ? MPI_LOCK_EXCLUSIVE : MPI_LOCK_SHARED, 0, 0, window.win);
        if (test_rank == 0 && fetch_and(&window, MPI_NO_OP, 0) == 0 &&
            int_at(&window.memory, 1) == ROUNDS)
            fetch_and(&window, MPI_REPLACE, 1);
        if (test_rank == 0)
            buffer_write(&window.memory, sizeof value, &(int32_t){int_at(&window.memory, 1) + 1},
                         sizeof value);
        value = fetch_and(&window, MPI_NO_OP, 0);
        MPI_Win_unlock(0, window.win);
    }
    window_free(&window);
}

/* Rank 0 makes no MPI call until rank 1 has finished. */
static void access_absent_target(flavor how, bool locks_all)
{
    test_window window = new_ints(how);
    const MPI_Aint start = displacement_of(&window, 0, 0);
    test_buffer out = new_message(MEM_DEVICE, window.memory.size, 3),
                in = new_blank(MEM_DEVICE, out.size);
    MPI_Request request;
    if (test_rank == 0) {
        raise_flag("outside");
        await_flag("written");
        expect_message(&window.memory, 3);
    } else if (test_rank == 1) {
        await_flag("outside");
        if (locks_all)
            MPI_Win_lock_all(0, window.win);
        else
            MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, window.win);
        MPI_Accumulate(out.data, INTS, MPI_INT32_T, 0, start, INTS, MPI_INT32_T, MPI_BXOR,
                       window.win);
        MPI_Win_flush(0, window.win);
        MPI_Rget(in.data, INTS, MPI_INT32_T, 0, start, INTS, MPI_INT32_T, window.win, &request);
        expect_access_route(&window, 0);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        expect_message(&in, 3);
        if (locks_all)
            MPI_Win_unlock_all(window.win);
        else
            MPI_Win_unlock(0, window.win);
        raise_flag("written");
    }
    buffer_free(&out);
    buffer_free(&in);
    window_free(&window);
}

static void target_computes(void)
{
    for (int locks_all = 0; locks_all < 2; locks_all++) {
        access_absent_target(CREATED, locks_all);
        access_absent_target(DYNAMIC, locks_all);
    }
}

/* Rank 1 writes the window only once rank 0, which does nothing but poll it, has taken a message.
 */
static void polling_lets_messages_through(void)
{
    test_window window = new_ints(CREATED);
    test_buffer message = new_message(MEM_HOST, LARGE, 1);
    MPI_Request request = test_rank == 0 ? irecv_all(&message, 1, TAG, WORLD) : MPI_REQUEST_NULL;
    const double end = seconds_now() + PATIENCE_SECONDS;
    MPI_Win_lock_all(0, window.win);
    if (test_rank == 0)
        raise_flag("polling");
    if (test_rank == 1) {
        await_flag("polling");
        ssend_all(&message, 0, TAG, WORLD);
        fetch_and(&window, MPI_REPLACE, 1);
    }
    while (test_rank == 0 && int_at(&window.memory, 0) == 0 &&
           CHECK(seconds_now() < end, "the message made no progress"))
        MPI_Win_sync(window.win);
    MPI_Win_unlock_all(window.win);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    buffer_free(&message);
    window_free(&window);
}

/* Rank 1 has started and made its put before rank 0 has finished with the memory and posted. */
static void put_waits_for_post(void)
{
    test_window window = new_ints(CREATED);
    test_buffer out = new_message(MEM_DEVICE, window.memory.size, 5);
    MPI_Group all, other;
    MPI_Comm_group(WORLD, &all);
    MPI_Group_incl(all, 1, &(int){test_rank == 0}, &other);
    if (test_rank == 0) {
        await_flag("put");
        sleep_ms(20);
        put_message(&window.memory, 6);
        MPI_Win_post(other, 0, window.win);
        MPI_Win_wait(window.win);
        expect_message(&window.memory, 5);
    } else if (test_rank == 1) {
        MPI_Win_start(other, 0, window.win);
        MPI_Put(out.data, INTS, MPI_INT32_T, 0, 0, INTS, MPI_INT32_T, window.win);
        expect_access_route(&window, 0);
        raise_flag("put");
        MPI_Win_complete(window.win);
    }
    MPI_Group_free(&all);
    MPI_Group_free(&other);
    buffer_free(&out);
    window_free(&window);
}

/* Rank 0 gets from rank 1's host memory, and flushes all targets while rank 1 is outside MPI. So a
 * library that needs the target's help cannot have the data by chance. `own` is rank 0's memory in
 * the window. */
static void get_and_flush_all(mem_kind own, mem_kind result, bool locks_all, bool local)
{
    test_window window = window_new(CREATED, test_rank == 0 ? own : MEM_HOST, SMALL, 1);
    test_buffer in = new_blank(result, SMALL);
    test_context("%s in the window, result in %s, locks_all %d, local %d", mem_name(own),
                 mem_name(result), locks_all, local);
    put_message(&window.memory, test_rank);
    meet();
    if (test_rank == 0 && locks_all)
        MPI_Win_lock_all(0, window.win);
    else if (test_rank == 0)
        MPI_Win_lock(MPI_LOCK_SHARED, 1, 0, window.win);
    meet();
    if (test_rank == 1) {
        raise_flag("outside");
        sleep_ms(30);
    } else if (test_rank == 0) {
        const uint64_t before = counted_calls();
        await_flag("outside");
        MPI_Get(in.data, SMALL, MPI_BYTE, 1, 0, SMALL, MPI_BYTE, window.win);
        if (mem_is_device(in.kind))
            expect_access_route(&window, 1);
        else
            CHECK(counted_calls() == before, "gpmpi has counted a call on host memory");
        (local ? MPI_Win_flush_local_all : MPI_Win_flush_all)(window.win);
        expect_message(&in, 1);
        if (locks_all)
            MPI_Win_unlock_all(window.win);
        else
            MPI_Win_unlock(1, window.win);
    }
    buffer_free(&in);
    window_free(&window);
}

/* A host buffer on a window of host memory is the library's alone, and so is left out. */
static void flush_all_completes(void)
{
    for (int form = 0; form < 4; form++) {
        get_and_flush_all(MEM_HOST, MEM_DEVICE, form / 2, form % 2);
        get_and_flush_all(MEM_DEVICE, MEM_DEVICE, form / 2, form % 2);
        get_and_flush_all(MEM_DEVICE, MEM_HOST, form / 2, form % 2);
    }
}

/* Slow kernels on the default stream fill first the window, and then the origin's buffer. */
static void follow_the_default_stream(mem_kind kind)
{
    test_window window = window_new(CREATED, kind, INTS * sizeof(int32_t), sizeof(int32_t));
    test_buffer buffer = new_blank(MEM_DEVICE, window.memory.size);
    test_slow_fill(NULL, window.memory.data, INTS, 40, test_rank == 0 ? 30000000 : 0);
    MPI_Win_fence(0, window.win);
    MPI_Get(buffer.data, INTS, MPI_INT32_T, 0, 0, INTS, MPI_INT32_T, window.win);
    MPI_Win_fence(0, window.win);
    buffer_expect_ints(&buffer, 40, 0, "what was got");
    test_slow_fill(NULL, buffer.data, INTS, 41, test_rank == 0 ? 30000000 : 0);
    MPI_Win_fence(0, window.win);
    test_slow_fill(NULL, buffer.data, INTS, 42, test_rank == 0 ? 30000000 : 0);
    MPI_Put(buffer.data, INTS, MPI_INT32_T, next_rank(), 0, INTS, MPI_INT32_T, window.win);
    expect_access_route(&window, next_rank());
    MPI_Win_fence(0, window.win);
    buffer_expect_ints(&window.memory, 42, 0, "what was put");
    buffer_free(&buffer);
    window_free(&window);
}

static void default_stream(void)
{
    follow_the_default_stream(MEM_DEVICE);
    follow_the_default_stream(MEM_MANAGED);
}

static void host_memory_waits_for_no_stream(void)
{
    test_window window = window_new(DYNAMIC, MEM_HOST, sizeof(int32_t), 1);
    const int32_t value = 9;
    hold_stream(NULL);
    MPI_Win_fence(0, window.win);
    MPI_Put(&value, 1, MPI_INT32_T, next_rank(), displacement_of(&window, next_rank(), 0), 1,
            MPI_INT32_T, window.win);
    MPI_Win_fence(0, window.win);
    release_stream();
    buffer_expect_ints(&window.memory, value, 0, "the window");
    window_free(&window);
}

/* The library may complete the request of a get from host memory at once. Neither MPI_Rget nor a
 * test may then wait for the stream. The second type has a gap. */
static void request_waits_for_no_stream(void)
{
    if (test_library() >= LIBRARY_AWARE) {
        test_skip("a CUDA-aware library gets the device buffer, after a wait");
        return;
    }
    test_window window = window_new(CREATED, MEM_HOST, 3 * sizeof(int32_t), sizeof(int32_t));
    test_buffer result = buffer_new(MEM_DEVICE, 2 * sizeof(int32_t), 0);
    MPI_Datatype spaced;
    MPI_Type_vector(2, 1, 2, MPI_INT32_T, &spaced);
    MPI_Type_commit(&spaced);
    buffer_put_ints(&window.memory, 1, 1);
    MPI_Barrier(WORLD);
    MPI_Win_lock_all(0, window.win);
    for (int32_t step = 1; step <= 2; step++) {
        MPI_Request request;
        hold_stream(NULL);
        MPI_Rget(result.data, 2, MPI_INT32_T, next_rank(), 0, step == 1 ? 2 : 1,
                 step == 1 ? MPI_INT32_T : spaced, window.win, &request);
        expect_access_route(&window, next_rank());
        for (int tests = 0, done = 0; tests < 20; tests++) {
            MPI_Test(&request, &done, MPI_STATUS_IGNORE);
            CHECK(!done, "the get has completed before the stream's earlier work");
            sleep_ms(0.5);
        }
        release_stream();
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        buffer_expect_ints(&result, 1, step, "the result");
    }
    MPI_Win_unlock_all(window.win);
    MPI_Type_free(&spaced);
    buffer_free(&result);
    window_free(&window);
}

/* The context is new, so gpmpi has no kernels in it, and another stream stays busy throughout. */
static void beside_a_busy_stream(void)
{
    CUstream stream;
    MPI_Datatype alternate;
    test_release_caches();
    meet();
    reset_gpu();
    test_window window = new_ints(CREATED);
    test_buffer addend = buffer_new(MEM_DEVICE, window.memory.size, 0);
    buffer_put_ints(&addend, 2, 0);
    MPI_Type_vector(INTS / 2, 1, 2, MPI_INT32_T, &alternate);
    MPI_Type_commit(&alternate);
    CU(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
    hold_stream(stream);
    MPI_Win_fence(0, window.win);
    for (int odd = 0; odd < 2; odd++)
        MPI_Put(addend.data, INTS / 2, MPI_INT32_T, next_rank(), odd, 1, alternate, window.win);
    MPI_Win_fence(0, window.win);
    MPI_Accumulate(addend.data, INTS, MPI_INT32_T, next_rank(), 0, INTS, MPI_INT32_T, MPI_PROD,
                   window.win);
    expect_access_route(&window, next_rank());
    MPI_Win_fence(0, window.win);
    release_stream();
    buffer_expect_ints(&window.memory, 4, 0, "the window");
    CU(cuStreamDestroy(stream));
    MPI_Type_free(&alternate);
    buffer_free(&addend);
    window_free(&window);
}

/* Its result must be there after its own flush or wait, whichever thread has run the operation. */
static void *take_tickets(void *argument)
{
    const test_window *window = argument;
    test_start_gpu();
    test_buffer ticket = buffer_new(MEM_DEVICE, sizeof(int32_t), 0);
    const int32_t one = 1;
    int32_t last = -1;
    for (int i = 0; i < ROUNDS; i++) {
        MPI_Request request;
        MPI_Rget_accumulate(&one, 1, MPI_INT32_T, ticket.data, 1, MPI_INT32_T, 0, 0, 1, MPI_INT32_T,
                            MPI_SUM, window->win, &request);
        expect_access_route(window, 0);
        if (i % 2)
            MPI_Win_flush_all(window->win);
        else
            MPI_Wait(&request, MPI_STATUS_IGNORE);
        const int32_t taken = int_at(&ticket, 0);
        CHECK(taken > last, "ticket %d came after %d", taken, last);
        last = taken;
        MPI_Wait(&request, MPI_STATUS_IGNORE);
    }
    buffer_free(&ticket);
    return NULL;
}

static void threads(void)
{
    for (flavor how = CREATED; how <= ALLOCATED; how++) {
        test_window window = new_ints(how);
        pthread_t others[THREADS];
        MPI_Win_lock_all(0, window.win);
        for (int i = 0; i < THREADS; i++)
            pthread_create(&others[i], NULL, take_tickets, &window);
        for (int i = 0; i < THREADS; i++)
            pthread_join(others[i], NULL);
        MPI_Win_unlock_all(window.win);
        expect_total(&window, test_size * THREADS * ROUNDS);
        window_free(&window);
    }
}

typedef struct flusher {
    const test_window *window;
    atomic_bool stopped;
} flusher;

static void *flush_until_stopped(void *argument)
{
    flusher *work = argument;
    test_start_gpu();
    while (!work->stopped)
        MPI_Win_flush_local_all(work->window->win);
    return NULL;
}

/* Rank 0 keeps a lock on itself, under which one thread flushes all targets. Another thread locks
 * and unlocks rank 1 meanwhile. A flush of a target that is no longer locked would be fatal. */
static void flush_beside_unlocks(void)
{
    /* Open MPI 4 cannot make a window of the program's host memory if there are threads. */
    for (flavor how = mpi_is("Open MPI 4") ? ALLOCATED : CREATED; how <= ALLOCATED; how++) {
        test_window window =
            window_new(how, test_rank == 0 ? MEM_DEVICE : MEM_HOST, INTS * sizeof(int32_t), 1);
        test_buffer in = new_blank(MEM_DEVICE, window.memory.size);
        flusher work = {.window = &window};
        test_context("flavor %d", window.flavor);
        pthread_t thread;
        put_message(&window.memory, test_rank);
        meet();
        if (test_rank == 0) {
            MPI_Win_lock(MPI_LOCK_SHARED, 0, 0, window.win);
            if (pthread_create(&thread, NULL, flush_until_stopped, &work) != 0)
                test_abort("cannot start a thread");
            for (int i = 0; i < 10 * ROUNDS; i++) {
                buffer_fill(&in, BLANK);
                MPI_Win_lock(MPI_LOCK_SHARED, 1, 0, window.win);
                MPI_Get(in.data, INTS, MPI_INT32_T, 1, 0, INTS, MPI_INT32_T, window.win);
                expect_access_route(&window, 1);
                MPI_Win_unlock(1, window.win);
                expect_message(&in, 1);
            }
            work.stopped = true;
            pthread_join(thread, NULL);
            MPI_Win_unlock(0, window.win);
        }
        buffer_free(&in);
        window_free(&window);
    }
}

typedef struct late_put {
    const test_window *window;
    test_buffer buffer;
    pthread_barrier_t barrier;
} late_put;

/* The thread stays until the epoch is over, since its stream ends with it. */
static void *put_behind_a_slow_kernel(void *argument)
{
    late_put *put = argument;
    test_start_gpu();
    test_slow_fill(CU_STREAM_PER_THREAD, put->buffer.data, INTS, 43, 50000000);
    MPI_Put(put->buffer.data, INTS, MPI_INT32_T, next_rank(), 0, INTS, MPI_INT32_T,
            put->window->win);
    expect_access_route(put->window, next_rank());
    pthread_barrier_wait(&put->barrier);
    pthread_barrier_wait(&put->barrier);
    return NULL;
}

/* It needs GPMPI_SYNC=per-thread. One thread makes the put, and another the fence. */
static void follow_the_calling_thread(void)
{
    let_all_launch();
    for (flavor how = CREATED; how <= ALLOCATED; how++) {
        test_window window = new_ints(how);
        late_put put = {.window = &window, .buffer = new_blank(MEM_DEVICE, window.memory.size)};
        pthread_t thread;
        pthread_barrier_init(&put.barrier, NULL, 2);
        MPI_Win_fence(0, window.win);
        if (pthread_create(&thread, NULL, put_behind_a_slow_kernel, &put) != 0)
            test_abort("cannot start a thread");
        pthread_barrier_wait(&put.barrier);
        MPI_Win_fence(0, window.win);
        pthread_barrier_wait(&put.barrier);
        pthread_join(thread, NULL);
        pthread_barrier_destroy(&put.barrier);
        window_expect_ints(&window, INTS, 43, 0);
        buffer_free(&put.buffer);
        window_free(&window);
    }
}

int main(int argc, char **argv)
{
    static const test_case cases[] = {{"contention/fetch-and-op", tickets_are_unique},
                                      {"contention/compare-and-swap", swaps_lose_nothing},
                                      {"contention/accumulate", sums_lose_nothing},
                                      {"contention/locks", locks_exclude},
                                      {"contention/pollers", pollers_let_a_writer_in},
                                      {"progress/target-computes", target_computes},
                                      {"progress/messages", polling_lets_messages_through},
                                      {"order/post", put_waits_for_post},
                                      {"order/flush-all", flush_all_completes},
                                      {"order/default-stream", default_stream},
                                      {"order/host-memory", host_memory_waits_for_no_stream},
                                      {"order/request", request_waits_for_no_stream},
                                      {"order/busy-stream", beside_a_busy_stream}};
    static const test_case threaded[] = {{"threads", threads},
                                         {"threads-flush-all", flush_beside_unlocks},
                                         {"threads-own-streams", follow_the_calling_thread}};
    /* Open MPI has no dynamic windows within a host for programs with threads. */
    if (argc > 1 && strncmp(argv[1], "threads", strlen("threads")) == 0)
        return test_main(argc, argv, threaded, COUNT_OF(threaded), TEST_THREADS);
    return test_main(argc, argv, cases, COUNT_OF(cases), 0);
}
