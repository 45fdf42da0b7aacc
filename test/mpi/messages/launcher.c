/* Rank 0 is the launcher, but has not loaded gpmpi's kernels. Loading them would wait for a stream
 * that its program has blocked. Strided messages from rank 1 to rank 2 must complete all the same.
 */
#include "messages.h"

#include <sched.h>

enum {
    LAUNCHER,
    SENDER,
    RECEIVER,
    TAG = 5,
    INTS = 1000,
    ROUNDS =
        40 /* in each, the scheduler decides whether rank 0 sees the job before rank 2 runs it */
};

/* The last rank to post a device message after a pause becomes the launcher. So rank 0 posts last,
 * and then polls until rank 2 says that it has its data. */
static void poll_as_launcher(const test_buffer *in)
{
    await_flag("send-posted");
    sleep_ms(1);
    MPI_Request request = irecv_all(in, RECEIVER, TAG, WORLD);
    raise_flag("launcher-polls");
    for (int done = 0; !done; sched_yield())
        MPI_Test(&request, &done, MPI_STATUS_IGNORE);
}

static void send_strided(const test_buffer *out, MPI_Datatype type)
{
    MPI_Request request;
    await_flag("receive-posted");
    MPI_Issend(out->data, 1, type, RECEIVER, TAG, WORLD, &request);
    raise_flag("send-posted");
    await_flag("received");
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    expect_sent(facts_of(SENDER, RECEIVER, out));
}

static void receive_strided(const test_buffer *in, MPI_Datatype type, int32_t salt)
{
    MPI_Request request;
    MPI_Irecv(in->data, 1, type, SENDER, TAG, WORLD, &request);
    raise_flag("receive-posted");
    await_flag("launcher-polls");
    for (int done = 0; !done; sched_yield())
        MPI_Test(&request, &done, MPI_STATUS_IGNORE);
    expect_received(facts_of(SENDER, RECEIVER, in));
    expect_scattered(in, salt);
    raise_flag("received");
    MPI_Send(NULL, 0, MPI_BYTE, LAUNCHER, TAG, WORLD);
}

static void launcher_has_no_kernels(void)
{
    CUstream stream = NULL;
    MPI_Datatype type = new_scattered_type(INTS);
    if (test_rank == LAUNCHER)
        reset_gpu(); /* unloads the kernels */
    test_buffer buffer = buffer_new(MEM_DEVICE, INTS * sizeof(int32_t), 0);
    if (test_rank == LAUNCHER) {
        CU(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
        hold_stream(stream);
    }
    for (int32_t round = 0; round < ROUNDS && test_all(!test_failed()); round++) {
        if (test_rank == LAUNCHER) {
            poll_as_launcher(&buffer);
            CHECK(stand_in_count("emu_live_modules") == 0, "the launcher has loaded kernels");
        } else if (test_rank == SENDER) {
            buffer_put_ints(&buffer, round, 1);
            send_strided(&buffer, type);
        } else {
            put_scattered(&buffer, round);
            receive_strided(&buffer, type, round);
        }
    }
    if (test_rank == LAUNCHER) {
        release_stream();
        CU(cuStreamDestroy(stream));
    }
    buffer_free(&buffer);
    MPI_Type_free(&type);
}

int main(int argc, char **argv)
{
    static const test_case cases[] = {{"launcher-has-no-kernels", launcher_has_no_kernels}};
    messages_start(argc, argv, 0);
    if (test_size != 3 || !test_on_stand_in())
        test_abort("this test takes 3 ranks on the stand-in driver");
    return messages_run(cases, COUNT_OF(cases));
}
