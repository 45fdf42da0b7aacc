/* Ways to end a program that has used every cache. It passes by exiting 0.
 *   --callback  device calls from an attribute callback of MPI_COMM_SELF, inside MPI_Finalize
 *   --atexit    MPI_Finalize runs last of all exit handlers, after CUDA's own
 *   --reset     the device is reset first */
#include "faults.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum {
    BYTES = 320000
};

static bool called_back;

/* The buffers and the type are left for the end of the process to take. */
static void use_everything(int32_t salt)
{
    const test_buffer mapped = buffer_new(MEM_DEVICE, BYTES, 0),
                      pooled = buffer_new(MEM_POOL, BYTES, 0);
    call staged = sum_of(MPI_COMM_WORLD, FORM_BLOCKING, &mapped, &pooled);
    run_sum(MPI_COMM_WORLD, FORM_BLOCKING, &mapped, &pooled, salt);
    expect_route("direct/shared-gpu");
    run_sum(MPI_COMM_WORLD, FORM_NONBLOCKING, &mapped, &pooled, salt + 1);
    expect_route("direct/shared-gpu");
    staged.op = new_user_sum();
    put_addends(&mapped, salt + 2);
    expect_class(call_run(&staged), MPI_SUCCESS);
    expect_route("staged/host-op");
    expect_sum(&pooled, salt + 2);
    MPI_Op_free(&staged.op);
    run_scattered(MPI_COMM_WORLD, new_scattered_type(BYTES / 4), &mapped, salt);
    expect_route("direct/shared-gpu");
}

static int call_back(MPI_Comm comm, int keyval, void *value, void *extra)
{
    (void)comm;
    (void)keyval;
    (void)value;
    (void)extra;
    use_everything(10);
    called_back = true;
    return MPI_SUCCESS;
}

static void finalize(void)
{
    int done = 0;
    MPI_Finalized(&done);
    if (done)
        return;
    CHECK(MPI_Finalize() == MPI_SUCCESS, "MPI_Finalize failed");
    CHECK(called_back == (test_option("callback", NULL) != NULL), "the callback did not run");
    CHECK(arena_descriptor() < 0, "the shared memory is still open");
    test_release_caches();
    if (test_failed())
        _exit(EXIT_FAILURE);
    printf("rank %d has finalised\n", test_rank);
}

int main(int argc, char **argv)
{
    int keyval;
    test_start(argc, argv, TEST_LATE_GPU);
    if (atexit(finalize) != 0)
        test_abort("atexit failed");
    test_start_gpu();
    use_everything(1);
    if (test_option("callback", NULL)) {
        MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, call_back, &keyval, NULL);
        MPI_Comm_set_attr(MPI_COMM_SELF, keyval, NULL);
        MPI_Comm_free_keyval(&keyval);
    }
    if (test_option("reset", NULL)) {
        CUdevice device;
        CU(cuCtxGetDevice(&device));
        CU(cuDevicePrimaryCtxReset(device));
    }
    if (!test_option("atexit", NULL))
        finalize();
    return EXIT_SUCCESS;
}
