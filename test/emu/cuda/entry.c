/* Initialisation, and the checks that every entry point starts with. */
#include <stdatomic.h>
#include <string.h>

#include "driver.h"
#include "job.h"
#include "space.h"

pthread_mutex_t emu_lock = PTHREAD_MUTEX_INITIALIZER;

static atomic_bool started;
static bool forked;
static _Thread_local CUresult refusal;
static _Thread_local const char *current_function;

static CUresult injected_error(const char *function)
{
    bool allocates = strstr(function, "Alloc") || strstr(function, "HostRegister") ||
                     strcmp(function, "cuMemCreate") == 0;
    return allocates ? CUDA_ERROR_OUT_OF_MEMORY : CUDA_ERROR_UNKNOWN;
}

static bool is_full(CUcontext context)
{
    const uint64_t reserve = emu_env_number("EMU_RESERVE", 0);
    return reserve > 0 && emu_job_free_bytes(emu_device_gpu(context->device)) < reserve;
}

static CUresult admit(unsigned needs)
{
    CUresult result = CUDA_SUCCESS;
    if (needs & EMU_CONTEXT)
        result = emu_context_check(emu_context_current());
    if (result == CUDA_SUCCESS && (needs & EMU_UNSAFE))
        result = emu_capture_check_unsafe();
    if (result == CUDA_SUCCESS && (needs & EMU_TAKES_ROOM) && is_full(emu_context_current()))
        result = CUDA_ERROR_OUT_OF_MEMORY;
    if (result == CUDA_SUCCESS && (needs & EMU_HOLDS_UP))
        emu_queue_hold_up(emu_context_current());
    if (result == CUDA_SUCCESS && (needs & EMU_WAITS) == EMU_WAITS)
        emu_queue_drain_context(emu_context_current());
    return result;
}

static atomic_long calls_in_host_functions;

/* A pointer query is how a library finds out where it is, so it does not count. */
static CUresult refuse_in_host_function(const char *function)
{
    if (strcmp(function, "cuPointerGetAttributes") != 0)
        atomic_fetch_add(&calls_in_host_functions, 1);
    return CUDA_ERROR_NOT_PERMITTED;
}

long emu_calls_in_host_functions(void)
{
    return atomic_load(&calls_in_host_functions);
}

bool emu_enter(const char *function, unsigned needs, const void *caller)
{
    current_function = function;
    if (!atomic_load(&started))
        refusal = CUDA_ERROR_NOT_INITIALIZED;
    else if (emu_queue_on_worker())
        refusal = refuse_in_host_function(function);
    else if (emu_fail_now(function, needs & EMU_FAILABLE, caller))
        refusal = injected_error(function);
    else {
        pthread_mutex_lock(&emu_lock);
        emu_count_call(function);
        refusal = admit(needs);
        if (refusal != CUDA_SUCCESS)
            pthread_mutex_unlock(&emu_lock);
    }
    return refusal == CUDA_SUCCESS;
}

CUresult emu_leave(CUresult result)
{
    pthread_mutex_unlock(&emu_lock);
    return result;
}

CUresult emu_refusal(void)
{
    return refusal;
}

const char *emu_function(void)
{
    return current_function;
}

/* CUDA cannot be used in the child of a process that has started it. */
static void disown(void)
{
    atomic_store(&started, false);
    forked = true;
    pthread_mutex_init(&emu_lock, NULL);
}

static CUresult start(unsigned flags)
{
    emu_count.init_called = 1;
    if (flags != 0)
        return CUDA_ERROR_INVALID_VALUE;
    if (forked)
        return CUDA_ERROR_NOT_INITIALIZED;
    if (atomic_load(&started))
        return CUDA_SUCCESS;
    CUresult result = emu_device_discover();
    if (result != CUDA_SUCCESS)
        return result;
    emu_job_join();
    emu_space_reserve();
    pthread_atfork(NULL, NULL, disown);
    atomic_store(&started, true);
    return CUDA_SUCCESS;
}

CUresult cuInit(unsigned flags)
{
    if (emu_fail_now(__func__, false, __builtin_return_address(0)))
        return CUDA_ERROR_UNKNOWN;
    pthread_mutex_lock(&emu_lock);
    return emu_leave(start(flags));
}

CUresult cuDriverGetVersion(int *version)
{
    return EMU_GIVE(version, (int)emu_env_number("EMU_DRIVER_VERSION", CUDA_VERSION));
}
