/* --calls mixed calls, while communicators, types, requests and buffers come and go; what the
 * process holds must stay flat. Work on a GPU by a second process costs a context switch, so one
 * call in --period is of a dear kind, and the cheap ones are checked as seldom. */
#include "faults.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

enum {
    INTS = 256,
    BYTES = 4 * INTS,
    BOUNCE_BYTES = 64 * 1024, /* unmappable memory is offloaded at this size */
    COMMS = 4,
    MOST_GRAPHS = 3 * 2 * 32, /* gpmpi keeps 32 on each of three streams, and each is two objects */
    MOST_EVENTS = 64          /* gpmpi keeps up to 32 spare ones, and a few are in use */
};

static MPI_Comm comms[COMMS], pair;
static test_buffer send, recv, gathered;
static MPI_Request persistent = MPI_REQUEST_NULL;
static MPI_Op user_sum;
static uint64_t state = 1; /* the same on all ranks */

static uint32_t draw(uint32_t limit)
{
    state = state * UINT64_C(6364136223846793005) + UINT64_C(1442695040888963407);
    return (uint32_t)(state >> 33) % limit;
}

static MPI_Comm any_comm(void)
{
    return comms[draw(COMMS)];
}

/* A host copy, guards and all, valid until the next call. The harness would read through a new
 * stream each time, and the stand-in keeps a record of every stream for good. */
static const test_buffer *seen(const test_buffer *buffer)
{
    static char bytes[MIB];
    static test_buffer copy;
    if (buffer->capacity > sizeof bytes)
        test_abort("too many ranks");
    CU(cuMemcpyDtoH(bytes, (uintptr_t)buffer->base, buffer->capacity));
    copy = (test_buffer){.data = bytes + ((char *)buffer->data - buffer->base),
                         .size = buffer->size,
                         .kind = MEM_HOST};
    return &copy;
}

/* ---- Cheap calls. With `check`, each clears its output first and reads it afterwards. ---- */

static void sum_in_form(call_form form, bool check)
{
    const call sum = sum_of(any_comm(), form, &send, &recv);
    if (check)
        buffer_fill(&recv, 0);
    if (form == FORM_PERSISTENT) {
        MPI_Start(&persistent);
        MPI_Wait(&persistent, MPI_STATUS_IGNORE);
    } else {
        call_run(&sum);
    }
    if (check)
        expect_sum(seen(&recv), 0);
}

static void blocking_sum(bool check)
{
    sum_in_form(FORM_BLOCKING, check);
}

static void nonblocking_sum(bool check)
{
    sum_in_form(FORM_NONBLOCKING, check);
}

static void persistent_sum(bool check)
{
    sum_in_form(MPI_VERSION >= 4 ? FORM_PERSISTENT : FORM_BLOCKING, check);
}

static void broadcast_by_a_new_type(bool check)
{
    const int root = (int)draw((uint32_t)test_size);
    MPI_Datatype type;
    MPI_Type_contiguous(INTS, MPI_INT32_T, &type);
    MPI_Type_commit(&type);
    if (check)
        buffer_fill(&recv, 0);
    MPI_Bcast(test_rank == root ? send.data : recv.data, 1, type, root, any_comm());
    if (check && test_rank != root)
        buffer_expect_ints(seen(&recv), root + 1, 1, "the broadcast");
    MPI_Type_free(&type);
}

static void gather_by_lists(bool check)
{
    int *counts = test_alloc(2 * (size_t)test_size * sizeof *counts), *displs = counts + test_size;
    int32_t last = 0;
    for (int rank = 0; rank < test_size; rank++) {
        counts[rank] = INTS;
        displs[rank] = rank * INTS;
    }
    if (check)
        buffer_fill(&gathered, 0);
    MPI_Allgatherv(send.data, INTS, MPI_INT32_T, gathered.data, counts, displs, MPI_INT32_T,
                   any_comm());
    for (int rank = 0; check && rank < test_size; rank++) {
        buffer_read(seen(&gathered), (size_t)(rank + 1) * BYTES - sizeof last, &last, sizeof last);
        CHECK(last == rank + INTS, "rank %d's block ends in %d", rank, (int)last);
    }
    free(counts);
}

