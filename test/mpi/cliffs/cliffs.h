/* What the programs of cliffs.suite share. All their ranks are on one GPU. */
#ifndef TEST_CLIFFS_H
#define TEST_CLIFFS_H

#include "../harness/harness.h"

#define DIRECT "direct/shared-gpu"
#define HOST "host/host-memory"

/* A duplicate of MPI_COMM_WORLD that has carried device memory on every rank. */
MPI_Comm new_warm_comm(void);

/* The stand-in's count of calls to a driver function. On a real GPU it is always 0. */
long driver_calls(const char *function);

/* A rank says that it has come to a point, and another waits for that outside MPI. The wait fails
 * the case after some seconds. */
void announce(int point);
void await_rank(int rank, int point);

#endif
