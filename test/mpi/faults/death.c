/* Rank --victim is killed while the others wait for it. The job cannot finalise, so it prints its
 * verdict and aborts. */
#include "faults.h"

#include <dirent.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>

enum {
    BYTES = 320000,
    CANARY = 77
};

/* Another job may be starting gpmpi-bench, which has a file of its own there for a moment. */
static void expect_nothing_in_dev_shm(void)
{
    DIR *entries = opendir("/dev/shm");
    for (const struct dirent *entry; entries && (entry = readdir(entries));)
        CHECK(!strstr(entry->d_name, "gpmpi") || strstr(entry->d_name, "gpmpi-bench-"),
              "/dev/shm/%s is left", entry->d_name);
    if (entries)
        closedir(entries);
}

/* Returns whether this rank was the one to find the death; the others may only hear of it. */
static bool outlive(const call *sum, MPI_Request *request, int victim)
{
    char named[64];
    test_context("%s", form_name(sum->form));
    log_begin();
    int code = sum->form == FORM_PERSISTENT ? MPI_Start(request) : call_run(sum);
    if (code == MPI_SUCCESS && sum->form == FORM_PERSISTENT)
        code = MPI_Wait(request, MPI_STATUS_IGNORE);
    const char *text = log_end();
    expect_class(code, MPI_ERR_OTHER);
    expect_text(text, "another rank has failed, given up or died");
    snprintf(named, sizeof named, "rank %d has died", victim);
    return strstr(text, named) != NULL;
}

static bool on_any(MPI_Comm comm, bool mine)
{
    int any = mine;
    MPI_Allreduce(MPI_IN_PLACE, &any, 1, MPI_INT, MPI_LOR, comm);
    return any;
}

int main(int argc, char **argv)
{
    const call_form forms = MPI_VERSION >= 4 ? FORMS : FORM_PERSISTENT;
    MPI_Comm survivors;
    MPI_Request persistent = MPI_REQUEST_NULL;
    call sums[FORMS];
    hide_from_launcher();
    test_start(argc, argv, 0);
    skip_job_under_mps();
    const int victim = (int)test_number("victim", 0);
    const test_buffer send = buffer_new(MEM_DEVICE, BYTES, 0),
                      recv = buffer_new(MEM_DEVICE, BYTES, 0);
    MPI_Comm_split(MPI_COMM_WORLD, test_rank == victim, 0, &survivors);
    for (call_form form = 0; form < forms; form++) {
        sums[form] = sum_of(new_noting_comm(), form, &send, &recv);
        run_sum(sums[form].comm, FORM_BLOCKING, &send, &recv, 1);
        expect_route("direct/shared-gpu");
    }
    if (forms > FORM_PERSISTENT)
        expect_class(call_make(&sums[FORM_PERSISTENT], &persistent), MPI_SUCCESS);
    buffer_put_ints(&recv, CANARY, 0);
    meet();
    if (test_rank == victim) {
        sleep_ms(100);
        raise(SIGKILL);
    }

    for (call_form form = 0; form < forms; form++)
        CHECK(on_any(survivors, outlive(&sums[form], &persistent, victim)), "nobody named it");
    buffer_expect_ints(&recv, CANARY, 0, "the returned buffer");
    expect_nothing_in_dev_shm();
    test_context("among the survivors");
    test_buffer in_place = recv;
    test_sum(survivors, NULL, &in_place, 2);
    expect_route("direct/shared-gpu");

    if (!on_any(survivors, test_failed()))
        puts("the survivors got errors, and carried on");
    return abort_job();
}
