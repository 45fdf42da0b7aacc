#include "cuda/gpu.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "cuda/pin.h"
#include "cuda/pointer.h"
#include "cuda/retry.h"
#include "report/report.h"
#include "topo/topo.h"
#include "util/arith.h"
#include "util/hash.h"
#include "util/log.h"
#include "util/settings.h"

#define FLAG_BYTES (64 * GPMPI_KIB)           /* a whole page on any processor */
#define MPS_ENABLED ((CUdevice_attribute)133) /* unnamed before CUDA 12.3 */

static gpmpi_gpu *_Atomic records;
static gpmpi_gpu_sharing *_Atomic sharing;
static pthread_mutex_t records_lock = PTHREAD_MUTEX_INITIALIZER;

gpmpi_gpu *gpmpi_gpu_first(void)
{
    return atomic_load_explicit(&records, memory_order_acquire);
}

static gpmpi_gpu *find(unsigned long long id)
{
    gpmpi_gpu *gpu = gpmpi_gpu_first();
    while (gpu && gpu->id != id)
        gpu = gpu->next;
    return gpu;
}

static gpmpi_status device_key(CUdevice device, uint64_t *key)
{
    CUuuid uuid;
    const gpmpi_status status = GPMPI_CU(cuDeviceGetUuid_v2, &uuid, device);
    if (status == GPMPI_OK)
        *key = gpmpi_hash_bytes(0, &uuid, sizeof uuid) | 2;
    return status;
}

static void pop(void)
{
    CUcontext popped;
    /* Leaving our context current would move the application's work to another device. */
    (void)GPMPI_RETRY(GPMPI_CU(cuCtxPopCurrent, &popped));
}

static gpmpi_status describe(gpmpi_gpu *gpu)
{
    int processors = 0, mps = 0;
    gpmpi_status status = GPMPI_CU(cuCtxPushCurrent, gpu->context);
    if (status != GPMPI_OK)
        return status;
    status = GPMPI_CU(cuCtxGetDevice, &gpu->device);
    pop();
    if (status == GPMPI_OK)
        status = device_key(gpu->device, &gpu->key);
    if (gpmpi_config.posed_gpu > 0)
        gpu->key = gpmpi_hash(gpu->key, gpmpi_config.posed_gpu) | 2;
    if (status == GPMPI_OK)
        status = GPMPI_CU(cuDeviceGetAttribute, &processors,
                          CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, gpu->device);
    gpu->processors = (uint32_t)processors;
    gpu->mps = gpmpi_cu.cuDeviceGetAttribute(&mps, MPS_ENABLED, gpu->device) == CUDA_SUCCESS && mps;
    return status;
}

void gpmpi_gpu_set_sharing(gpmpi_gpu_sharing *is_shared)
{
    atomic_store(&sharing, is_shared);
}

bool gpmpi_gpu_is_time_sliced(const gpmpi_gpu *gpu)
{
    gpmpi_gpu_sharing *is_shared = atomic_load(&sharing);
    return !gpu->mps && is_shared && is_shared(gpu);
}

static gpmpi_status add(CUcontext context, unsigned long long id, gpmpi_gpu **added)
{
    gpmpi_gpu *gpu = calloc(1, sizeof *gpu);
    if (!gpu)
        return GPMPI_ERR_MEMORY;
    gpu->context = context;
    gpu->id = id;
    const gpmpi_status status = describe(gpu);
    if (status != GPMPI_OK) {
        free(gpu);
        return status;
    }
    pthread_mutex_init(&gpu->lock, NULL);
    gpu->next = gpmpi_gpu_first();
    atomic_store_explicit(&records, gpu, memory_order_release);
    (void)gpmpi_gpu_is_time_sliced(gpu); /* so that the other ranks know of this one */
    gpmpi_report_set_gpu(gpu->key, gpu->mps);
    GPMPI_INFO("using device %d%s", gpu->device, gpu->mps ? " under MPS" : "");
    *added = gpu;
    return GPMPI_OK;
}

gpmpi_status gpmpi_gpu_of_context(CUcontext context, gpmpi_gpu **gpu)
{
    unsigned long long id = 0;
    gpmpi_status status = GPMPI_CU(cuCtxGetId, context, &id);
    if (status != GPMPI_OK)
        return status;
    *gpu = find(id);
    if (*gpu)
        return GPMPI_OK;
    pthread_mutex_lock(&records_lock);
    *gpu = find(id);
    if (!*gpu)
        status = add(context, id, gpu);
    pthread_mutex_unlock(&records_lock);
    return status;
}

gpmpi_gpu *gpmpi_gpu_current(void)
{
    CUcontext context = NULL;
    gpmpi_gpu *gpu = NULL;
    if (gpmpi_driver_started() && !gpmpi_driver_in_host_function() &&
        gpmpi_cu.cuCtxGetCurrent(&context) == CUDA_SUCCESS && context &&
        gpmpi_gpu_of_context(context, &gpu) == GPMPI_OK)
        return gpu;
    return NULL;
}

