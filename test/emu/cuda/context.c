/* Contexts, and each thread's stack of them. */
#include "driver.h"
#include "space.h"

#define MAX_DEPTH 64

static struct CUctx_st primaries[EMU_MAX_DEVICES];
static CUcontext created;
static _Thread_local CUcontext stack[MAX_DEPTH];
static _Thread_local int depth;

CUcontext emu_context_current(void)
{
    return depth ? stack[depth - 1] : NULL;
}

static CUresult check_alive(CUcontext context)
{
    if (!context)
        return CUDA_ERROR_INVALID_CONTEXT;
    return context->id ? CUDA_SUCCESS : CUDA_ERROR_CONTEXT_IS_DESTROYED;
}

CUresult emu_context_check(CUcontext context)
{
    CUresult result = check_alive(context);
    return result == CUDA_SUCCESS ? context->fault : result;
}

static void activate(CUcontext context, CUdevice device)
{
    context->id = (uint64_t)++emu_count.contexts_created;
    context->device = device;
    emu_count.contexts++;
}

static void deactivate(CUcontext context)
{
    emu_queue_drain_context(context);
    if (!context->id)
        return;
    emu_capture_forget(context);
    emu_handle_kill_all(context);
    emu_space_remove_all(context);
    *context = (struct CUctx_st){
        .next = context->next, .device = context->device, .retained = context->retained};
    emu_count.contexts--;
}

static CUresult retain(CUcontext *context, CUdevice device)
{
    if (!emu_device_valid(device))
        return CUDA_ERROR_INVALID_DEVICE;
    if (!primaries[device].id)
        activate(&primaries[device], device);
    primaries[device].retained++;
    return EMU_GIVE(context, &primaries[device]);
}

static CUresult release(CUdevice device)
{
    if (!emu_device_valid(device))
        return CUDA_ERROR_INVALID_DEVICE;
    if (primaries[device].retained == 0)
        return CUDA_ERROR_INVALID_CONTEXT;
    if (--primaries[device].retained == 0)
        deactivate(&primaries[device]);
    return CUDA_SUCCESS;
}

/* A reset releases nobody's reference. The context stays inactive until the next retain. */
static CUresult reset(CUdevice device)
{
    if (!emu_device_valid(device))
        return CUDA_ERROR_INVALID_DEVICE;
    deactivate(&primaries[device]);
    return CUDA_SUCCESS;
}

static CUresult get_state(CUdevice device, unsigned *flags, int *active)
{
    if (!emu_device_valid(device))
        return CUDA_ERROR_INVALID_DEVICE;
    CUresult result = EMU_GIVE(flags, primaries[device].flags);
    return result == CUDA_SUCCESS ? EMU_GIVE(active, primaries[device].id != 0) : result;
}

static CUresult set_flags(CUdevice device, unsigned flags)
{
    if (!emu_device_valid(device))
        return CUDA_ERROR_INVALID_DEVICE;
    primaries[device].flags = flags;
    return CUDA_SUCCESS;
}

static CUresult push(CUcontext context)
{
    if (!context)
        return CUDA_ERROR_INVALID_VALUE;
    if (depth == MAX_DEPTH)
        emu_die("%d contexts are pushed on one thread: a pop is missing", depth);
    stack[depth++] = context;
    return CUDA_SUCCESS;
}

static CUresult pop(CUcontext *context)
{
    if (depth == 0)
        return CUDA_ERROR_INVALID_CONTEXT;
    depth--;
    if (context)
        *context = stack[depth];
    return CUDA_SUCCESS;
}

static CUresult set_current(CUcontext context)
{
    (void)pop(NULL);
    return context ? push(context) : CUDA_SUCCESS;
}

static CUresult create(CUcontext *context, unsigned flags, CUdevice device)
{
    if (!emu_device_valid(device))
        return CUDA_ERROR_INVALID_DEVICE;
    if (!context)
        return CUDA_ERROR_INVALID_VALUE;
    *context = emu_new(sizeof **context);
    **context = (struct CUctx_st){.next = created, .flags = flags};
    created = *context;
    activate(*context, device);
    return push(*context);
}

static CUresult destroy(CUcontext context)
{
    if (check_alive(context) != CUDA_SUCCESS || context == &primaries[context->device])
        return CUDA_ERROR_INVALID_CONTEXT;
    deactivate(context);
    return emu_context_current() == context ? pop(NULL) : CUDA_SUCCESS;
}

static CUresult get_device(CUdevice *device)
{
    CUcontext context = emu_context_current();
    CUresult result = check_alive(context);
    return result == CUDA_SUCCESS ? EMU_GIVE(device, context->device) : result;
}

