/* The call that most tests make: a sum whose answer is known. */
#include "harness.h"

#include <stdlib.h>

void buffer_put_ints(const test_buffer *buffer, int32_t first, int32_t step)
{
    int32_t *values = test_alloc(buffer->size);
    for (size_t i = 0; i < buffer->size / sizeof *values; i++)
        values[i] = first + step * (int32_t)(i % INT_PERIOD);
    buffer_put(buffer, values);
    free(values);
}

bool buffer_expect_ints(const test_buffer *buffer, int32_t first, int32_t step, const char *what)
{
    int32_t *values = test_alloc(buffer->size);
    for (size_t i = 0; i < buffer->size / sizeof *values; i++)
        values[i] = first + step * (int32_t)(i % INT_PERIOD);
    bool right = buffer_expect(buffer, values, what);
    free(values);
    return right;
}

bool test_sum(MPI_Comm comm, test_buffer *send, test_buffer *recv, int32_t salt)
{
    int rank, n;
    MPI_Comm_rank(comm, &rank);
    MPI_Comm_size(comm, &n);
    buffer_put_ints(send ? send : recv, rank + 1 + salt, 1);
    int error = MPI_Allreduce(send ? send->data : MPI_IN_PLACE, recv->data,
                              (int)(recv->size / sizeof(int32_t)), MPI_INT32_T, MPI_SUM, comm);
    return CHECK(error == MPI_SUCCESS, "MPI_Allreduce returned %d", error) &&
           buffer_expect_ints(recv, n * (n + 1) / 2 + n * salt, n, "the sum");
}

void test_routed_sum(MPI_Comm comm, test_buffer *send, test_buffer *recv, int32_t salt)
{
    test_sum(comm, send, recv, salt);
    expect_routed(&(test_call){.comm = comm,
                               .send = send,
                               .recv = recv,
                               .send_bytes = recv->size,
                               .recv_bytes = recv->size,
                               .element = sizeof(int32_t)});
}

/* NOLINTNEXTLINE(readability-non-const-parameter): MPI_User_function */
static void add_ints(void *in, void *inout, int *count, MPI_Datatype *type)
{
    (void)type;
    for (int i = 0; i < *count; i++)
        ((int32_t *)inout)[i] += ((const int32_t *)in)[i];
}

MPI_Op new_user_sum(void)
{
    MPI_Op op;
    MPI_Op_create(add_ints, 1, &op);
    return op;
}
