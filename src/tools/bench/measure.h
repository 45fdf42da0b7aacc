/* Timing a step, which is a function that all ranks run together. The functions that time are
 * collective. */
#ifndef BENCH_MEASURE_H
#define BENCH_MEASURE_H

#include <stdbool.h>
#include <stddef.h>
#include <time.h>

/* Monotonic microseconds. MPI_Wtime would not do: it cannot time MPI_Init. */
static inline double bench_clock_us(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec * 1e6 + (double)now.tv_nsec / 1e3;
}

typedef struct bench_step {
    void (*run)(void *context);
    void (*prepare)(void *context); /* before each run, untimed; may be NULL */
    void *context;
    double time_us; /* the result: the median over iterations of the slowest rank's time */
} bench_step;

/* How long to measure. It must be equal on all ranks. */
typedef struct bench_effort {
    size_t warm_ups; /* at least 1 */
    size_t min_iterations;
    double budget_us;       /* more iterations are added to fill it */
    bool slow_ends_warm_up; /* the warm-up stops early if the steps keep taking milliseconds */
} bench_effort;

/* Times `count` steps, which alternate so that drift affects them alike. Gives the number of
 * iterations of each. */
size_t bench_measure(bench_step *steps, size_t count, bench_effort effort);

/* Sorts `values`. */
double bench_measure_median(double *values, size_t count);

#endif
