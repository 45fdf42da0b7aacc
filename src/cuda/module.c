#include "cuda/module.h"

#include "cuda/retry.h"
#include "util/clock.h"
#include "util/log.h"

#define COUNTER_BYTES (GPMPI_STREAM_KINDS * sizeof(gpmpi_counter))

/* After this many failures, further attempts come at the idle test's growing intervals. */
#define PROMPT_RETRIES 2

extern const unsigned char gpmpi_fatbin[];

static const char *const names[GPMPI_KERNELS] = {
#define X(name, lane, rule) [GPMPI_KERNEL_##name] = ("gpmpi_" #name),
    GPMPI_KERNEL_LIST(X)
#undef X
};

static const char *const truncated_names[GPMPI_KERNELS][GPMPI_ENTRIES] = {
#define X(name)                                                                                    \
    [GPMPI_KERNEL_##name] = {NULL, ("gpmpi_" #name "_short"), ("gpmpi_" #name "_single")},
    GPMPI_SHORT_LIST(X)
#undef X
};

/* Returns NULL if the kernel has no such entry point. */
static const char *name_of(gpmpi_kernel kernel, gpmpi_entry entry)
{
    return entry == GPMPI_ENTRY_FULL ? names[kernel] : truncated_names[kernel][entry];
}

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* held while a thread loads */

static gpmpi_status find_functions(gpmpi_gpu *gpu)
{
    gpmpi_status status = GPMPI_OK;
    for (gpmpi_kernel kernel = GPMPI_KERNEL_copy; kernel < GPMPI_KERNELS; kernel++) {
        for (gpmpi_entry entry = GPMPI_ENTRY_FULL; entry < GPMPI_ENTRIES; entry++) {
            CUfunction *function = &gpu->functions[kernel][entry];
            if (status != GPMPI_OK || *function || !name_of(kernel, entry))
                continue;
            status = GPMPI_CU(cuModuleGetFunction, function, gpu->module, name_of(kernel, entry));
            if (status != GPMPI_OK)
                *function = NULL;
        }
    }
    return status;
}

/* After a failure, the next attempt keeps what this one has made. */
static gpmpi_status load(gpmpi_gpu *gpu)
{
    const uint64_t start = gpmpi_now_ns();
    gpmpi_status status = gpmpi_gpu_pin_flag(gpu);
    if (status == GPMPI_OK && !gpu->counter)
        status = GPMPI_CU(cuMemAlloc, &gpu->counter, COUNTER_BYTES);
    if (status == GPMPI_OK && !gpu->module)
        status = GPMPI_CU(cuModuleLoadData, &gpu->module, gpmpi_fatbin);
    if (status == GPMPI_OK)
        status = find_functions(gpu);
    if (status == GPMPI_OK)
        status = GPMPI_CU(cuMemsetD32Async, gpu->counter, 0, COUNTER_BYTES / 4, gpu->stream);
    /* Wait for the memset, because the other streams have counters too. */
    if (status == GPMPI_OK)
        status = gpmpi_stream_synchronize(gpu->stream);
    if (status == GPMPI_OK)
        GPMPI_INFO("loaded the kernels in %.1f ms",
                   (double)(gpmpi_now_ns() - start) / (double)GPMPI_MS);
    return status;
}

static gpmpi_reason test_and_load(gpmpi_gpu *gpu, gpmpi_idle_wait wait)
{
    gpmpi_status status = gpmpi_idle_test(&gpu->load_probe, gpu->context, wait);
    if (status == GPMPI_PENDING)
        return gpu->load_failures > PROMPT_RETRIES ? GPMPI_WHY_NO_RESOURCES : GPMPI_WHY_GPU_BUSY;
    if (status == GPMPI_OK)
        status = load(gpu);
    if (status != GPMPI_OK && ++gpu->load_failures <= PROMPT_RETRIES)
        gpmpi_idle_forget(&gpu->load_probe);
    atomic_store_explicit(&gpu->kernels_ready, status == GPMPI_OK, memory_order_release);
    return status == GPMPI_OK ? GPMPI_WHY_NONE : GPMPI_WHY_NO_RESOURCES;
}

gpmpi_reason gpmpi_module_load_if_idle(gpmpi_gpu *gpu, gpmpi_idle_wait wait)
{
    gpmpi_guard guard;
    if (gpmpi_gpu_enter(gpu, &guard) != GPMPI_OK)
        return GPMPI_WHY_NO_RESOURCES;
    pthread_mutex_lock(&lock);
    const gpmpi_reason obstacle =
        atomic_load(&gpu->kernels_ready) ? GPMPI_WHY_NONE : test_and_load(gpu, wait);
    pthread_mutex_unlock(&lock);
    gpmpi_gpu_leave(&guard);
    return obstacle;
}
