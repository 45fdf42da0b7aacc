/* MPI's completion calls. They finish the listed host receives among their requests
 * (p2p/host_receives.h), and leave the rest to the functions of like names in request/request.h,
 * whose arguments and results they have. */
#ifndef GPMPI_P2P_COMPLETE_H
#define GPMPI_P2P_COMPLETE_H

#include "request/request.h"

int gpmpi_p2p_complete_one(gpmpi_completion mode, MPI_Request *handle, int *flag,
                           MPI_Status *status);
int gpmpi_p2p_complete_all(gpmpi_completion mode, int count, MPI_Request *handles, int *flag,
                           MPI_Status *statuses);
int gpmpi_p2p_complete_any(gpmpi_completion mode, int count, MPI_Request *handles, int *index,
                           int *flag, MPI_Status *status);
int gpmpi_p2p_complete_some(gpmpi_completion mode, int count, MPI_Request *handles, int *done,
                            int *indices, MPI_Status *statuses);

#endif
