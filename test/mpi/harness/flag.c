/* Signals between ranks that must stay outside MPI. */
#include "harness.h"

#include <stdio.h>
#include <time.h>
#include <unistd.h>

void raise_flag(const char *name)
{
    FILE *file = fopen(name, "we");
    if (!file || fclose(file) != 0)
        test_abort("cannot write in the job's folder");
}

void await_flag(const char *name)
{
    const time_t end = time(NULL) + PATIENCE_SECONDS;
    while (unlink(name) != 0) {
        if (!CHECK(time(NULL) < end, "a peer never said \"%s\" while this rank was outside MPI",
                   name))
            return;
        usleep(500);
    }
}

static void CUDA_CB await_flag_in_stream(void *name)
{
    await_flag(name);
}

void hold_stream_until_flag(CUstream stream, const char *name)
{
    CU(cuLaunchHostFunc(stream, await_flag_in_stream, (void *)name));
}
