/* A wrong call fails through the right handler, says why, and changes nothing. With
 * --refused=REASON, this machine allows no window of device memory. */
#include "rma.h"

enum {
    INTS = 16,
    DEPTH = 600 /* of a datatype that is past gpmpi's limits */
};

#define FAILS(call, class) (test_context("%s", #call), expect_class((call), (class)))

static test_window new_noting_window(flavor how)
{
    test_window window = window_new(how, MEM_DEVICE, INTS * sizeof(int32_t), sizeof(int32_t));
    note_errors_of(window.win);
    return window;
}

static int put_ints(const test_window *window, int count, int target, MPI_Aint where)
{
    static const int32_t ones[INTS] = {1, 1, 1, 1};
    return MPI_Put(ones, count, MPI_INT32_T, target, where, count, MPI_INT32_T, window->win);
}

static void expect_untouched_and_free(test_window *window)
{
    meet();
    buffer_expect_ints(&window->memory, 0, 0, "the window");
    window_free(window);
}

static void out_of_range(void)
{
    test_window window = new_noting_window(CREATED);
    MPI_Win_fence(0, window.win);
    FAILS(put_ints(&window, 2, next_rank(), INTS - 1), MPI_ERR_RMA_RANGE);
    FAILS(put_ints(&window, 1, next_rank(), INTS), MPI_ERR_RMA_RANGE);
    FAILS(put_ints(&window, 2, next_rank(), -1), MPI_ERR_RMA_RANGE);
    /* Times the unit, this is 0 modulo 2 to the power of 64. */
    FAILS(put_ints(&window, 1, next_rank(), (MPI_Aint)1 << 62), MPI_ERR_RMA_RANGE);
    FAILS(put_ints(&window, 1, test_size, 0), MPI_ERR_RANK);
    MPI_Win_fence(0, window.win);
    FAILS(MPI_Win_attach(window.win, window.memory.data, 4), MPI_ERR_RMA_FLAVOR);
    expect_untouched_and_free(&window);

    window = new_noting_window(DYNAMIC);
    MPI_Win_fence(0, window.win);
    FAILS(put_ints(&window, 2, 0, displacement_of(&window, 0, window.memory.size - 4)),
          MPI_ERR_RMA_RANGE);
    MPI_Win_fence(0, window.win);
    expect_untouched_and_free(&window);
}

/* The library would take the device memory for host memory, and crash. */
static void beyond_the_library(void)
{
    static int32_t on_host[2];
    const int32_t ones[3] = {1, 1, 1};
    test_window window = new_noting_window(DYNAMIC);
    MPI_Aint places[3] = {0, displacement_of(&window, test_rank, 0), 0};
    MPI_Datatype mixed, deep;
    MPI_Get_address(&on_host[0], &places[0]);
    MPI_Get_address(&on_host[1], &places[2]);
    MPI_Type_create_hindexed_block(3, 1, places, MPI_INT32_T, &mixed);
    MPI_Type_commit(&mixed);
    MPI_Type_contiguous(1, MPI_INT32_T, &deep);
    for (int depth = 0; depth < DEPTH; depth++) {
        MPI_Datatype inner = deep;
        MPI_Type_contiguous(1, inner, &deep);
        MPI_Type_free(&inner);
    }
    MPI_Type_commit(&deep);
    MPI_Win_attach(window.win, on_host, sizeof on_host);
    MPI_Win_fence(0, window.win);
    FAILS(MPI_Put(ones, 3, MPI_INT32_T, test_rank, 0, 1, mixed, window.win), MPI_ERR_RMA_RANGE);
    FAILS(MPI_Put(ones, 1, MPI_INT32_T, test_rank, places[1], 1, deep, window.win), MPI_ERR_TYPE);
    FAILS(put_ints(&window, 2, test_rank, places[1] - 4), MPI_ERR_RMA_RANGE);
    MPI_Win_fence(0, window.win);
    CHECK(on_host[0] == 0 && on_host[1] == 0, "the host memory has been written");
    MPI_Win_detach(window.win, on_host);
    MPI_Type_free(&mixed);
    MPI_Type_free(&deep);
    expect_untouched_and_free(&window);
}

static void wrong_arguments(void)
{
    test_window window = new_noting_window(CREATED);
    const float values[2] = {1, 1};
    MPI_Op own = new_user_sum();
    MPI_Win win = window.win;
    MPI_Win_fence(0, win);
    FAILS(MPI_Put(values, 2, MPI_FLOAT, 0, 0, 1, MPI_FLOAT, win), MPI_ERR_TYPE);
    FAILS(MPI_Accumulate(values, 1, MPI_FLOAT, 0, 0, 1, MPI_INT, MPI_SUM, win), MPI_ERR_TYPE);
    FAILS(MPI_Accumulate(values, 1, MPI_FLOAT, 0, 0, 1, MPI_FLOAT, MPI_BAND, win), MPI_ERR_OP);
    FAILS(MPI_Accumulate(values, 1, MPI_FLOAT, 0, 0, 1, MPI_FLOAT, MPI_NO_OP, win), MPI_ERR_OP);
    FAILS(MPI_Accumulate(values, 1, MPI_FLOAT, 0, 0, 1, MPI_FLOAT, own, win), MPI_ERR_OP);
    MPI_Win_fence(0, win);
    MPI_Op_free(&own);
    expect_untouched_and_free(&window);
}

