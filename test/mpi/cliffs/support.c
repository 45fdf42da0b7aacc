#include "cliffs.h"

#include <dlfcn.h>
#include <stdio.h>
#include <unistd.h>

#define PATIENCE_MS 20000

MPI_Comm new_warm_comm(void)
{
    MPI_Comm comm;
    test_buffer buffer = buffer_new(MEM_DEVICE, 64, 0);
    MPI_Comm_dup(MPI_COMM_WORLD, &comm);
    test_sum(comm, NULL, &buffer, 0);
    test_sum(comm, NULL, &buffer, 1);
    expect_route(DIRECT);
    buffer_free(&buffer);
    return comm;
}

long driver_calls(const char *function)
{
    long (*calls)(const char *) = (long (*)(const char *))dlsym(RTLD_DEFAULT, "emu_calls");
    return calls ? calls(function) : 0;
}

void announce(int point)
{
    char name[32];
    snprintf(name, sizeof name, "%d-at-%d", test_rank, point);
    FILE *file = fopen(name, "we");
    if (!file || fclose(file) != 0)
        test_abort("cannot write in the job's folder");
}

void await_rank(int rank, int point)
{
    char name[32];
    snprintf(name, sizeof name, "%d-at-%d", rank, point);
    for (int waited = 0; access(name, F_OK) != 0; waited++) {
        if (!CHECK(waited < PATIENCE_MS, "rank %d is waiting for this one", rank))
            return;
        usleep(1000);
    }
}
