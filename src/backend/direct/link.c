#include "backend/direct/link.h"

#include <stdlib.h>
#include <string.h>

#include "cuda/pool.h"
#include "cuda/retry.h"
#include "cuda/trial.h"
#include "shm/ipc.h"
#include "shm/mailbox.h"
#include "util/clock.h"
#include "util/hash.h"
#include "util/log.h"
#include "util/settings.h"

#define SLOT_BYTES UINT64_C(64)
#define SLOTS ((GPMPI_TRIAL_MPI_PAGES - GPMPI_TRIAL_SLOTS) / SLOT_BYTES)

/* What one context knows. The atomic fields are written under the lock, and read without it. */
typedef struct gpmpi_links {
    uint8_t queue; /* of the context's own GPU */
    atomic_bool offered;
    uint64_t offer_calls;                      /* made while there was no offer */
    uint16_t export;                           /* the entry that the offer holds */
    _Atomic uint8_t verdict[GPMPI_GPU_QUEUES]; /* one more than a gpmpi_reason, or 0 if untried */
} gpmpi_links;

/* The addresses that one trial uses. */
typedef struct trial {
    const gpmpi_gpu *gpu;
    uint64_t own, remote; /* the two GPUs' trial memory */
    uint64_t *host;
} trial;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static uint64_t seed_of(uint32_t rank, uint8_t queue)
{
    return gpmpi_hash(gpmpi_host.id, (uint64_t)rank << 8 | queue);
}

/* The caller holds the lock. Returns NULL if memory is short. */
static gpmpi_links *links_of(gpmpi_gpu *gpu)
{
    gpmpi_links *links = atomic_load(&gpu->links);
    if (!links && (links = calloc(1, sizeof *links))) {
        links->queue = gpmpi_gpu_queue_find(gpu->key);
        atomic_store(&gpu->links, links);
    }
    return links;
}

static void withdraw(gpmpi_links *links)
{
    if (!links || !atomic_exchange(&links->offered, false))
        return;
    uint32_t entry = links->export + 1U;
    (void)atomic_compare_exchange_strong(
        &gpmpi_mailbox_of(gpmpi_host.rank)->trial_exports[links->queue], &entry, 0);
    gpmpi_export_release(links->export);
}

static bool fill_and_export(gpmpi_gpu *gpu, gpmpi_links *links)
{
    uint64_t address = 0, *words = malloc(GPMPI_TRIAL_SOURCE_BYTES);
    gpmpi_memory memory;
    if (!words)
        return false;
    gpmpi_trial_fill(words, GPMPI_TRIAL_SOURCE_BYTES, seed_of(gpmpi_host.rank, links->queue));
    const bool done = GPMPI_RETRY(gpmpi_trial_memory(gpu, &address)) == GPMPI_OK &&
                      gpmpi_trial_copy(gpu, address + GPMPI_TRIAL_SOURCE, gpmpi_address(words),
                                       GPMPI_TRIAL_SOURCE_BYTES) == GPMPI_OK &&
                      gpmpi_pointer_classify(address, &memory) == GPMPI_OK &&
                      gpmpi_export_hold(&memory, true, 0, &links->export) == GPMPI_EXPORT_HELD;
    free(words);
    return done;
}

/* An offer that fails, as on a full GPU, costs far more than a small call. So only calls 1, 2, 4
 * and so on try to make one. */
static bool offer_is_due(gpmpi_links *links)
{
    if (!links || links->queue == GPMPI_NO_GPU || atomic_load(&links->offered))
        return false;
    const uint64_t calls = ++links->offer_calls;
    return (calls & (calls - 1)) == 0;
}

