/* Partitioned messages around a ring of ranks. */
#include "p2p_ring.h"

#include <dlfcn.h>
#include <pthread.h>
#include <unistd.h>

#include "../emu/emu.h"

#if MPI_VERSION >= 4 || OMPI_MAJOR_VERSION >= 5
#define ROUTE "staged/partitioned"

enum {
    PARTS = 4,
    EACH = 3000,
    COUNT = PARTS * EACH,
    TAG = 5
};

enum {
    RECV,
    SEND
};

typedef struct ring {
    test_buffer in, out;
    MPI_Request requests[2];
} ring;

static ring open_ring(mem_kind source, mem_kind target, int receive_parts, MPI_Comm comm)
{
    ring r = {incoming(target, COUNT), incoming(source, COUNT), {0}};
    MPI_Precv_init(r.in.data, receive_parts, COUNT / receive_parts, MPI_INT, previous_rank(), TAG,
                   comm, MPI_INFO_NULL, &r.requests[RECV]);
    MPI_Psend_init(r.out.data, PARTS, EACH, MPI_INT, next_rank(), TAG, comm, MPI_INFO_NULL,
                   &r.requests[SEND]);
    return r;
}

static void close_ring(ring *r)
{
    MPI_Request_free(&r->requests[RECV]);
    MPI_Request_free(&r->requests[SEND]);
    buffer_free(&r->in);
    buffer_free(&r->out);
}

static void wait_for(ring *r)
{
    MPI_Status statuses[2];
    expect_class(MPI_Waitall(2, r->requests, statuses), MPI_SUCCESS);
}

static void fill_partition(const ring *r, int part, int salt)
{
    int32_t values[EACH];
    for (int i = 0; i < EACH; i++)
        values[i] = first_of(test_rank, salt) + part * EACH + i;
    buffer_write(&r->out, (size_t)part * sizeof values, values, sizeof values);
}

static void await_partition(const ring *r, int part)
{
    for (int arrived = 0; !arrived;)
        expect_class(MPI_Parrived(r->requests[RECV], part, &arrived), MPI_SUCCESS);
}

static void expect_partition(const ring *r, int part, int salt)
{
    int32_t values[EACH];
    int right = 0;
    buffer_read(&r->in, (size_t)part * sizeof values, values, sizeof values);
    while (right < EACH && values[right] == first_of(previous_rank(), salt) + part * EACH + right)
        right++;
    CHECK(right == EACH, "int %d of partition %d is wrong", right, part);
}

/* Each partition gets its data only after the start, and just before it is made ready. */
static void send_all(ring *r, int salt)
{
    int list[] = {3};
    fill_partition(r, 3, salt);
    MPI_Pready_list(1, list, r->requests[SEND]);
    fill_partition(r, 0, salt);
    MPI_Pready(0, r->requests[SEND]);
    fill_partition(r, 1, salt);
    fill_partition(r, 2, salt);
    MPI_Pready_range(1, 2, r->requests[SEND]);
}

static void kinds(void)
{
    for (mem_kind source = 0; source < MEM_KINDS; source++) {
        const mem_kind target = (mem_kind)((source + 3 * (source % 2)) % MEM_KINDS);
        ring r = open_ring(source, source == MEM_PINNED ? MEM_DEVICE : target, PARTS, WORLD);
        for (int salt = 0; salt < 3; salt++) {
            const call_counts before = counts_now();
            const int staged = mem_is_device(r.out.kind) + mem_is_device(r.in.kind);
            test_context("%s to %s, start %d", mem_name(source), mem_name(r.in.kind), salt);
            MPI_Startall(2, r.requests);
            send_all(&r, salt);
            wait_for(&r);
            expect_message(&r.in, salt);
            expect_counted(before, 0, (uint64_t)staged);
            if (staged > 0)
                expect_route(ROUTE);
        }
        close_ring(&r);
    }
}

/* The program may change a partition once it has arrived, and nothing writes it again. */
static void arrived(void)
{
    ring r = open_ring(MEM_DEVICE, MEM_DEVICE, PARTS, WORLD);
    for (int salt = 0; salt < 2; salt++) {
        const int32_t mark = 77;
        int32_t found = 0;
        MPI_Startall(2, r.requests);
        send_all(&r, salt);
        await_partition(&r, 2);
        expect_partition(&r, 2, salt);
        buffer_write(&r.in, 2 * sizeof mark * EACH, &mark, sizeof mark);
        await_partition(&r, 2);
        wait_for(&r);
        buffer_read(&r.in, 2 * sizeof mark * EACH, &found, sizeof found);
        CHECK(found == mark, "a partition was delivered twice");
        expect_partition(&r, 3, salt);
        expect_route(ROUTE);
    }
    close_ring(&r);
}

