/* The extensions by which programs ask whether MPI takes device memory. Both are here under every
 * MPI, since programs look for them at run time too. */
#include <dlfcn.h>

#include <mpi.h>

#include "gpmpi.h"

#ifndef MPIX_GPU_SUPPORT_CUDA
#define MPIX_GPU_SUPPORT_CUDA 0
#endif

int MPIX_Query_cuda_support(void);
int MPIX_GPU_query_support(int gpu_type, int *is_supported);

int MPIX_Query_cuda_support(void)
{
    if (gpmpi_available())
        return 1;
    __typeof__(MPIX_Query_cuda_support) *library = dlsym(RTLD_NEXT, "MPIX_Query_cuda_support");
    return library ? library() : 0;
}

int MPIX_GPU_query_support(int gpu_type, int *is_supported)
{
    const int served = gpu_type == MPIX_GPU_SUPPORT_CUDA && gpmpi_available();
    __typeof__(MPIX_GPU_query_support) *library = dlsym(RTLD_NEXT, "MPIX_GPU_query_support");
    if (library && !(served && is_supported))
        return library(gpu_type, is_supported);
    if (!is_supported)
        return MPI_ERR_ARG;
    *is_supported = gpu_type == MPIX_GPU_SUPPORT_CUDA && MPIX_Query_cuda_support();
    return MPI_SUCCESS;
}
