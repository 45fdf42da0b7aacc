/* Running a host kernel: its view of memory, and its faults. */
#include "host_kernel.h"

#include <inttypes.h>
#include <string.h>

_Thread_local emu_span emu_host_kernel_cache[1 << EMU_CACHE_BITS];

static _Thread_local struct {
    const char *name;
    CUcontext context;
    uint64_t epoch;
    CUresult fault;
    jmp_buf exit;
} running;

static void forget_spans(void)
{
    running.epoch = atomic_load(&emu_space_epoch);
    memset(emu_host_kernel_cache, 0, sizeof emu_host_kernel_cache);
}

void emu_host_kernel_refresh(void)
{
    if (running.epoch != atomic_load(&emu_space_epoch))
        forget_spans();
}

void emu_host_kernel_fault(CUresult error, uint64_t address, uint64_t bytes)
{
    emu_say("kernel %s touched %" PRIu64 " bytes at the %s address %#" PRIx64, running.name, bytes,
            error == CUDA_ERROR_MISALIGNED_ADDRESS ? "misaligned" : "illegal", address);
    running.fault = error;
    longjmp(running.exit, 1);
}

void emu_host_kernel_miss(emu_span *span, uint64_t address, uint64_t bytes)
{
    pthread_mutex_lock(&emu_lock);
    bool found = emu_space_span(running.context, address, bytes, span);
    pthread_mutex_unlock(&emu_lock);
    if (!found)
        emu_host_kernel_fault(CUDA_ERROR_ILLEGAL_ADDRESS, address, bytes);
}

CUresult emu_host_kernel_run(const emu_launch *launch, CUcontext context)
{
    running.name = launch->kernel->name;
    running.context = context;
    running.fault = CUDA_SUCCESS;
    forget_spans();
    if (setjmp(running.exit) == 0)
        launch->kernel->run(launch);
    return running.fault;
}