static void host_sum(bool check)
{
    int count = 1;
    (void)check;
    MPI_Allreduce(MPI_IN_PLACE, &count, 1, MPI_INT, MPI_SUM, any_comm());
    CHECK(count == test_size, "the host sum is %d", count);
}

/* ---- Dear calls, always checked ---- */

static void make_persistent(void)
{
    const call sum = sum_of(any_comm(), FORM_PERSISTENT, &send, &recv);
    if (persistent != MPI_REQUEST_NULL)
        MPI_Request_free(&persistent);
    if (MPI_VERSION >= 4)
        call_make(&sum, &persistent);
}

static void replace_buffers(void)
{
    if (persistent != MPI_REQUEST_NULL)
        MPI_Request_free(&persistent);
    buffer_free(&send);
    buffer_free(&recv);
    send = buffer_new(MEM_DEVICE, BYTES, (size_t)4 * draw(64));
    recv = buffer_new(MEM_DEVICE, BYTES, 0);
    put_addends(&send, 0);
    blocking_sum(true);
    make_persistent();
}

/* The persistent request may be on the one that goes. */
static void replace_comm(void)
{
    MPI_Comm *comm = &comms[draw(COMMS)];
    MPI_Comm_free(comm);
    MPI_Comm_split(MPI_COMM_WORLD, 0, test_rank, comm);
    buffer_fill(&recv, 0);
    MPI_Allreduce(send.data, recv.data, INTS, MPI_INT32_T, MPI_SUM, *comm);
    expect_sum(seen(&recv), 0);
}

static void staged_sum(void)
{
    call sum = sum_of(any_comm(), draw(2) ? FORM_BLOCKING : FORM_NONBLOCKING, &send, &recv);
    sum.op = user_sum;
    buffer_fill(&recv, 0);
    call_run(&sum);
    expect_route("staged/host-op");
    expect_sum(seen(&recv), 0);
}

static void unmappable_sum(void)
{
    test_buffer buffer = buffer_new(MEM_POOL, BOUNCE_BYTES, 0);
    put_addends(&buffer, 1);
    MPI_Allreduce(MPI_IN_PLACE, buffer.data, BOUNCE_BYTES / 4, MPI_INT32_T, MPI_SUM, any_comm());
    expect_sum(seen(&buffer), 1);
    buffer_free(&buffer);
}

static void scattered_broadcast(void)
{
    MPI_Datatype type = new_scattered_type(INTS);
    put_scattered(&recv, 3);
    MPI_Bcast(recv.data, 1, type, 0, any_comm());
    expect_scattered(seen(&recv), 3);
    MPI_Type_free(&type);
}

/* Sends by a request that it frees, and receives what `from` has sent likewise. */
static void exchange(MPI_Comm comm, int to, int from)
{
    MPI_Request sent, received;
    MPI_Irecv(recv.data, INTS, MPI_INT32_T, from, 0, comm, &received);
    MPI_Isend(send.data, INTS, MPI_INT32_T, to, 0, comm, &sent);
    MPI_Request_free(&sent);
    MPI_Wait(&received, MPI_STATUS_IGNORE);
}

static void direct_message(void)
{
    const int before = (test_rank + test_size - 1) % test_size;
    buffer_fill(&recv, 0);
    exchange(MPI_COMM_WORLD, (test_rank + 1) % test_size, before);
    expect_sent(facts_to_next(MEM_DEVICE, MEM_DEVICE, BYTES, PERHAPS));
    buffer_expect_ints(seen(&recv), before + 1, 1, "the message");
    meet();
}

static void staged_message(void)
{
    buffer_fill(&recv, 0);
    exchange(pair, 0, 0);
    expect_route("staged/intercomm");
    buffer_expect_ints(seen(&recv), (test_rank ^ 1) + 1, 1, "the message");
    meet();
}

static void run_calls(uint64_t count, uint64_t period)
{
    static void (*const cheap[])(bool) = {blocking_sum,   blocking_sum,    nonblocking_sum,
                                          persistent_sum, gather_by_lists, broadcast_by_a_new_type,
                                          host_sum};
    static void (*const dear[])(void) = {replace_buffers, replace_comm,   make_persistent,
                                         staged_sum,      unmappable_sum, scattered_broadcast,
                                         direct_message,  staged_message};
    for (uint64_t i = 0; i < count; i++) {
        if (i % period == 0)
            dear[i / period % COUNT_OF(dear)]();
        else
            cheap[draw(COUNT_OF(cheap))](i % period == period - 1);
    }
}

