/* Rank 0 enters MPI_Finalize before rank 1 has received its last messages. It passes by exiting 0.
 *   --callback  more messages from an attribute callback of MPI_COMM_SELF, inside MPI_Finalize
 *   --atexit    MPI_Finalize runs last of all exit handlers, after CUDA's own
 *   --reset     rank 0 resets its device first */
#include "messages.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum {
    TAG = 5
};

static bool called_back;

static int call_back(MPI_Comm comm, int keyval, void *value, void *extra)
{
    (void)comm;
    (void)keyval;
    (void)value;
    (void)extra;
    pass_new_around(WORLD, MEM_DEVICE, MEM_DEVICE, LARGE);
    pass_new_around(WORLD, MEM_POOL, MEM_POOL, LARGE);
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
    if (test_failed())
        _exit(EXIT_FAILURE);
    printf("rank %d has finalised\n", test_rank);
}

/* The send of a freed request may still need its buffer, so the process's end frees it. */
static void last_message(mem_kind kind, size_t bytes, bool freed)
{
    const test_buffer buffer = new_message(kind, bytes, test_rank);
    if (test_rank == 1) {
        recv_all(&buffer, 0, TAG, WORLD, MPI_STATUS_IGNORE);
        expect_received(facts_of(0, 1, &buffer));
        expect_message(&buffer, 0);
    } else if (test_rank == 0) {
        MPI_Request request = isend_all(&buffer, 1, TAG, WORLD);
        if (freed)
            MPI_Request_free(&request);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
    }
}

int main(int argc, char **argv)
{
    test_start(argc, argv, TEST_LATE_GPU);
    if (atexit(finalize) != 0)
        test_abort("atexit failed");
    test_start_gpu();
    switch_all_pairs();
    pass_new_around(WORLD, MEM_DEVICE, MEM_DEVICE, LARGE);
    if (test_option("callback", NULL)) {
        int keyval;
        MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, call_back, &keyval, NULL);
        MPI_Comm_set_attr(MPI_COMM_SELF, keyval, NULL);
        MPI_Comm_free_keyval(&keyval);
    }
    const bool keeps_cuda = !test_option("reset", NULL) && !test_option("atexit", NULL);
    if (test_rank == 1) {
        await_flag("ending");
        sleep_ms(100); /* makes it likely that rank 0 is inside MPI_Finalize */
    }
    last_message(MEM_DEVICE, SMALL, false);
    last_message(MEM_POOL, SMALL, false);
    if (keeps_cuda) {
        last_message(MEM_DEVICE, LARGE, true);
        last_message(MEM_POOL, LARGE, true);
    }
    if (test_rank == 0 && test_option("reset", NULL)) {
        CUdevice device;
        CU(cuCtxGetDevice(&device));
        CU(cuDevicePrimaryCtxReset(device));
    }
    if (test_rank == 0)
        raise_flag("ending");
    if (!test_option("atexit", NULL))
        finalize();
    return EXIT_SUCCESS;
}
