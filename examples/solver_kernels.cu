/* A kernel for each step of the solver. */
#include "solver_kernels.h"

#define X(name)                                                                                    \
    extern "C" __global__ void solver_##name(slab s)                                               \
    {                                                                                              \
        step_##name(s, blockIdx.x *blockDim.x + threadIdx.x, gridDim.x * blockDim.x);              \
    }
SOLVER_STEPS(X)