/* UCX allocates a pool for unexpected messages of a size when the first of them arrives. Left to
 * chance, that would look like growth. */
static void receive_unexpected_messages(void)
{
    static char out[16 * 1024], in[sizeof out];
    const int next = (test_rank + 1) % test_size, before = (test_rank + test_size - 1) % test_size;
    for (int bytes = 1; bytes <= (int)sizeof out; bytes *= 2) {
        MPI_Request sent;
        PMPI_Isend(out, bytes, MPI_BYTE, next, 1, MPI_COMM_WORLD, &sent);
        PMPI_Probe(before, 1, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        PMPI_Recv(in, bytes, MPI_BYTE, before, 1, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        PMPI_Wait(&sent, MPI_STATUS_IGNORE);
    }
}

/* Mappings of freed buffers get time to go. */
static usage usage_at_rest(void)
{
    CU(cuCtxSynchronize());
    meet();
    sleep_ms(300);
    const usage now = usage_now();
    meet();
    return now;
}

static void expect_flat(const char *what, int64_t before, int64_t after, size_t slack)
{
    if (test_rank == 0)
        printf("%-16s %12" PRId64 " -> %12" PRId64 "\n", what, before, after);
    CHECK(after <= before + (int64_t)slack, "%s grew from %" PRId64 " to %" PRId64, what, before,
          after);
}

/* Caches fill in the first quarter. Each rank takes its scratch and its bounce buffers when it
 * first launches, which chance decides, so they are released before each measurement. Graphs and
 * events cannot be released and may fill their caches at any time, so they have a limit instead. */
static void soak(void)
{
    const bool real = !test_on_stand_in();
    const uint64_t calls = test_number("calls", 4000), period = test_number("period", 10);
    const double start = seconds_now();
    let_all_launch();
    receive_unexpected_messages();
    run_calls(calls / 4, period);
    test_release_caches();
    const usage before = usage_at_rest();
    run_calls(calls - calls / 4, period);
    const long mappings = stand_in_count("emu_live_mappings");
    test_release_caches();
    const usage after = usage_at_rest();
    const long graphs = stand_in_count("emu_live_graphs"),
               events = stand_in_count("emu_live_events");

    const uint64_t direct = test_call_count(GPMPI_BACKEND_DIRECT);
    if (test_rank == 0)
        printf("%" PRIu64 " calls in %.1f s: %" PRIu64 " direct, %" PRIu64 " staged\n", calls,
               seconds_now() - start, direct, test_call_count(GPMPI_BACKEND_STAGED));
    CHECK(direct > calls / 2, "only %" PRIu64 " calls were direct", direct);
    CHECK(mappings <= 32L * test_size, "%ld mappings were cached", mappings);
    CHECK(graphs <= MOST_GRAPHS, "%ld graphs were kept", graphs);
    CHECK(events <= MOST_EVENTS, "%ld events were kept", events);
    expect_flat("heap bytes", before.heap, after.heap, real ? 2 * MIB : 64 * KIB);
    expect_flat("resident bytes", before.resident, after.resident, real ? 16 * MIB : 8 * MIB);
    expect_flat("GPU bytes", before.gpu, after.gpu, real ? 8 * MIB : 0);
    expect_flat("open files", before.files, after.files, 0);
    expect_flat("threads", before.threads, after.threads, 0);
    expect_flat("CUDA objects", before.objects, after.objects, 0);
}

int main(int argc, char **argv)
{
    test_start(argc, argv, 0);
    user_sum = new_user_sum();
    pair = new_pair_intercomm();
    gathered = buffer_new(MEM_DEVICE, (size_t)test_size * BYTES, 0);
    for (int i = 0; i < COMMS; i++)
        MPI_Comm_dup(MPI_COMM_WORLD, &comms[i]);
    test_run("soak", soak);
    if (persistent != MPI_REQUEST_NULL)
        MPI_Request_free(&persistent);
    for (int i = 0; i < COMMS; i++)
        MPI_Comm_free(&comms[i]);
    MPI_Comm_free(&pair);
    MPI_Op_free(&user_sum);
    buffer_free(&send);
    buffer_free(&recv);
    buffer_free(&gathered);
    return test_finish();
}