static CUresult get_id(CUcontext context, unsigned long long *id)
{
    if (!context)
        context = emu_context_current();
    CUresult result = check_alive(context);
    return result == CUDA_SUCCESS ? EMU_GIVE(id, context->id) : result;
}

static CUresult synchronize(void)
{
    CUcontext context = emu_context_current();
    CUresult result = emu_capture_check_context(context);
    if (result != CUDA_SUCCESS)
        return result;
    emu_queue_drain_context(context);
    return context->fault;
}

static CUresult set_peer_access(CUcontext peer, bool enable)
{
    CUcontext context = emu_context_current();
    if (check_alive(peer) != CUDA_SUCCESS)
        return CUDA_ERROR_INVALID_CONTEXT;
    if (!emu_device_peers(context->device, peer->device))
        return CUDA_ERROR_PEER_ACCESS_UNSUPPORTED;
    uint64_t bit = UINT64_C(1) << peer->device;
    if (((context->peers & bit) != 0) == enable)
        return enable ? CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED : CUDA_ERROR_PEER_ACCESS_NOT_ENABLED;
    context->peers ^= bit;
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device)
{
    return EMU_ENTER(EMU_FAILABLE) ? emu_leave(retain(context, device)) : emu_refusal();
}

CUresult cuDevicePrimaryCtxRelease(CUdevice device)
{
    return EMU_ENTER(EMU_INIT) ? emu_leave(release(device)) : emu_refusal();
}

CUresult cuDevicePrimaryCtxReset(CUdevice device)
{
    return EMU_ENTER(EMU_INIT) ? emu_leave(reset(device)) : emu_refusal();
}

CUresult cuDevicePrimaryCtxGetState(CUdevice device, unsigned *flags, int *active)
{
    return EMU_ENTER(EMU_INIT) ? emu_leave(get_state(device, flags, active)) : emu_refusal();
}

CUresult cuDevicePrimaryCtxSetFlags(CUdevice device, unsigned flags)
{
    return EMU_ENTER(EMU_INIT) ? emu_leave(set_flags(device, flags)) : emu_refusal();
}

/* cuCtxCreate is the first of these in CUDA 12 and the second in CUDA 13. */
#pragma GCC visibility push(default)
CUresult cuCtxCreate_v2(CUcontext *context, unsigned flags, CUdevice device);
#pragma GCC visibility pop

CUresult cuCtxCreate_v2(CUcontext *context, unsigned flags, CUdevice device)
{
    return EMU_ENTER(EMU_FAILABLE) ? emu_leave(create(context, flags, device)) : emu_refusal();
}

#if CUDA_VERSION >= 13000
CUresult cuCtxCreate(CUcontext *context, CUctxCreateParams *parameters, unsigned flags,
                     CUdevice device)
{
    (void)parameters;
    return EMU_ENTER(EMU_FAILABLE) ? emu_leave(create(context, flags, device)) : emu_refusal();
}
#endif

CUresult cuCtxDestroy(CUcontext context)
{
    return EMU_ENTER(EMU_INIT) ? emu_leave(destroy(context)) : emu_refusal();
}

CUresult cuCtxPushCurrent(CUcontext context)
{
    return EMU_ENTER(EMU_INIT) ? emu_leave(push(context)) : emu_refusal();
}

CUresult cuCtxPopCurrent(CUcontext *context)
{
    return EMU_ENTER(EMU_INIT) ? emu_leave(pop(context)) : emu_refusal();
}

CUresult cuCtxSetCurrent(CUcontext context)
{
    return EMU_ENTER(EMU_INIT) ? emu_leave(set_current(context)) : emu_refusal();
}

CUresult cuCtxGetCurrent(CUcontext *context)
{
    return EMU_ENTER(EMU_INIT) ? emu_leave(EMU_GIVE(context, emu_context_current()))
                               : emu_refusal();
}

CUresult cuCtxGetDevice(CUdevice *device)
{
    return EMU_ENTER(EMU_INIT) ? emu_leave(get_device(device)) : emu_refusal();
}

CUresult cuCtxGetId(CUcontext context, unsigned long long *id)
{
    return EMU_ENTER(EMU_INIT) ? emu_leave(get_id(context, id)) : emu_refusal();
}

CUresult cuCtxSynchronize(void)
{
    return EMU_ENTER(EMU_WORK) ? emu_leave(synchronize()) : emu_refusal();
}

CUresult cuCtxEnablePeerAccess(CUcontext peer, unsigned flags)
{
    return EMU_ENTER(EMU_WORK)
               ? emu_leave(flags ? CUDA_ERROR_INVALID_VALUE : set_peer_access(peer, true))
               : emu_refusal();
}

CUresult cuCtxDisablePeerAccess(CUcontext peer)
{
    return EMU_ENTER(EMU_CONTEXT) ? emu_leave(set_peer_access(peer, false)) : emu_refusal();
}
