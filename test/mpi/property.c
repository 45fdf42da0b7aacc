/* Random collectives against an oracle: every byte, gaps and guards too, and the route.
 *
 *   property [blocking] [nonblocking] [persistent] [--seed=1] [--draws=300] [--gpu-draws=N]
 *            [--repeat=1] [--colls=A,B] [--comms=A,B] [--most=BYTES] [--large=PERCENT] [--trace]
 *            [--memory=A,B] [--no-reductions] [--no-null] [--count-links]
 *
 * Kinds of memory that --memory leaves out are replaced by `device`. With --no-null, an empty
 * buffer is never a null pointer. --count-links checks the bytes that cross the stand-in's links.
 * It draws no copies with gaps, for which a kernel reads another rank's table of runs, and reads
 * its input once for each output.
 *
 * A failure prints the arguments that replay its draw. The default route depends on earlier calls
 * too: --repeat=2 reaches the route of buffers that gpmpi has seen before. */
#include "draw/draw.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

enum {
    BACKENDS = GPMPI_BACKEND_NATIVE + 1,
    RACING_DRAWS_PERCENT = 20,
    EXCUSED_PERCENT = 25 /* of the draws; test/README.md states it */
};

static struct draw_counts {
    int draws, calls;
    int unchecked, avoided; /* draws that are excused for a fault of the MPI library */
} counts;

static bool holds_device(const side *s)
{
    return s->moved && mem_is_device(s->buffer->kind);
}

static bool is_host_op(const draw *d)
{
    return (d->coll->traits & REDUCES) && op_is_host_only(d->op, d->unit.parts[0]);
}

/* Collective. Whether the route is known to be `direct` before the call is made. */
static bool surely_direct(const draw *d)
{
    if (test_plain || !test_backend_is("direct") || is_host_op(d))
        return false;
    bool mine = holds_device(&d->send) || holds_device(&d->recv), all[MAX_RANKS], any = false;
    if (d->id == REDUCE_LOCAL)
        return mine;
    test_allgather(d->on->comm, &mine, all, sizeof mine);
    for (int rank = 0; rank < d->on->size; rank++)
        any |= all[rank];
    return any && test_direct_is_forced(d->on->where);
}

/* The bytes that gpmpi counts. Where all blocks are alike, MPI_PROC_NULL's count too. */
static size_t counted_bytes(const draw *d, const side *s, int neighbours)
{
    return (d->coll->traits & NEIGHBOURLY) && s->shape <= IN_A_ROW && neighbours > 0 ? s->bytes
                                                                                     : s->moved;
}

static bool has_only_own_block(const draw *d)
{
    const side *s = d->send.significant ? &d->send : &d->recv;
    return plan_is_in_place_here(d) && s->shape >= PLACED && d->id != ALLGATHERV &&
           s->blocks[d->on->rank].units * d->unit.size == s->bytes;
}

static call_pattern pattern_of(const draw *d)
{
    if (d->coll->traits & REDUCES)
        return d->id == SCAN || d->id == EXSCAN ? PATTERN_SCAN
               : d->coll->send == ONE_BLOCK     ? PATTERN_REDUCE
                                                : PATTERN_REDUCE_SCATTER;
    if (d->id == BCAST || d->id == ALLGATHER || d->id == ALLGATHERV)
        return PATTERN_BROADCAST;
    return d->id == ALLTOALL || d->id == ALLTOALLV || d->id == ALLTOALLW ? PATTERN_ALL_TO_ALL
                                                                         : PATTERN_OTHER;
}

/* `peers` are the neighbours on that side, if the call has any. */
static bool uses_type(const draw *d, const side *s, const int *peers, int neighbours,
                      bool (*is_wanted)(const side *, const datatype *))
{
    if (counted_bytes(d, s, neighbours) == 0)
        return false;
    for (int i = 0; i < s->block_count; i++) {
        const bool unused =
            s->shape >= PLACED && (d->coll->traits & NEIGHBOURLY) && peers[i] == MPI_PROC_NULL;
        if (!unused && s->blocks[i].count > 0 && is_wanted(s, s->blocks[i].type))
            return true;
    }
    return false;
}

