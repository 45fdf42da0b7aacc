/* The names of the errors that the stand-in gives. */
#include "driver.h"

#define ROW(code, text)                                                                            \
    {                                                                                              \
        CUDA_##code, "CUDA_" #code, text                                                           \
    }

static const struct error {
    CUresult code;
    const char *name, *text;
} errors[] = {
    ROW(SUCCESS, "no error"),
    ROW(ERROR_INVALID_VALUE, "invalid value"),
    ROW(ERROR_OUT_OF_MEMORY, "out of memory"),
    ROW(ERROR_NOT_INITIALIZED, "not initialized"),
    ROW(ERROR_DEINITIALIZED, "deinitialized"),
    ROW(ERROR_NO_DEVICE, "no device"),
    ROW(ERROR_INVALID_DEVICE, "invalid device"),
    ROW(ERROR_INVALID_IMAGE, "invalid image"),
    ROW(ERROR_INVALID_CONTEXT, "invalid context"),
    ROW(ERROR_MAP_FAILED, "map failed"),
    ROW(ERROR_ALREADY_MAPPED, "already mapped"),
    ROW(ERROR_NO_BINARY_FOR_GPU, "no binary for gpu"),
    ROW(ERROR_PEER_ACCESS_UNSUPPORTED, "peer access unsupported"),
    ROW(ERROR_INVALID_HANDLE, "invalid handle"),
    ROW(ERROR_ILLEGAL_STATE, "illegal state"),
    ROW(ERROR_NOT_FOUND, "not found"),
    ROW(ERROR_NOT_READY, "not ready"),
    ROW(ERROR_ILLEGAL_ADDRESS, "illegal address"),
    ROW(ERROR_PEER_ACCESS_ALREADY_ENABLED, "peer access already enabled"),
    ROW(ERROR_PEER_ACCESS_NOT_ENABLED, "peer access not enabled"),
    ROW(ERROR_CONTEXT_IS_DESTROYED, "context is destroyed"),
    ROW(ERROR_HOST_MEMORY_ALREADY_REGISTERED, "host memory already registered"),
    ROW(ERROR_HOST_MEMORY_NOT_REGISTERED, "host memory not registered"),
    ROW(ERROR_MISALIGNED_ADDRESS, "misaligned address"),
    ROW(ERROR_LAUNCH_FAILED, "launch failed"),
    ROW(ERROR_NOT_PERMITTED, "not permitted"),
    ROW(ERROR_NOT_SUPPORTED, "not supported"),
    ROW(ERROR_STREAM_CAPTURE_UNSUPPORTED, "stream capture unsupported"),
    ROW(ERROR_STREAM_CAPTURE_INVALIDATED, "stream capture invalidated"),
    ROW(ERROR_STREAM_CAPTURE_IMPLICIT, "stream capture implicit"),
    ROW(ERROR_STREAM_CAPTURE_WRONG_THREAD, "stream capture wrong thread"),
    ROW(ERROR_CAPTURED_EVENT, "captured event"),
    ROW(ERROR_UNKNOWN, "unknown"),
};

static const struct error *find(CUresult code)
{
    static const struct error unknown = {CUDA_SUCCESS, NULL, NULL};
    for (size_t i = 0; i < sizeof errors / sizeof *errors; i++)
        if (errors[i].code == code)
            return &errors[i];
    return &unknown;
}

CUresult cuGetErrorName(CUresult code, const char **name)
{
    *name = find(code)->name;
    return *name ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuGetErrorString(CUresult code, const char **text)
{
    *text = find(code)->text;
    return *text ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}
