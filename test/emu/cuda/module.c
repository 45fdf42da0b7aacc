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

typedef struct queued_launch {
    emu_launch launch;
    bool faults;
    alignas(PARAMETER_ALIGNMENT) char parameters[];
} queued_launch;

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
    const queued_launch *queued = argument;
    return queued->faults ? CUDA_ERROR_ILLEGAL_ADDRESS
                          : emu_host_kernel_run(&queued->launch, context);
}

/* The parameters are copied now: the caller may reuse them as soon as the launch returns. */
static queued_launch *freeze(emu_launch launch, void **parameters)
{
    const uint16_t *sizes = launch.kernel->sizes;
    uint64_t total = 0;
    for (int i = 0; i < EMU_MAX_PARAMETERS; i++)
        total += emu_round_up(sizes[i], PARAMETER_ALIGNMENT);
    queued_launch *queued = emu_new(sizeof *queued + total);
    queued->launch = launch;
    char *at = queued->parameters;
    for (int i = 0; parameters && i < EMU_MAX_PARAMETERS && sizes[i]; i++) {
        queued->launch.parameter[i] = memcpy(at, parameters[i], sizes[i]);
        at += emu_round_up(sizes[i], PARAMETER_ALIGNMENT);
    }
    return queued;
}

static CUresult start(CUfunction function, emu_launch launch, CUstream stream, void **parameters)
{
    CUresult result = emu_stream_use(&stream);
    if (result != CUDA_SUCCESS)
        return result;
    CUcontext context = emu_context_current();
    if (!emu_handle_check(function) || !emu_handle_check(function->module) ||
        function->handle.context != context || stream->handle.context != context)
        return CUDA_ERROR_INVALID_HANDLE;
    launch.kernel = function->kernel;
    if (launch.blocks == 0 || launch.threads == 0 || launch.threads > MAX_THREADS ||
        (!parameters && launch.kernel->sizes[0]))
        return CUDA_ERROR_INVALID_VALUE;
    queued_launch *queued = freeze(launch, parameters);
    queued->faults = emu_fail_kernel(launch.kernel->name);
    emu_count.kernels++;
    return emu_queue_submit(stream, execute, queued);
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
    (void)shared_bytes;
    if (extra)
        emu_die("cuLaunchKernel takes its parameters in kernelParams only");
    bool fits = grid_x <= INT32_MAX && grid_y <= UINT16_MAX && grid_z <= UINT16_MAX;
    emu_launch launch = {.blocks = fits ? (uint64_t)grid_x * grid_y * grid_z : 0,
                         .threads = (uint64_t)block_x * block_y * block_z};
    return EMU_ENTER(EMU_WORK) ? emu_leave(start(function, launch, stream, parameters))
                               : emu_refusal();
}
