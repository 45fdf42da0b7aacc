/* A module that brings the MPI library with it, as a Python extension does. */
#include "support.h"

static void sums(void)
{
    MPI_Comm comm = warm_comm();
    pending_sum sum = sum_new(MEM_DEVICE, 4 * MIB);
    test_sum(comm, &sum.send, &sum.recv, 1);
    expect_route(test_one_gpu_route());
    sum_start(&sum, comm, 2);
    expect_route(test_one_gpu_route());
    sum_finish(&sum);
    sum_free(&sum);
    MPI_Comm_free(&comm);
}

int extension_main(void)
{
    static char *argv[] = {"extension", NULL};
    return test_main(1, argv, &(test_case){"sums", sums}, 1, 0);
}
