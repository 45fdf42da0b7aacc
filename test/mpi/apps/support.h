/* What the programs of apps.suite share. All their ranks are on one GPU. */
#ifndef TEST_APPS_SUPPORT_H
#define TEST_APPS_SUPPORT_H

#include "../harness/message_routes.h"

/* Open MPI 5 has sessions and persistent collectives, but calls itself MPI 3.1. */
#define HAVE_MPI4_CALLS (MPI_VERSION >= 4 || OMPI_MAJOR_VERSION >= 5)

/* ---- A sum that is started now and checked later ---- */

typedef struct pending_sum {
    test_buffer send, recv;
    int count; /* of int32_t */
    int32_t salt;
    MPI_Request request;
} pending_sum;

pending_sum sum_new(mem_kind kind, size_t bytes);
void sum_free(pending_sum *sum);

/* These three are for communicators with the ranks of MPI_COMM_WORLD, in its order. */
void sum_fill(pending_sum *sum, int32_t salt);
void sum_start(pending_sum *sum, MPI_Comm comm, int32_t salt); /* fills first */
void sum_expect(const pending_sum *sum);

/* Waits for it, and checks it. */
void sum_finish(pending_sum *sum);

/* ---- Routes ---- */

/* A duplicate of MPI_COMM_WORLD that has carried device memory on every rank. */
MPI_Comm warm_comm(void);

/* The calls that all backends have served in this process. */
uint64_t calls_served(void);

/* ---- Waiting for other ranks without calling MPI ---- */

/* Collective: a counter in shared memory, which starts at zero. */
typedef struct beacon {
    MPI_Win window;
    _Atomic int *count;
} beacon;

beacon beacon_new(void);
void beacon_free(beacon *light);
void beacon_raise(const beacon *light);

/* Fails the case if the counter does not come to `count`, so that a wrong wait is not a hang. */
void beacon_await(const beacon *light, int count, const char *what);

void sleep_ms(long ms);

#endif
