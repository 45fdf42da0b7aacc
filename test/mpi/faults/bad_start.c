/* Usage: bad_start NTH. That one of gpmpi's calls to the C library in MPI_Init fails; 0 for none.
 * walks.py walks through them. */
#include "faults.h"

#include <stdio.h>
#include <stdlib.h>

enum {
    BYTES = 320000
};

/* The routes of a blocking, a nonblocking and a persistent sum, by what the failure has cost. */
static const char *const outcomes[][FORMS] = {
    /* Nothing. */
    {"direct/shared-gpu", "direct/shared-gpu", "direct/shared-gpu"},
    /* The communicator's shared memory. */
    {"staged/no-shared-memory", "staged/no-shared-memory", "staged/no-shared-memory"},
    /* The host's shared memory. The ranks then count as two hosts, and NCCL refuses their GPU. */
    {"staged/no-nccl", "staged/not-blocking", "staged/not-blocking"},
};

/* The name of the failed call does not tell what it cost, but the first sum's route does. */
static size_t outcome_of_first_sum(void)
{
    const bool injected = !test_all(!failed_libc_call());
    for (size_t i = 1; injected && i < COUNT_OF(outcomes); i++)
        if (test_all(route_is(test_route(), outcomes[i][FORM_BLOCKING])))
            return i;
    return 0;
}

int main(int argc, char **argv)
{
    fail_libc_call(argc > 1 ? strtol(argv[1], NULL, 10) : 0);
    test_start(argc, argv, 0);
    fail_libc_call(0);
    if (failed_libc_call())
        printf("injected a failure in %s\n", failed_libc_call());
    test_buffer send = buffer_new(MEM_DEVICE, BYTES, 0), recv = buffer_new(MEM_DEVICE, BYTES, 0);
    size_t outcome = 0;
    for (call_form form = 0; form < (MPI_VERSION >= 4 ? FORMS : FORM_PERSISTENT); form++) {
        run_sum(MPI_COMM_WORLD, form, &send, &recv, (int32_t)form);
        if (form == FORM_BLOCKING)
            outcome = outcome_of_first_sum();
        expect_route(outcomes[outcome][form]);
    }
    buffer_free(&send);
    buffer_free(&recv);
    return test_finish();
}
