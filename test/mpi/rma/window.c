/* Makes windows, and states the routes of their operations. */
#include "rma.h"

#include <string.h>

#define PAGE 4096

bool needs_gpu(mem_kind kind)
{
    return mem_is_device(kind) && kind != MEM_MANAGED;
}

/* MPICH 4.0 over UCX rounds the base of a window down to a page. */
static test_buffer new_memory(mem_kind kind, size_t bytes)
{
    test_buffer memory = buffer_new(kind, bytes + PAGE, 0);
    const bool for_library = !needs_gpu(memory.kind) || test_library() >= LIBRARY_AWARE;
    buffer_reshape(&memory, bytes, for_library ? -(uintptr_t)memory.data % PAGE : 0);
    return memory;
}

test_window window_new(flavor how, mem_kind kind, size_t bytes, int unit)
{
    test_window window = {.flavor = how, .memory = {.size = bytes, .kind = MEM_HOST}};
    if (how != ALLOCATED)
        window.memory = new_memory(kind, bytes);
    struct window_part own = {window.memory.kind, how == DYNAMIC ? 1 : unit, 0, test_own_gpu()};
    if (how == CREATED) {
        MPI_Win_create(window.memory.data, (MPI_Aint)bytes, unit, MPI_INFO_NULL, WORLD,
                       &window.win);
    } else if (how == ALLOCATED) {
        MPI_Win_allocate((MPI_Aint)bytes, unit, MPI_INFO_NULL, WORLD, (void *)&window.memory.data,
                         &window.win);
    } else {
        MPI_Win_create_dynamic(MPI_INFO_NULL, WORLD, &window.win);
        MPI_Win_attach(window.win, window.memory.data, (MPI_Aint)bytes);
        MPI_Get_address(window.memory.data, &own.start);
    }
    buffer_fill(&window.memory, 0);
    test_allgather(WORLD, &own, window.part, sizeof own);
    return window;
}

void window_free(test_window *window)
{
    meet();
    if (window->flavor == DYNAMIC)
        MPI_Win_detach(window->win, window->memory.data);
    MPI_Win_free(&window->win);
    CHECK(window->win == MPI_WIN_NULL, "the window has not been freed");
    if (window->flavor == ALLOCATED)
        return;
    buffer_expect_guards(&window->memory, "the window");
    buffer_free(&window->memory);
}

void window_expect_ints(const test_window *window, size_t count, int32_t first, int32_t step)
{
    test_buffer copy = buffer_new(MEM_HOST, count * sizeof(int32_t), 0);
    buffer_read(&window->memory, 0, copy.data, copy.size);
    buffer_expect_ints(&copy, first, step, "the window");
    buffer_free(&copy);
}

MPI_Aint displacement_of(const test_window *window, int target, size_t byte)
{
    return window->part[target].start + (MPI_Aint)byte / window->part[target].unit;
}

uint64_t counted_calls(void)
{
    return test_call_count(GPMPI_BACKEND_HOST) + test_call_count(GPMPI_BACKEND_DIRECT) +
           test_call_count(GPMPI_BACKEND_STAGED) + test_call_count(GPMPI_BACKEND_NATIVE);
}

void expect_access_route(const test_window *window, int target)
{
    if (!needs_gpu(window->part[target].kind))
        expect_route(test_backend_is("staged") ? "staged/setting" : "staged/host-peer");
    else if (!test_has_gpu())
        expect_route("direct/no-gpu");
    else if (test_same_gpu(&window->part[target].gpu, &window->part[test_rank].gpu))
        expect_route("direct/shared-gpu");
    else
        expect_route("direct/many-gpus");
}
