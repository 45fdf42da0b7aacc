/* The few collectives that these tests make, with known answers. */
#include "faults.h"

#include <stdlib.h>

#if MPI_VERSION >= 4
#define PERSISTENT(name, ...) MPI_##name##_init(__VA_ARGS__, MPI_INFO_NULL, request)
#else
#define PERSISTENT(name, ...) MPI_ERR_OTHER
#endif

#define IN_FORM(name, nonblocking, ...)                                                            \
    (what->form == FORM_BLOCKING      ? MPI_##name(__VA_ARGS__)                                    \
     : what->form == FORM_NONBLOCKING ? MPI_##nonblocking(__VA_ARGS__, request)                    \
                                      : PERSISTENT(name, __VA_ARGS__))

const char *form_name(call_form form)
{
    static const char *const names[] = {"blocking", "nonblocking", "persistent"};
    return names[form];
}

bool have_form(call_form form)
{
    if (form != FORM_PERSISTENT || MPI_VERSION >= 4)
        return true;
    test_skip("persistent collectives need MPI 4");
    return false;
}

call sum_of(MPI_Comm comm, call_form form, const test_buffer *send, const test_buffer *recv)
{
    return (call){.coll = ALLREDUCE,
                  .form = form,
                  .comm = comm,
                  .send = send->data,
                  .recv = recv->data,
                  .count = (int)(recv->size / sizeof(int32_t)),
                  .type = MPI_INT32_T,
                  .op = MPI_SUM};
}

void put_addends(const test_buffer *send, int32_t salt)
{
    buffer_put_ints(send, test_rank + 1 + salt, 1);
}

bool expect_sum(const test_buffer *recv, int32_t salt)
{
    const int n = test_size;
    return buffer_expect_ints(recv, n * (n + 1) / 2 + n * salt, n, "the sum");
}

int call_make(const call *what, MPI_Request *request)
{
    const call c = *what;
    *request = MPI_REQUEST_NULL;
    switch (c.coll) {
    case ALLREDUCE:
        return IN_FORM(Allreduce, Iallreduce, c.send, c.recv, c.count, c.type, c.op, c.comm);
    case REDUCE:
        return IN_FORM(Reduce, Ireduce, c.send, c.recv, c.count, c.type, c.op, c.root, c.comm);
    case BCAST:
        return IN_FORM(Bcast, Ibcast, c.recv, c.count, c.type, c.root, c.comm);
    case ALLGATHER:
        return IN_FORM(Allgather, Iallgather, c.send, c.count, c.type, c.recv, c.count, c.type,
                       c.comm);
    default:
        return IN_FORM(Alltoallv, Ialltoallv, c.send, c.send_counts, c.displs, c.type, c.recv,
                       c.recv_counts, c.displs, c.type, c.comm);
    }
}

int call_run(const call *what)
{
    MPI_Request request;
    int code = call_make(what, &request);
    if (code != MPI_SUCCESS || what->form == FORM_BLOCKING)
        return code;
    if (what->form == FORM_PERSISTENT)
        code = MPI_Start(&request);
    if (code == MPI_SUCCESS)
        code = MPI_Wait(&request, MPI_STATUS_IGNORE);
    if (what->form == FORM_PERSISTENT)
        MPI_Request_free(&request);
    return code;
}

void run_sum(MPI_Comm comm, call_form form, const test_buffer *send, const test_buffer *recv,
             int32_t salt)
{
    const call sum = sum_of(comm, form, send, recv);
    put_addends(send, salt);
    if (expect_class(call_run(&sum), MPI_SUCCESS))
        expect_sum(recv, salt);
}

bool scattered_holds(int index)
{
    const uint32_t square = (uint32_t)index * (uint32_t)index;
    return square * 2654435761U >> 30 != 0;
}

MPI_Datatype new_scattered_type(int ints)
{
    int *places = test_alloc((size_t)ints * sizeof *places), count = 0;
    MPI_Datatype type;
    for (int i = 0; i < ints; i++)
        if (scattered_holds(i))
            places[count++] = i;
    MPI_Type_create_indexed_block(count, 1, places, MPI_INT32_T, &type);
    MPI_Type_commit(&type);
    free(places);
    return type;
}

void put_scattered(const test_buffer *buffer, int32_t salt)
{
    buffer_put_ints(buffer, test_rank == 0 ? salt : -1, test_rank == 0 ? 1 : 0);
}

bool expect_scattered(const test_buffer *buffer, int32_t salt)
{
    int32_t *values = test_alloc(buffer->size);
    for (int i = 0; i < (int)(buffer->size / sizeof *values); i++)
        values[i] = test_rank == 0 || scattered_holds(i) ? salt + i % INT_PERIOD : -1;
    const bool right = buffer_expect(buffer, values, "the scattered broadcast");
    free(values);
    return right;
}

void run_scattered(MPI_Comm comm, MPI_Datatype type, const test_buffer *buffer, int32_t salt)
{
    put_scattered(buffer, salt);
    if (expect_class(MPI_Bcast(buffer->data, 1, type, 0, comm), MPI_SUCCESS))
        expect_scattered(buffer, salt);
}

MPI_Comm new_pair_intercomm(void)
{
    MPI_Comm pair;
    if (test_size % 2 != 0)
        test_abort("this test takes an even number of ranks");
    MPI_Intercomm_create(MPI_COMM_SELF, 0, MPI_COMM_WORLD, test_rank ^ 1, 0, &pair);
    return pair;
}
