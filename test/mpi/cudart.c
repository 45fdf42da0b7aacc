/* A program with its own static CUDA runtime, whose frees nothing can intercept. */
#include "harness/harness.h"

#include <cuda_runtime_api.h>

static void allocate_sum_free(void)
{
    enum {
        BYTES = 4096
    };
    for (int round = 0; round < 200; round++) {
        void *memory = NULL;
        if (cudaMalloc(&memory, 2 * BYTES) != cudaSuccess)
            test_abort("cudaMalloc failed");
        test_buffer buffer = {.kind = MEM_DEVICE, .base = memory, .capacity = 2 * BYTES};
        buffer_reshape(&buffer, BYTES, 0);
        test_routed_sum(MPI_COMM_WORLD, NULL, &buffer, round);
        test_routed_sum(MPI_COMM_WORLD, NULL, &buffer, -round);
        expect_route(test_one_gpu_route());
        CHECK(cudaFree(memory) == cudaSuccess, "cudaFree failed");
    }
}

int main(int argc, char **argv)
{
    return test_main(argc, argv, &(test_case){"allocate-sum-free", allocate_sum_free}, 1, 0);
}