/* The receiver has one partition, and asks for it while only the first of four has been sent. */
static void other_partitions(void)
{
    ring r = open_ring(MEM_DEVICE, MEM_DEVICE, 1, WORLD);
    for (int salt = 0; salt < 2; salt++) {
        MPI_Startall(2, r.requests);
        for (int part = 0; part < PARTS; part++) {
            fill_partition(&r, part, salt);
            MPI_Pready(part, r.requests[SEND]);
            for (int tries = 0, flag = 0; tries < 100; tries++)
                MPI_Parrived(r.requests[RECV], 0, &flag);
            test_all(true);
        }
        wait_for(&r);
        expect_message(&r.in, salt);
        expect_route(ROUTE);
    }
    close_ring(&r);
}

/* The receiver keeps every other int, and frees its datatype at once. */
static void gaps(void)
{
    ring r = {incoming(MEM_DEVICE, 2 * COUNT), incoming(MEM_DEVICE, COUNT), {0}};
    int32_t *expected = test_alloc(r.in.size);
    MPI_Datatype spaced;
    MPI_Type_create_resized(MPI_INT, 0, 8, &spaced);
    MPI_Type_commit(&spaced);
    MPI_Precv_init(r.in.data, PARTS, EACH, spaced, previous_rank(), TAG, WORLD, MPI_INFO_NULL,
                   &r.requests[RECV]);
    MPI_Type_free(&spaced);
    MPI_Psend_init(r.out.data, PARTS, EACH, MPI_INT, next_rank(), TAG, WORLD, MPI_INFO_NULL,
                   &r.requests[SEND]);
    MPI_Startall(2, r.requests);
    send_all(&r, 1);
    await_partition(&r, 1);
    wait_for(&r);
    for (int i = 0; i < 2 * COUNT; i++)
        expected[i] = i % 2 ? BLANK : first_of(previous_rank(), 1) + i / 2;
    buffer_expect(&r.in, expected, "the message");
    expect_route(ROUTE);
    free(expected);
    close_ring(&r);
}

/* A slow kernel still writes the receive buffer at the start, and another the send buffer later. */
static void after_kernels(void)
{
    ring r = open_ring(MEM_DEVICE, MEM_DEVICE, PARTS, WORLD);
    test_slow_fill(CU_STREAM_LEGACY, r.in.data, COUNT, 1, 20000000);
    MPI_Startall(2, r.requests);
    test_slow_fill(CU_STREAM_LEGACY, r.out.data, COUNT, 9, 20000000);
    MPI_Pready_range(0, PARTS - 1, r.requests[SEND]);
    wait_for(&r);
    buffer_expect_ints(&r.in, 9, 0, "the message");
    expect_route(ROUTE);
    close_ring(&r);
}

static void progress_a_while(void)
{
    for (int tries = 0, found = 0; tries < 100; tries++)
        MPI_Iprobe(MPI_ANY_SOURCE, TAG + 1, WORLD, &found, MPI_STATUS_IGNORE);
}

/* MPI progresses before each partition is made ready, also after the request's later starts. */
static void restarts(void)
{
    ring r = open_ring(MEM_DEVICE, MEM_DEVICE, PARTS, WORLD);
    for (int salt = 0; salt < 4; salt++) {
        MPI_Status status;
        MPI_Startall(2, r.requests);
        for (int part = 0; part < PARTS; part++) {
            int done = 0;
            progress_a_while();
            MPI_Test(&r.requests[SEND], &done, MPI_STATUS_IGNORE);
            if (done)
                test_abort("the send of start %d is complete before partition %d", salt, part);
            fill_partition(&r, part, salt);
            MPI_Pready(part, r.requests[SEND]);
        }
        expect_class(MPI_Wait(&r.requests[SEND], MPI_STATUS_IGNORE), MPI_SUCCESS);
        expect_route(ROUTE);
        expect_class(MPI_Wait(&r.requests[RECV], &status), MPI_SUCCESS);
        expect_status(&status, previous_rank(), TAG, COUNT);
        expect_message(&r.in, salt);
        expect_route(ROUTE);
    }
    close_ring(&r);
}

/* Only gpmpi lets MPI progress here, as MPI_Pready waits for kernels. That must not harm a send
 * from host memory that has started too. */
