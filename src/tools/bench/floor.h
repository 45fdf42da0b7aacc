/* The least time that a call can take: one launch and wait, plus its memory traffic at the
 * device-to-device copy rate. Every function is collective. */
#ifndef BENCH_FLOOR_H
#define BENCH_FLOOR_H

#include <stddef.h>

typedef struct bench_limits {
    double launch_us;
    double copy_gb_s; /* bytes read plus bytes written */
    int gpus;         /* that the ranks use */
    int gpu_ranks;    /* how many ranks use this rank's GPU */
} bench_limits;

/* All zeros until bench_floor_measure. */
extern bench_limits bench_floor;

/* Rank 0 measures its GPU while the other ranks wait. CUDA must have been started. */
void bench_floor_measure(void);

/* The floor of a call in which this rank reads and writes `traffic` bytes in all. The ranks of one
 * GPU add up, and the busiest GPU counts. */
double bench_floor_us(size_t traffic);

#endif
