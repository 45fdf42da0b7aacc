/* The program's probes, and the one that gpmpi makes for a blocking receive. Rank 0 receives. Rank
 * 1 is on its host, and rank 2 poses as another. */
#include "messages.h"

#include <dlfcn.h>
#include <pthread.h>
#include <string.h>

enum {
    RECEIVER,
    NEAR,
    FAR,
    TAG = 5,
    UNTOUCHED = 12345
};

/* ---- MPI leaves MPI_ERROR alone in a call that completes one operation ---- */

typedef enum probe_call {
    BY_PROBE,
    BY_IPROBE,
    BY_MPROBE,
    BY_IMPROBE,
    PROBE_CALLS
} probe_call;

static void probe_and_receive(probe_call how, const test_buffer *in)
{
    MPI_Status status = {.MPI_ERROR = UNTOUCHED};
    MPI_Message message = MPI_MESSAGE_NULL;
    if (how == BY_PROBE)
        MPI_Probe(NEAR, TAG, WORLD, &status);
    if (how == BY_MPROBE)
        MPI_Mprobe(NEAR, TAG, WORLD, &message, &status);
    for (int found = 0; how == BY_IPROBE && !found; sleep_ms(0.05))
        MPI_Iprobe(NEAR, TAG, WORLD, &found, &status);
    for (int found = 0; how == BY_IMPROBE && !found; sleep_ms(0.05))
        MPI_Improbe(NEAR, TAG, WORLD, &found, &message, &status);
    expect_status(&status, NEAR, TAG, in->size);
    CHECK(status.MPI_ERROR == UNTOUCHED, "the probe set MPI_ERROR to %d", status.MPI_ERROR);

    status.MPI_ERROR = UNTOUCHED;
    if (message == MPI_MESSAGE_NULL)
        recv_all(in, NEAR, TAG, WORLD, &status);
    else
        MPI_Mrecv(in->data, (int)in->size, MPI_BYTE, &message, &status);
    expect_received(facts_of(NEAR, RECEIVER, in));
    CHECK(status.MPI_ERROR == UNTOUCHED, "the receive set MPI_ERROR to %d", status.MPI_ERROR);
    expect_message(in, NEAR);
}

static void error_field_is_left_alone(void)
{
    test_buffer buffer = buffer_new(MEM_DEVICE, SMALL, 0);
    for (probe_call how = BY_PROBE; how < PROBE_CALLS; how++) {
        test_context("kind %d of probe", (int)how);
        put_message(&buffer, test_rank);
        if (test_rank == NEAR)
            ssend_all(&buffer, RECEIVER, TAG, WORLD);
        if (test_rank == RECEIVER)
            probe_and_receive(how, &buffer);
    }
    buffer_free(&buffer);
}

/* ---- Another thread receives the message that a wildcard receive has just probed ---- */

static test_buffer taken;

static void *receive_from_far(void *unused)
{
    recv_all(&taken, FAR, TAG, WORLD, MPI_STATUS_IGNORE);
    return unused;
}

static void take_in_another_thread(void)
{
    pthread_t thread;
    if (pthread_create(&thread, NULL, receive_from_far, NULL) != 0)
        test_abort("cannot start a thread");
    pthread_join(thread, NULL);
    raise_flag("taken");
}

static void call_after_probe(void (*action)(void))
{
    void (*set)(void (*)(void));
    void *symbol = dlsym(RTLD_DEFAULT, "after_probe_call");
    if (!symbol)
        test_abort("this case needs after_probe.so in LD_PRELOAD, after gpmpi");
    memcpy(&set, &symbol, sizeof set);
    set(action);
}

/* Rank 2 sends only once. So the wildcard receive must go on to match rank 1's message. */
static void probed_message_is_taken(void)
{
    test_buffer buffer = new_message(MEM_DEVICE, SMALL, test_rank);
    MPI_Status status;
    if (test_rank == NEAR)
        await_flag("taken");
    if (test_rank != RECEIVER) {
        ssend_all(&buffer, RECEIVER, TAG, WORLD);
        expect_sent(facts_of(test_rank, RECEIVER, &buffer));
    } else {
        taken = new_blank(MEM_HOST, SMALL);
        call_after_probe(take_in_another_thread);
        recv_all(&buffer, MPI_ANY_SOURCE, TAG, WORLD, &status);
        expect_received(facts_of(NEAR, RECEIVER, &buffer));
        expect_status(&status, NEAR, TAG, SMALL);
        expect_message(&buffer, NEAR);
        expect_message(&taken, FAR);
        buffer_free(&taken);
    }
    buffer_free(&buffer);
}

int main(int argc, char **argv)
{
    static const test_case cases[] = {{"error-field-is-left-alone", error_field_is_left_alone},
                                      {"probed-message-is-taken", probed_message_is_taken}};
    messages_start(argc, argv, TEST_THREADS);
    if (test_size != 3)
        test_abort("this test takes 3 ranks");
    return messages_run(cases, COUNT_OF(cases));
}
