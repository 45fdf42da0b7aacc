/* Modules and launches. A module's code is never run: each kernel has a host version of the same
 * name. */
#include <stdalign.h>
#include <stdlib.h>
#include <string.h>

#include "../host_kernels/host_kernel.h"

#define MAX_THREADS 1024
#define PARAMETER_ALIGNMENT 16
#define FAILABLE_LOOKUPS                                                                           \
    4 /* of a module's functions count for EMU_FAIL=any; the rest are alike                        \
       */

static const emu_host_kernel *const kernel_tables[] = {
    emu_gpmpi_host_kernels, emu_test_host_kernels, emu_solver_host_kernels};

struct CUmod_st {
    emu_handle handle;
    _Atomic unsigned lookups;
    char ptx[]; /* empty for a binary image */
};

struct CUfunc_st {
    emu_handle handle;
    CUmodule module;
    const emu_host_kernel *kernel;
};

struct emu_queued_launch {
    emu_launch launch;
    CUfunction function;
    size_t bytes; /* of the whole struct */
    bool faults;
    alignas(PARAMETER_ALIGNMENT) char parameters[];
};

static bool is_binary(const char *image)
{
    return strncmp(image, "\x50\xED\x55\xBA", 4) == 0 || strncmp(image, "\177ELF", 4) == 0;
}

static CUresult load(CUmodule *module, const char *image)
{
    if (!module || !image)
        return CUDA_ERROR_INVALID_VALUE;
    if (!is_binary(image) && !strstr(image, ".version"))
        return CUDA_ERROR_INVALID_IMAGE;
    size_t length = is_binary(image) ? 0 : strlen(image);
    *module = emu_handle_new(sizeof **module + length + 1, "module", &emu_count.modules);
    memcpy((*module)->ptx, image, length);
    return CUDA_SUCCESS;
}

static CUresult unload(CUmodule module)
{
    if (!emu_handle_check(module))
        return CUDA_ERROR_INVALID_HANDLE;
    emu_handle_kill(&module->handle);
    return CUDA_SUCCESS;
}

static const emu_host_kernel *find_host_kernel(const char *name)
{
    for (size_t i = 0; i < sizeof kernel_tables / sizeof(const emu_host_kernel *); i++)
        for (const emu_host_kernel *kernel = kernel_tables[i]; kernel->name; kernel++)
            if (strcmp(kernel->name, name) == 0)
                return kernel;
    emu_say("kernel %s has no host version in test/emu/host_kernels", name);
    return NULL;
}

static CUresult get_function(CUfunction *function, CUmodule module, const char *name)
{
    if (!function || !name)
        return CUDA_ERROR_INVALID_VALUE;
    if (!module || !emu_handle_check(module) || module->handle.context != emu_context_current())
        return CUDA_ERROR_INVALID_HANDLE;
    const emu_host_kernel *kernel =
        !*module->ptx || strstr(module->ptx, name) ? find_host_kernel(name) : NULL;
    if (!kernel)
        return CUDA_ERROR_NOT_FOUND;
    *function = emu_handle_new(sizeof **function, "function", NULL);
    (*function)->module = module;
    (*function)->kernel = kernel;
    return CUDA_SUCCESS;
}

static CUresult execute(void *argument, CUcontext context)
{
    const emu_queued_launch *queued = argument;
    return queued->faults ? CUDA_ERROR_ILLEGAL_ADDRESS
                          : emu_host_kernel_run(&queued->launch, context);
}

static void point_at_parameters(emu_queued_launch *queued)
{
    const uint16_t *sizes = queued->launch.kernel->sizes;
    char *at = queued->parameters;
    for (int i = 0; i < EMU_MAX_PARAMETERS && sizes[i]; i++) {
        queued->launch.parameter[i] = at;
        at += emu_round_up(sizes[i], PARAMETER_ALIGNMENT);
    }
}

static bool is_usable(CUfunction function)
{
    return emu_handle_check(function) && emu_handle_check(function->module) &&
           function->handle.context == emu_context_current();
}

