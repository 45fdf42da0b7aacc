/* Loads the CUDA driver for the tools, and queries its devices. */
#include "tools/survey.h"

#include <dlfcn.h>
#include <string.h>

#include <cuda.h>

/* The tools do not use the library's list of driver functions (cuda/driver.h). That list lacks
 * cuInit on purpose. It also rejects a driver that is too old, whose version the tools must still
 * report. */
#define SURVEY_LIST(X)                                                                             \
    X(cuInit)                                                                                      \
    X(cuDriverGetVersion)                                                                          \
    X(cuGetErrorName)                                                                              \
    X(cuDeviceGetCount)                                                                            \
    X(cuDeviceGet)                                                                                 \
    X(cuDeviceGetName)                                                                             \
    X(cuDeviceGetPCIBusId)                                                                         \
    X(cuDeviceTotalMem)                                                                            \
    X(cuDeviceGetAttribute)                                                                        \
    X(cuDeviceCanAccessPeer)                                                                       \
    X(cuDevicePrimaryCtxRetain)                                                                    \
    X(cuDevicePrimaryCtxRelease)                                                                   \
    X(cuCtxSetCurrent)                                                                             \
    X(cuModuleLoadData)                                                                            \
    X(cuModuleUnload)

/* Stringifying in a second macro lets cuda.h first rename a function to its current version, such
 * as cuDeviceTotalMem_v2. */
#define SYMBOL(name) #name

static struct {
#define X(name) __typeof__(name) *(name);
    SURVEY_LIST(X)
#undef X
} cu;

static bool load_driver(gpmpi_message *why)
{
    static const struct {
        const char *name;
        void *slot;
    } symbols[] = {
#define X(name) {SYMBOL(name), &cu.name},
        SURVEY_LIST(X)
#undef X
    };
    void *driver = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
    if (!driver)
        return gpmpi_message_add(why, "%s", dlerror());
    for (size_t i = 0; i < sizeof symbols / sizeof *symbols; i++) {
        const void *address = dlsym(driver, symbols[i].name);
        if (!address)
            return gpmpi_message_add(why, "libcuda.so.1 lacks %s", symbols[i].name);
        memcpy(symbols[i].slot, &address, sizeof address);
    }
    return true;
}

static const char *error_name(CUresult result)
{
    const char *name = NULL;
    return cu.cuGetErrorName(result, &name) == CUDA_SUCCESS ? name : "an unknown CUDA error";
}

static int attribute(CUdevice device, CUdevice_attribute which)
{
    int value = 0;
    return cu.cuDeviceGetAttribute(&value, which, device) == CUDA_SUCCESS ? value : 0;
}

/* A field whose query fails stays zero or empty. */
static void describe(gpmpi_survey_gpu *gpu, int ordinal, int count)
{
    CUdevice device = 0;
    if (cu.cuDeviceGet(&device, ordinal) != CUDA_SUCCESS)
        return;
    cu.cuDeviceGetName(gpu->name, sizeof gpu->name - 1, device);
    cu.cuDeviceGetPCIBusId(gpu->bus_id, sizeof gpu->bus_id - 1, device);
    cu.cuDeviceTotalMem(&gpu->memory, device);
    gpu->major = attribute(device, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR);
    gpu->minor = attribute(device, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
    gpu->exclusive = attribute(device, CU_DEVICE_ATTRIBUTE_COMPUTE_MODE) != CU_COMPUTEMODE_DEFAULT;
    for (int i = 0; i < count; i++) {
        CUdevice other = 0;
        int reaches = i == ordinal;
        if (!reaches && cu.cuDeviceGet(&other, i) == CUDA_SUCCESS)
            cu.cuDeviceCanAccessPeer(&reaches, device, other);
        gpu->peer[i] = reaches != 0;
    }
}

void gpmpi_survey_take(gpmpi_survey *survey)
{
    int count = 0;
    memset(survey, 0, sizeof *survey);
    if (!load_driver(&survey->why_none))
        return;
    cu.cuDriverGetVersion(&survey->driver_version);

    CUresult result = cu.cuInit(0);
    if (result == CUDA_SUCCESS)
        result = cu.cuDeviceGetCount(&count);
    if (result != CUDA_SUCCESS || count <= 0) {
        gpmpi_message_add(&survey->why_none, "%s",
                          error_name(result == CUDA_SUCCESS ? CUDA_ERROR_NO_DEVICE : result));
        return;
    }
    count = count < GPMPI_SURVEY_GPUS ? count : GPMPI_SURVEY_GPUS;
    for (int i = 0; i < count; i++)
        describe(&survey->gpus[i], i, count);
    survey->count = (size_t)count;
}

const char *gpmpi_survey_try_module(size_t gpu, const void *image)
{
    CUdevice device = 0;
    CUcontext context = NULL;
    CUmodule module = NULL;
    CUresult result = cu.cuDeviceGet(&device, (int)gpu);
    if (result == CUDA_SUCCESS)
        result = cu.cuDevicePrimaryCtxRetain(&context, device);
    if (result != CUDA_SUCCESS)
        return error_name(result);

    result = cu.cuCtxSetCurrent(context);
    if (result == CUDA_SUCCESS)
        result = cu.cuModuleLoadData(&module, image);
    if (result == CUDA_SUCCESS)
        cu.cuModuleUnload(module);
    cu.cuCtxSetCurrent(NULL);
    cu.cuDevicePrimaryCtxRelease(device);
    return result == CUDA_SUCCESS ? NULL : error_name(result);
}
