/* A profiler that prints gpmpi's NVTX events. NVTX loads it from NVTX_INJECTION64_PATH. */
#include <stdio.h>

#if __has_include(<nvtx3/nvToolsExt.h>)

#define NVTX_NO_IMPL
#include <nvtx3/nvToolsExt.h>

static nvtxDomainHandle_t create(const char *name)
{
    static char domain;
    printf("domain %s\n", name);
    return (nvtxDomainHandle_t)&domain;
}

static int push(nvtxDomainHandle_t domain, const nvtxEventAttributes_t *event)
{
    (void)domain;
    return printf("push %s\n", event->message.ascii);
}

static void mark(nvtxDomainHandle_t domain, const nvtxEventAttributes_t *event)
{
    (void)domain;
    printf("mark %s %llu\n", event->message.ascii, (unsigned long long)event->payload.ullValue);
}

static int pop(nvtxDomainHandle_t domain)
{
    (void)domain;
    return puts("pop");
}

int InitializeInjectionNvtx2(NvtxGetExportTableFunc_t get_table)
{
    const NvtxExportTableCallbacks *callbacks = get_table(NVTX_ETID_CALLBACKS);
    NvtxFunctionTable slots = NULL;
    unsigned count = 0;
    if (!callbacks->GetModuleFunctionTable(NVTX_CB_MODULE_CORE2, &slots, &count))
        return 0;
    *slots[NVTX_CBID_CORE2_DomainCreateA] = (NvtxFunctionPointer)create;
    *slots[NVTX_CBID_CORE2_DomainRangePushEx] = (NvtxFunctionPointer)push;
    *slots[NVTX_CBID_CORE2_DomainMarkEx] = (NvtxFunctionPointer)mark;
    *slots[NVTX_CBID_CORE2_DomainRangePop] = (NvtxFunctionPointer)pop;
    return 1;
}

#endif
