/* Tells which MPI a loaded library is. It needs no mpi.h, since the library may have another ABI
 * than the one that gpmpi was built for. */
#ifndef GPMPI_UTIL_MPI_LIBRARY_H
#define GPMPI_UTIL_MPI_LIBRARY_H

#include <stdbool.h>

typedef struct gpmpi_mpi_library {
    /* Its ABI: "mpich", "openmpi", or "mpiabi" for that of the MPI-5 standard. */
    const char *flavor;
    /* The newest of the wheel's builds whose functions and datatypes it has, such as "mpich-4.2".
     * NULL if there is none. */
    const char *series;
    char name[128]; /* such as "MPICH 4.0.2" */
} gpmpi_mpi_library;

/* Every flavor and series, and then NULL. A build lies in a folder of that name. */
extern const char *const gpmpi_mpi_library_builds[];

/* Describes the MPI library that the dlopen handle is, or depends on. Returns false if there is
 * none. MPI need not be initialised. */
bool gpmpi_mpi_library_identify(void *handle, gpmpi_mpi_library *library);

#endif
