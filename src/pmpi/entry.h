/* How an MPI function is intercepted. */
#ifndef GPMPI_PMPI_ENTRY_H
#define GPMPI_PMPI_ENTRY_H

#include <stdbool.h>

#include <mpi.h>

#include "runtime/real.h"

/* Returns whether the code at `address` belongs to the MPI library, its components or gpmpi. The
 * library's language bindings do not count, since they call on the application's behalf. */
bool gpmpi_caller_is_library(const void *address);

/* Begins the definition of a function that serves both MPI_name and PMPI_name, which Fortran
 * bindings and profilers call. The library's calls to itself go straight back to it.
 *     GPMPI_ENTRY(Wait, (MPI_Request *request, MPI_Status *status), (request, status)) { ... } */
#define GPMPI_ENTRY(name, parameters, arguments) GPMPI_ENTRY_(name, parameters, arguments)
#define GPMPI_ENTRY_(name, parameters, arguments)                                                  \
    static int serve_##name parameters;                                                            \
    int MPI_##name parameters                                                                      \
    {                                                                                              \
        return serve_##name arguments;                                                             \
    }                                                                                              \
    int PMPI_##name parameters                                                                     \
    {                                                                                              \
        if (gpmpi_caller_is_library(__builtin_return_address(0)))                                  \
            return GPMPI_REAL(name) arguments;                                                     \
        return serve_##name arguments;                                                             \
    }                                                                                              \
    static int serve_##name parameters

#endif
