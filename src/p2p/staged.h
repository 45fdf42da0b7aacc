/* Sends and receives in which the MPI library makes the program's own call: on copies of any device
 * buffers (`staged`), or, if it is CUDA-aware, on device memory (`native`). */
#ifndef GPMPI_P2P_STAGED_H
#define GPMPI_P2P_STAGED_H

#include "p2p/message.h"
#include "runtime/comm.h"

/* Makes the call, and returns its MPI error code, already raised. `obstacle` says why `direct` does
 * not serve it. `comm` is the communicator's state, or NULL. */
int gpmpi_p2p_stage(gpmpi_p2p_call *call, const gpmpi_comm *comm, gpmpi_reason obstacle);

#endif
