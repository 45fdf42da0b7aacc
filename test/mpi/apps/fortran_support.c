/* The harness, for bindings.F90. */
#include "support.h"

#include <stdlib.h>

static test_buffer buffers[2];
static uint64_t counted;

/* Two buffers of `count` integers. */
void fortran_allocate(int count, void **first, void **second)
{
    MPI_Comm_rank(MPI_COMM_WORLD, &test_rank);
    MPI_Comm_size(MPI_COMM_WORLD, &test_size);
    test_start_gpu();
    for (size_t i = 0; i < COUNT_OF(buffers); i++)
        buffers[i] = buffer_new(MEM_DEVICE, (size_t)count * sizeof(int32_t), 0);
    *first = buffers[0].data;
    *second = buffers[1].data;
}

void fortran_put(int buffer, int first, int step)
{
    buffer_put_ints(&buffers[buffer - 1], first, step);
}

void fortran_expect(int buffer, int first, int step, int line)
{
    test_context("line %d", line);
    buffer_expect_ints(&buffers[buffer - 1], first, step, "the result");
}

/* Checks the number of calls that gpmpi has counted since the last check. */
static void expect_calls(int calls, int line)
{
    const int more = (int)(calls_served() - counted);
    counted += (uint64_t)more;
    test_context("line %d", line);
    CHECK(more == calls, "gpmpi counted %d calls, not %d", more, calls);
}

void fortran_expect_calls(int calls, const char *route, int line)
{
    expect_calls(calls, line);
    expect_route(route);
}

/* The same for sends and receives on the two buffers, which collectives have used before. */
void fortran_expect_messages(int calls, int line)
{
    expect_calls(calls, line);
    expect_sent(facts_to_next(MEM_DEVICE, MEM_DEVICE, buffers[0].size, NEVER));
}

void fortran_exit(void)
{
    exit(test_failed() ? EXIT_FAILURE : EXIT_SUCCESS);
}
