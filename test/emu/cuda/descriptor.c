/* File descriptors that stand for a chunk or a pool. */
#include <sys/mman.h>
#include <unistd.h>

#include "share.h"

CUresult emu_descriptor_make(void *descriptor, CUmemAllocationHandleType type, uint64_t allowed,
                             emu_shared shared)
{
    if (!descriptor || type != CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR || !(allowed & type))
        return CUDA_ERROR_INVALID_VALUE;
    shared.job = emu_job_id();
    shared.owner = getpid();
    const int file = memfd_create("emu-shared", MFD_CLOEXEC);
    if (file < 0)
        return CUDA_ERROR_OPERATING_SYSTEM;
    if (write(file, &shared, sizeof shared) != (ssize_t)sizeof shared)
        emu_die("cannot write a shareable handle: %m");
    *(int *)descriptor = file;
    return CUDA_SUCCESS;
}

CUresult emu_descriptor_read(void *descriptor, CUmemAllocationHandleType type, emu_shared *shared)
{
    if (type != CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR ||
        pread((int)(intptr_t)descriptor, shared, sizeof *shared, 0) != (ssize_t)sizeof *shared ||
        shared->job != emu_job_id())
        return CUDA_ERROR_INVALID_VALUE;
    return emu_device_of_gpu(shared->gpu) < 0 ? CUDA_ERROR_INVALID_DEVICE : CUDA_SUCCESS;
}

CUresult emu_check_access(CUdevice device, int gpu)
{
    const CUdevice holder = emu_device_of_gpu(gpu);
    return emu_device_valid(device) && (device == holder || emu_device_peers(device, holder))
               ? CUDA_SUCCESS
               : CUDA_ERROR_INVALID_DEVICE;
}
