/* Windows of device memory that a CUDA-aware MPI library serves.
 *
 *   native --route=ROUTE    the route of a put or get
 *          --memory=KIND    the memory of the windows */
#include "rma.h"

enum {
    INTS = 4096,
    BYTES = INTS * sizeof(int32_t),
    KERNEL_NS = 30000000
};

typedef struct setup {
    test_window window;
    test_buffer origin;
} setup;

static mem_kind window_memory(void)
{
    return mem_named(test_option("memory", "device"));
}

/* The calls of `function` in which the stand-in for the library has got device memory. */
static long device_calls(const char *function)
{
    return test_on_stand_in() ? test_aware_calls(function) : 0;
}

static void expect_device_call(const char *function, long before)
{
    CHECK(!test_on_stand_in() || device_calls(function) == before + 1,
          "the library's %s got no device memory", function);
}

static setup open_setup(mem_kind origin)
{
    const long before = device_calls("MPI_Win_create");
    setup made = {window_new(CREATED, window_memory(), BYTES, 1), buffer_new(origin, BYTES, 0)};
    expect_device_call("MPI_Win_create", before);
    return made;
}

static void close_setup(setup *own)
{
    window_free(&own->window);
    buffer_free(&own->origin);
}

/* The library knows nothing of the kernel that fills the origin. */
static void put(void)
{
    setup own = open_setup(MEM_DEVICE);
    const long before = device_calls("MPI_Put");
    MPI_Win_fence(0, own.window.win);
    test_slow_fill(NULL, own.origin.data, INTS, (uint32_t)test_rank + 1, KERNEL_NS);
    MPI_Put(own.origin.data, INTS, MPI_INT32_T, next_rank(), 0, INTS, MPI_INT32_T, own.window.win);
    expect_route(test_option("route", ""));
    MPI_Win_fence(0, own.window.win);
    expect_device_call("MPI_Put", before);
    window_expect_ints(&own.window, INTS, previous_rank() + 1, 0);
    close_setup(&own);
}

/* Nor does it know of the kernel that fills the window. */
static void get(void)
{
    setup own = open_setup(MEM_DEVICE);
    const long before = device_calls("MPI_Get");
    test_slow_fill(NULL, own.window.memory.data, INTS, (uint32_t)test_rank + 1,
                   test_rank == 0 ? KERNEL_NS : 0);
    MPI_Win_fence(0, own.window.win);
    MPI_Get(own.origin.data, INTS, MPI_INT32_T, next_rank(), 0, INTS, MPI_INT32_T, own.window.win);
    expect_route(test_option("route", ""));
    MPI_Win_fence(0, own.window.win);
    expect_device_call("MPI_Get", before);
    buffer_expect_ints(&own.origin, next_rank() + 1, 0, "the result");
    close_setup(&own);
}

/* The stand-in for the library would fault on either of these origins. */
static void staged_origin(mem_kind kind, bool accumulates, const char *route)
{
    setup own = open_setup(kind);
    buffer_put_ints(&own.origin, test_rank + 1, 1);
    MPI_Win_fence(0, own.window.win);
    if (accumulates)
        MPI_Accumulate(own.origin.data, INTS, MPI_INT32_T, next_rank(), 0, INTS, MPI_INT32_T,
                       MPI_SUM, own.window.win);
    else
        MPI_Put(own.origin.data, INTS, MPI_INT32_T, next_rank(), 0, INTS, MPI_INT32_T,
                own.window.win);
    expect_route(route);
    MPI_Win_fence(0, own.window.win);
    window_expect_ints(&own.window, INTS, previous_rank() + 1, 1);
    close_setup(&own);
}

static void accumulate(void)
{
    staged_origin(MEM_DEVICE, true, "staged/mpi-limit");
}

static void put_from_chunks(void)
{
    staged_origin(MEM_VMM, false, "staged/mpi-limit");
}

static void skip_memory(void)
{
    test_skip("gpmpi gives this MPI library no such memory");
}

int main(int argc, char **argv)
{
    static const test_case cases[] = {{"put", put},
                                      {"get", get},
                                      {"accumulate", accumulate},
                                      {"put-from-chunks", put_from_chunks}};
    test_start(argc, argv, 0);
    if (test_library_may_get(window_memory()))
        test_run_if_aware(cases, COUNT_OF(cases));
    else
        test_run("memory", skip_memory);
    return test_finish();
}
