/* What the point-to-point tests share: each rank sends to the next, and hears from the one
 * before. */
#ifndef TEST_P2P_RING_H
#define TEST_P2P_RING_H

#include "harness/message_routes.h"

#include <stdlib.h>

#define WORLD MPI_COMM_WORLD
#define STAGED staged_route()
#define BLANK (-1)

/* A job stages every message by GPMPI_BACKEND, or has each rank pose as a host of its own. */
static inline bool job_stages(void)
{
    return test_backend_is("staged") || getenv("NCCL_HOSTID");
}

/* The route of every message in such a job. */
static inline const char *staged_route(void)
{
    return test_backend_is("staged") ? "staged/setting" : "staged/point-to-point";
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

static inline bool goes_direct(mem_kind source)
{
    return !job_stages() && mem_is_device(source);
}

/* Checks the last route, which is that of either end of a message between these kinds of memory. */
static inline void expect_ring_route(mem_kind source, mem_kind target)
{
    if (goes_direct(source))
        expect_sent(facts_to_next(source, target, 0, PERHAPS));
    else if (!job_stages() && test_library() >= LIBRARY_AWARE)
        expect_received(
            (message_facts){.source = source, .target = target, .receive = {.may_be_busy = true}});
    else
        expect_route(job_stages() ? STAGED : "staged/host-peer");
}

/* Checks the route of a request that has just started. Only in a job that stages is it known by
 * then. */
static inline void expect_posted(void)
{
    if (job_stages())
        expect_route(STAGED);
}

/* Exactly `calls` have been counted since `before`, all of them for such messages. */
static inline void expect_ring_calls(call_counts before, int calls, mem_kind source,
                                     mem_kind target)
{
    const uint64_t direct = goes_direct(source) ? (uint64_t)calls : 0;
    expect_counted(before, direct, (uint64_t)calls - direct);
    if (calls > 0)
        expect_ring_route(source, target);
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
