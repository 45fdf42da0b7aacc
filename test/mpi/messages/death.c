/* A message can never complete, and the rank that waits for it must get an error. The job cannot
 * finalise, so it prints its verdict and aborts. Rank 0 sends to rank 1.
 *   --dies=sender    before its stream has produced the data
 *   --dies=receiver  after its receive has matched, with most of the data still to come
 *   --dies=kernel    a kernel of gpmpi's faults, as EMU_FAULT_KERNEL says, and ruins its context */
#include "messages.h"

#include <signal.h>
#include <stdio.h>
#include <string.h>

enum {
    SENDER,
    RECEIVER,
    TAG = 5,
    UNBUFFERABLE = 320 << 20, /* more than all bounce buffers hold */
    MOST_MESSAGES = 200
};

/* The victim's default stream is blocked, so its end of the message is posted but cannot move. */
static void outlive(MPI_Comm comm, int victim)
{
    const test_buffer buffer =
        victim == SENDER ? buffer_new(MEM_DEVICE, LARGE, 0) : buffer_new(MEM_POOL, UNBUFFERABLE, 0);
    if (test_rank == victim)
        hold_stream(NULL);
    MPI_Request request = test_rank == SENDER ? isend_all(&buffer, RECEIVER, TAG, comm)
                                              : irecv_all(&buffer, SENDER, TAG, comm);
    meet();
    meet();
    if (test_rank == victim) {
        progress_for_ms(50);
        raise(SIGKILL);
    }
    log_begin();
    const int code = MPI_Wait(&request, MPI_STATUS_IGNORE);
    const char *text = log_end();
    expect_class(code, MPI_ERR_OTHER);
    expect_text(text, "rank %d has died", victim);
}

/* Either rank may be the one that launches. No receive may succeed with wrong bytes, and the first
 * rank to get an error ends the job. */
static void lose_a_kernel(MPI_Comm comm)
{
    const test_buffer buffer = buffer_new(MEM_DEVICE, LARGE, 0);
    MPI_Datatype type = new_scattered_type(LARGE / 4);
    int code = MPI_SUCCESS;
    put_scattered(&buffer, 1);
    log_begin();
    for (int i = 0; i < MOST_MESSAGES && code == MPI_SUCCESS; i++) {
        if (test_rank == SENDER) {
            code = MPI_Ssend(buffer.data, 1, type, RECEIVER, TAG, comm);
            continue;
        }
        put_scattered(&buffer, 1);
        code = MPI_Recv(buffer.data, 1, type, SENDER, TAG, comm, MPI_STATUS_IGNORE);
        if (code == MPI_SUCCESS)
            expect_scattered(&buffer, 1);
    }
    const char *text = log_end();
    expect_class(code, MPI_ERR_OTHER);
    CHECK(strstr(text, "CUDA failed") || strstr(text, "another rank has failed"),
          "the log does not give the cause: %s", text);
}

int main(int argc, char **argv)
{
    hide_from_launcher();
    messages_start(argc, argv, 0);
    skip_job_under_mps();
    MPI_Comm comm = new_noting_comm();
    const char *dies = test_option("dies", "sender");
    if (strcmp(dies, "kernel") == 0) {
        lose_a_kernel(comm);
    } else {
        pass_new_around(comm, MEM_DEVICE, MEM_DEVICE, LARGE);
        outlive(comm, strcmp(dies, "sender") == 0 ? SENDER : RECEIVER);
    }
    if (!test_failed())
        printf("rank %d got an error that gives the cause\n", test_rank);
    return abort_job();
}