static void outside_an_epoch(void)
{
    test_window window = new_noting_window(CREATED);
    MPI_Win win = window.win;
    FAILS(put_ints(&window, 1, 0, 0), MPI_ERR_RMA_SYNC);
    FAILS(MPI_Win_unlock(0, win), MPI_ERR_RMA_SYNC);
    FAILS(MPI_Win_flush_all(win), MPI_ERR_RMA_SYNC);
    FAILS(MPI_Win_complete(win), MPI_ERR_RMA_SYNC);
    FAILS(MPI_Win_wait(win), MPI_ERR_RMA_SYNC);
    FAILS(MPI_Win_lock(-5, 0, 0, win), MPI_ERR_LOCKTYPE);
    FAILS(MPI_Win_lock(MPI_LOCK_SHARED, test_size, 0, win), MPI_ERR_RANK);
    FAILS(MPI_Win_lock(MPI_LOCK_SHARED, 0, 0, win), MPI_SUCCESS);
    FAILS(MPI_Win_lock(MPI_LOCK_SHARED, 0, 0, win), MPI_ERR_RMA_SYNC);
    FAILS(put_ints(&window, 1, 1, 0), MPI_ERR_RMA_SYNC);
    FAILS(MPI_Win_fence(0, win), MPI_ERR_RMA_SYNC);
    FAILS(MPI_Win_free(&win), MPI_ERR_RMA_SYNC);
    FAILS(MPI_Win_unlock(0, win), MPI_SUCCESS);
    MPI_Win_fence(MPI_MODE_NOSUCCEED, win);
    FAILS(put_ints(&window, 1, 0, 0), MPI_ERR_RMA_SYNC);
    expect_untouched_and_free(&window);
}

/* One rank's memory fails the call on all. */
static void expect_no_window(mem_kind kind, const char *reason)
{
    MPI_Comm comm = new_noting_comm();
    test_buffer memory = buffer_new(test_rank == 0 ? kind : MEM_HOST, SMALL, 0);
    MPI_Win win;
    log_begin();
    FAILS(MPI_Win_create(memory.data, SMALL, 1, MPI_INFO_NULL, comm, &win), MPI_ERR_BUFFER);
    const char *text = log_end();
    expect_text(text, "MPI_Win_create: this device memory cannot be in a window (%s: ", reason);
    expect_text(text, "use host or managed memory");
    CHECK(win == MPI_WIN_NULL, "a window was made");
    buffer_free(&memory);
    MPI_Comm_free(&comm);
}

static void expect_not_attached(mem_kind kind, int class)
{
    test_window window = window_new(DYNAMIC, MEM_HOST, SMALL, 1);
    test_buffer memory = buffer_new(kind, SMALL, 0);
    note_errors_of(window.win);
    log_begin();
    FAILS(MPI_Win_attach(window.win, memory.data, SMALL), class);
    expect_text(log_end(), "use host or managed memory");
    buffer_free(&memory);
    window_free(&window);
}

static void unmappable(void)
{
    if (test_library() >= LIBRARY_AWARE) {
        test_skip("a CUDA-aware library may get such memory");
        return;
    }
    expect_no_window(MEM_POOL, "unmappable");
    expect_no_window(MEM_VMM, "unmappable");
    expect_not_attached(MEM_POOL, MPI_ERR_RMA_ATTACH);
}

static void refused(void)
{
    if (test_library() >= LIBRARY_AWARE) {
        test_skip("a CUDA-aware library may serve such a window");
        return;
    }
    expect_no_window(MEM_DEVICE, test_option("refused", ""));
    const test_placement placement = test_placement_of(WORLD);
    if (placement.hosts > 1 || placement.gpus > 1)
        expect_not_attached(MEM_DEVICE, MPI_ERR_BUFFER);
}

int main(int argc, char **argv)
{
    test_start(argc, argv, 0);
    if (test_option("refused", NULL)) {
        test_run("refused", refused);
    } else {
        test_run("range", out_of_range);
        test_run("dynamic", beyond_the_library);
        test_run("arguments", wrong_arguments);
        test_run("epochs", outside_an_epoch);
        test_run("unmappable", unmappable);
    }
    return test_finish();
}