static bool any_type(const draw *d, bool (*is_wanted)(const side *, const datatype *))
{
    return uses_type(d, &d->send, d->on->mine.out, d->on->mine.outs, is_wanted) ||
           uses_type(d, &d->recv, d->on->mine.in, d->on->mine.ins, is_wanted);
}

static bool has_gaps(const side *s, const datatype *type)
{
    (void)s;
    return !type_is_dense(type);
}

static bool is_displaced(const side *s, const datatype *type)
{
    MPI_Aint low, extent;
    MPI_Type_get_true_extent(type->handle, &low, &extent);
    return mem_is_device(s->buffer->kind) && (s->from_bottom || low != 0);
}

static size_t reduced_bytes(const draw *d, const datatype *type)
{
    int size = 0;
    if (d->coll->traits & REDUCES)
        MPI_Type_size(type->handle, &size);
    return (size_t)size;
}

static bool has_empty_buffer(const draw *d)
{
    const unsigned traits = d->coll->traits;
    return (traits & (SIZED_BY_SOURCE | SIZED_BY_BLOCK)) && !(traits & NEIGHBOURLY) &&
           !plan_is_in_place_here(d) &&
           ((d->send.significant && !d->send.bytes) || (d->recv.significant && !d->recv.bytes));
}

static void check_route(const draw *d, bool first)
{
    const unsigned traits = d->coll->traits;
    const element *e = d->unit.parts[0];
    const datatype *type = d->send.significant ? d->send.types : d->recv.types;
    const bool sizes_listed = d->id == ALLGATHERV || d->id == REDUCE_SCATTER; /* on every rank */
    expect_routed(&(test_call){
        .comm = d->id == REDUCE_LOCAL ? MPI_COMM_NULL : d->on->comm,
        .form = d->form,
        .send = d->send.buffer,
        .recv = d->recv.buffer,
        .send_bytes = counted_bytes(d, &d->send, d->on->mine.outs),
        .recv_bytes = counted_bytes(d, &d->recv, d->on->mine.ins),
        .local_sizes = (traits & (NEIGHBOURLY | SIZED_BY_SOURCE | SIZED_BY_BLOCK)) && !sizes_listed,
        .pattern = pattern_of(d),
        .in_place = d->in_place,
        .gaps = any_type(d, has_gaps),
        .displaced = any_type(d, is_displaced),
        .element = reduced_bytes(d, type),
        .has_empty_buffer = has_empty_buffer(d),
        .leaves_early = (traits & (ROOT_SENDS | ROOT_RECEIVES | NEIGHBOURLY)) || d->id == SCAN ||
                        d->id == EXSCAN,
        .host_op = is_host_op(d),
        .gpu_op = (traits & REDUCES) && op_is_kept_on_gpu(d->op, e),
        .half_floats =
            (traits & REDUCES) && e->group == FLOATING && e->first.size == 2 && !type->derived,
        .only_own_block = has_only_own_block(d),
        .first = first});
}

/* The peers of a rank that has failed may be waiting for it. */
static void must_succeed(int error)
{
    if (error == MPI_SUCCESS)
        return;
    char text[MPI_MAX_ERROR_STRING];
    int length;
    MPI_Error_string(error, text, &length);
    test_abort("MPI error: %s", text);
}

static void complete(const draw *d, MPI_Request *request)
{
    if (d->own.state % 2)
        must_succeed(MPI_Wait(request, MPI_STATUS_IGNORE));
    else
        for (int done = 0; !done;)
            must_succeed(MPI_Test(request, &done, MPI_STATUS_IGNORE));
}

/* The first rank to start a nonblocking call chooses its route. So most draws name that rank, and
 * the others wait until it has started. Returns -1 for a draw whose ranks race. */
static int first_rank(const draw *d)
{
    rng r = {rng_mix(d->seed, 0)};
    const bool races = d->form != FORM_NONBLOCKING || rng_percent(&r, RACING_DRAWS_PERCENT);
    return races ? -1 : rng_below(&r, d->on->size);
}

static void start_in_order(const draw *d, int first, MPI_Request *request)
{
    char nothing = 0, all[MAX_RANKS];
    if (d->on->rank == first)
        must_succeed(call_start(d, request));
    if (first >= 0)
        test_allgather(d->on->comm, &nothing, all, sizeof nothing);
    if (d->on->rank != first)
        must_succeed(call_start(d, request));
}

