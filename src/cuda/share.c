#include "cuda/share.h"

#include <unistd.h>

#include "cuda/pointer.h"
#include "util/arith.h"

int gpmpi_share_chunk(uint64_t address)
{
    CUmemGenericAllocationHandle handle = 0;
    int descriptor = -1;
    if (GPMPI_CU(cuMemRetainAllocationHandle, &handle, gpmpi_pointer(address)) != GPMPI_OK)
        return -1;
    const gpmpi_status status = GPMPI_CU(cuMemExportToShareableHandle, &descriptor, handle,
                                         CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, 0);
    (void)GPMPI_CU(cuMemRelease, handle);
    return status == GPMPI_OK ? descriptor : -1;
}

/* CUDA exports a pointer only from a pool that has been exported. */
int gpmpi_share_pool(uint64_t address, CUmemPoolPtrExportData *pointer)
{
    CUmemoryPool pool = gpmpi_pointer_pool(address);
    int descriptor = -1;
    if (!pool || GPMPI_CU(cuMemPoolExportToShareableHandle, &descriptor, pool,
                          CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, 0) != GPMPI_OK)
        return -1;
    if (GPMPI_CU(cuMemPoolExportPointer, pointer, address) == GPMPI_OK)
        return descriptor;
    close(descriptor);
    return -1;
}
