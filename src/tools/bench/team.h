/* The ranks of the run, and how they keep step. Every function is collective. */
#ifndef BENCH_TEAM_H
#define BENCH_TEAM_H

#include <stdbool.h>

typedef struct bench_place {
    int rank, ranks;
    int local_rank; /* among the ranks of this host */
} bench_place;

extern bench_place bench_team;

void bench_team_start(void);

/* On one host it lets all ranks go within a cache miss of each other, which MPI_Barrier does not:
 * its skew would count as time in the call that follows. */
void bench_team_barrier(void);

double bench_team_max(double value);
bool bench_team_any(bool value);

#endif
