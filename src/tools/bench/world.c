#include "world.h"

#include <fcntl.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include "library.h"
#include "measure.h"

/* How long a rank spins in the barrier before it starts to yield and to progress MPI. */
#define SPIN_US 1000.0
#define CLOCK_POLLS 1024

bench_ranks bench_world;

/* The barrier's counters in shared memory, or NULL if the ranks share none. Every rank adds 1 to
 * `arrived`. The last to arrive stores the sum in `released`, which the others poll. That has its
 * own cache line, so that they all leave together. Every access is sequentially consistent. */
static struct {
    _Alignas(128) _Atomic uint64_t arrived;
    _Alignas(128) _Atomic uint64_t released;
} * arrivals;
static uint64_t arrivals_expected;
static bool oversubscribed;

static bool more_ranks_than_cpus(MPI_Comm host, int ranks)
{
    cpu_set_t mine, all;
    CPU_ZERO(&mine);
    (void)sched_getaffinity(0, sizeof mine, &mine);
    bench_pmpi.Allreduce(&mine, &all, (int)sizeof mine, MPI_BYTE, MPI_BOR, host);
    return ranks > CPU_COUNT(&all);
}

static void share_counter(void)
{
    char name[64];
    (void)snprintf(name, sizeof name, "/gpmpi-bench-%d-%.0f", (int)getpid(), bench_clock_us());
    int fd = -1;
    bool sized = true;
    if (bench_world.rank == 0) {
        fd = shm_open(name, O_RDWR | O_CREAT | O_EXCL, 0600);
        sized = fd >= 0 && posix_fallocate(fd, 0, sizeof *arrivals) == 0;
    }
    bench_pmpi.Bcast(name, (int)sizeof name, MPI_CHAR, 0, MPI_COMM_WORLD);
    if (bench_world.rank != 0)
        fd = shm_open(name, O_RDWR, 0);

    void *page = mmap(NULL, sizeof *arrivals, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (!bench_world_any(!sized || page == MAP_FAILED))
        arrivals = page;
    else if (page != MAP_FAILED)
        munmap(page, sizeof *arrivals);
    if (fd >= 0)
        close(fd);
    if (bench_world.rank == 0)
        shm_unlink(name);
}

void bench_world_start(void)
{
    MPI_Comm_rank(MPI_COMM_WORLD, &bench_world.rank);
    MPI_Comm_size(MPI_COMM_WORLD, &bench_world.ranks);

    MPI_Comm host = MPI_COMM_NULL;
    int local_ranks = 0;
    bench_pmpi.Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &host);
    MPI_Comm_rank(host, &bench_world.local_rank);
    MPI_Comm_size(host, &local_ranks);
    oversubscribed = more_ranks_than_cpus(host, local_ranks);
    bench_pmpi.Comm_free(&host);
    bench_world.hosts = bench_world_count(bench_world.local_rank == 0);
    if (local_ranks == bench_world.ranks)
        share_counter();
}

void bench_world_barrier(void)
{
    if (arrivals == NULL) {
        bench_pmpi.Barrier(MPI_COMM_WORLD);
        return;
    }
    arrivals_expected += (uint64_t)bench_world.ranks;
    const double start = bench_clock_us();
    if (atomic_fetch_add(&arrivals->arrived, 1) + 1 == arrivals_expected)
        atomic_store(&arrivals->released, arrivals_expected);
    for (unsigned polls = 1; atomic_load(&arrivals->released) < arrivals_expected; polls++) {
        /* A peer may still need this rank's MPI library to finish the previous call. */
        const bool late =
            (oversubscribed || polls % CLOCK_POLLS == 0) && bench_clock_us() - start > SPIN_US;
        int found = 0;
        if (late)
            bench_pmpi.Iprobe(MPI_ANY_SOURCE, 0, MPI_COMM_WORLD, &found, MPI_STATUS_IGNORE);
        if (late || oversubscribed)
            sched_yield();
    }
}

double bench_world_max(double value)
{
    double most = 0;
    bench_pmpi.Allreduce(&value, &most, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
    return most;
}

int bench_world_count(bool value)
{
    int count = 0;
    bench_pmpi.Allreduce(&(int){value}, &count, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    return count;
}

bool bench_world_any(bool value)
{
    return bench_world_count(value) > 0;
}
