/* Generalized requests that stand for no operation, and that stay incomplete until they are
 * destroyed. They need no communicator. */
#ifndef GPMPI_RUNTIME_GREQUEST_H
#define GPMPI_RUNTIME_GREQUEST_H

#include <mpi.h>

#include "util/status.h"

gpmpi_status gpmpi_grequest_create(MPI_Request *handle);
void gpmpi_grequest_destroy(MPI_Request handle);

#endif
