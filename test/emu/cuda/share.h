/* File descriptors that stand for a chunk or a pool, and the pools themselves. */
#ifndef EMU_CUDA_SHARE_H
#define EMU_CUDA_SHARE_H

#include "space.h"

#pragma GCC visibility push(hidden)

/* descriptor.c. A descriptor is a memfd that holds this. Unlike CUDA's, it does not keep the memory
 * allocated. */
typedef struct emu_shared {
    uint64_t job;
    emu_block block; /* of a chunk */
    uint64_t bytes;
    uint64_t pool; /* its number in the owner; 0 for a chunk */
    int32_t owner, gpu;
} emu_shared;

/* `allowed` is what the memory was created with. The first fills in `job` and `owner`. */
CUresult emu_descriptor_make(void *descriptor, CUmemAllocationHandleType type, uint64_t allowed,
                             emu_shared shared);
CUresult emu_descriptor_read(void *descriptor, CUmemAllocationHandleType type, emu_shared *shared);

/* Whether `device` may be given access to memory on `gpu`. */
CUresult emu_check_access(CUdevice device, int gpu);

/* pool.c */
struct CUmemPoolHandle_st {
    struct CUmemPoolHandle_st *next;
    emu_shared shared;
    uint64_t handle_types;
    uint64_t access; /* imported: the devices that may reach it, as a bit set */
    long references; /* 0 once it is destroyed */
    bool exported, imported;
};

/* memory.c: allocates from `pool`, or from the default pool if that is NULL. */
CUresult emu_allocate_async(CUdeviceptr *address, uint64_t bytes, CUmemoryPool pool,
                            CUstream stream);

#pragma GCC visibility pop

#endif
