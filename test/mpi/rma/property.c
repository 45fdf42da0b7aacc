/* Runs drawn epochs on drawn windows, and checks every byte and every route. A failure names its
 * draw, which --seed=N --draws=1 replays. With --host-windows, no window has memory that only a GPU
 * can access.
 *
 * With --faults, driver calls of one rank fail from a drawn point of each epoch but a window's
 * last. Either a call reports an error, or every byte is right; and a request that reports none has
 * its result. That needs the stand-in, with EMU_FAIL_CALLER=libgpmpi. */
#include "program.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    EPOCHS = 3,
    FEWEST_DRAWS = 20,  /* that must meet both outcomes of a failure */
    LATEST_FAILURE = 40 /* in driver calls */
};

typedef enum mode {
    FENCE,
    FENCE_WITH_ASSERTIONS,
    POST_WAIT,
    POST_TEST,
    LOCK_EXCLUSIVE, /* this and the rest have a passive target */
    LOCK_SHARED,
    LOCK_ALL,
    LOCK_ALL_FLUSH,
    LOCK_ALL_FLUSH_LOCAL,
    MODES
} mode;

static test_buffer areas[MEM_KINDS];
static test_window window;
static epoch drawn;
static uint64_t seed;
static mode now;
static int errors, absorbed, reported; /* of this rank in this epoch; and two counts of epochs */

static void count_error(int code)
{
    int class = MPI_SUCCESS;
    MPI_Error_class(code, &class);
    CHECK(class == MPI_ERR_OTHER || class == MPI_ERR_NO_MEM, "the error has class %d", class);
    errors++;
}

/* NOLINTNEXTLINE(readability-non-const-parameter): MPI_Win_errhandler_function */
static void count_window_error(MPI_Win *win, int *code, ...)
{
    (void)win;
    count_error(*code);
}

/* A request raises its error on MPI_COMM_WORLD. */
static void tolerate_errors(void)
{
    MPI_Errhandler handler;
    MPI_Win_create_errhandler(count_window_error, &handler);
    MPI_Win_set_errhandler(window.win, handler);
    MPI_Errhandler_free(&handler);
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
}

static void say(const char *what)
{
    test_context("--seed=%" PRIu64 ", flavor %d, mode %d: %s", seed, window.flavor, now, what);
}

static void *address_of(const operand *buffer)
{
    return buffer->type == MPI_DATATYPE_NULL ? NULL : (char *)areas[buffer->kind].data + buffer->at;
}

static void expect_bytes(const test_buffer *buffer, const image *contents, size_t at, size_t bytes,
                         const char *what)
{
    uint8_t *found = test_alloc(bytes + 1);
    size_t same = 0;
    buffer_read(buffer, at, found, bytes);
    while (same < bytes &&
           (found[same] == contents->after[at + same] || contents->padding[at + same]))
        same++;
    if (same < bytes)
        test_fail("byte %zu of %s (%s) is 0x%02x, not 0x%02x", at + same, what,
                  mem_name(buffer->kind), found[same], contents->after[at + same]);
    free(found);
}

static void expect_areas(void)
{
    for (int kind = 0; kind < MEM_KINDS && errors == 0; kind++)
        expect_bytes(&areas[kind], &drawn.area[kind], 0, drawn.area[kind].used,
                     "the origin's buffers");
}

#define BUFFER(buffer) address_of(buffer), (buffer)->count, (buffer)->type
#define TARGET o->target, where, o->remote.count, o->remote.type

static void call_mpi(const operation *o, MPI_Request *request)
{
    const MPI_Aint where = displacement_of(&window, o->target, o->remote.at);
    const operand ignored = {.type = o->result.type}, *in = &o->origin, *out = &o->result;
    const operand *added = o->op == MPI_NO_OP ? &ignored : in;
    MPI_Win win = window.win;
    if (o->verb == PUT && request)
        MPI_Rput(BUFFER(in), TARGET, win, request);
    else if (o->verb == PUT)
        MPI_Put(BUFFER(in), TARGET, win);
    else if (o->verb == GET && request)
        MPI_Rget(BUFFER(out), TARGET, win, request);
    else if (o->verb == GET)
        MPI_Get(BUFFER(out), TARGET, win);
    else if (o->verb == ACCUMULATE && request)
        MPI_Raccumulate(BUFFER(in), TARGET, o->op, win, request);
    else if (o->verb == ACCUMULATE)
        MPI_Accumulate(BUFFER(in), TARGET, o->op, win);
    else if (o->verb == GET_ACCUMULATE && request)
        MPI_Rget_accumulate(BUFFER(added), BUFFER(out), TARGET, o->op, win, request);
    else if (o->verb == GET_ACCUMULATE)
        MPI_Get_accumulate(BUFFER(added), BUFFER(out), TARGET, o->op, win);
    else if (o->verb == FETCH_AND_OP)
        MPI_Fetch_and_op(address_of(in), address_of(out), out->type, o->target, where, o->op, win);
    else
        MPI_Compare_and_swap(address_of(in), address_of(&o->compare), address_of(out), out->type,
                             o->target, where, win);
}

