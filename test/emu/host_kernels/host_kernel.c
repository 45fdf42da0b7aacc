/* Running a host kernel: its view of memory, and its faults. */
#include "host_kernel.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

_Thread_local emu_span emu_host_kernel_cache[1 << EMU_CACHE_BITS];

/* What a kernel gets in place of memory beyond a broken link. It lasts until the kernel ends. */
typedef struct scratch {
    struct scratch *smaller;
    uint64_t size;
    char bytes[];
} scratch;

static _Thread_local struct {
    const char *name;
    CUcontext context;
    uint64_t epoch;
    CUresult fault;
    uint64_t read, written; /* over links, and not yet charged */
    scratch *scratch;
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

static void *broken_bytes(uint64_t bytes)
{
    if (!running.scratch || running.scratch->size < bytes) {
        scratch *larger = emu_new(sizeof *larger + bytes);
        *larger = (scratch){running.scratch, bytes};
        running.scratch = larger;
    }
    return memset(running.scratch->bytes, EMU_BROKEN_BYTE, bytes);
}

void *emu_host_kernel_cross(const emu_span *span, uint64_t address, uint64_t bytes,
                            emu_access access)
{
    running.read += access & EMU_READ ? bytes : 0;
    running.written += access & EMU_WRITE ? bytes : 0;
    return span->link == EMU_LINK_BROKEN ? broken_bytes(bytes) : emu_pointer(address + span->shift);
}

void emu_host_kernel_charge(void)
{
    emu_link_charge(running.read, running.written);
    running.read = running.written = 0;
}

CUresult emu_host_kernel_run(const emu_launch *launch, CUcontext context)
{
    running.name = launch->kernel->name;
    running.context = context;
    running.fault = CUDA_SUCCESS;
    forget_spans();
    if (setjmp(running.exit) == 0)
        launch->kernel->run(launch);
    emu_host_kernel_charge();
    while (running.scratch) {
        scratch *largest = running.scratch;
        running.scratch = largest->smaller;
        free(largest);
    }
    return running.fault;
}
