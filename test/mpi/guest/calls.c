/* One call of each sort that needs a kernel, a table of runs or a mapping. */
#include "guest.h"

#include <stdlib.h>

enum {
    INTS = 64 * 1024,         /* enough for a collective to vote, and to go through NCCL */
    INDEXED_INTS = 12 * 1024, /* a few thousand runs, and too many bytes to be staged for size */
    UNTOUCHED = 5
};

const char *sort_name(sort which)
{
    static const char *const names[SORTS] = {
        "a blocking sum",     "a nonblocking sum",          "a persistent sum",
        "a maximum",          "an unsigned minimum",        "an indexed broadcast",
        "a local sum",        "a local unsigned minimum",   "a message",
        "an indexed message", "an indexed message to self", "an indexed MPI_Pack"};
    return names[which];
}

void start_afresh(void)
{
    test_release_caches();
    meet();
    reset_gpu();
    meet();
}

/* As an unsigned number, rank 0's `signed_in` is the largest there is. */
workload workload_new(mem_kind kind)
{
    workload work = {.in = buffer_new(kind, INTS * sizeof(int32_t), 0),
                     .signed_in = buffer_new(kind, INTS * sizeof(int32_t), 0)};
    put_addends(&work.in, 0);
    buffer_put_ints(&work.signed_in, test_rank - 1, 0);
    for (sort which = 0; which < SORTS; which++)
        work.out[which] = buffer_new(kind, work.in.size, 0);
    workload_reset(&work);
    return work;
}

void workload_free(workload *work)
{
    buffer_free(&work->in);
    buffer_free(&work->signed_in);
    for (sort which = 0; which < SORTS; which++)
        buffer_free(&work->out[which]);
}

void workload_reset(const workload *work)
{
    for (sort which = 0; which < SORTS; which++)
        buffer_put_ints(&work->out[which], UNTOUCHED, 0);
}

/* The receive completes last, so its route is the thread's last. */
static void shift(const void *in, void *out, int count, MPI_Datatype type, int to, int from)
{
    MPI_Request receive;
    MPI_Irecv(out, count, type, from, 0, WORLD, &receive);
    MPI_Ssend(in, count, type, to, 0, WORLD);
    MPI_Wait(&receive, MPI_STATUS_IGNORE);
}

static void call_indexed(void *in, void *out, sort which)
{
    MPI_Datatype type = new_scattered_type(INDEXED_INTS);
    int position = 0;
    if (which == INDEXED_BCAST)
        MPI_Bcast(test_rank == 0 ? in : out, 1, type, 0, WORLD);
    else if (which == INDEXED_MESSAGE)
        shift(in, out, 1, type, next_rank(), previous_rank());
    else if (which == INDEXED_MESSAGE_TO_SELF)
        shift(in, out, 1, type, test_rank, test_rank);
    else
        MPI_Pack(in, 1, type, out, INTS * sizeof(int32_t), &position, WORLD);
    MPI_Type_free(&type);
}

void workload_call(const workload *work, sort which)
{
    void *in = work->in.data, *out = work->out[which].data;
    call sum = sum_of(WORLD, FORM_BLOCKING, &work->in, &work->out[which]);
    test_context("%s", sort_name(which));
    switch (which) {
    case BLOCKING_SUM:
        call_run(&sum);
        break;
    case NONBLOCKING_SUM:
    case PERSISTENT_SUM:
        sum.form = which == PERSISTENT_SUM && MPI_VERSION >= 4 ? FORM_PERSISTENT : FORM_NONBLOCKING;
        call_run(&sum);
        break;
    case MAXIMUM:
        MPI_Allreduce(in, out, INTS, MPI_INT32_T, MPI_MAX, WORLD);
        break;
    case UNSIGNED_MINIMUM:
        MPI_Allreduce(work->signed_in.data, out, INTS, MPI_UINT32_T, MPI_MIN, WORLD);
        break;
    case LOCAL_SUM:
        MPI_Reduce_local(in, out, INTS, MPI_INT32_T, MPI_SUM);
        break;
    case LOCAL_UNSIGNED_MINIMUM:
        MPI_Reduce_local(work->signed_in.data, out, INTS, MPI_UINT32_T, MPI_MIN);
        break;
    case MESSAGE:
        shift(in, out, INTS, MPI_INT32_T, next_rank(), previous_rank());
        break;
    default:
        call_indexed(in, out, which);
    }
}

void workload_call_all(const workload *work)
{
    for (sort which = 0; which < SORTS; which++)
        workload_call(work, which);
}

/* `out` must hold the indexed elements of `sender`'s input, or with a sender of -1 none. */
static void expect_indexed(const test_buffer *out, int sender, bool packed)
{
    int32_t *values = test_alloc(out->size);
    for (int i = 0; i < INTS; i++)
        values[i] = UNTOUCHED;
    for (int i = 0, count = 0; sender >= 0 && i < INDEXED_INTS; i++)
        if (scattered_holds(i))
            values[packed ? count++ : i] = sender + 1 + i;
    buffer_expect(out, values, "the indexed data");
    free(values);
}

void workload_expect(const workload *work)
{
    const test_buffer *out = work->out;
    test_context("the outputs");
    for (sort which = BLOCKING_SUM; which <= PERSISTENT_SUM; which++)
        expect_sum(&out[which], 0);
    buffer_expect_ints(&out[MAXIMUM], test_size, 1, "the maximum");
    buffer_expect_ints(&out[UNSIGNED_MINIMUM], 0, 0, "the unsigned minimum");
    buffer_expect_ints(&out[LOCAL_SUM], UNTOUCHED + test_rank + 1, 1, "the local sum");
    buffer_expect_ints(&out[LOCAL_UNSIGNED_MINIMUM], test_rank == 0 ? UNTOUCHED : test_rank - 1, 0,
                       "the local unsigned minimum");
    buffer_expect_ints(&out[MESSAGE], previous_rank() + 1, 1, "the message");
    expect_indexed(&out[INDEXED_BCAST], test_rank == 0 ? -1 : 0, false);
    expect_indexed(&out[INDEXED_MESSAGE], previous_rank(), false);
    expect_indexed(&out[INDEXED_MESSAGE_TO_SELF], test_rank, false);
    expect_indexed(&out[INDEXED_PACK], test_rank, true);
}

void workload_await_route(const workload *work, const char *route)
{
    for (int tries = 0; tries < TRIES; tries++) {
        workload_call(work, BLOCKING_SUM);
        if (test_all(route_is(test_route(), route)))
            break;
        sleep_ms(10); /* tests for an idle context come at intervals */
    }
    expect_route(route);
    expect_sum(&work->out[BLOCKING_SUM], 0);
}
