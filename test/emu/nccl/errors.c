/* The version, and the texts of errors. */
#include <stdarg.h>
#include <stdio.h>

#include "comm.h"

static pthread_mutex_t text_lock = PTHREAD_MUTEX_INITIALIZER;
static char last_text[256];

ncclResult_t emu_nccl_error(ncclResult_t error, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    pthread_mutex_lock(&text_lock);
    (void)vsnprintf(last_text, sizeof last_text, format, arguments);
    emu_say("NCCL: %s", last_text);
    pthread_mutex_unlock(&text_lock);
    va_end(arguments);
    return error;
}

const char *ncclGetLastError(ncclComm_t comm)
{
    (void)comm;
    static _Thread_local char copy[sizeof last_text];
    pthread_mutex_lock(&text_lock);
    (void)snprintf(copy, sizeof copy, "%s", last_text);
    pthread_mutex_unlock(&text_lock);
    return copy;
}

const char *ncclGetErrorString(ncclResult_t result)
{
    static const char *const texts[] = {
        [ncclSuccess] = "no error",
        [ncclUnhandledCudaError] = "unhandled cuda error",
        [ncclSystemError] = "unhandled system error",
        [ncclInternalError] = "internal error",
        [ncclInvalidArgument] = "invalid argument",
        [ncclInvalidUsage] = "invalid usage",
        [ncclRemoteError] = "remote process exited or there was a network error",
        [ncclInProgress] = "operation in progress",
    };
    return result < sizeof texts / sizeof *texts ? texts[result] : "unknown result code";
}

int emu_nccl_version(void)
{
    return (int)emu_env_number("EMU_NCCL_VERSION", NCCL_VERSION_CODE);
}

ncclResult_t ncclGetVersion(int *version)
{
    if (EMU_NCCL_FAILS(false))
        return ncclSystemError;
    if (!version)
        return ncclInvalidArgument;
    *version = emu_nccl_version();
    return ncclSuccess;
}
