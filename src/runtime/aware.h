/* Finds out whether the MPI library is CUDA-aware, and which device memory it may be given.
 *
 * What the library says is only a claim: some builds claim support that is turned off, and then
 * treat a device address as a host address. So gpmpi tests the claim, in a way that cannot crash,
 * when the program first passes device memory. */
#ifndef GPMPI_RUNTIME_AWARE_H
#define GPMPI_RUNTIME_AWARE_H

#include <mpi.h>

#include "cuda/pointer.h"
#include "runtime/runtime.h"

/* What CUDA-aware builds of this family of libraries do, without UCC. MPICH and its relatives ask
 * for an IPC handle, which pool memory does not have. */
#ifdef OPEN_MPI
#define GPMPI_MPI_FAMILY_SUPPORT GPMPI_MPI_MOVES
#define GPMPI_MPI_FAMILY_TAKES_POOLS true
#else
#define GPMPI_MPI_FAMILY_SUPPORT GPMPI_MPI_REDUCES
#define GPMPI_MPI_FAMILY_TAKES_POOLS false
#endif

/* Returns this process's claim, or what GPMPI_MPI_CUDA_AWARE puts in its place. It also sets
 * `gpmpi_process.has_ucc`. MPI must have started. It does not start CUDA. */
gpmpi_mpi_support gpmpi_aware_claim(void);

/* Returns the claim on which the routes of collectives rest. It is equal on all ranks of
 * MPI_COMM_WORLD. A rank whose own library claims less finds an obstacle in all its memory. */
static inline gpmpi_mpi_support gpmpi_aware_support(void)
{
    return gpmpi_process.world != MPI_COMM_NULL ? gpmpi_process.world_mpi : gpmpi_process.mpi;
}

/* Gives this module a communicator for its test, which holds only this process. */
void gpmpi_aware_start(MPI_Comm own);

/* Returns why the library must not get any memory of `gpu` from the calling thread, or
 * GPMPI_WHY_NONE. The first call may run the test. Thread-safe. */
gpmpi_reason gpmpi_aware_gpu_obstacle(struct gpmpi_gpu *gpu);

/* The same for some device memory, which has been classified. */
gpmpi_reason gpmpi_aware_obstacle(const gpmpi_memory *memory);

#endif