/* The datatypes are freed while the operation is pending. A call that has only host memory, on both
 * sides, must not be counted. */
static void issue(operation *o, MPI_Request *request)
{
    operand *const buffers[] = {&o->origin, &o->result, &o->compare, &o->remote};
    bool has_device = needs_gpu(window.part[o->target].kind);
    const uint64_t before = counted_calls();
    const int earlier_errors = errors;
    say(o->text);
    call_mpi(o, request);
    for (size_t i = 0; i < COUNT_OF(buffers); i++) {
        has_device |=
            buffers[i] != &o->remote && address_of(buffers[i]) && mem_is_device(buffers[i]->kind);
        if (buffers[i]->derived)
            MPI_Type_free(&buffers[i]->type);
    }
    if (errors > earlier_errors)
        return;
    CHECK(counted_calls() - before == has_device, "gpmpi counted %" PRIu64 " calls",
          counted_calls() - before);
    if (has_device)
        expect_access_route(&window, o->target);
}

/* Issues the operations for `target`, or for all if that is negative. A result must be there as
 * soon as its request is complete. */
static void issue_all(int target)
{
    static MPI_Request requests[MOST_OPERATIONS];
    for (int i = 0; i < drawn.count; i++) {
        operation *o = &drawn.operations[i];
        const bool has_request =
            now >= LOCK_EXCLUSIVE && o->wants_request && o->verb < FETCH_AND_OP;
        requests[i] = MPI_REQUEST_NULL;
        if (target < 0 || o->target == target)
            issue(o, has_request ? &requests[i] : NULL);
    }
    for (int i = drawn.count - 1; i >= 0; i--) {
        const operand *result = &drawn.operations[i].result;
        if (requests[i] == MPI_REQUEST_NULL)
            continue;
        say(drawn.operations[i].text);
        int code = i % 2 == 0 ? MPI_Wait(&requests[i], MPI_STATUS_IGNORE) : MPI_SUCCESS;
        for (int done = 0; !done && code == MPI_SUCCESS;)
            code = MPI_Test(&requests[i], &done, MPI_STATUS_IGNORE);
        if (code != MPI_SUCCESS)
            count_error(code);
        else if (errors == 0 || drawn.operations[i].verb == GET) /* others depend on earlier ones */
            expect_bytes(&areas[result->kind], &drawn.area[result->kind], result->at, result->bytes,
                         "a request's result");
    }
    say("at the end of the epoch");
}

static void run_with_posts(void)
{
    MPI_Group all;
    MPI_Comm_group(WORLD, &all);
    MPI_Win_post(all, 0, window.win);
    MPI_Win_start(all, 0, window.win);
    MPI_Group_free(&all);
    issue_all(-1);
    MPI_Win_complete(window.win);
    expect_areas();
    for (int done = now == POST_WAIT; !done;)
        MPI_Win_test(window.win, &done);
    if (now == POST_WAIT)
        MPI_Win_wait(window.win);
}

/* Under MPI_MODE_NOCHECK, Open MPI 4's MPI_Win_lock_all takes locks that it never gives back, so a
 * later exclusive lock hangs. The library gets that call unless the window has device memory. */
static int unchecked_assertion(void)
{
    bool in_library = window.flavor != ALLOCATED;
    for (int rank = 0; rank < test_size; rank++)
        in_library &= !needs_gpu(window.part[rank].kind);
    return in_library && mpi_is("Open MPI 4") ? 0 : MPI_MODE_NOCHECK;
}

static void run_with_locks(void)
{
    meet();
    for (int turn = 0; now < LOCK_ALL && turn < test_size; turn++) {
        const int target = (test_rank + turn) % test_size;
        MPI_Win_lock(now == LOCK_SHARED ? MPI_LOCK_SHARED : MPI_LOCK_EXCLUSIVE, target, 0,
                     window.win);
        issue_all(target);
        MPI_Win_unlock(target, window.win);
    }
    if (now >= LOCK_ALL) {
        MPI_Win_lock_all(now == LOCK_ALL_FLUSH ? unchecked_assertion() : 0, window.win);
        issue_all(-1);
        for (int target = 0; now == LOCK_ALL_FLUSH && target < test_size; target++)
            MPI_Win_flush(target, window.win);
        if (now == LOCK_ALL_FLUSH_LOCAL)
            MPI_Win_flush_local_all(window.win);
        if (now != LOCK_ALL)
            expect_areas();
        MPI_Win_unlock_all(window.win);
    }
    meet();
}

