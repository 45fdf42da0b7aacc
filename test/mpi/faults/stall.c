/* The last rank comes late. The `timeout` cases need GPMPI_TIMEOUT; `warning` needs none, and takes
 * a minute. */
#include "faults.h"

#include <stdlib.h>
#include <string.h>

enum {
    BYTES = 320000, /* large enough to vote anywhere */
    CANARY = 77,
    GO_TAG = 1,
    STALL_SECONDS = 60
};

static MPI_Comm comm;
static test_buffer send, recv;

static bool is_late(void)
{
    return test_rank == test_size - 1;
}

static double timeout_seconds(void)
{
    const char *text = getenv("GPMPI_TIMEOUT");
    if (!text)
        test_abort("this case needs GPMPI_TIMEOUT");
    return strtod(text, NULL);
}

static void open_comm(void)
{
    send = buffer_new(MEM_DEVICE, BYTES, 0);
    recv = buffer_new(MEM_DEVICE, BYTES, 0);
    comm = new_noting_comm();
    MPI_Comm_set_name(comm, "solver");
    for (int32_t salt = 0; salt < 2; salt++) /* the second maps the buffers */
        run_sum(comm, FORM_BLOCKING, &send, &recv, salt);
    put_addends(&send, 9);
    buffer_put_ints(&recv, CANARY, 0);
    meet();
}

static void close_comm(void)
{
    MPI_Comm_free(&comm);
    buffer_free(&send);
    buffer_free(&recv);
}

static void let_the_late_rank_go(void)
{
    MPI_Send(NULL, 0, MPI_BYTE, test_size - 1, GO_TAG, MPI_COMM_WORLD);
}

static void sleep_until_let_go(void)
{
    for (int rank = 0; rank < test_size - 1; rank++) {
        int found = 0;
        for (; !found; sleep_ms(5))
            MPI_Iprobe(rank, GO_TAG, MPI_COMM_WORLD, &found, MPI_STATUS_IGNORE);
        MPI_Recv(NULL, 0, MPI_BYTE, rank, GO_TAG, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    }
}

static int finish(const call *sum, MPI_Request *persistent)
{
    if (sum->form != FORM_PERSISTENT)
        return call_run(sum);
    const int code = MPI_Start(persistent);
    return code == MPI_SUCCESS ? MPI_Wait(persistent, MPI_STATUS_IGNORE) : code;
}

/* On one host, the first rank to give up tells the rest, so only it need name the late one. */
static void expect_timeout_told(const char *text, double waited, const char *name)
{
    const bool told = strstr(text, "GPMPI_TIMEOUT has passed") != NULL;
    if (told) {
        expect_text(text, "%s on solver has waited", name);
        CHECK(waited >= timeout_seconds(), "it gave up after only %.2f s", waited);
    }
    if (told && test_placement_of(comm).hosts == 1)
        expect_text(text, "for rank %d to arrive", test_size - 1);
    CHECK(!test_all(!told || is_late()), "no waiting rank spoke of the timeout");
}

static void time_out(call_form form, const char *name)
{
    MPI_Request persistent = MPI_REQUEST_NULL;
    if (!have_form(form))
        return;
    open_comm();
    const call sum = sum_of(comm, form, &send, &recv);
    if (form == FORM_PERSISTENT)
        expect_class(call_make(&sum, &persistent), MPI_SUCCESS);
    if (is_late())
        sleep_until_let_go();
    const double start = seconds_now();
    log_begin();
    expect_class(finish(&sum, &persistent), MPI_ERR_OTHER);
    const double waited = seconds_now() - start;
    const char *text = log_end();
    if (!is_late())
        let_the_late_rank_go();
    expect_timeout_told(text, waited, name);

    test_context("the call after the timeout");
    expect_class(finish(&sum, &persistent), MPI_ERR_OTHER);
    meet();
    CU(cuCtxSynchronize());
    meet();
    buffer_expect_ints(&recv, CANARY, 0, "the returned buffer");
    if (form == FORM_PERSISTENT)
        MPI_Request_free(&persistent);

    test_context("another communicator");
    run_sum(MPI_COMM_WORLD, FORM_BLOCKING, &send, &recv, 3);
    close_comm();
}

static void timeout_blocking(void)
{
    time_out(FORM_BLOCKING, "MPI_Allreduce");
}

static void timeout_nonblocking(void)
{
    time_out(FORM_NONBLOCKING, "MPI_Iallreduce");
}

static void timeout_persistent(void)
{
    time_out(FORM_PERSISTENT, "MPI_Allreduce_init");
}

/* A request that stays open while its program computes is not stalled. */
static void timeout_spares_overlap(void)
{
    MPI_Request request;
    int done = 0;
    open_comm();
    const call sum = sum_of(comm, FORM_NONBLOCKING, &send, &recv);
    if (!is_late()) {
        expect_class(call_make(&sum, &request), MPI_SUCCESS);
        for (int i = 0; i < 100; i++)
            MPI_Test(&request, &done, MPI_STATUS_IGNORE);
    }
    sleep_ms(1100 * timeout_seconds());
    meet();
    if (is_late()) {
        sleep_ms(50);
        expect_class(call_make(&sum, &request), MPI_SUCCESS);
    }
    expect_class(MPI_Wait(&request, MPI_STATUS_IGNORE), MPI_SUCCESS);
    expect_route("direct/shared-gpu");
    expect_sum(&recv, 9);
    close_comm();
}

static void test_for(MPI_Request *request, double seconds)
{
    int done = 0;
    for (const double end = seconds_now() + seconds; seconds_now() < end; sleep_ms(2))
        MPI_Test(request, &done, MPI_STATUS_IGNORE);
    CHECK(!done, "the call completed without the last rank");
}

static void wait_for_the_warning(MPI_Request *request)
{
    const char *const warning = "warning: MPI_Iallreduce on solver has waited 60.";
    const double start = seconds_now();
    log_begin();
    while (!strstr(log_so_far(), "has waited") && seconds_now() < start + 2 * STALL_SECONDS)
        test_for(request, 0.1);
    const double waited = seconds_now() - start;
    test_for(request, 0.5);
    const char *text = log_end();
    CHECK(waited >= STALL_SECONDS, "it warned after only %.1f s", waited);
    if (expect_text(text, "%s", warning))
        CHECK(!strstr(strstr(text, warning) + 1, "warning"), "it warned more than once");
    expect_text(text, "for rank %d to arrive", test_size - 1);
}

static void warning(void)
{
    MPI_Request request;
    open_comm();
    const call sum = sum_of(comm, FORM_NONBLOCKING, &send, &recv);
    if (is_late())
        sleep_until_let_go();
    expect_class(call_make(&sum, &request), MPI_SUCCESS);
    if (!is_late()) {
        wait_for_the_warning(&request);
        let_the_late_rank_go();
    }
    expect_class(MPI_Wait(&request, MPI_STATUS_IGNORE), MPI_SUCCESS);
    expect_route("direct/shared-gpu");
    expect_sum(&recv, 9);
    close_comm();
}

int main(int argc, char **argv)
{
    static const test_case cases[] = {{"timeout-blocking", timeout_blocking},
                                      {"timeout-nonblocking", timeout_nonblocking},
                                      {"timeout-persistent", timeout_persistent},
                                      {"timeout-spares-overlap", timeout_spares_overlap},
                                      {"warning", warning}};
    return test_main(argc, argv, cases, COUNT_OF(cases), 0);
}
