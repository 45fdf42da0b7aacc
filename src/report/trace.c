/* Emits NVTX ranges and marks, or nothing if the toolkit has no NVTX headers. */
#include "report/trace.h"

#if __has_include(<nvtx3/nvToolsExt.h>)

#include <stdio.h>

#include <nvtx3/nvToolsExt.h>

static nvtxDomainHandle_t domain;

static nvtxEventAttributes_t event_named(const char *name)
{
    return (nvtxEventAttributes_t){.version = NVTX_VERSION,
                                   .size = NVTX_EVENT_ATTRIB_STRUCT_SIZE,
                                   .messageType = NVTX_MESSAGE_TYPE_ASCII,
                                   .message.ascii = name};
}

bool gpmpi_trace_start(void)
{
    /* Handles come from the profiler: without one, NVTX returns NULL. */
    if (!domain)
        domain = nvtxDomainCreateA("gpmpi");
    return domain != NULL;
}

void gpmpi_trace_begin(const char *call)
{
    const nvtxEventAttributes_t event = event_named(call);
    nvtxDomainRangePushEx(domain, &event);
}

void gpmpi_trace_end(const char *call, gpmpi_route route, uint64_t bytes)
{
    char name[96];
    snprintf(name, sizeof name, "%s: %s (%s)", call, gpmpi_backend_name(route.backend),
             gpmpi_reason_name(route.reason));
    nvtxEventAttributes_t event = event_named(name);
    event.payloadType = NVTX_PAYLOAD_TYPE_UNSIGNED_INT64;
    event.payload.ullValue = bytes;
    nvtxDomainMarkEx(domain, &event);
    nvtxDomainRangePop(domain);
}

#else

bool gpmpi_trace_start(void)
{
    return false;
}

void gpmpi_trace_begin(const char *call)
{
    (void)call;
}

void gpmpi_trace_end(const char *call, gpmpi_route route, uint64_t bytes)
{
    (void)call;
    (void)route;
    (void)bytes;
}

#endif
