#include "floor.h"

#include <stdlib.h>
#include <string.h>

#include "fail.h"
#include "gpu.h"
#include "kernels.h"
#include "library.h"
#include "measure.h"
#include "memory.h"
#include "world.h"

#define LAUNCHES 1001
#define COPIES 5
#define FIRST_COPY_BYTES ((size_t)4 << 20)
/* A copy this long is far beyond any cache, and its launch hardly counts. */
#define LONG_COPY_US 500.0

bench_limits bench_floor;

/* The lowest rank that uses this rank's GPU. */
static int gpu_leader;

static void find_gpu_sharers(void)
{
    CUuuid mine;
    CUuuid *all = bench_calloc((size_t)bench_world.ranks, sizeof *all);
    BENCH_CU(cuDeviceGetUuid_v2, &mine, bench_gpu.device);
    bench_pmpi.Allgather(&mine, (int)sizeof mine, MPI_BYTE, all, (int)sizeof mine, MPI_BYTE,
                         MPI_COMM_WORLD);
    for (int rank = bench_world.ranks - 1; rank >= 0; rank--) {
        if (memcmp(&all[rank], &mine, sizeof mine) == 0) {
            gpu_leader = rank;
            bench_floor.gpu_ranks++;
        }
    }
    free(all);
    bench_floor.gpus = bench_world_count(gpu_leader == bench_world.rank);
}

static double time_launch(void)
{
    double times[LAUNCHES];
    for (size_t i = 0; i < LAUNCHES; i++) {
        const double start = bench_clock_us();
        bench_kernels_empty();
        bench_gpu_wait();
        times[i] = bench_clock_us() - start;
    }
    return bench_measure_median(times, LAUNCHES);
}

static double time_copy(size_t bytes)
{
    bench_buffer from = {0}, to = {0};
    bench_memory_reserve(&from, &bench_memories[BENCH_DEVICE], bytes);
    bench_memory_reserve(&to, &bench_memories[BENCH_DEVICE], bytes);
    double times[COPIES];
    for (size_t i = 0; i < COPIES; i++) {
        const double start = bench_clock_us();
        bench_gpu_copy(to.data, from.data, bytes);
        times[i] = bench_clock_us() - start;
    }
    bench_memory_release(&to);
    bench_memory_release(&from);
    return bench_measure_median(times, COPIES);
}

static void measure_gpu(void)
{
    const size_t room = bench_gpu_free_bytes() / 4;
    size_t bytes = FIRST_COPY_BYTES;
    double copy_us = time_copy(bytes);
    while (copy_us < LONG_COPY_US && bytes * 4 <= room) {
        bytes *= 4;
        copy_us = time_copy(bytes);
    }
    bench_floor.launch_us = time_launch();
    /* The floor counts the launch by itself. */
    if (copy_us > 2 * bench_floor.launch_us)
        copy_us -= bench_floor.launch_us;
    bench_floor.copy_gb_s = 2 * (double)bytes / copy_us / 1e3;
}

void bench_floor_measure(void)
{
    find_gpu_sharers();
    if (bench_world.rank == 0)
        measure_gpu();
    bench_world_barrier();
    bench_floor.launch_us = bench_world_max(bench_floor.launch_us);
    bench_floor.copy_gb_s = bench_world_max(bench_floor.copy_gb_s);
}

double bench_floor_us(size_t traffic)
{
    double *by_gpu = bench_calloc((size_t)bench_world.ranks * 2, sizeof *by_gpu);
    double *sums = by_gpu + bench_world.ranks;
    by_gpu[gpu_leader] = (double)traffic;
    bench_pmpi.Allreduce(by_gpu, sums, bench_world.ranks, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
    const double busiest = bench_world_max(sums[gpu_leader]);
    free(by_gpu);
    return bench_floor.launch_us + busiest / bench_floor.copy_gb_s / 1e3;
}
