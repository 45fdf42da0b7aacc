/* Fails each driver call that gpmpi makes for a window, in turn, on rank 0. Nothing may hang, a
 * window is made on all ranks or on none, and calls that succeed must have the right bytes. It
 * needs the stand-in, with EMU_FAIL_CALLER=libgpmpi. */
#include "rma.h"

#include <stdio.h>

enum {
    INTS = 64,
    MISSES = 2 /* steps in a row that reach no failure: timing changes which calls are made */
};

static bool is_success(int code)
{
    int class = MPI_SUCCESS;
    MPI_Error_class(code, &class);
    CHECK(class == MPI_SUCCESS || class == MPI_ERR_OTHER || class == MPI_ERR_NO_MEM ||
              class == MPI_ERR_BUFFER,
          "the error has class %d", class);
    return class == MPI_SUCCESS;
}

/* The puts take two epochs, since a launcher can map a buffer only at its second use. */
static bool use(MPI_Win win, const test_buffer *out, const test_buffer *in)
{
    const int to = next_rank();
    bool ok = is_success(MPI_Win_fence(0, win));
    for (int i = 0; i < 2; i++) {
        ok &= is_success(MPI_Put(out->data, INTS, MPI_INT, to, 0, INTS, MPI_INT, win));
        ok &= is_success(MPI_Win_fence(0, win));
    }
    ok &= is_success(MPI_Win_fence(MPI_MODE_NOSUCCEED, win));
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, to, 0, win);
    ok &= is_success(MPI_Get_accumulate(out->data, INTS, MPI_INT, in->data, INTS, MPI_INT, to, 0,
                                        INTS, MPI_INT, MPI_SUM, win));
    return is_success(MPI_Win_unlock(to, win)) && ok;
}

/* Returns whether all calls succeeded on all ranks. */
static bool attempt(mem_kind window_kind, mem_kind kind, const char *failure)
{
    test_buffer memory = buffer_new(window_kind, INTS * sizeof(int), 0);
    test_buffer out = buffer_new(kind, memory.size, 0), in = new_blank(kind, memory.size),
                exposed = memory;
    MPI_Win win;
    buffer_put_ints(&out, 1, 1);
    stand_in_fail(test_rank == 0 ? failure : "");
    bool ok = is_success(
        window_kind == MEM_HOST
            ? MPI_Win_allocate((MPI_Aint)memory.size, 1, MPI_INFO_NULL, WORLD,
                               (void *)&exposed.data, &win)
            : MPI_Win_create(memory.data, (MPI_Aint)memory.size, 1, MPI_INFO_NULL, WORLD, &win));
    if (test_all(ok) != ok)
        test_abort("only some ranks have made the window");
    if (ok) {
        MPI_Win_set_errhandler(win, MPI_ERRORS_RETURN);
        ok = test_all(use(win, &out, &in));
        if (exposed.data != memory.data)
            buffer_put(&memory, exposed.data);
        CHECK(MPI_Win_free(&win) == MPI_SUCCESS, "the window cannot be freed");
    }
    stand_in_fail("");
    if (ok) {
        buffer_expect_ints(&in, 1, 1, "the result");
        buffer_expect_ints(&memory, 2, 2, "the window");
    }
    buffer_free(&memory);
    buffer_free(&out);
    buffer_free(&in);
    return ok;
}

static void walk(mem_kind window_kind, mem_kind kind, const char *route)
{
    int absorbed = 0, reported = 0;
    for (int nth = 1, misses = 0; misses < MISSES && test_all(!test_failed()); nth++) {
        const long before = stand_in_count("emu_failures_injected");
        for (int lasting = 0; lasting < 2; lasting++) {
            char failure[32];
            snprintf(failure, sizeof failure, "any:%d%s", nth, lasting ? "+" : "");
            test_context("%s", failure);
            if (test_rank == 0) {
                test_release_caches();
                reset_gpu();
            }
            *(attempt(window_kind, kind, failure) ? &absorbed : &reported) += 1;
        }
        misses = test_all(stand_in_count("emu_failures_injected") == before) ? misses + 1 : 0;
    }
    CHECK(attempt(window_kind, kind, ""), "a call failed with no failure armed");
    expect_route(route);
    CHECK(absorbed > 2 * MISSES && reported > 0, "%d failures were absorbed, and %d reported",
          absorbed, reported);
}

static void device_window(void)
{
    walk(MEM_DEVICE, MEM_DEVICE, "direct/shared-gpu");
}

static void host_origin(void)
{
    walk(MEM_DEVICE, MEM_HOST, "direct/shared-gpu");
}

static void host_window(void)
{
    walk(MEM_HOST, MEM_DEVICE, "staged/host-peer");
}

/* The first of two accumulates is launched, and every later driver call fails. Once the flush has
 * returned, the program may reuse the memory. It needs EMU_DELAY_US, so that the kernel is late. */
static void nothing_outlives_a_failure(void)
{
    test_window window = window_new(CREATED, MEM_DEVICE, INTS * sizeof(int), 1);
    test_buffer out = buffer_new(MEM_DEVICE, window.memory.size, 0);
    let_all_launch();
    /* Otherwise the progress thread unmaps its freed buffers, and may take the one call. */
    meet();
    test_release_caches();
    buffer_put_ints(&out, 1, 0);
    MPI_Win_set_errhandler(window.win, MPI_ERRORS_RETURN);
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, test_rank, 0, window.win);
    for (int round = 0; round < 8; round++) {
        const long before = stand_in_count("emu_kernels_launched");
        for (int i = 0; i < 2; i++)
            MPI_Accumulate(out.data, INTS, MPI_INT, test_rank, 0, INTS, MPI_INT, MPI_SUM,
                           window.win);
        expect_access_route(&window, test_rank);
        stand_in_fail("any:2+");
        CHECK(!is_success(MPI_Win_flush(test_rank, window.win)), "the flush has succeeded");
        stand_in_fail("");
        CHECK(stand_in_count("emu_kernels_launched") == before + 1, "not one kernel was launched");
        buffer_fill(&window.memory, 0);
        CU(cuCtxSynchronize());
        buffer_expect_ints(&window.memory, 0, 0, "the window");
    }
    MPI_Win_unlock(test_rank, window.win);
    buffer_free(&out);
    window_free(&window);
}

int main(int argc, char **argv)
{
    test_start(argc, argv, 0);
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    test_run("device-window", device_window);
    test_run("host-origin", host_origin);
    test_run("host-window", host_window);
    test_run("outlives", nothing_outlives_a_failure);
    return test_finish();
}
