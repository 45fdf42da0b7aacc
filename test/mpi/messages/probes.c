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

/* `hook` is a function of after_probe.c. */
static void set_action(const char *hook, void (*action)(void))
{
    void (*set)(void (*)(void));
    void *symbol = dlsym(RTLD_DEFAULT, hook);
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
        set_action("after_probe_call", take_in_another_thread);
        recv_all(&buffer, MPI_ANY_SOURCE, TAG, WORLD, &status);
        expect_received(facts_of(NEAR, RECEIVER, &buffer));
        expect_status(&status, NEAR, TAG, SMALL);
        expect_message(&buffer, NEAR);
        expect_message(&taken, FAR);
        buffer_free(&taken);
    }
    buffer_free(&buffer);
}

/* ---- The same for a matched probe, and a thread that has been in one since before CUDA started
 * ---- */

static void pause_early_probe(void)
{
    static bool has_message;
    raise_flag(has_message ? "has-message" : "has-begun");
    if (!has_message)
        await_flag("may-look");
    has_message = true;
}

static void let_early_probe_take_it(void)
{
    raise_flag("may-look");
    await_flag("has-message");
    sleep_ms(20); /* gives that call the time to end, if it can */
}

static void *probe_for_bytes(void *bytes)
{
    char data[SMALL];
    MPI_Message message;
    MPI_Status status;
    MPI_Mprobe(NEAR, TAG, WORLD, &message, &status);
    expect_status(&status, NEAR, TAG, *(const size_t *)bytes);
    MPI_Mrecv(data, SMALL, MPI_BYTE, &message, &status);
    return NULL;
}

/* The later probe sees a message with data, but gets the empty one after it. If it left that one's
 * record, each later device message would get the record before its own. */
static void probe_gets_another_message(void)
{
    static pthread_t early;
    size_t early_bytes = SMALL;
    if (test_rank == RECEIVER) {
        set_action("around_mprobe_call", pause_early_probe);
        if (pthread_create(&early, NULL, probe_for_bytes, &early_bytes) != 0)
            test_abort("cannot start a thread");
        await_flag("has-begun");
    }
    test_start_gpu();
    switch_all_pairs();
    test_buffer buffer = new_message(MEM_DEVICE, SMALL, test_rank);
    if (test_rank == NEAR) {
        MPI_Send((char[SMALL]){0}, SMALL, MPI_BYTE, RECEIVER, TAG, WORLD);
        MPI_Send(NULL, 0, MPI_BYTE, RECEIVER, TAG, WORLD);
    }
    meet();
    if (test_rank == RECEIVER) {
        set_action("after_probe_call", let_early_probe_take_it);
        probe_for_bytes(&(size_t){0});
        pthread_join(early, NULL);
    }
    meet();
    if (test_rank == NEAR)
        MPI_Send(buffer.data, SMALL, MPI_BYTE, RECEIVER, TAG, WORLD);
    if (test_rank == RECEIVER)
        probe_and_receive(BY_PROBE, &buffer);
    buffer_free(&buffer);
}

/* ---- A probe is the first use of a communicator, and another thread receives meanwhile ---- */

static MPI_Comm fresh;
static pthread_t receiver;

static void *receive_on_fresh(void *unused)
{
    MPI_Status status;
    recv_all(&taken, NEAR, TAG, fresh, &status);
    expect_status(&status, NEAR, TAG, SMALL);
    expect_received(facts_of(NEAR, RECEIVER, &taken));
    return unused;
}

static void start_receiver(void)
{
    if (pthread_create(&receiver, NULL, receive_on_fresh, NULL) != 0)
        test_abort("cannot start a thread");
    sleep_ms(20);
}

/* From the second round on, the communicator is likely to get the last one's handle and state. */
static void two_first_uses(void)
{
    taken = buffer_new(MEM_DEVICE, SMALL, 0);
    for (int round = 0; round < 3; round++) {
        MPI_Request request;
        int found;
        put_message(&taken, test_rank == NEAR ? round : -1);
        MPI_Comm_idup(WORLD, &fresh, &request);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        if (test_rank == NEAR)
            MPI_Send(taken.data, SMALL, MPI_BYTE, RECEIVER, TAG, fresh);
        if (test_rank == RECEIVER) {
            set_action("in_topo_test_call", start_receiver);
            MPI_Iprobe(NEAR, TAG + 1, fresh, &found, MPI_STATUS_IGNORE);
            pthread_join(receiver, NULL);
            expect_message(&taken, round);
        }
        MPI_Comm_free(&fresh);
    }
    buffer_free(&taken);
}

int main(int argc, char **argv)
{
    static const test_case cases[] = {{"error-field-is-left-alone", error_field_is_left_alone},
                                      {"probed-message-is-taken", probed_message_is_taken},
                                      {"two-first-uses", two_first_uses}};
    test_start(argc, argv, TEST_THREADS | TEST_LATE_GPU);
    if (test_size != 3)
        test_abort("this test takes 3 ranks");
    test_run("probe-gets-another-message", probe_gets_another_message);
    if (!test_has_gpu()) { /* that case has not been selected */
        test_start_gpu();
        switch_all_pairs();
    }
    return messages_run(cases, COUNT_OF(cases));
}
