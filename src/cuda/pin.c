/* Maps host pages, and registers them with CUDA. */
#include "cuda/pin.h"

#include <sys/mman.h>

#include "cuda/gpu.h"
#include "util/arith.h"

void *gpmpi_pages_map(uint64_t bytes)
{
    void *pages = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (pages == MAP_FAILED)
        return NULL;
    /* After a fork, copy-on-write could give the parent a new page, while the GPU went on using the
     * one that the child has. */
    (void)madvise(pages, bytes, MADV_DONTFORK);
    (void)madvise(pages, bytes, MADV_HUGEPAGE);
    return pages;
}

gpmpi_status gpmpi_pages_register(void *pages, uint64_t bytes)
{
    CUdeviceptr address = 0;
    gpmpi_status status = GPMPI_CU(cuMemHostRegister, pages, bytes,
                                   CU_MEMHOSTREGISTER_PORTABLE | CU_MEMHOSTREGISTER_DEVICEMAP);
    if (status != GPMPI_OK)
        return status;
    status = GPMPI_CU(cuMemHostGetDevicePointer, &address, pages, 0);
    if (status == GPMPI_OK && address != gpmpi_address(pages))
        status = gpmpi_driver_check(CUDA_ERROR_NOT_SUPPORTED, "host pointers in kernels");
    if (status != GPMPI_OK)
        (void)GPMPI_CU(cuMemHostUnregister, pages);
    return status;
}

bool gpmpi_pin_ensure(gpmpi_pin *pin, gpmpi_gpu *gpu)
{
    gpmpi_guard guard;
    if (pin->owner == gpu || gpmpi_gpu_alive(pin->owner))
        return true;
    pin->owner = NULL;
    if (gpmpi_gpu_enter(gpu, &guard) != GPMPI_OK)
        return false;
    if (gpmpi_pages_register(pin->pages, pin->bytes) == GPMPI_OK)
        pin->owner = gpu;
    gpmpi_gpu_leave(&guard);
    return pin->owner != NULL;
}

bool gpmpi_pin_drop(gpmpi_pin *pin)
{
    gpmpi_guard guard;
    if (!gpmpi_gpu_alive(pin->owner)) {
        pin->owner = NULL;
    } else if (gpmpi_gpu_enter_to_free(pin->owner, &guard)) {
        if (GPMPI_CU(cuMemHostUnregister, pin->pages) == GPMPI_OK)
            pin->owner = NULL;
        gpmpi_gpu_leave(&guard);
    }
    return pin->owner == NULL;
}
