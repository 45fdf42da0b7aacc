/* MPI calls beside a kernel that runs until they are over.
 *
 *   beside [--route=ROUTE]    the route of a collective that has kernels; direct/shared-gpu */
#include "guest.h"

#include <stdio.h>

static const char *usual_route(void)
{
    return test_option("route", "direct/shared-gpu");
}

static bool on_one_gpu(void)
{
    return !test_option("route", NULL);
}

static void end_kernels(void)
{
    resident_still_runs("something");
    meet();
    resident_stop();
    meet();
}

/* With `no_launcher`, some GPU has no rank with kernels. */
static void expect_collective_route(sort which, bool no_launcher)
{
    const bool may_be_staged = which == BLOCKING_SUM || which == MAXIMUM || which == INDEXED_BCAST;
    if (which <= INDEXED_BCAST)
        expect_route(no_launcher && may_be_staged ? "staged/gpu-busy" : usual_route());
}

static void call_all_beside(const workload *work, bool no_launcher, bool has_kernels)
{
    for (sort which = 0; which < SORTS; which++) {
        workload_call(work, which);
        if (!test_failed())
            resident_still_runs(sort_name(which));
        expect_collective_route(which, no_launcher);
        if (which == LOCAL_SUM)
            CHECK(route_is(test_route(), has_kernels ? "direct" : "staged/gpu-busy"),
                  "the route is %s", test_route());
        if (which >= MESSAGE && which <= INDEXED_MESSAGE_TO_SELF)
            CHECK(route_is(test_route(), "direct"), "the route is %s", test_route());
    }
    workload_expect(work);
    workload_reset(work);
}

/* A send may be buffered by chance, and then has that reason. */
static void expect_busy_message(const workload *work)
{
    for (int tries = 0; tries < TRIES; tries++) {
        workload_call(work, INDEXED_MESSAGE);
        if (!test_all(!route_is(test_route(), "direct/gpu-busy")))
            return;
    }
    test_fail("no indexed message gave the reason gpu-busy");
}

/* The second round finds the allocations known, and so maps them. */
static void from_the_first_call(void)
{
    start_afresh();
    workload work = workload_new(MEM_DEVICE), pool = workload_new(MEM_POOL);
    resident_start(true);
    const long modules = stand_in_count("emu_live_modules");
    call_all_beside(&work, true, false);
    call_all_beside(&work, true, false);
    call_all_beside(&pool, true, false);
    expect_busy_message(&work);
    CHECK(stand_in_count("emu_live_modules") == modules, "kernels were loaded");
    end_kernels();
    workload_await_route(&work, usual_route());
    workload_free(&work);
    workload_free(&pool);
}

/* The busy ranks come last, which would otherwise make one of them the launcher. */
static void an_idle_rank_launches(void)
{
    const bool busy = test_rank != 1;
    if (!on_one_gpu()) {
        test_skip("the ranks must share a GPU");
        return;
    }
    start_afresh();
    workload work = workload_new(MEM_DEVICE);
    resident_start(busy);
    const long kernels = stand_in_count("emu_kernels_launched");
    sleep_ms(busy ? 3 : 0);
    call_all_beside(&work, false, !busy);
    call_all_beside(&work, false, !busy);
    CHECK(!busy || stand_in_count("emu_kernels_launched") == kernels, "a busy rank launched");
    end_kernels();
    workload_free(&work);
}

/* One sum on an idle GPU is enough for every rank, op and datatype. */
static void after_one_call(void)
{
    start_afresh();
    workload work = workload_new(MEM_DEVICE);
    workload_call(&work, BLOCKING_SUM);
    expect_route(usual_route());
    resident_start(true);
    for (int late = 0; late < 2; late++) {
        sleep_ms(test_rank == late ? 3 : 0);
        call_all_beside(&work, false, true);
    }
    end_kernels();
    workload_free(&work);
}

/* Rank 0 comes last, so that it launches, and maps the others' buffers. */
static void sums_by_rank_0(const workload *work, const char *routes)
{
    for (int round = 0; round < 3; round++) {
        meet();
        sleep_ms(test_rank == 0 ? 3 : 0);
        workload_call(work, BLOCKING_SUM);
        CHECK(route_is(test_route(), routes), "the route is %s", test_route());
        expect_sum(&work->out[BLOCKING_SUM], 0);
        workload_call(work, MESSAGE);
        buffer_expect_ints(&work->out[MESSAGE], previous_rank() + 1, 1, "the message");
    }
}

static void expect_freed_memory_unmapped(void)
{
    const long most = 4L * test_size; /* gpmpi's own: tables, scratch and memory for trials */
    for (int tries = 0; tries < 500 && stand_in_count("emu_live_mappings") > most; tries++)
        sleep_ms(10);
    CHECK(stand_in_count("emu_live_mappings") <= most, "freed memory stays mapped");
}

/* Rank 0 cannot unmap the freed buffers while its kernel runs, and so cannot map new ones that get
 * their addresses. Whether they do is up to the driver. */
static void a_peer_frees(void)
{
    char routes[64];
    (void)snprintf(routes, sizeof routes, "%s|staged/gpu-busy", usual_route());
    workload kept = workload_new(MEM_DEVICE), freed = workload_new(MEM_DEVICE);
    workload_await_route(&kept, usual_route());
    sums_by_rank_0(&kept, usual_route());
    sums_by_rank_0(&freed, usual_route());
    resident_start(test_rank == 0);
    if (test_rank != 0)
        workload_free(&freed);
    sleep_ms(100); /* the progress threads notice the free */
    sums_by_rank_0(&kept, usual_route());
    resident_still_runs("a call after a peer's free");
    if (test_rank != 0)
        freed = workload_new(MEM_DEVICE);
    sums_by_rank_0(&freed, routes);
    end_kernels();
    workload_await_route(&freed, usual_route());
    workload_free(&kept);
    workload_free(&freed);
    expect_freed_memory_unmapped();
}

