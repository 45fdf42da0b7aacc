/* Calls that are made from inside the MPI library: the program's must be intercepted, and the
 * library's own must not. */
#include "support.h"

#include <stdlib.h>

enum {
    BYTES = 64 * 1024
};

static MPI_Comm inner;
static pending_sum inner_sum;
static int32_t callbacks;

static void sum_from_callback(void)
{
    const uint64_t before = calls_served();
    test_sum(inner, &inner_sum.send, &inner_sum.recv, ++callbacks);
    expect_route(test_one_gpu_route());
    sum_start(&inner_sum, inner, callbacks);
    expect_route(test_one_gpu_route());
    sum_finish(&inner_sum);
    CHECK(calls_served() == before + 2, "the callback's calls were not counted once each");
}

static int on_copy(MPI_Comm comm, int key, void *extra, void *value, void *copy, int *keep)
{
    (void)comm, (void)key, (void)extra;
    sum_from_callback();
    *(void **)copy = value;
    *keep = 1;
    return MPI_SUCCESS;
}

static int on_delete(MPI_Comm comm, int key, void *value, void *extra)
{
    (void)comm, (void)key, (void)value, (void)extra;
    sum_from_callback();
    return MPI_SUCCESS;
}

static void on_error(MPI_Comm *comm, int *code, ...)
{
    (void)comm, (void)code;
    sum_from_callback();
}

static void attach(MPI_Comm comm)
{
    int key;
    MPI_Comm_create_keyval(on_copy, on_delete, &key, NULL);
    MPI_Comm_set_attr(comm, key, NULL);
    MPI_Comm_free_keyval(&key);
}

static void attribute_callbacks(void)
{
    MPI_Comm comm = warm_comm(), copy;
    callbacks = 0;
    attach(comm);
    MPI_Comm_dup(comm, &copy);
    MPI_Comm_free(&comm);
    MPI_Comm_free(&copy);
    CHECK(callbacks == 3, "%d callbacks ran", callbacks);
}

static int use_dying(MPI_Comm comm, int key, void *value, void *extra)
{
    int rank, size, one = 1, sum = 0, from = -1;
    (void)key, (void)value, (void)extra;
    MPI_Comm_rank(comm, &rank);
    MPI_Comm_size(comm, &size);
    MPI_Allreduce(&one, &sum, 1, MPI_INT, MPI_SUM, comm);
    MPI_Sendrecv(&rank, 1, MPI_INT, (rank + 1) % size, 0, &from, 1, MPI_INT, MPI_ANY_SOURCE, 0,
                 comm, MPI_STATUS_IGNORE);
    CHECK(sum == size && from == (rank + size - 1) % size, "sum %d, message %d", sum, from);
    test_sum(comm, &inner_sum.send, &inner_sum.recv, sum);
    if (size > 1)
        expect_racing_route(test_one_gpu_route(), "staged/cold");
    callbacks++;
    return MPI_SUCCESS;
}

static void attach_user_of_dying(MPI_Comm comm)
{
    int key;
    MPI_Comm_create_keyval(MPI_COMM_DUP_FN, use_dying, &key, NULL);
    MPI_Comm_set_attr(comm, key, NULL);
    MPI_Comm_free_keyval(&key);
}

