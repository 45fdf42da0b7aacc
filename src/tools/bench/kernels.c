#include "kernels.h"

#include "gpu.h"

#define FILL_THREADS 256

/* As text, so that the benchmark builds with a C compiler alone. slow_fill runs as one block. */
static const char ptx[] = ".version 7.0\n"
                          ".target sm_52\n"
                          ".address_size 64\n"
                          ".visible .entry empty()\n"
                          "{\n"
                          "    ret;\n"
                          "}\n"
                          ".visible .entry slow_fill(.param .u64 words, .param .u64 count,\n"
                          "                          .param .u32 value, .param .u64 ns)\n"
                          "{\n"
                          "    .reg .pred %p;\n"
                          "    .reg .u32 %value, %narrow;\n"
                          "    .reg .u64 %words, %count, %end, %now, %i, %step, %at;\n"
                          "    ld.param.u64 %words, [words];\n"
                          "    ld.param.u64 %count, [count];\n"
                          "    ld.param.u32 %value, [value];\n"
                          "    ld.param.u64 %end, [ns];\n"
                          "    mov.u64 %now, %globaltimer;\n"
                          "    add.u64 %end, %end, %now;\n"
                          "SPIN:\n"
                          "    mov.u64 %now, %globaltimer;\n"
                          "    setp.lt.u64 %p, %now, %end;\n"
                          "    @%p bra SPIN;\n"
                          "    mov.u32 %narrow, %tid.x;\n"
                          "    cvt.u64.u32 %i, %narrow;\n"
                          "    mov.u32 %narrow, %ntid.x;\n"
                          "    cvt.u64.u32 %step, %narrow;\n"
                          "FILL:\n"
                          "    setp.ge.u64 %p, %i, %count;\n"
                          "    @%p ret;\n"
                          "    mad.lo.u64 %at, %i, 4, %words;\n"
                          "    st.u32 [%at], %value;\n"
                          "    add.u64 %i, %i, %step;\n"
                          "    bra FILL;\n"
                          "}\n";

static CUfunction empty, slow_fill;

static void load(void)
{
    if (empty != NULL)
        return;
    CUmodule module = NULL;
    BENCH_CU(cuModuleLoadData, &module, ptx);
    BENCH_CU(cuModuleGetFunction, &empty, module, "empty");
    BENCH_CU(cuModuleGetFunction, &slow_fill, module, "slow_fill");
}

void bench_kernels_empty(void)
{
    load();
    BENCH_CU(cuLaunchKernel, empty, 1, 1, 1, 1, 1, 1, 0, bench_gpu.stream, NULL, NULL);
}

void bench_kernels_slow_fill(void *words, uint64_t count, uint32_t value, uint64_t ns)
{
    void *args[] = {(void *)&words, &count, &value, &ns};
    load();
    BENCH_CU(cuLaunchKernel, slow_fill, 1, 1, 1, FILL_THREADS, 1, 1, 0, bench_gpu.stream, args,
             NULL);
}
