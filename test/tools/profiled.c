/* Makes known calls on device memory, for pmpi_tool.c to count. It checks that gpmpi serves each
 * once. */
#include "../mpi/harness/harness.h"

#define ROUNDS 3

static void each_call_is_served_once(void)
{
    test_buffer send = buffer_new(MEM_DEVICE, MIB, 0), recv = buffer_new(MEM_DEVICE, MIB, 0);
    for (int round = 0; round < ROUNDS; round++) {
        MPI_Request request = MPI_REQUEST_NULL;
        test_sum(MPI_COMM_WORLD, &send, &recv, round);
        expect_route("direct/setting");
        buffer_put_ints(&send, round, 1);
        MPI_Isend(send.data, MIB, MPI_BYTE, 1 - test_rank, 0, MPI_COMM_WORLD, &request);
        MPI_Recv(recv.data, MIB, MPI_BYTE, 1 - test_rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        buffer_expect_ints(&recv, round, 1, "the message");
    }
    const uint64_t served = test_call_count(GPMPI_BACKEND_DIRECT);
    CHECK(served == 3 * ROUNDS, "direct served %d calls", (int)served);
    buffer_free(&send);
    buffer_free(&recv);
}

int main(int argc, char **argv)
{
    static const test_case cases[] = {{"once", each_call_is_served_once}};
    return test_main(argc, argv, cases, COUNT_OF(cases), 0);
}