static void beside_a_host_send(void)
{
    ring host = open_ring(MEM_HOST, MEM_HOST, PARTS, WORLD);
    ring r = open_ring(MEM_DEVICE, MEM_DEVICE, PARTS, WORLD);
    for (int salt = 0; salt < 3; salt++) {
        const call_counts before = counts_now();
        MPI_Startall(2, host.requests);
        MPI_Startall(2, r.requests);
        for (int part = 0; part < PARTS; part++) {
            test_slow_fill(CU_STREAM_LEGACY, (int32_t *)r.out.data + (size_t)part * EACH, EACH,
                           (uint32_t)salt, 2000000);
            MPI_Pready(part, r.requests[SEND]);
            fill_partition(&host, part, salt);
            MPI_Pready(part, host.requests[SEND]);
        }
        MPI_Wait(&host.requests[SEND], MPI_STATUS_IGNORE);
        buffer_put_ints(&host.out, BLANK, 0);
        wait_for(&host);
        wait_for(&r);
        expect_message(&host.in, salt);
        buffer_expect_ints(&r.in, salt, 0, "the message");
        expect_counted(before, 0, 2);
        expect_route(ROUTE);
    }
    close_ring(&host);
    close_ring(&r);
}

/* Rank 0's default stream goes on only once rank 1 has completed a synchronous send, for which rank
 * 0 must let MPI progress within MPI_Pready. */
static void ready_keeps_progress(void)
{
    ring r = open_ring(MEM_DEVICE, MEM_DEVICE, PARTS, WORLD);
    for (int salt = 0; salt < 3; salt++) {
        MPI_Request request = MPI_REQUEST_NULL;
        int word = 0;
        buffer_put_ints(&r.out, first_of(test_rank, salt), 1);
        MPI_Startall(2, r.requests);
        if (test_rank == 0) {
            MPI_Irecv(&word, 1, MPI_INT, 1, TAG + 1, WORLD, &request);
            hold_stream_until_flag(CU_STREAM_LEGACY, "sent");
            raise_flag("posted");
        } else if (test_rank == 1) {
            await_flag("posted");
            MPI_Ssend(&word, 1, MPI_INT, 0, TAG + 1, WORLD);
            raise_flag("sent");
        }
        MPI_Pready_range(0, PARTS - 1, r.requests[SEND]);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        wait_for(&r);
        expect_message(&r.in, salt);
        expect_route(ROUTE);
    }
    close_ring(&r);
}

/* The data is there, but the default stream's work from before MPI_Start is not over. */
static void test_does_not_wait(void)
{
    ring r = open_ring(MEM_DEVICE, MEM_DEVICE, PARTS, WORLD);
    buffer_put_ints(&r.out, first_of(test_rank, 0), 1);
    MPI_Start(&r.requests[SEND]);
    MPI_Pready_range(0, PARTS - 1, r.requests[SEND]);
    if (test_rank == 0)
        hold_stream_until_flag(CU_STREAM_LEGACY, "tested");
    MPI_Start(&r.requests[1 - SEND]);
    for (int tests = 0, done = 0; test_rank == 0 && tests < 40; tests++) {
        MPI_Test(&r.requests[1 - SEND], &done, MPI_STATUS_IGNORE);
        CHECK(!done, "the receive has completed before the stream's earlier work");
        usleep(500);
    }
    if (test_rank == 0)
        raise_flag("tested");
    wait_for(&r);
    expect_message(&r.in, 0);
    expect_route(ROUTE);
    close_ring(&r);
}

typedef struct worker {
    pthread_t thread;
    const ring *ring;
    int part, salt;
} worker;

static void *work(void *argument)
{
    const worker *w = argument;
    test_start_gpu();
    fill_partition(w->ring, w->part, w->salt);
    MPI_Pready(w->part, w->ring->requests[SEND]);
    for (int part = w->part; part < w->part + 2; part++) {
        await_partition(w->ring, part % PARTS);
        expect_partition(w->ring, part % PARTS, w->salt);
    }
    return NULL;
}

