/* The ranks of MPI_COMM_WORLD, with a barrier and reductions over them. Every function is
 * collective. */
#ifndef BENCH_WORLD_H
#define BENCH_WORLD_H

#include <stdbool.h>

typedef struct bench_ranks {
    int rank, ranks;
    int hosts;
    int local_rank; /* among the ranks of this host */
} bench_ranks;

extern bench_ranks bench_world;

void bench_world_start(void);

/* On one host it releases all ranks within a cache miss of each other, which MPI_Barrier does not:
 * its skew would count as time in the call that follows. */
void bench_world_barrier(void);

double bench_world_max(double value);
int bench_world_count(bool value); /* the ranks on which it is true */
bool bench_world_any(bool value);

#endif
