/* The one CUDA function that gpmpi intercepts.
 *
 * gpmpi may still map an allocation that another rank has just freed. Until it has unmapped that,
 * the driver refuses to map a new one at the same address. UCX then closes its own mappings, and
 * aborts if that does not help. So gpmpi closes its mappings for the caller, and tries again. */
#include <dlfcn.h>

#include "cuda/driver.h"
#include "shm/ipc.h"

typedef __typeof__(cuIpcOpenMemHandle_v2) open_function;

/* A library that was loaded privately has its own link to the driver, which RTLD_NEXT misses. */
static open_function *find_in_driver(void)
{
    open_function *next = dlsym(RTLD_NEXT, "cuIpcOpenMemHandle_v2");
    if (next)
        return next;
    (void)gpmpi_driver_load();
    return gpmpi_cu.cuIpcOpenMemHandle;
}

/* Only the owner can tell which allocation it has freed, so this closes every mapping that is not
 * in use. That waits for the application's kernels. */
CUresult cuIpcOpenMemHandle_v2(CUdeviceptr *pdptr, CUipcMemHandle handle, unsigned int Flags)
{
    open_function *open_handle = find_in_driver();
    if (!open_handle)
        return CUDA_ERROR_NOT_INITIALIZED;
    const CUresult result = open_handle(pdptr, handle, Flags);
    if (result != CUDA_ERROR_ALREADY_MAPPED)
        return result;
    gpmpi_import_trim();
    return open_handle(pdptr, handle, Flags);
}
