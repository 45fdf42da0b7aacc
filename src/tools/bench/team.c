#include "team.h"

#include <fcntl.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include "clock.h"
#include "library.h"

/* How long a rank spins in the barrier before it starts to yield and to progress MPI. */
#define PATIENCE_US 1000.0
#define CLOCK_POLLS 1024

bench_place bench_team;

/* Every rank counts itself in, and the last lets all go. The waiters watch a line of their own, so
 * that they leave together. NULL if the ranks share no memory. */
static struct {
    _Alignas(128) _Atomic uint64_t arrived;
    _Alignas(128) _Atomic uint64_t released;
} * arrivals;
static uint64_t arrivals_due;
static bool oversubscribed;

static bool more_ranks_than_cpus(MPI_Comm host, int ranks)
{
    cpu_set_t mine, all;
    CPU_ZERO(&mine);
    (void)sched_getaffinity(0, sizeof mine, &mine);
    bench_own.Allreduce(&mine, &all, (int)sizeof mine, MPI_BYTE, MPI_BOR, host);
    return ranks > CPU_COUNT(&all);
}

static void share_counter(void)
{
    char name[64];
    (void)snprintf(name, sizeof name, "/gpmpi-bench-%d-%.0f", (int)getpid(), bench_clock_us());
    int fd = -1;
    bool sized = true;
    if (bench_team.rank == 0) {
        fd = shm_open(name, O_RDWR | O_CREAT | O_EXCL, 0600);
        sized = fd >= 0 && posix_fallocate(fd, 0, sizeof *arrivals) == 0;
    }
    bench_own.Bcast(name, (int)sizeof name, MPI_CHAR, 0, MPI_COMM_WORLD);
    if (bench_team.rank != 0)
        fd = shm_open(name, O_RDWR, 0);

    void *page = mmap(NULL, sizeof *arrivals, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (!bench_team_any(!sized || page == MAP_FAILED))
        arrivals = page;
    else if (page != MAP_FAILED)
        munmap(page, sizeof *arrivals);
    if (fd >= 0)
        close(fd);
    if (bench_team.rank == 0)
        shm_unlink(name);
}

void bench_team_start(void)
{
    MPI_Comm_rank(MPI_COMM_WORLD, &bench_team.rank);
    MPI_Comm_size(MPI_COMM_WORLD, &bench_team.ranks);

    MPI_Comm host = MPI_COMM_NULL;
    int local_ranks = 0;
    bench_own.Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &host);
    MPI_Comm_rank(host, &bench_team.local_rank);
    MPI_Comm_size(host, &local_ranks);
    oversubscribed = more_ranks_than_cpus(host, local_ranks);
    bench_own.Comm_free(&host);
    if (local_ranks == bench_team.ranks)
        share_counter();
}

void bench_team_barrier(void)
{
    if (arrivals == NULL) {
        bench_own.Barrier(MPI_COMM_WORLD);
        return;
    }
    arrivals_due += (uint64_t)bench_team.ranks;
    const double start = bench_clock_us();
    if (atomic_fetch_add(&arrivals->arrived, 1) + 1 == arrivals_due)
        atomic_store(&arrivals->released, arrivals_due);
    for (unsigned polls = 1; atomic_load(&arrivals->released) < arrivals_due; polls++) {
        /* A peer may still need this rank's MPI library to finish the previous call. */
        const bool late =
            (oversubscribed || polls % CLOCK_POLLS == 0) && bench_clock_us() - start > PATIENCE_US;
        int found = 0;
        if (late)
            bench_own.Iprobe(MPI_ANY_SOURCE, 0, MPI_COMM_WORLD, &found, MPI_STATUS_IGNORE);
        if (late || oversubscribed)
            sched_yield();
    }
}

double bench_team_max(double value)
{
    double most = 0;
    bench_own.Allreduce(&value, &most, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
    return most;
}

bool bench_team_any(bool value)
{
    return bench_team_max(value ? 1 : 0) > 0;
}