void gpmpi_link_offer(gpmpi_gpu *gpu)
{
    gpmpi_links *links = atomic_load_explicit(&gpu->links, memory_order_acquire);
    gpmpi_guard guard;
    if ((links && atomic_load_explicit(&links->offered, memory_order_acquire)) ||
        gpmpi_host.size == 1 || gpmpi_config.policy.trial == GPMPI_TRIAL_OFF)
        return;
    pthread_mutex_lock(&lock);
    /* After a device reset, other ranks must unmap the old memory before they can map the new. */
    for (gpmpi_gpu *other = gpmpi_gpu_first(); other; other = other->next)
        if (other != gpu && !gpmpi_gpu_alive(other))
            withdraw(atomic_load(&other->links));
    links = links_of(gpu);
    if (offer_is_due(links) && gpmpi_gpu_enter(gpu, &guard) == GPMPI_OK) {
        if (fill_and_export(gpu, links)) {
            atomic_store_explicit(&gpmpi_mailbox_of(gpmpi_host.rank)->trial_exports[links->queue],
                                  links->export + 1U, memory_order_release);
            atomic_store_explicit(&links->offered, true, memory_order_release);
        }
        gpmpi_gpu_leave(&guard);
    }
    pthread_mutex_unlock(&lock);
}

static bool copy(const trial *work, uint64_t to, uint64_t from, uint64_t bytes)
{
    return gpmpi_trial_copy(work->gpu, to, from, bytes) == GPMPI_OK;
}

/* Fetches `bytes` over the link, and returns whether they are those of `seed`. */
static bool fetches(const trial *work, uint64_t offset, uint64_t bytes, uint64_t seed)
{
    const uint64_t target = work->own + GPMPI_TRIAL_TARGET, host = gpmpi_address(work->host);
    memset(work->host, 0, bytes);
    return copy(work, target, host, bytes) && copy(work, target, work->remote + offset, bytes) &&
           copy(work, host, target, bytes) && gpmpi_trial_check(work->host, bytes, seed);
}

static bool stores(const trial *work)
{
    const uint64_t slot = GPMPI_TRIAL_SLOTS + gpmpi_host.rank % SLOTS * SLOT_BYTES;
    const uint64_t target = work->own + GPMPI_TRIAL_TARGET, seed = gpmpi_now_ns();
    gpmpi_trial_fill(work->host, SLOT_BYTES, seed);
    return copy(work, target, gpmpi_address(work->host), SLOT_BYTES) &&
           copy(work, work->remote + slot, target, SLOT_BYTES) &&
           fetches(work, slot, SLOT_BYTES, seed);
}

/* Compares a copy over the link with the two copies that would take the data through the host.
 * Other work on the GPU can delay any one copy, so the link is slow only if all its copies are. */
static bool is_slow(const trial *work, const gpmpi_thresholds *thresholds)
{
    const uint64_t target = work->own + GPMPI_TRIAL_TARGET, host = gpmpi_address(work->host);
    const uint64_t bytes = GPMPI_TRIAL_SOURCE_BYTES, start = gpmpi_now_ns();
    uint64_t link_ns = UINT64_MAX, host_ns = UINT64_MAX;
    for (uint32_t repeat = 1; repeat <= thresholds->trial_repeats; repeat++) {
        const uint64_t before = gpmpi_now_ns();
        (void)(copy(work, host, target, bytes) && copy(work, target, host, bytes));
        const uint64_t between = gpmpi_now_ns();
        (void)copy(work, target, work->remote + GPMPI_TRIAL_SOURCE, bytes);
        const uint64_t after = gpmpi_now_ns();
        host_ns = gpmpi_min(host_ns, between - before);
        link_ns = gpmpi_min(link_ns, after - between);
        if (repeat > 1 && (!gpmpi_thresholds_too_slow(thresholds, link_ns, host_ns) ||
                           after - start > thresholds->trial_ns))
            break;
    }
    return gpmpi_thresholds_too_slow(thresholds, link_ns, host_ns);
}

static gpmpi_reason judge(const trial *work, uint64_t seed, const gpmpi_thresholds *thresholds)
{
    if (!fetches(work, GPMPI_TRIAL_SOURCE, GPMPI_TRIAL_SOURCE_BYTES, seed) || !stores(work))
        return GPMPI_WHY_TRIAL_FAILED;
    return gpmpi_config.policy.trial == GPMPI_TRIAL_SPEED && is_slow(work, thresholds)
               ? GPMPI_WHY_TRIAL_SLOW
               : GPMPI_WHY_NONE;
}

