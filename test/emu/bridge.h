/* What the NCCL stand-in needs from the driver stand-in. Not for tests. */
#ifndef EMU_BRIDGE_H
#define EMU_BRIDGE_H

#include <stdbool.h>
#include <stddef.h>

#pragma GCC visibility push(default)
#include <cuda.h>

/* Counts a call against EMU_FAIL; true, after a line on standard error, if it is to fail. */
bool emu_fail_now(const char *function, bool in_any, const void *caller);

/* Where the host finds bytes that a kernel in `context` may reach; NULL if it may not. */
void *emu_kernel_view(CUcontext context, CUdeviceptr address, size_t bytes);

#pragma GCC visibility pop

#endif