gpmpi_status gpmpi_gpu_of_device(int ordinal, gpmpi_gpu **gpu)
{
    CUdevice device = 0;
    CUcontext context = NULL;
    unsigned flags = 0;
    int active = 0;
    gpmpi_status status = GPMPI_CU(cuDeviceGet, &device, ordinal);
    if (status != GPMPI_OK)
        return status;
    *gpu = gpmpi_gpu_current();
    if (*gpu && (*gpu)->device == device)
        return GPMPI_OK;
    status = GPMPI_CU(cuDevicePrimaryCtxGetState, device, &flags, &active);
    if (status != GPMPI_OK)
        return status;
    if (!active) /* retaining it would create it */
        return *gpu ? GPMPI_OK
                    : gpmpi_driver_check(CUDA_ERROR_INVALID_CONTEXT, "a buffer's device");
    status = GPMPI_CU(cuDevicePrimaryCtxRetain, &context, device);
    if (status != GPMPI_OK)
        return status;
    status = gpmpi_gpu_of_context(context, gpu);
    (void)GPMPI_CU(cuDevicePrimaryCtxRelease, device);
    return status;
}

/* Only a primary context goes without a pinned flag. Its handle stays valid after a reset. */
bool gpmpi_gpu_alive(const gpmpi_gpu *gpu)
{
    unsigned long long id = 0;
    if (!gpu || !atomic_load_explicit(&gpu->ready, memory_order_acquire))
        return false;
    if (atomic_load_explicit(&gpu->flag_unpinned, memory_order_acquire))
        return gpmpi_cu.cuCtxGetId(gpu->context, &id) == CUDA_SUCCESS && id == gpu->id;
    return gpmpi_pointer_id(gpmpi_address((const void *)gpu->flag)) == gpu->flag_id;
}

bool gpmpi_gpu_is_primary(const gpmpi_gpu *gpu)
{
    CUcontext primary = NULL;
    unsigned flags = 0;
    int active = 0;
    if (GPMPI_CU(cuDevicePrimaryCtxGetState, gpu->device, &flags, &active) != GPMPI_OK || !active ||
        GPMPI_CU(cuDevicePrimaryCtxRetain, &primary, gpu->device) != GPMPI_OK)
        return false;
    (void)GPMPI_CU(cuDevicePrimaryCtxRelease, gpu->device);
    return primary == gpu->context;
}

int gpmpi_gpu_numa_node(const gpmpi_gpu *gpu)
{
    char bus_id[32];
    if (GPMPI_CU(cuDeviceGetPCIBusId, bus_id, (int)sizeof bus_id, gpu->device) != GPMPI_OK)
        return -1;
    return gpmpi_topo_numa_node(bus_id);
}

bool gpmpi_gpu_may_reach(const gpmpi_gpu *gpu, uint64_t key)
{
    int count = 0, reaches = 0;
    if (key == gpu->key)
        return true;
    (void)GPMPI_CU(cuDeviceGetCount, &count);
    for (int ordinal = 0; ordinal < count; ordinal++) {
        CUdevice peer = 0;
        uint64_t peer_key = 0;
        if (GPMPI_CU(cuDeviceGet, &peer, ordinal) == GPMPI_OK &&
            device_key(peer, &peer_key) == GPMPI_OK && peer_key == key)
            return peer == gpu->device || /* `gpu` only poses as another */
                   (GPMPI_CU(cuDeviceCanAccessPeer, &reaches, gpu->device, peer) == GPMPI_OK &&
                    reaches);
    }
    return true;
}

/* A full GPU may have no room for a stream. The legacy default stream always exists. */
static gpmpi_status make_stream(CUstream *stream, unsigned flags, int priority)
{
    const CUresult result =
        *stream ? CUDA_SUCCESS : gpmpi_cu.cuStreamCreateWithPriority(stream, flags, priority);
    if (result != CUDA_ERROR_OUT_OF_MEMORY)
        return gpmpi_driver_check(result, "cuStreamCreateWithPriority");
    GPMPI_WARN_ONCE("the GPU is too full for a stream, so gpmpi uses the default stream; leave "
                    "64 MiB of GPU memory free for each rank");
    *stream = CU_STREAM_LEGACY;
    return GPMPI_OK;
}

CUstream gpmpi_gpu_upload_stream(gpmpi_gpu *gpu)
{
    const int priority = 0; /* it matters only for kernels */
    CUstream made = NULL;
    pthread_mutex_lock(&gpu->lock);
    if (!gpu->upload_stream &&
        GPMPI_CU(cuStreamCreateWithPriority, &made, CU_STREAM_NON_BLOCKING, priority) == GPMPI_OK)
        gpu->upload_stream = made;
    CUstream stream = gpu->upload_stream ? gpu->upload_stream : gpu->stream;
    pthread_mutex_unlock(&gpu->lock);
    return stream;
}

