/* Asks for CUDA support as programs written for Open MPI do: at compile time, and at run time. */
#include <mpi.h>

#include <mpi-ext.h>

#if !defined(MPIX_CUDA_AWARE_SUPPORT) || !MPIX_CUDA_AWARE_SUPPORT
#error "this MPI has no CUDA support"
#endif

int main(int argc, char **argv)
{
    int supported = 0;
    MPI_Init(&argc, &argv);
    supported = MPIX_Query_cuda_support();
    MPI_Allreduce(MPI_IN_PLACE, &supported, 1, MPI_INT, MPI_MIN, MPI_COMM_WORLD);
    MPI_Finalize();
    return supported == 1 ? 0 : 1;
}