/* A thread sends each partition, and two ask for it. */
static void threads(void)
{
    if (test_on_open_mpi()) {
        test_skip("Open MPI 5 may hang in this on host memory too");
        return;
    }
    ring r = open_ring(MEM_DEVICE, MEM_DEVICE, PARTS, WORLD);
    for (int salt = 0; salt < 5; salt++) {
        worker workers[PARTS];
        MPI_Startall(2, r.requests);
        for (int part = 0; part < PARTS; part++) {
            workers[part] = (worker){.ring = &r, .part = part, .salt = salt};
            pthread_create(&workers[part].thread, NULL, work, &workers[part]);
        }
        for (int part = 0; part < PARTS; part++)
            pthread_join(workers[part].thread, NULL);
        wait_for(&r);
        expect_message(&r.in, salt);
        expect_route(ROUTE);
    }
    close_ring(&r);
}

static void bad_buffer(void)
{
    MPI_Comm comm = counting_comm();
    test_buffer small = incoming(MEM_DEVICE, EACH);
    MPI_Request request;
    expect_class(MPI_Psend_init(small.data, 1 << 20, EACH, MPI_INT, next_rank(), TAG, comm,
                                MPI_INFO_NULL, &request),
                 MPI_ERR_BUFFER);
    expect_handled(1);
    CHECK(request == MPI_REQUEST_NULL, "a request was made");
    buffer_free(&small);
    MPI_Comm_free(&comm);
}

/* After a later start it is gpmpi that checks the partitions. A wrong call changes nothing. */
static void bad_partition(void)
{
    if (!test_on_open_mpi()) {
        test_skip("only Open MPI's later starts are deferred");
        return;
    }
    MPI_Comm comm = counting_comm();
    ring r = open_ring(MEM_DEVICE, MEM_DEVICE, PARTS, comm);
    for (int salt = 0; salt < 2; salt++) {
        MPI_Startall(2, r.requests);
        if (salt > 0) {
            expect_class(MPI_Pready_range(1, PARTS, r.requests[SEND]), MPI_ERR_ARG);
            expect_handled(1);
        }
        send_all(&r, salt);
        wait_for(&r);
        expect_message(&r.in, salt);
        expect_route(ROUTE);
    }
    expect_class(MPI_Pready(0, r.requests[SEND]), MPI_ERR_ARG);
    expect_handled(1);
    close_ring(&r);
    MPI_Comm_free(&comm);
}

/* One failed copy is absorbed. Lasting ones are errors, after which the call can be made again. */
static void faults(void)
{
    __typeof__(emu_fail_set) *fail = dlsym(RTLD_DEFAULT, "emu_fail_set");
    if (!fail) {
        test_skip("needs the stand-in driver");
        return;
    }
    MPI_Comm comm = counting_comm();
    ring r = open_ring(MEM_DEVICE, MEM_DEVICE, PARTS, comm);
    int code = MPI_SUCCESS, flag = 0;
    buffer_put_ints(&r.out, first_of(test_rank, 0), 1);
    MPI_Startall(2, r.requests);
    fail("cuMemcpy*Async:1+");
    expect_class(MPI_Pready(0, r.requests[SEND]), MPI_ERR_OTHER);
    fail("cuMemcpy*Async:1");
    expect_class(MPI_Pready_range(0, PARTS - 1, r.requests[SEND]), MPI_SUCCESS);
    fail("cuMemcpy*Async:1+");
    while (code == MPI_SUCCESS && !flag)
        code = MPI_Parrived(r.requests[RECV], 0, &flag);
    expect_class(code, MPI_ERR_OTHER);
    CHECK(!flag, "a partition arrived without its copy");
    expect_handled(2);
    fail("cuMemcpy*Async:1");
    wait_for(&r);
    fail(NULL);
    expect_message(&r.in, 0);
    expect_route(ROUTE);
    close_ring(&r);
    MPI_Comm_free(&comm);
}

int main(int argc, char **argv)
{
    static const test_case cases[] = {{"kinds", kinds},
                                      {"arrived", arrived},
                                      {"other-partitions", other_partitions},
                                      {"gaps", gaps},
                                      {"after-kernels", after_kernels},
                                      {"restarts", restarts},
                                      {"beside-host-send", beside_a_host_send},
                                      {"ready-keeps-progress", ready_keeps_progress},
                                      {"test-does-not-wait", test_does_not_wait},
                                      {"threads", threads},
                                      {"bad-buffer", bad_buffer},
                                      {"bad-partition", bad_partition},
                                      {"faults", faults}};
    return test_main(argc, argv, cases, COUNT_OF(cases), TEST_THREADS);
}
#else
/* It has the name of a case that a job selects. */
static void absent(void)
{
    test_skip("this MPI has no partitioned calls");
}

int main(int argc, char **argv)
{
    return test_main(argc, argv, &(test_case){"kinds", absent}, 1, 0);
}
#endif