/* Returns whether the values went unchecked, for a fault of the MPI library. */
static bool make_call(const draw *d)
{
    MPI_Request request = MPI_REQUEST_NULL;
    bool persistent = d->form == FORM_PERSISTENT, excused = false;
    const int first = first_rank(d);
    if (persistent)
        must_succeed(call_start(d, &request));
    for (int round = 0; round < (persistent ? 2 : 1); round++) {
        images before = expect_fill(d, round);
        const bool counts_links = test_option("count-links", NULL) && d->rough;
        const uint64_t moved = counts_links ? links_bytes_moved() : 0;
        if (persistent)
            must_succeed(MPI_Start(&request));
        else
            start_in_order(d, first, &request);
        complete(d, &request);
        excused = mpi_fault_in_draw(d) && !route_is(test_route(), "direct|nccl");
        expect_check(d, round, &before, !excused);
        check_route(d, d->on->rank == first);
        if (counts_links)
            links_check(d, moved);
        counts.calls++;
    }
    if (persistent)
        MPI_Request_free(&request);
    call_release();
    return excused;
}

static void try_seed(draw *d, uint64_t seed, call_form form)
{
    if (!plan_draw(d, seed, form))
        return;
    memory_assign(d);
    plan_describe(d, seed);
    if (test_option("trace", NULL))
        test_print_context();
    d->rough = surely_direct(d);
    const bool avoided = !d->rough && mpi_fault_in_draw(d) == MPI_BREAKS;
    bool unchecked = false;
    for (uint64_t i = test_number("repeat", 1); i > 0 && !avoided; i--)
        unchecked |= make_call(d);
    counts.draws++;
    counts.avoided += avoided;
    counts.unchecked += unchecked;
    plan_free(d);
}

/* A short run may exceed the share by chance. So the limit lies four standard deviations above it,
 * in a binomial distribution of that many draws. */
static int most_excused(int draws)
{
    const double share = EXCUSED_PERCENT / 100.0;
    return (int)ceil(draws * share + 4 * sqrt(draws * share * (1 - share)));
}

static void run_draws(call_form form)
{
    uint64_t first = test_number("seed", 1), draws = test_number("draws", 300), served[BACKENDS];
    if (!test_on_stand_in())
        draws = test_number("gpu-draws", draws);
    for (int backend = 0; backend < BACKENDS; backend++)
        served[backend] = test_call_count((gpmpi_backend)backend);
    counts = (struct draw_counts){0};
    draw *d = test_alloc(sizeof *d);
    for (uint64_t seed = first; seed < first + draws; seed++)
        try_seed(d, seed, form);
    free(d);
    for (int backend = 0; backend < BACKENDS; backend++)
        served[backend] = test_call_count((gpmpi_backend)backend) - served[backend];
    test_context("the count of excuses");
    if (test_all(counts.calls == 0))
        test_skip("these options allowed no call");
    const int excused = counts.unchecked + counts.avoided, limit = most_excused(counts.draws);
    if (test_rank == 0)
        printf("%d calls: host %" PRIu64 ", direct %" PRIu64 ", nccl %" PRIu64 ", staged %" PRIu64
               ", native %" PRIu64
               "; %d of %d draws excused for faults of the MPI library (%d not compared, %d not "
               "made), limit %d\n",
               counts.calls, served[0], served[1], served[2], served[3], served[4], excused,
               counts.draws, counts.unchecked, counts.avoided, limit);
    CHECK(excused <= limit, "%d of %d draws were excused, but at most %d may be", excused,
          counts.draws, limit);
}

static void blocking(void)
{
    run_draws(FORM_BLOCKING);
}

static void nonblocking(void)
{
    run_draws(FORM_NONBLOCKING);
}

static void persistent(void)
{
    if (HAVE_PERSISTENT)
        run_draws(FORM_PERSISTENT);
    else
        test_skip("this MPI has no persistent collectives");
}

int main(int argc, char **argv)
{
    test_start(argc, argv, 0);
    comms_create();
    test_run("blocking", blocking);
    test_run("nonblocking", nonblocking);
    test_run("persistent", persistent);
    if (test_option("count-links", NULL))
        links_check_coverage();
    memory_free();
    comms_free();
    return test_finish();
}
