/* Calls every function of the installed gpmpi.h. It is compiled as C and as C++. */
#include <gpmpi.h>

#include <mpi.h>
#include <stdio.h>
#include <string.h>

int main(int argc, char **argv)
{
    char version[32];
    snprintf(version, sizeof version, "%d.%d.%d", GPMPI_VERSION_MAJOR, GPMPI_VERSION_MINOR,
             GPMPI_VERSION_PATCH);
    int right = strcmp(gpmpi_version(), version) == 0 && gpmpi_available();

    int value = 1;
    gpmpi_backend backend = GPMPI_BACKEND_NCCL;
    MPI_Init(&argc, &argv);
    MPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    right = right && gpmpi_last_route(&backend, NULL) && gpmpi_call_count(backend) == 1 &&
            strcmp(gpmpi_backend_name(backend), "host") == 0;
    gpmpi_release_caches();
    MPI_Finalize();
    return !right;
}
