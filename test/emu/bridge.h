/* What the other stand-ins need from the driver stand-in. Not for tests. */
#ifndef EMU_BRIDGE_H
#define EMU_BRIDGE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#pragma GCC visibility push(default)
#include <cuda.h>

/* Counts a call against EMU_FAIL; true, after a line on standard error, if it is to fail. */
bool emu_fail_now(const char *function, bool in_any, const void *caller);

/* Where the host finds bytes that a kernel in `context` may reach; NULL if it may not. */
void *emu_kernel_view(CUcontext context, CUdeviceptr address, size_t bytes);

typedef struct emu_memory {
    bool device;    /* or managed */
    bool vmm;       /* from cuMemCreate */
    uint64_t shift; /* how far above its address the host finds a byte */
} emu_memory;

/* What lies at an address. It may be called before cuInit, and is not counted as a driver call. */
emu_memory emu_memory_at(uint64_t address);

/* The calling thread's live context, and which of the host's GPUs it is on; NULL if it has none. */
CUcontext emu_current_gpu(int *gpu);

/* Work on a stream. It runs without the driver's lock; an error becomes the context's fault. */
typedef CUresult emu_task(void *argument, CUcontext context);

/* A point in a stream's work. All zeros is one that has been reached. */
typedef struct emu_mark {
    CUstream stream;
    uint64_t ticket;
} emu_mark;

/* A stream that a joint task is ordered in, and a mark that it follows and then moves to itself. */
typedef struct emu_joint_stream {
    CUstream stream;
    emu_mark *mark;
} emu_joint_stream;

/* Queues one task in several streams of `context` at once. Always frees `argument` in the end. */
CUresult emu_submit_joint(CUcontext context, emu_joint_stream *streams, size_t count,
                          emu_task *task, void *argument);

void emu_await_mark(const emu_mark *mark);

#pragma GCC visibility pop

#endif
