#include "measure.h"

#include <math.h>
#include <stdlib.h>

#include "fail.h"
#include "library.h"
#include "world.h"

/* More would not move the median. */
#define MAX_ITERATIONS 100000.0
#define SLOW_ROUND_US 10000.0

static int compare(const void *left, const void *right)
{
    const double a = *(const double *)left, b = *(const double *)right;
    return (a > b) - (a < b);
}

double bench_measure_median(double *values, size_t count)
{
    qsort(values, count, sizeof *values, compare);
    return (values[(count - 1) / 2] + values[count / 2]) / 2;
}

static double time_once(const bench_step *step)
{
    if (step->prepare != NULL)
        step->prepare(step->context);
    bench_world_barrier();
    const double start = bench_clock_us();
    step->run(step->context);
    return bench_clock_us() - start;
}

/* Gives the time of a round of all steps, untimed parts included. The first rounds set up routes
 * and mappings, so only the later half counts. */
static double warm_up(const bench_step *steps, size_t count, bench_effort effort)
{
    double *times = bench_calloc(effort.warm_ups, sizeof *times);
    size_t rounds = 0;
    while (rounds < effort.warm_ups) {
        const double start = bench_clock_us();
        for (size_t s = 0; s < count; s++)
            time_once(&steps[s]);
        times[rounds++] = bench_clock_us() - start;
        /* One slow round may only have mapped a buffer, so it takes two after the first. */
        if (effort.slow_ends_warm_up && rounds > 2 &&
            bench_world_any(fmin(times[rounds - 2], times[rounds - 1]) > SLOW_ROUND_US))
            break;
    }
    const double round_us = bench_measure_median(times + rounds / 2, rounds - rounds / 2);
    free(times);
    return bench_world_max(round_us);
}

size_t bench_measure(bench_step *steps, size_t count, bench_effort effort)
{
    const double affordable = effort.budget_us / warm_up(steps, count, effort);
    const size_t iterations =
        (size_t)fmax((double)effort.min_iterations, fmin(affordable, MAX_ITERATIONS));

    double *times = bench_calloc(count * iterations, sizeof *times);
    for (size_t i = 0; i < iterations; i++)
        for (size_t s = 0; s < count; s++)
            times[s * iterations + i] = time_once(&steps[s]);

    double *slowest = bench_calloc(iterations, sizeof *slowest);
    for (size_t s = 0; s < count; s++) {
        bench_pmpi.Allreduce(times + s * iterations, slowest, (int)iterations, MPI_DOUBLE, MPI_MAX,
                             MPI_COMM_WORLD);
        steps[s].time_us = bench_measure_median(slowest, iterations);
    }
    free(slowest);
    free(times);
    return iterations;
}