/* A copied attribute is older than gpmpi's own, so its callback may run after gpmpi's. */
static void callback_uses_its_communicator(void)
{
    MPI_Comm comm = warm_comm(), copies[2];
    MPI_Request request;
    callbacks = 0;
    attach_user_of_dying(comm);
    MPI_Comm_dup(comm, &copies[0]);
    MPI_Comm_idup(comm, &copies[1], &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    MPI_Comm_free(&copies[0]);
    MPI_Comm_free(&copies[1]);
    MPI_Comm_free(&comm);
    CHECK(callbacks == 3, "%d callbacks ran", callbacks);
}

/* The MPI library finds the first error, and gpmpi the second. */
static void error_handler(void)
{
    MPI_Comm comm = warm_comm();
    MPI_Errhandler handler;
    pending_sum sum = sum_new(MEM_DEVICE, 256 * KIB);
    callbacks = 0;
    MPI_Comm_create_errhandler(on_error, &handler);
    MPI_Comm_set_errhandler(comm, handler);
    MPI_Errhandler_free(&handler);
    MPI_Bcast(sum.recv.data, 1, MPI_INT32_T, test_size, comm);
    CHECK(callbacks == 1, "a bad root ran the handler %d times", callbacks);
    MPI_Allreduce(sum.send.data, sum.recv.data, sum.count, MPI_INT32_T,
                  test_rank == 0 ? MPI_SUM : MPI_MAX, comm);
    CHECK(callbacks == 2, "after different ops the handler had run %d times", callbacks);
    test_sum(comm, &sum.send, &sum.recv, 1);
    expect_route(test_one_gpu_route());
    sum_free(&sum);
    MPI_Comm_free(&comm);
}

/* The ranks' words alternate in the file, so that the library has to exchange them. */
static void write_and_read(MPI_Comm comm, const test_buffer *out, const test_buffer *in)
{
    const int count = (int)(out->size / sizeof(int32_t));
    MPI_Datatype mine;
    MPI_File file;
    MPI_Request request;
    MPI_Type_create_resized(MPI_INT32_T, 0, test_size * (MPI_Aint)sizeof(int32_t), &mine);
    MPI_Type_commit(&mine);
    if (MPI_File_open(comm, "words", MPI_MODE_CREATE | MPI_MODE_RDWR, MPI_INFO_NULL, &file))
        test_abort("cannot open a file");
    MPI_File_set_errhandler(file, MPI_ERRORS_ARE_FATAL);
    MPI_File_set_view(file, test_rank * (MPI_Offset)sizeof(int32_t), MPI_INT32_T, mine, "native",
                      MPI_INFO_NULL);
    MPI_File_write_all(file, out->data, count, MPI_INT32_T, MPI_STATUS_IGNORE);
    MPI_File_sync(file);
    MPI_Barrier(comm);
    MPI_File_sync(file);
    MPI_File_set_view(file, 0, MPI_INT32_T, MPI_INT32_T, "native", MPI_INFO_NULL);
    MPI_File_iread_at_all(file, 0, in->data, count * test_size, MPI_INT32_T, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    MPI_File_close(&file);
    MPI_Type_free(&mine);
}

static void file_io(void)
{
    MPI_Comm comm = warm_comm();
    pending_sum sum = sum_new(MEM_DEVICE, BYTES);
    test_buffer out = buffer_new(MEM_HOST, KIB, 0);
    test_buffer in = buffer_new(MEM_HOST, KIB * (size_t)test_size, 0);
    buffer_put_ints(&out, test_rank, test_size);
    sum_start(&sum, comm, 1);
    expect_route(test_one_gpu_route());
    const uint64_t before = calls_served();
    write_and_read(comm, &out, &in);
    const int counted = (int)(calls_served() - before);
    CHECK(counted == 0, "%d of the MPI library's own calls were intercepted", counted);
    buffer_expect_ints(&in, 0, 1, "the file");
    sum_finish(&sum);
    buffer_free(&out);
    buffer_free(&in);
    sum_free(&sum);
    MPI_Comm_free(&comm);
}

int main(int argc, char **argv)
{
    test_start(argc, argv, 0);
    inner = warm_comm();
    inner_sum = sum_new(MEM_DEVICE, BYTES);
    for (int32_t use = 0; use < 2; use++) /* so that the buffers are not new */
        test_sum(inner, &inner_sum.send, &inner_sum.recv, use);
    test_run("attribute-callbacks", attribute_callbacks);
    test_run("callback-uses-its-communicator", callback_uses_its_communicator);
    test_run("error-handler", error_handler);
    test_run("file-io", file_io);

    /* Libraries clean up from a callback that MPI_Finalize runs. */
    callbacks = 0;
    attach_user_of_dying(MPI_COMM_SELF);
    attach(MPI_COMM_SELF);
    MPI_Allreduce(MPI_IN_PLACE, &callbacks, 1, MPI_INT32_T, MPI_SUM,
                  MPI_COMM_SELF); /* its first use */
    const int status = test_finish();
    CHECK(callbacks == 2, "MPI_Finalize ran %d callbacks", callbacks);
    return test_failed() ? EXIT_FAILURE : status;
}
