/* What the point-to-point tests share: each rank sends to the next, and hears from the one
 * before. */
#ifndef TEST_P2P_RING_H
#define TEST_P2P_RING_H

#include "harness/harness.h"

#define WORLD MPI_COMM_WORLD
#define STAGED staged_route()
#define BLANK (-1)

/* The route of a staged message or packing call. */
static inline const char *staged_route(void)
{
    return "staged/point-to-point";
}

static inline int next_rank(void)
{
    return (test_rank + 1) % test_size;
}

static inline int previous_rank(void)
{
    return (test_rank + test_size - 1) % test_size;
}

/* The first int of message `salt` from `rank`; the rest count up from it. */
static inline int32_t first_of(int rank, int salt)
{
    return rank * 1000003 + salt * 101;
}

static inline test_buffer outgoing(mem_kind kind, int count, int salt)
{
    test_buffer buffer = buffer_new(kind, (size_t)count * 4, 0);
    buffer_put_ints(&buffer, first_of(test_rank, salt), 1);
    return buffer;
}

static inline test_buffer incoming(mem_kind kind, int count)
{
    test_buffer buffer = buffer_new(kind, (size_t)count * 4, 0);
    buffer_put_ints(&buffer, BLANK, 0);
    return buffer;
}

static inline void expect_message(const test_buffer *buffer, int salt)
{
    buffer_expect_ints(buffer, first_of(previous_rank(), salt), 1, "the message");
}

static inline void expect_status(const MPI_Status *status, int source, int tag, int ints)
{
    int count;
    MPI_Get_count(status, MPI_INT, &count);
    CHECK(status->MPI_SOURCE == source && status->MPI_TAG == tag && count == ints,
          "source %d, tag %d, count %d; expected %d, %d, %d", status->MPI_SOURCE, status->MPI_TAG,
          count, source, tag, ints);
}

static int handled, last_handled; /* calls of the handler below, and the code of the last */

/* Once a program's own handler has seen the code, MPICH 5 returns MPI_SUCCESS. */
static inline void expect_class(int code, int expected)
{
    int class;
    if (code == MPI_SUCCESS && expected != MPI_SUCCESS && handled > 0)
        code = last_handled;
    MPI_Error_class(code, &class);
    CHECK(class == expected, "error class %d, expected %d", class, expected);
}

static inline uint64_t staged_calls(void)
{
    return test_call_count(GPMPI_BACKEND_STAGED);
}

/* Exactly `calls` have been staged since there were `before`, all of them point-to-point. */
static inline void expect_staged(uint64_t before, int calls)
{
    const int counted = (int)(staged_calls() - before);
    CHECK(test_plain || counted == calls, "%d calls were staged, expected %d", counted, calls);
    if (calls > 0)
        expect_route(STAGED);
}

static inline void count_error(MPI_Comm *comm, int *code, ...)
{
    (void)comm;
    last_handled = *code;
    handled++;
}

/* A duplicate of MPI_COMM_WORLD whose handler counts its calls, and returns. */
static inline MPI_Comm counting_comm(void)
{
    MPI_Comm comm;
    MPI_Errhandler handler;
    MPI_Comm_dup(WORLD, &comm);
    MPI_Comm_create_errhandler(count_error, &handler);
    MPI_Comm_set_errhandler(comm, handler);
    MPI_Errhandler_free(&handler);
    handled = 0;
    return comm;
}

static inline void expect_handled(int calls)
{
    CHECK(handled == calls, "the error handler ran %d times, expected %d", handled, calls);
    handled = 0;
}

#endif