CUresult emu_launch_freeze(const CUDA_KERNEL_NODE_PARAMS *kernel, emu_queued_launch **frozen)
{
    if (kernel->extra)
        emu_die("%s takes its parameters in kernelParams only", emu_function());
    if (!is_usable(kernel->func))
        return CUDA_ERROR_INVALID_HANDLE;
    const emu_launch launch = {
        .kernel = kernel->func->kernel,
        .blocks = (uint64_t)kernel->gridDimX * kernel->gridDimY * kernel->gridDimZ,
        .threads = (uint64_t)kernel->blockDimX * kernel->blockDimY * kernel->blockDimZ};
    const uint16_t *sizes = launch.kernel->sizes;
    if (kernel->gridDimX > INT32_MAX || kernel->gridDimY > UINT16_MAX ||
        kernel->gridDimZ > UINT16_MAX || launch.blocks == 0 || launch.threads == 0 ||
        launch.threads > MAX_THREADS || (!kernel->kernelParams && sizes[0]))
        return CUDA_ERROR_INVALID_VALUE;
    size_t bytes = sizeof **frozen;
    for (int i = 0; i < EMU_MAX_PARAMETERS; i++)
        bytes += emu_round_up(sizes[i], PARAMETER_ALIGNMENT);
    emu_queued_launch *queued = *frozen = emu_new(bytes);
    *queued = (emu_queued_launch){.launch = launch, .function = kernel->func, .bytes = bytes};
    point_at_parameters(queued);
    for (int i = 0; kernel->kernelParams && i < EMU_MAX_PARAMETERS && sizes[i]; i++)
        memcpy((void *)queued->launch.parameter[i], kernel->kernelParams[i], sizes[i]);
    return CUDA_SUCCESS;
}

emu_queued_launch *emu_launch_copy(const emu_queued_launch *frozen)
{
    emu_queued_launch *copy = memcpy(emu_new(frozen->bytes), frozen, frozen->bytes);
    point_at_parameters(copy);
    return copy;
}

CUresult emu_launch_submit(emu_queued_launch *frozen, CUstream stream)
{
    if (!is_usable(frozen->function) || stream->handle.context != emu_context_current()) {
        free(frozen);
        return CUDA_ERROR_INVALID_HANDLE;
    }
    frozen->faults = emu_fail_kernel(frozen->launch.kernel->name);
    emu_count.kernels++;
    return emu_queue_submit(stream, execute, frozen);
}

static CUresult start(const CUDA_KERNEL_NODE_PARAMS *kernel, CUstream stream)
{
    emu_queued_launch *frozen = NULL;
    CUresult result = emu_stream_use(&stream);
    if (result == CUDA_SUCCESS)
        result = emu_launch_freeze(kernel, &frozen);
    return result == CUDA_SUCCESS ? emu_launch_submit(frozen, stream) : result;
}

CUresult cuModuleLoadData(CUmodule *module, const void *image)
{
    return EMU_ENTER(EMU_ACQUIRE | EMU_WAITS) ? emu_leave(load(module, image)) : emu_refusal();
}

CUresult cuModuleUnload(CUmodule module)
{
    return EMU_ENTER(EMU_CONTEXT | EMU_WAITS) ? emu_leave(unload(module)) : emu_refusal();
}

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name)
{
    const unsigned failable = module && module->lookups++ >= FAILABLE_LOOKUPS ? 0 : EMU_FAILABLE;
    return EMU_ENTER(EMU_CONTEXT | EMU_HOLDS_UP | EMU_TAKES_ROOM | failable)
               ? emu_leave(get_function(function, module, name))
               : emu_refusal();
}

CUresult cuLaunchKernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                        unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                        CUstream stream, void **parameters, void **extra)
{
    const CUDA_KERNEL_NODE_PARAMS kernel = {.func = function,
                                            .gridDimX = grid_x,
                                            .gridDimY = grid_y,
                                            .gridDimZ = grid_z,
                                            .blockDimX = block_x,
                                            .blockDimY = block_y,
                                            .blockDimZ = block_z,
                                            .sharedMemBytes = shared_bytes,
                                            .kernelParams = parameters,
                                            .extra = extra};
    return EMU_ENTER(EMU_WORK) ? emu_leave(start(&kernel, stream)) : emu_refusal();
}