/* The caller has entered `gpu`. */
static gpmpi_reason try_link(gpmpi_gpu *gpu, uint32_t peer, uint8_t queue,
                             const gpmpi_thresholds *thresholds)
{
    const uint32_t entry =
        atomic_load_explicit(&gpmpi_mailbox_of(peer)->trial_exports[queue], memory_order_acquire);
    trial work = {.gpu = gpu};
    gpmpi_import *import = NULL;
    gpmpi_buffer host = {0};
    if (entry == 0 || GPMPI_RETRY(gpmpi_trial_memory(gpu, &work.own)) != GPMPI_OK ||
        GPMPI_RETRY(gpmpi_pool_get(&host, GPMPI_TRIAL_SOURCE_BYTES, gpu)) != GPMPI_OK)
        return GPMPI_WHY_NO_RESOURCES;
    work.host = (uint64_t *)(void *)host.data;
    gpmpi_import_lock();
    const gpmpi_status status =
        GPMPI_RETRY(gpmpi_import_hold(gpu, peer, (uint16_t)(entry - 1), &import, &work.remote));
    gpmpi_import_unlock();
    gpmpi_reason verdict = status == GPMPI_PENDING ? GPMPI_WHY_GPU_BUSY : GPMPI_WHY_NO_PEER_ACCESS;
    if (status == GPMPI_OK) {
        verdict = judge(&work, seed_of(peer, queue), thresholds);
        gpmpi_import_lock();
        gpmpi_import_release(&import, 1);
        gpmpi_import_unlock();
    }
    gpmpi_pool_put(&host);
    return verdict;
}

static gpmpi_reason find_verdict(gpmpi_gpu *gpu, uint32_t peer, uint8_t queue,
                                 const gpmpi_thresholds *thresholds)
{
    const uint64_t start = gpmpi_now_ns();
    gpmpi_guard guard;
    if (!gpmpi_gpu_may_reach(gpu, atomic_load(&gpmpi_gpu_queue_at(queue)->key)))
        return GPMPI_WHY_NO_PEER_ACCESS;
    if (gpmpi_config.policy.trial == GPMPI_TRIAL_OFF)
        return GPMPI_WHY_NONE;
    if (gpmpi_gpu_enter(gpu, &guard) != GPMPI_OK)
        return GPMPI_WHY_NO_RESOURCES;
    const gpmpi_reason verdict = try_link(gpu, peer, queue, thresholds);
    gpmpi_gpu_leave(&guard);
    GPMPI_INFO("tried the link to the GPU of rank %u of this host in %.1f ms: %s", peer,
               (double)(gpmpi_now_ns() - start) / (double)GPMPI_MS, gpmpi_reason_meaning(verdict));
    if (verdict == GPMPI_WHY_TRIAL_FAILED)
        GPMPI_WARN_ONCE("copies between two GPUs of this host fail or give wrong bytes, so their "
                        "data goes another way; check the IOMMU and PCIe ACS settings");
    return verdict;
}

gpmpi_reason gpmpi_link_obstacle(gpmpi_gpu *gpu, uint32_t peer, uint8_t queue,
                                 const gpmpi_thresholds *thresholds)
{
    gpmpi_links *links = atomic_load_explicit(&gpu->links, memory_order_acquire);
    if (queue == GPMPI_NO_GPU)
        return GPMPI_WHY_NO_PEER_ACCESS;
    if (links && queue == links->queue)
        return GPMPI_WHY_NONE;
    uint8_t known = links ? atomic_load(&links->verdict[queue]) : 0;
    if (known > 0)
        return (gpmpi_reason)(known - 1);
    gpmpi_reason verdict = GPMPI_WHY_NO_RESOURCES;
    pthread_mutex_lock(&lock);
    links = links_of(gpu);
    if (links) {
        known = queue == links->queue ? GPMPI_WHY_NONE + 1 : atomic_load(&links->verdict[queue]);
        verdict =
            known > 0 ? (gpmpi_reason)(known - 1) : find_verdict(gpu, peer, queue, thresholds);
    }
    if (verdict != GPMPI_WHY_NO_RESOURCES && verdict != GPMPI_WHY_GPU_BUSY)
        atomic_store(&links->verdict[queue], (uint8_t)(verdict + 1));
    pthread_mutex_unlock(&lock);
    return verdict;
}

void gpmpi_link_finish(void)
{
    for (gpmpi_gpu *gpu = gpmpi_gpu_first(); gpu; gpu = gpu->next) {
        gpmpi_links *links = atomic_exchange(&gpu->links, NULL);
        withdraw(links);
        free(links);
    }
}
