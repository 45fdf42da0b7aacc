/* The queries by which programs find gpmpi. */
#include "p2p_ring.h"

#include <dlfcn.h>

/* With --absent, gpmpi is disabled. Type 0 is CUDA, and 1 is Level Zero. */
static void queries(void)
{
    const int expected = !test_option("absent", NULL);
    int (*cuda)(void) = dlsym(RTLD_DEFAULT, "MPIX_Query_cuda_support");
    int (*gpu)(int, int *) = dlsym(RTLD_DEFAULT, "MPIX_GPU_query_support");
    int answer = -1;
    if (!cuda || !gpu)
        test_abort("a query is not exported");
    CHECK(cuda() == expected, "MPIX_Query_cuda_support gave %d", cuda());
    expect_class(gpu(0, &answer), MPI_SUCCESS);
    CHECK(answer == expected, "the answer for CUDA is %d", answer);
    expect_class(gpu(1, &answer), MPI_SUCCESS);
    CHECK(answer == 0, "the answer for Level Zero is %d", answer);
}

int main(int argc, char **argv)
{
    return test_main(argc, argv, &(test_case){"queries", queries}, 1, 0);
}
