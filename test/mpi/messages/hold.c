/* Keeps a rank or a stream waiting until the test lets it go, so that no case depends on timing. */
#include "messages.h"

#include <stdatomic.h>
#include <stdio.h>
#include <unistd.h>

void raise_flag(const char *name)
{
    FILE *file = fopen(name, "we");
    if (!file || fclose(file) != 0)
        test_abort("cannot write in the job's folder");
}

void await_flag(const char *name)
{
    const double end = seconds_now() + PATIENCE_SECONDS;
    while (unlink(name) != 0) {
        if (!CHECK(seconds_now() < end, "a peer never said \"%s\" while this rank was outside MPI",
                   name))
            return;
        sleep_ms(0.5);
    }
}

static atomic_bool released, gave_up, holding;

static void CUDA_CB wait_for_release(void *unused)
{
    const double end = seconds_now() + PATIENCE_SECONDS;
    (void)unused;
    while (!released && !gave_up) {
        sleep_ms(0.5);
        gave_up = seconds_now() > end;
    }
    holding = false;
}

void hold_stream(CUstream stream)
{
    released = gave_up = false;
    holding = true;
    CU(cuLaunchHostFunc(stream, wait_for_release, NULL));
}

void release_stream(void)
{
    CHECK(!gave_up, "a call waited for a stream that was blocked");
    released = true;
    while (holding)
        sleep_ms(0.1);
}