bool gpmpi_gpu_claim_event_stream(gpmpi_gpu *gpu)
{
    return gpu->event_stream != CU_STREAM_LEGACY &&
           !atomic_exchange_explicit(&gpu->event_stream_claimed, true, memory_order_acquire);
}

void gpmpi_gpu_release_event_stream(gpmpi_gpu *gpu)
{
    atomic_store_explicit(&gpu->event_stream_claimed, false, memory_order_release);
}

static void destroy_stream(CUstream *stream)
{
    if (*stream && *stream != CU_STREAM_LEGACY)
        (void)GPMPI_CU(cuStreamDestroy, *stream);
    *stream = NULL;
}

/* Creates the page of completion flags. If the platform cannot register memory, the driver
 * allocates the page. If the GPU is too full for either, it stays unpinned until kernels need
 * it. */
static gpmpi_status make_flag(gpmpi_gpu *gpu)
{
    void *mapped = gpmpi_pages_map(FLAG_BYTES), *page = mapped;
    gpu->flag_registered = mapped && gpmpi_pages_register(mapped, FLAG_BYTES) == GPMPI_OK;
    const gpmpi_status status =
        gpu->flag_registered ? GPMPI_OK
                             : GPMPI_CU(cuMemHostAlloc, &page, FLAG_BYTES,
                                        CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP);
    const bool unpinned = status != GPMPI_OK && mapped && gpmpi_gpu_is_primary(gpu);
    if (mapped && !gpu->flag_registered && !unpinned)
        munmap(mapped, FLAG_BYTES);
    if (status != GPMPI_OK && !unpinned)
        return status;
    page = unpinned ? mapped : page;
    gpu->flag = memset(page, 0, FLAG_BYTES);
    gpu->flag_id = gpmpi_pointer_id(gpmpi_address(page));
    atomic_store(&gpu->flag_unpinned, unpinned);
    return GPMPI_OK;
}

gpmpi_status gpmpi_gpu_pin_flag(gpmpi_gpu *gpu)
{
    if (!atomic_load(&gpu->flag_unpinned))
        return GPMPI_OK;
    const gpmpi_status status = gpmpi_pages_register((void *)gpu->flag, FLAG_BYTES);
    if (status != GPMPI_OK)
        return status;
    gpu->flag_registered = true;
    gpu->flag_id = gpmpi_pointer_id(gpmpi_address((const void *)gpu->flag));
    atomic_store_explicit(&gpu->flag_unpinned, false, memory_order_release);
    return GPMPI_OK;
}

/* Creates the streams and the flags. After a failure, the next attempt keeps what has been created.
 * The streams have the highest priority, so that communication runs ahead of the application's
 * kernels. */
static gpmpi_status prepare(gpmpi_gpu *gpu)
{
    int least = 0, greatest = 0;
    (void)GPMPI_CU(cuCtxGetStreamPriorityRange, &least, &greatest);
    gpmpi_status status = make_stream(&gpu->stream, CU_STREAM_NON_BLOCKING, greatest);
    if (status == GPMPI_OK)
        status = make_stream(&gpu->nccl_stream, CU_STREAM_NON_BLOCKING, greatest);
    if (status == GPMPI_OK)
        status = make_stream(&gpu->blocking_stream, CU_STREAM_DEFAULT, greatest);
    if (status == GPMPI_OK)
        status = make_stream(&gpu->event_stream, CU_STREAM_NON_BLOCKING, greatest);
    if (status == GPMPI_OK)
        status = make_flag(gpu);
    atomic_store_explicit(&gpu->ready, status == GPMPI_OK, memory_order_release);
    return status;
}

gpmpi_status gpmpi_gpu_enter(gpmpi_gpu *gpu, gpmpi_guard *guard)
{
    CUcontext current = NULL;
    gpmpi_status status = GPMPI_CU(cuCtxGetCurrent, &current);
    guard->pushed = current != gpu->context;
    if (status == GPMPI_OK && guard->pushed)
        status = GPMPI_CU(cuCtxPushCurrent, gpu->context);
    if (status != GPMPI_OK)
        return status;
    /* Otherwise an allocation or a query here would ruin a graph that the application captures. */
    guard->mode = CU_STREAM_CAPTURE_MODE_RELAXED;
    (void)gpmpi_cu.cuThreadExchangeStreamCaptureMode(&guard->mode);
    if (atomic_load_explicit(&gpu->ready, memory_order_acquire))
        return GPMPI_OK;
    pthread_mutex_lock(&gpu->lock);
    if (!atomic_load(&gpu->ready))
        status = prepare(gpu);
    pthread_mutex_unlock(&gpu->lock);
    if (status != GPMPI_OK)
        gpmpi_gpu_leave(guard);
    return status;
}

