/* Keeps a stream waiting until the test lets it go, so that no case depends on timing. */
#include "messages.h"

#include <stdatomic.h>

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
