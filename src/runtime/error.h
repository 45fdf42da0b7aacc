/* Turns a gpmpi_status into an MPI error. This happens once, as a call returns to the program. */
#ifndef GPMPI_RUNTIME_ERROR_H
#define GPMPI_RUNTIME_ERROR_H

#include <stdbool.h>

#include <mpi.h>

#include "util/status.h"

/* The MPI error class of a status; MPI_SUCCESS for GPMPI_OK. */
int gpmpi_error_class(gpmpi_status status);

/* What went wrong, in words. */
const char *gpmpi_error_text(gpmpi_status status);

/* Logs that `call` ("MPI_Send") has failed, and why. */
void gpmpi_error_log(const char *call, gpmpi_status status);

/* For GPMPI_OK, returns MPI_SUCCESS. Otherwise it logs that `call` ("MPI_Send") failed and why,
 * calls the error handler of `comm` (MPI_COMM_NULL: the default one), and returns the class. */
int gpmpi_error_raise(MPI_Comm comm, const char *call, gpmpi_status status);

/* The same for the error handler of a file. */
int gpmpi_error_raise_on_file(MPI_File file, const char *call, gpmpi_status status);

/* Returns whether the MPI library may return MPI_SUCCESS from a failed call on `comm`. Recent MPICH
 * does so after it has run an error handler that the program defined. */
bool gpmpi_error_may_hide(MPI_Comm comm);
bool gpmpi_error_may_hide_on_file(MPI_File file);

#endif