/* The failure hits one call, or lasts until the end of the epoch. */
static void arm_failure(rng *r)
{
    char failure[32];
    const int nth = rng_between(r, 1, LATEST_FAILURE);
    snprintf(failure, sizeof failure, "any:%d%s", nth, rng_percent(r, 50) ? "+" : "");
    if (rng_below(r, test_size) == test_rank)
        stand_in_fail(failure);
}

static void run_epoch(bool may_fail)
{
    const long injected = stand_in_count("emu_failures_injected");
    errors = 0;
    buffer_put(&window.memory, drawn.window.before);
    for (int kind = 0; kind < MEM_KINDS; kind++)
        buffer_write(&areas[kind], 0, drawn.area[kind].before, drawn.area[kind].used);
    if (now >= LOCK_EXCLUSIVE) {
        run_with_locks();
    } else if (now >= POST_WAIT) {
        run_with_posts();
    } else {
        MPI_Win_fence(now == FENCE ? 0 : MPI_MODE_NOPRECEDE, window.win);
        issue_all(-1);
        MPI_Win_fence(now == FENCE ? 0 : MPI_MODE_NOSTORE | MPI_MODE_NOSUCCEED, window.win);
    }
    if (may_fail) {
        stand_in_fail("");
        if (!test_all(errors == 0)) {
            reported++;
            return;
        }
        absorbed += !test_all(stand_in_count("emu_failures_injected") == injected);
    }
    CHECK(errors == 0, "a call failed with no failure armed");
    expect_areas();
    expect_bytes(&window.memory, &drawn.window, 0, WINDOW_BYTES, "the window");
}

static test_window draw_window(rng *r)
{
    static const mem_kind reachable[] = {MEM_HOST, MEM_PINNED, MEM_MANAGED};
    static const mem_kind mappable[] = {MEM_DEVICE, MEM_DEVICE, MEM_SHAREABLE_POOL,
                                        MEM_SHAREABLE_VMM};
    static const int device_percents[] = {100, 100, 50, 0}, units[] = {1, 4, 8};
    const int percent = device_percents[rng_below(r, COUNT_OF(device_percents))];
    const flavor how = percent == 0 && rng_percent(r, 50) ? ALLOCATED
                       : rng_percent(r, 60)               ? CREATED
                                                          : DYNAMIC;
    rng own = {rng_mix(rng_next(r), (uint64_t)test_rank)};
    const mem_kind kind = rng_percent(&own, percent) && !test_option("host-windows", NULL)
                              ? mappable[rng_below(&own, COUNT_OF(mappable))]
                              : reachable[rng_below(&own, COUNT_OF(reachable))];
    return window_new(how, kind, WINDOW_BYTES, units[rng_below(&own, COUNT_OF(units))]);
}

static void draws(void)
{
    const uint64_t first = test_number("seed", 1);
    const bool faults = test_option("faults", NULL) != NULL;
    for (int kind = 0; kind < MEM_KINDS; kind++)
        areas[kind] = buffer_new((mem_kind)kind, area_bytes(), 0);
    for (seed = first; seed < first + test_number("draws", 20) && test_all(!test_failed());
         seed++) {
        rng r = {rng_mix(seed, 0)};
        say("making the window");
        window = draw_window(&r);
        if (faults)
            tolerate_errors();
        for (int i = 0; i < EPOCHS; i++) {
            const bool may_fail = faults && i < EPOCHS - 1;
            now = (mode)rng_below(&r, MODES);
            epoch_draw(&drawn, &r, &window);
            if (may_fail)
                arm_failure(&r);
            run_epoch(may_fail);
            epoch_free(&drawn);
        }
        window_free(&window);
    }
    for (int kind = 0; kind < MEM_KINDS; kind++)
        buffer_free(&areas[kind]);
    if (faults && seed - first >= FEWEST_DRAWS)
        CHECK(absorbed > 0 && reported > 0, "%d failures were absorbed, and %d reported", absorbed,
              reported);
}

int main(int argc, char **argv)
{
    static const test_case cases[] = {{"draws", draws}};
    return test_main(argc, argv, cases, COUNT_OF(cases), 0);
}
