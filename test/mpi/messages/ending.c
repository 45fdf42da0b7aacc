/* Rank 0 enters MPI_Finalize before rank 1 has received its last messages. It passes by exiting 0.
 *   --callback  more messages from an attribute callback of MPI_COMM_SELF, inside MPI_Finalize
 *   --atexit    MPI_Finalize runs last of all exit handlers, after CUDA's own
 *   --reset     rank 0 resets its device first
 *   --freed     rank 1 has freed receives into host memory, and a message comes for only one */
#include "messages.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum {
    TAG = 5,
    FREED_TAG,
    UNMATCHED_TAG
};

static bool called_back;
static test_buffer freed_in, unmatched_in; /* of rank 1, with --freed */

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
    if (freed_in.data) {
        expect_message(&freed_in, 0);
        expect_blank(&unmatched_in);
    }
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

static void post_and_free(const test_buffer *in, int tag)
{
    MPI_Request request = irecv_all(in, 0, tag, WORLD);
    MPI_Request_free(&request);
}

/* Rank 1 may be in MPI_Finalize well before the message is sent. */
static void end_with_freed_receives(void)
{
    if (test_rank == 1) {
        freed_in = new_blank(MEM_HOST, LARGE);
        post_and_free(&unmatched_in, UNMATCHED_TAG);
        post_and_free(&freed_in, FREED_TAG);
    } else if (test_rank == 0) {
        const test_buffer out = new_message(MEM_DEVICE, LARGE, 0);
        message_facts facts = facts_of(0, 1, &out);
        facts.target = MEM_HOST;
        sleep_ms(300);
        ssend_all(&out, 1, FREED_TAG, WORLD);
        expect_sent(facts);
    }
}

int main(int argc, char **argv)
{
    test_start(argc, argv, TEST_LATE_GPU);
    if (test_option("freed", NULL) && test_rank == 1) { /* gpmpi does not track this one */
        unmatched_in = new_blank(MEM_HOST, SMALL);
        post_and_free(&unmatched_in, UNMATCHED_TAG);
    }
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
    if (test_option("freed", NULL))
        end_with_freed_receives();
    if (!test_option("atexit", NULL))
        finalize();
    return EXIT_SUCCESS;
}
