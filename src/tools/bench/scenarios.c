#include "scenarios.h"

#include "fail.h"

#define SWEEP (BENCH_HAS_BUFFERS | BENCH_HAS_METHODS | BENCH_HAS_BACKENDS)
#define LAYOUT (BENCH_HAS_BUFFERS | BENCH_HAS_BACKENDS)
#define HOST_CALLS                                                                                 \
    {                                                                                              \
        "allreduce", "send+recv", "isend+irecv+wait"                                               \
    }

const bench_scenario bench_scenarios[] = {
    {.name = "init",
     .summary = "the time of MPI_Init",
     .run = bench_scenario_init,
     .traits = BENCH_BEFORE_CUDA,
     .calls = {"init"}},
    {.name = "host-overhead",
     .summary = "8-byte host calls in a process that has not started CUDA",
     .run = bench_scenario_host_overhead,
     .traits = BENCH_BEFORE_CUDA,
     .calls = HOST_CALLS,
     .baseline = "the MPI library's own functions"},
    {.name = "host-overhead-cuda",
     .summary = "8-byte host calls in a process that has started CUDA",
     .run = bench_scenario_host_overhead,
     .traits = BENCH_NEEDS_CUDA,
     .calls = HOST_CALLS,
     .baseline = "the MPI library's own functions"},
    {.name = "collective",
     .summary = "one call again and again, on the same buffers",
     .run = bench_scenario_collective,
     .traits = SWEEP},
    {.name = "compute",
     .summary = "a kernel on every rank, a wait for it, then the call",
     .run = bench_scenario_compute,
     .traits = SWEEP | BENCH_NEEDS_CUDA,
     .baseline = "a host barrier in place of the call"},
    {.name = "new-buffer",
     .summary = "newly allocated buffers for every call",
     .run = bench_scenario_new_buffer,
     .traits = SWEEP | BENCH_MOVES_BUFFERS},
    {.name = "cycle",
     .summary = "the next of many buffers for every call",
     .run = bench_scenario_cycle,
     .traits = SWEEP | BENCH_MOVES_BUFFERS | BENCH_GPU_MEMORY},
    {.name = "transpose",
     .summary = "a pencil transpose: Alltoallw of subarrays with 512-byte rows",
     .run = bench_scenario_transpose,
     .traits = LAYOUT,
     .calls = {"alltoallw"},
     .baseline = "a contiguous Alltoall"},
    {.name = "vector",
     .summary = "Bcast of a vector type of 100,000 blocks",
     .run = bench_scenario_vector,
     .traits = LAYOUT | BENCH_GPU_MEMORY,
     .calls = {"bcast"},
     .baseline = "packing by hand around a contiguous Bcast"},
    {.name = "ping-pong",
     .summary = "half a round trip between ranks 0 and 1",
     .run = bench_scenario_ping_pong,
     .traits = BENCH_HAS_BUFFERS | BENCH_HAS_METHODS | BENCH_NEEDS_PAIR,
     .calls = {"send+recv"}},
    {.name = "footprint",
     .summary = "bytes of GPU and pinned memory that a rank holds after the run",
     .run = bench_scenario_footprint,
     .traits = BENCH_NEEDS_CUDA | BENCH_COUNTS_MEMORY,
     .calls = {"device", "pinned"}},
};

const size_t bench_scenario_count = BENCH_COUNT(bench_scenarios);
