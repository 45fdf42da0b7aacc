/* A persistent kernel. It gives up after a while, so that a deadlock fails one case. */
#include "guest.h"

enum {
    STARTED,
    RELEASED,
    GAVE_UP,
    WORDS,
    GPU_PATIENCE_SECONDS = 6
};

/* The stand-in driver runs its own host version of a kernel with this name. */
static const char ptx[] = ".version 7.0\n"
                          ".target sm_75\n"
                          ".address_size 64\n"
                          ".visible .entry await_host(.param .u64 p, .param .u64 ns)\n"
                          "{\n"
                          "    .reg .pred %q;\n"
                          "    .reg .u32 %word, %one;\n"
                          "    .reg .u64 %base, %end, %now;\n"
                          "    ld.param.u64 %base, [p];\n"
                          "    ld.param.u64 %end, [ns];\n"
                          "    mov.u64 %now, %globaltimer;\n"
                          "    add.u64 %end, %end, %now;\n"
                          "    mov.u32 %one, 1;\n"
                          "    st.volatile.u32 [%base], %one;\n"
                          "    membar.sys;\n"
                          "WAIT:\n"
                          "    ld.volatile.u32 %word, [%base+4];\n"
                          "    setp.ne.u32 %q, %word, 0;\n"
                          "    @%q bra DONE;\n"
                          "    mov.u64 %now, %globaltimer;\n"
                          "    setp.lt.u64 %q, %now, %end;\n"
                          "    @%q bra WAIT;\n"
                          "    st.volatile.u32 [%base+8], %one;\n"
                          "    membar.sys;\n"
                          "DONE:\n"
                          "    ret;\n"
                          "}\n";

static _Atomic uint32_t *words; /* pinned; NULL while there is no kernel */
static CUstream stream;
static CUmodule module;

static void launch(void)
{
    const int seconds = test_on_stand_in() ? PATIENCE_SECONDS : GPU_PATIENCE_SECONDS;
    uint64_t ns = (uint64_t)seconds * 1000000000;
    CUfunction kernel;
    void *page;
    CU(cuMemHostAlloc(&page, WORDS * sizeof *words, CU_MEMHOSTALLOC_DEVICEMAP));
    words = page;
    for (int i = 0; i < WORDS; i++)
        words[i] = 0;
    CU(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
    CU(cuModuleLoadData(&module, ptx));
    CU(cuModuleGetFunction(&kernel, module, "await_host"));
    void *parameters[] = {&page, &ns};
    CU(cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, stream, parameters, NULL));
    while (!words[STARTED] && cuStreamQuery(stream) == CUDA_ERROR_NOT_READY)
        sleep_ms(0.2);
}

void resident_start(bool here)
{
    meet();
    if (here)
        launch();
    meet();
}

bool resident_still_runs(const char *after)
{
    return CHECK(!words || !words[GAVE_UP], "%s waited for the program's kernel", after);
}

void resident_stop(void)
{
    if (!words)
        return;
    words[RELEASED] = 1;
    CU(cuStreamSynchronize(stream));
    CU(cuStreamDestroy(stream));
    CU(cuModuleUnload(module));
    CU(cuMemFreeHost((void *)words));
    words = NULL;
}
