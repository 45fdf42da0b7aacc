/* Random collectives against an oracle: every byte, gaps and guards too, and the route.
 *
 *   property [blocking] [nonblocking] [persistent] [--seed=1] [--draws=300] [--gpu-draws=N]
 *            [--repeat=1] [--colls=A,B] [--comms=A,B] [--most=BYTES] [--large=PERCENT] [--trace]
 *
 * A failure prints the arguments that replay its draw. The default route depends on earlier calls
 * too: --repeat=2 reaches the route of buffers that gpmpi has seen before. */
#include "draw/draw.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

static struct {
    int calls, excused, avoided;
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
    return any && test_direct_is_forced(d->on->where, d->form);
}

static bool is_idle(const side *s)
{
    return s->bytes && !s->moved;
}

static void check_route(const draw *d)
{
    expect_routed(&(test_call){
        .comm = d->id == REDUCE_LOCAL ? MPI_COMM_NULL : d->on->comm,
        .form = d->form,
        .send = d->send.buffer,
        .recv = d->recv.buffer,
        .send_bytes = d->send.moved,
        .recv_bytes = d->recv.moved,
        .local_sizes = (d->coll->traits & (NEIGHBOURLY | SIZED_BY_SOURCE | SIZED_BY_BLOCK)) != 0,
        .idle_buffer = (d->coll->traits & NEIGHBOURLY) && (is_idle(&d->send) || is_idle(&d->recv)),
        .host_op = is_host_op(d),
        .gpu_op = (d->coll->traits & REDUCES) && op_is_kept_on_gpu(d->op, d->unit.parts[0])});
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

static void make_call(const draw *d)
{
    MPI_Request request = MPI_REQUEST_NULL;
    bool persistent = d->form == FORM_PERSISTENT;
    if (persistent)
        must_succeed(call_start(d, &request));
    for (int round = 0; round < (persistent ? 2 : 1); round++) {
        images before = expect_fill(d, round);
        must_succeed(persistent ? MPI_Start(&request) : call_start(d, &request));
        complete(d, &request);
        bool excused = mpi_fault_in_draw(d) && !route_is(test_route(), "direct|nccl");
        expect_check(d, round, &before, !excused);
        check_route(d);
        counts.calls++;
        counts.excused += excused;
    }
    if (persistent)
        MPI_Request_free(&request);
    call_release();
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
    if (!d->rough && mpi_fault_in_draw(d) == MPI_BREAKS)
        counts.avoided++;
    else
        for (uint64_t i = test_number("repeat", 1); i > 0; i--)
            make_call(d);
    plan_free(d);
}

static void run_draws(call_form form)
{
    uint64_t first = test_number("seed", 1), draws = test_number("draws", 300), served[4];
    if (!test_on_stand_in())
        draws = test_number("gpu-draws", draws);
    for (int backend = 0; backend < 4; backend++)
        served[backend] = test_call_count((gpmpi_backend)backend);
    counts.calls = counts.excused = counts.avoided = 0;
    draw *d = test_alloc(sizeof *d);
    for (uint64_t seed = first; seed < first + draws; seed++)
        try_seed(d, seed, form);
    free(d);
    for (int backend = 0; backend < 4; backend++)
        served[backend] = test_call_count((gpmpi_backend)backend) - served[backend];
    if (test_all(counts.calls == 0))
        test_skip("these options allowed no call");
    if (test_rank == 0)
        printf("%d calls: host %" PRIu64 ", direct %" PRIu64 ", nccl %" PRIu64 ", staged %" PRIu64
               "; for faults of the MPI library, %d not compared and %d more not made\n",
               counts.calls, served[0], served[1], served[2], served[3], counts.excused,
               counts.avoided);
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
    memory_free();
    comms_free();
    return test_finish();
}
