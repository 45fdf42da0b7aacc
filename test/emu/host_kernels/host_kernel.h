/* Host kernels: host functions that stand for kernels of the same name. */
#ifndef EMU_HOST_KERNEL_H
#define EMU_HOST_KERNEL_H

#include <setjmp.h>

#include "../cuda/space.h"

#pragma GCC visibility push(hidden)

#define EMU_MAX_PARAMETERS 8

typedef struct emu_launch {
    const struct emu_host_kernel *kernel;
    uint64_t blocks, threads; /* in the grid, and in a block */
    const void *parameter[EMU_MAX_PARAMETERS];
} emu_launch;

/* `run` does the work of the whole grid. It reaches memory through emu_at only, and holds no
 * resource meanwhile, since a fault does not return. */
typedef struct emu_host_kernel {
    const char *name;
    void (*run)(const emu_launch *launch);
    uint16_t sizes[EMU_MAX_PARAMETERS]; /* of the kernel's parameters */
    int variant;                        /* tells apart kernels that share `run` */
} emu_host_kernel;

/* Each ends with a row of zeros. */
extern const emu_host_kernel emu_gpmpi_host_kernels[], emu_test_host_kernels[],
    emu_solver_host_kernels[];

#define EMU_PARAMETER(launch, index, type) (*(const type *)(launch)->parameter[index])

/* Runs a launch on this thread, without the lock. Gives the fault that ended it, if any. */
CUresult emu_host_kernel_run(const emu_launch *launch, CUcontext context);

_Noreturn void emu_host_kernel_fault(CUresult error, uint64_t address, uint64_t bytes);

/* Lets the kernel notice memory that has gone since it began. Call it now and then. */
void emu_host_kernel_refresh(void);

#define EMU_CACHE_BITS 8

/* The spans that the running kernel has used, by a hash of the page. */
extern _Thread_local emu_span emu_host_kernel_cache[1 << EMU_CACHE_BITS];

void emu_host_kernel_miss(emu_span *span, uint64_t address, uint64_t bytes);

/* Counts and times the kernel's accesses to other GPUs so far. A kernel that announces its own end
 * calls this first. */
void emu_host_kernel_charge(void);

typedef enum emu_access {
    EMU_READ = 1,
    EMU_WRITE = 2,
    EMU_READ_WRITE = EMU_READ | EMU_WRITE,
} emu_access;

/* emu_at, for a span in another GPU's memory. */
void *emu_host_kernel_cross(const emu_span *span, uint64_t address, uint64_t bytes,
                            emu_access access);

/* Where the host finds `bytes` at a kernel's `address`. Faults if the kernel may not reach them. */
static inline void *emu_at(uint64_t address, uint64_t bytes, emu_access access)
{
    const uint64_t golden = UINT64_C(0x9E3779B97F4A7C15);
    emu_span *span = &emu_host_kernel_cache[address / EMU_PAGE * golden >> (64 - EMU_CACHE_BITS)];
    uint64_t offset = address - span->base;
    if (offset >= span->bytes || bytes > span->bytes - offset)
        emu_host_kernel_miss(span, address, bytes);
    if (span->link != EMU_LINK_NONE)
        return emu_host_kernel_cross(span, address, bytes, access);
    return emu_pointer(address + span->shift);
}

static inline void emu_aligned(uint64_t address, uint64_t width)
{
    if (address & (width - 1))
        emu_host_kernel_fault(CUDA_ERROR_MISALIGNED_ADDRESS, address, width);
}

#pragma GCC visibility pop

#endif