/* Each rank adds `in` to the next one's window, which starts with zeros. */
static void accumulate_around(const test_buffer *in, const test_buffer *window)
{
    const int count = (int)(in->size / sizeof(int32_t));
    MPI_Win win;
    buffer_fill(window, 0);
    MPI_Win_create(window->data, (MPI_Aint)window->size, 1, MPI_INFO_NULL, WORLD, &win);
    MPI_Win_fence(0, win);
    MPI_Accumulate(in->data, count, MPI_INT32_T, next_rank(), 0, count, MPI_INT32_T, MPI_SUM, win);
    MPI_Win_fence(0, win);
    CHECK(route_is(test_route(), "direct"), "the route is %s", test_route());
    MPI_Win_free(&win);
    buffer_expect_ints(window, previous_rank() + 1, 1, "the window");
}

/* In the second part, rank 0 has to wait for its kernel, which therefore ends by itself. */
static void one_sided(void)
{
    enum {
        KERNEL_NS = 200000000
    };
    CUstream stream;
    start_afresh();
    test_buffer in = buffer_new(MEM_DEVICE, LARGE, 0), window = buffer_new(MEM_DEVICE, LARGE, 0);
    put_addends(&in, 0);
    resident_start(true);
    accumulate_around(&in, &window);
    end_kernels();

    CU(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
    if (test_rank == 0)
        test_slow_fill(stream, NULL, 0, 0, KERNEL_NS);
    meet();
    if (test_rank != 0) {
        buffer_free(&window);
        window = buffer_new(MEM_DEVICE, LARGE, 0);
    }
    accumulate_around(&in, &window);
    CU(cuStreamSynchronize(stream));
    CU(cuStreamDestroy(stream));
    buffer_free(&in);
    buffer_free(&window);
}

static unsigned long long buffer_id(const void *data)
{
    unsigned long long id = 0;
    CU(cuPointerGetAttribute(&id, CU_POINTER_ATTRIBUTE_BUFFER_ID, (CUdeviceptr)(uintptr_t)data));
    return id;
}

/* Makes a buffer at another address that will take the entry of `old` in gpmpi's table of exported
 * allocations. */
static test_buffer successor_of(const test_buffer *old)
{
    enum {
        ENTRIES = 4096 /* GPMPI_FIRST_EXPORTS */
    };
    for (unsigned long long id = 0; id == 0 || (id + 1 - buffer_id(old->data)) % ENTRIES != 0;) {
        CUdeviceptr filler;
        CU(cuMemAlloc(&filler, 1));
        id = buffer_id((void *)(uintptr_t)filler);
        CU(cuMemFree(filler));
    }
    const test_buffer made = buffer_new(MEM_DEVICE, old->size, 0);
    CHECK((buffer_id(made.data) - buffer_id(old->data)) % ENTRIES == 0, "it has another entry");
    return made;
}

/* Rank 0 cannot unmap the first window's memory while its kernel runs, and need not. */
static void an_entry_is_reused(void)
{
    if (!test_on_stand_in()) {
        test_skip("it must know the next buffer id");
        return;
    }
    start_afresh();
    test_buffer in = buffer_new(MEM_DEVICE, LARGE, 0), first = buffer_new(MEM_DEVICE, LARGE, 0);
    test_buffer second = successor_of(&first);
    put_addends(&in, 0);
    accumulate_around(&in, &first);
    resident_start(test_rank == 0);
    if (test_rank != 0)
        buffer_free(&first);
    accumulate_around(&in, &second);
    end_kernels();
    if (test_rank == 0)
        buffer_free(&first);
    buffer_free(&second);
    buffer_free(&in);
    expect_freed_memory_unmapped();
}

/* NCCL loads kernels of its own as it starts. */
static void nccl_starts_when_idle(void)
{
    start_afresh();
    workload work = workload_new(MEM_DEVICE);
    for (int loaded = 0; loaded < 2; loaded++) {
        resident_start(test_rank == 0);
        workload_call(&work, BLOCKING_SUM);
        expect_route("staged/gpu-busy");
        expect_sum(&work.out[BLOCKING_SUM], 0);
        end_kernels();
        sleep_ms(10);
        workload_call(&work, LOCAL_SUM);
    }
    workload_await_route(&work, usual_route());
    workload_free(&work);
}

int main(int argc, char **argv)
{
    messages_start(argc, argv, 0);
    if (test_placement_of(WORLD).hosts > 1) {
        test_run("nccl-starts-when-idle", nccl_starts_when_idle);
        return test_finish();
    }
    test_run("from-the-first-call", from_the_first_call);
    test_run("an-idle-rank-launches", an_idle_rank_launches);
    test_run("after-one-call", after_one_call);
    test_run("a-peer-frees", a_peer_frees);
    test_run("one-sided", one_sided);
    test_run("an-entry-is-reused", an_entry_is_reused);
    /* A kernel must not start while a progress thread unmaps the freed buffers; see docs/cuda.md.
     * The new ones are still mapped in MPI_Finalize. */
    start_afresh();
    const workload work = workload_new(MEM_DEVICE);
    workload_await_route(&work, usual_route());
    resident_start(true);
    const int status = test_finish();
    const bool outlived = resident_still_runs("MPI_Finalize");
    resident_stop();
    return outlived ? status : 1;
}
