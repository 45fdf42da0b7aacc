/* What gpmpi costs a process apart from its calls: time in MPI_Init, and memory. */
#include <errno.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "case.h"
#include "fail.h"
#include "floor.h"
#include "gpu.h"
#include "scenarios.h"
#include "world.h"

/* gpmpi unmaps what the program has freed within 100 ms. */
#define UNMAP_NS 200000000
#define PROBE_BYTES ((size_t)64 << 10)
/* A larger mapping is reserved address space, such as a sanitizer's. */
#define MAX_PROBED_BYTES ((size_t)16 << 30)

static double init_us;
static double free_before, pinned_before;

void bench_scenario_start_mpi(int *argc, char ***argv)
{
    const double start = bench_clock_us();
    MPI_Init(argc, argv);
    init_us = bench_clock_us() - start;
}

void bench_scenario_init(bench_row *row, const bench_options *options)
{
    (void)options;
    row->iterations = 1;
    row->time_us = bench_world_max(init_us);
}

static bool is_pinned(CUdeviceptr address)
{
    CUpointer_attribute attribute = CU_POINTER_ATTRIBUTE_MEMORY_TYPE;
    unsigned type = 0;
    void *answer = &type;
    return bench_gpu.cuPointerGetAttributes(1, &attribute, &answer, address) == CUDA_SUCCESS &&
           type == CU_MEMORYTYPE_HOST;
}

/* Linux keeps no count of what the driver pins, so ask the driver about all writable memory. */
static double pinned_bytes(void)
{
    FILE *maps = fopen("/proc/self/maps", "re");
    if (maps == NULL)
        bench_fail("cannot read /proc/self/maps: %s", strerror(errno));
    size_t pinned = 0, room = 0;
    char *line = NULL;
    while (getline(&line, &room, maps) > 0) {
        char *rest = NULL;
        const CUdeviceptr start = strtoull(line, &rest, 16);
        const CUdeviceptr end = strtoull(rest + 1, &rest, 16);
        if (strncmp(rest, " rw", 3) != 0 || end - start > MAX_PROBED_BYTES)
            continue;
        for (CUdeviceptr at = start; at < end; at += PROBE_BYTES)
            if (is_pinned(at))
                pinned += end - at < PROBE_BYTES ? (size_t)(end - at) : PROBE_BYTES;
    }
    free(line);
    (void)fclose(maps);
    return (double)pinned;
}

void bench_scenario_mark_footprint(void)
{
    bench_world_barrier();
    free_before = (double)bench_gpu_free_bytes();
    pinned_before = pinned_bytes();
    bench_world_barrier();
}

/* Freed memory returns only as the other ranks unmap it, so wait until no more does. */
static double settled_free_bytes(void)
{
    size_t before = 0, now = bench_gpu_free_bytes();
    do {
        nanosleep(&(struct timespec){.tv_nsec = UNMAP_NS}, NULL);
        before = now;
        now = bench_gpu_free_bytes();
    } while (now > before);
    return (double)now;
}

void bench_scenario_footprint(bench_row *row, const bench_options *options)
{
    (void)options;
    const bool device = strcmp(row->call, "device") == 0;
    row->call = NULL;
    row->memory = &bench_memories[device ? BENCH_DEVICE : BENCH_PINNED];
    bench_case_release_buffers();
    bench_world_barrier();
    /* The driver tells only what is free on the whole GPU, so its ranks share the difference. */
    const double held = device ? (free_before - settled_free_bytes()) / bench_floor.gpu_ranks
                               : pinned_bytes() - pinned_before;
    row->bytes = (size_t)fmax(bench_world_max(held), 0);
}
