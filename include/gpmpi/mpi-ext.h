/* For programs that look in Open MPI's <mpi-ext.h> for the CUDA query. MPICH has no such header,
 * and an Open MPI that was built without CUDA answers no there, at compile time. With this folder
 * first on the include path they compile, and ask at run time, when gpmpi can answer. */
#ifndef GPMPI_MPI_EXT_H
#define GPMPI_MPI_EXT_H

/* Otherwise -pedantic objects to #include_next. */
#pragma GCC system_header

#include <mpi.h>

#if __has_include_next(<mpi-ext.h>)
#include_next <mpi-ext.h>
#endif

#undef MPIX_CUDA_AWARE_SUPPORT
#define MPIX_CUDA_AWARE_SUPPORT 1

#ifdef __cplusplus
extern "C" {
#endif

/* 1 if MPI calls take CUDA buffers, else 0. Without gpmpi loaded, the MPI library answers. */
int MPIX_Query_cuda_support(void);

#ifdef __cplusplus
}
#endif

#endif
