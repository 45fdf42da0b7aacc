/* One of gpmpi's kernels faults on rank 0, as EMU_FAULT_KERNEL says, in a call of the form that
 * --forms names. That ruins rank 0's context, until it is reset. */
#include "faults.h"

enum {
    BYTES = 320000,
    CALLS = 200
};

static void kernel_faults(void)
{
    call_form form = FORM_BLOCKING;
    while (form < FORM_PERSISTENT && !test_lists("forms", form_name(form)))
        form++;
    if (!have_form(form))
        return;
    MPI_Comm comm = new_noting_comm();
    const mem_kind kind = test_option("bounce", NULL) ? MEM_POOL : MEM_DEVICE;
    test_buffer send = buffer_new(kind, BYTES, 0), recv = buffer_new(kind, BYTES, 0);
    const call sum = sum_of(comm, form, &send, &recv);
    int code = MPI_SUCCESS;
    log_begin();
    for (int32_t i = 0; i < CALLS && code == MPI_SUCCESS; i++) {
        put_addends(&send, i);
        meet();
        sleep_ms(test_rank == 0 ? 2 : 0); /* the last to come launches */
        code = call_run(&sum);
        if (code == MPI_SUCCESS)
            expect_sum(&recv, i);
    }
    const char *text = log_end();
    expect_class(code, MPI_ERR_OTHER);
    expect_text(text, "%s", test_rank == 0 ? "CUDA failed" : "another rank has failed");

    test_context("a call in the ruined context");
    call again = sum;
    again.form = FORM_BLOCKING;
    expect_class(call_run(&again), MPI_ERR_OTHER);

    test_context("after the reset");
    if (test_rank == 0) {
        CU(cuDevicePrimaryCtxReset(0));
        test_start_gpu();
        send = buffer_new(kind, BYTES, 0);
        recv = buffer_new(kind, BYTES, 0);
    }
    run_sum(comm, form, &send, &recv, 1);
    expect_route("direct/shared-gpu");
    buffer_free(&send);
    buffer_free(&recv);
    MPI_Comm_free(&comm);
}

int main(int argc, char **argv)
{
    static const test_case cases[] = {{"kernel-faults", kernel_faults}};
    return test_main(argc, argv, cases, COUNT_OF(cases), 0);
}
