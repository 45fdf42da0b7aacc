/* This rank's GPU, and the one kernel that tests launch. */
#include "harness.h"

#include <dlfcn.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

enum {
    FILL_THREADS = 256,
    MOST_FILLERS = 1024
};

/* The stand-in driver runs its own host version of a kernel with this name. */
static const char slow_fill_ptx[] =
    ".version 7.0\n"
    ".target sm_75\n"
    ".address_size 64\n"
    ".visible .entry slow_fill(.param .u64 p, .param .u64 n, .param .u32 value, .param .u64 ns)\n"
    "{\n"
    "    .reg .pred %q;\n"
    "    .reg .u32 %value, %word;\n"
    "    .reg .u64 %base, %count, %end, %now, %i, %step, %at;\n"
    "    ld.param.u64 %base, [p];\n"
    "    ld.param.u64 %count, [n];\n"
    "    ld.param.u32 %value, [value];\n"
    "    ld.param.u64 %end, [ns];\n"
    "    mov.u64 %now, %globaltimer;\n"
    "    add.u64 %end, %end, %now;\n"
    "WAIT:\n"
    "    mov.u64 %now, %globaltimer;\n"
    "    setp.lt.u64 %q, %now, %end;\n"
    "    @%q bra WAIT;\n"
    "    mov.u32 %word, %tid.x;\n"
    "    cvt.u64.u32 %i, %word;\n"
    "    mov.u32 %word, %ntid.x;\n"
    "    cvt.u64.u32 %step, %word;\n"
    "FILL:\n"
    "    setp.ge.u64 %q, %i, %count;\n"
    "    @%q bra DONE;\n"
    "    mad.lo.u64 %at, %i, 4, %base;\n"
    "    st.u32 [%at], %value;\n"
    "    add.u64 %i, %i, %step;\n"
    "    bra FILL;\n"
    "DONE:\n"
    "    ret;\n"
    "}\n";

/* CU_DEVICE_ATTRIBUTE_MPS_ENABLED, which older headers lack. */
#define MPS_ENABLED ((CUdevice_attribute)133)

static atomic_bool has_gpu, under_mps;

void test_cuda(CUresult result, const char *call, const char *file, int line)
{
    if (result == CUDA_SUCCESS)
        return;
    const char *name = NULL;
    cuGetErrorName(result, &name);
    test_abort("%s:%d: %s gave %s (%d)", file, line, call, name ? name : "?", (int)result);
}

void test_start_gpu(void)
{
    const char *ordinal = getenv("TEST_DEVICE");
    const bool no_cuda = test_plain && strcmp(test_option("plain", ""), "gpu") != 0;
    if (no_cuda || (ordinal && strcmp(ordinal, "none") == 0))
        return;
    CUdevice device;
    CUcontext context;
    CU(cuInit(0));
    CU(cuDeviceGet(&device, ordinal ? (int)strtol(ordinal, NULL, 10) : 0));
    CU(cuDevicePrimaryCtxRetain(&context, device));
    CU(cuCtxSetCurrent(context));
    int mps = 0;
    under_mps = cuDeviceGetAttribute(&mps, MPS_ENABLED, device) == CUDA_SUCCESS && mps;
    has_gpu = true;
}

bool test_under_mps(void)
{
    return under_mps;
}

bool test_has_gpu(void)
{
    return has_gpu;
}

bool test_on_stand_in(void)
{
    const char *driver = getenv("TEST_DRIVER");
    return !driver || strcmp(driver, "gpu") != 0;
}

long test_nccl_count(const char *name)
{
    void *library = dlopen("libnccl.so.2", RTLD_NOW);
    long (*count)(void) = library ? (long (*)(void))dlsym(library, name) : NULL;
    if (!count)
        test_abort("this case needs the stand-in for NCCL");
    return count();
}

long test_aware_calls(const char *function)
{
    long (*calls)(const char *) =
        (long (*)(const char *))dlsym(RTLD_DEFAULT, "emu_aware_mpi_calls");
    if (!calls)
        test_abort("this case needs the stand-in for a CUDA-aware MPI library");
    return calls(function);
}

void test_slow_fill(CUstream stream, void *words, uint64_t count, uint32_t value, uint64_t ns)
{
    static _Thread_local CUfunction kernel;
    static _Thread_local unsigned long long loaded_in;
    CUcontext context;
    unsigned long long id;
    CU(cuCtxGetCurrent(&context));
    CU(cuCtxGetId(context, &id));
    if (!kernel || id != loaded_in) {
        CUmodule module;
        CU(cuModuleLoadData(&module, slow_fill_ptx));
        CU(cuModuleGetFunction(&kernel, module, "slow_fill"));
        loaded_in = id;
    }
    void *parameters[] = {&words, &count, &value, &ns};
    CU(cuLaunchKernel(kernel, 1, 1, 1, FILL_THREADS, 1, 1, 0, stream, parameters, NULL));
}

static CUdeviceptr fillers[MOST_FILLERS];
static int filler_count;

void fill_gpu(void)
{
    test_all(true);
    for (size_t size = 64 * GIB; size >= 256; size /= 2)
        while (filler_count < MOST_FILLERS &&
               cuMemAlloc(&fillers[filler_count], size) == CUDA_SUCCESS)
            filler_count++;
    test_all(true);
}

void empty_gpu(void)
{
    test_all(true);
    while (filler_count > 0)
        CU(cuMemFree(fillers[--filler_count]));
    test_all(true);
}
