/* Usage: bad_start NTH. That one of gpmpi's calls to the C library in MPI_Init fails; 0 for none.
 * walks.py walks through them. */
#include "faults.h"

#include <stdio.h>
#include <stdlib.h>

enum {
    BYTES = 320000
};

int main(int argc, char **argv)
{
    fail_libc_call(argc > 1 ? strtol(argv[1], NULL, 10) : 0);
    test_start(argc, argv, 0);
    fail_libc_call(0);
    if (failed_libc_call())
        printf("injected a failure in %s\n", failed_libc_call());
    test_buffer send = buffer_new(MEM_DEVICE, BYTES, 0), recv = buffer_new(MEM_DEVICE, BYTES, 0);
    for (call_form form = 0; form < (MPI_VERSION >= 4 ? FORMS : FORM_PERSISTENT); form++) {
        run_sum(MPI_COMM_WORLD, form, &send, &recv, (int32_t)form);
        expect_route(test_all(!failed_libc_call()) ? "direct" : "direct|nccl|staged");
    }
    buffer_free(&send);
    buffer_free(&recv);
    return test_finish();
}
