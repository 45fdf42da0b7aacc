/* Usage: limits CASE. It starts MPI under the limit that the case names, as `ulimit` would set it.
 * The limit is lifted before CUDA starts, because the stand-in keeps a GPU's memory in a file. */
#include "cliffs.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

typedef struct limit {
    const char *name;
    int resource;
    size_t bytes;      /* for address space, on top of what is mapped before MPI_Init */
    const char *route; /* of a nonblocking sum on device memory */
} limit;

static const limit limits[] = {{"file-size", RLIMIT_FSIZE, 64 * MIB, DIRECT},
                               {"locked-memory", RLIMIT_MEMLOCK, 64 * KIB, DIRECT},
                               {"address-space", RLIMIT_AS, GIB, "staged/not-blocking"},
                               {"more-address-space", RLIMIT_AS, 2 * GIB, DIRECT}};

static const limit *chosen;
static struct rlimit original;

static size_t mapped_bytes(void)
{
    char line[128] = "";
    FILE *file = fopen("/proc/self/statm", "re");
    if (!file || !fgets(line, sizeof line, file) || fclose(file) != 0)
        abort();
    return strtoul(line, NULL, 10) * (size_t)sysconf(_SC_PAGESIZE);
}

/* The MPI library's threads and shared memory take less than the rest. */
static void expect_address_space_left(void)
{
    const size_t bytes = chosen->bytes - 500 * MIB;
    void *space = mmap(NULL, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (CHECK(space != MAP_FAILED, "the program has no %zu MiB of address space", bytes / MIB))
        munmap(space, bytes);
}

static void run_case(void)
{
    MPI_Comm comm;
    MPI_Request request;
    int sum = 1;
    MPI_Comm_dup(MPI_COMM_WORLD, &comm);
    MPI_Allreduce(MPI_IN_PLACE, &sum, 1, MPI_INT, MPI_SUM, comm);
    CHECK(sum == test_size, "the host sum is %d", sum);
    expect_route(HOST);
    if (chosen->resource == RLIMIT_AS)
        expect_address_space_left();
    if (chosen->resource != RLIMIT_MEMLOCK)
        setrlimit(chosen->resource, &original);

    test_start_gpu();
    test_buffer buffer = buffer_new(MEM_POOL, MIB, 0); /* it needs the arena's bounce buffers */
    test_sum(comm, NULL, &buffer, 0);
    buffer_put_ints(&buffer, 1, 1);
    MPI_Iallreduce(MPI_IN_PLACE, buffer.data, MIB / sizeof(int32_t), MPI_INT32_T, MPI_SUM, comm,
                   &request);
    expect_route(chosen->route);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    buffer_expect_ints(&buffer, test_size, test_size, "the device sum");
    buffer_free(&buffer);
    MPI_Comm_free(&comm);
}

int main(int argc, char **argv)
{
    for (size_t i = 0; argc > 1 && i < COUNT_OF(limits); i++)
        if (strcmp(argv[1], limits[i].name) == 0)
            chosen = &limits[i];
    if (!chosen || getrlimit(chosen->resource, &original) != 0)
        return EXIT_FAILURE;
    struct rlimit lower = original;
    const size_t bytes = chosen->bytes + (chosen->resource == RLIMIT_AS ? mapped_bytes() : 0);
    lower.rlim_cur = bytes < lower.rlim_cur ? bytes : lower.rlim_cur;
    if (setrlimit(chosen->resource, &lower) != 0)
        return EXIT_FAILURE;
    test_start(argc, argv, TEST_LATE_GPU);
    test_run(chosen->name, run_case);
    return test_finish();
}