void gpmpi_gpu_leave(gpmpi_guard *guard)
{
    if (guard->mode != CU_STREAM_CAPTURE_MODE_RELAXED)
        (void)gpmpi_cu.cuThreadExchangeStreamCaptureMode(&guard->mode);
    if (guard->pushed)
        pop();
}

/* If the test itself fails, as it may on a full GPU, the memory must still be freed. */
bool gpmpi_gpu_enter_if_idle(gpmpi_gpu *gpu, gpmpi_guard *guard, gpmpi_idle_wait wait)
{
    if (gpmpi_gpu_enter(gpu, guard) != GPMPI_OK)
        return false;
    if (gpmpi_idle_test(&gpu->free_probe, gpu->context, wait) == GPMPI_PENDING) {
        gpmpi_gpu_leave(guard);
        return false;
    }
    gpmpi_idle_forget(&gpu->free_probe);
    return true;
}

bool gpmpi_gpu_enter_to_free(gpmpi_gpu *gpu, gpmpi_guard *guard)
{
    return gpmpi_gpu_alive(gpu) && !atomic_load(&gpu->left_running) &&
           gpmpi_gpu_enter(gpu, guard) == GPMPI_OK;
}

bool gpmpi_gpu_find_running(void)
{
    bool any = false;
    for (gpmpi_gpu *gpu = gpmpi_gpu_first(); gpu; gpu = gpu->next) {
        gpmpi_guard guard;
        if (gpmpi_gpu_enter_to_free(gpu, &guard)) {
            gpmpi_idle_forget(&gpu->free_probe);
            atomic_store(&gpu->left_running,
                         gpmpi_idle_test(&gpu->free_probe, gpu->context, GPMPI_IDLE_WAIT_ONCE) ==
                             GPMPI_PENDING);
            gpmpi_gpu_leave(&guard);
        }
        any |= atomic_load(&gpu->left_running);
    }
    return any;
}

static void destroy(gpmpi_gpu *gpu)
{
    /* A kernel is still running for a moment after it has stored its completion flag. */
    (void)GPMPI_CU(cuStreamSynchronize, gpu->stream);
    (void)GPMPI_CU(cuStreamSynchronize, gpu->blocking_stream);
    (void)GPMPI_CU(cuStreamSynchronize, gpu->event_stream);
    while (gpu->event_count > 0)
        (void)GPMPI_CU(cuEventDestroy, gpu->events[--gpu->event_count]);
    gpmpi_idle_forget(&gpu->load_probe);
    gpmpi_idle_forget(&gpu->free_probe);
    for (gpmpi_stream_kind kind = GPMPI_STREAM_PLAIN; kind < GPMPI_STREAM_KINDS; kind++) {
        gpmpi_graphs_destroy(&gpu->graphs[kind]);
        gpu->last_launch_id[kind] = 0;
    }
    if (gpu->module)
        (void)GPMPI_CU(cuModuleUnload, gpu->module);
    if (gpu->counter)
        (void)GPMPI_CU(cuMemFree, gpu->counter);
    if (gpu->trial_memory)
        (void)GPMPI_CU(cuMemFree, gpu->trial_memory);
    destroy_stream(&gpu->stream);
    destroy_stream(&gpu->event_stream);
    destroy_stream(&gpu->nccl_stream);
    destroy_stream(&gpu->upload_stream);
    destroy_stream(&gpu->blocking_stream);
    const bool unpinned = atomic_load(&gpu->flag_unpinned);
    if (!unpinned && !gpu->flag_registered)
        (void)GPMPI_CU(cuMemFreeHost, (void *)gpu->flag);
    else if (unpinned || GPMPI_CU(cuMemHostUnregister, (void *)gpu->flag) == GPMPI_OK)
        munmap((void *)gpu->flag, FLAG_BYTES);
    /* An MPI session may use the context again, and then creates all this anew. */
    gpu->module = NULL;
    gpu->counter = gpu->trial_memory = gpu->load_failures = 0;
    for (int kernel = 0; kernel < GPMPI_KERNELS; kernel++)
        for (int entry = 0; entry < GPMPI_ENTRIES; entry++)
            gpu->functions[kernel][entry] = NULL;
    atomic_store(&gpu->kernels_ready, false);
    atomic_store(&gpu->ready, false);
}

void gpmpi_gpu_finish(void)
{
    for (gpmpi_gpu *gpu = gpmpi_gpu_first(); gpu; gpu = gpu->next) {
        gpmpi_guard guard;
        if (gpmpi_gpu_enter_to_free(gpu, &guard)) {
            destroy(gpu);
            gpmpi_gpu_leave(&guard);
        }
        atomic_store(&gpu->left_running, false);
    }
}
