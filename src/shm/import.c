/* The importer's side of shm/ipc.h: opens other ranks' IPC handles, and caches the mappings. */
#include <stdlib.h>

#include "shm/ipc.h"
#include "util/arith.h"
#include "util/settings.h"

/* A mapping below this size is kept without calling cuMemGetInfo, which takes 10 us. */
#define LARGE_BYTES (64 * GPMPI_MIB)

struct gpmpi_import {
    uint64_t id; /* the owner's buffer id; 0 if nothing is mapped */
    CUdeviceptr address;
    gpmpi_gpu *gpu;
    uint32_t holds;
    bool keep;
};

typedef struct peer {
    const gpmpi_export_table *table;
    gpmpi_import *imports; /* one for each entry of the table, made on first need */
    /* the table's count at the last sweep that left no withdrawn entry mapped */
    uint64_t withdrawals;
} peer;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static peer *peers;
static uint32_t peer_count, mapped;

gpmpi_status gpmpi_import_start(const gpmpi_export_table *first, uint64_t stride, uint32_t ranks)
{
    peers = calloc(ranks, sizeof *peers);
    if (!peers)
        return GPMPI_ERR_MEMORY;
    for (uint32_t rank = 0; rank < ranks; rank++)
        peers[rank].table = gpmpi_pointer(gpmpi_address(first) + rank * stride);
    peer_count = ranks;
    return GPMPI_OK;
}

/* Closing a mapping waits for the application's kernels. This says what to do if some are
 * running. */
typedef enum urgency {
    IF_IDLE,      /* leave it open */
    IF_IDLE_SOON, /* give them a moment, and then leave it open */
    NOW           /* wait for them */
} urgency;

/* Returns false if the mapping is still open. If the context has been destroyed, the driver has
 * closed it already. */
static bool unmap(gpmpi_import *import, urgency when)
{
    gpmpi_guard guard;
    const gpmpi_idle_wait wait = when == IF_IDLE ? GPMPI_IDLE_POLL : GPMPI_IDLE_WAIT_ONCE;
    const bool if_idle = when != NOW && gpmpi_gpu_alive(import->gpu);
    if (if_idle ? gpmpi_gpu_enter_if_idle(import->gpu, &guard, wait)
                : gpmpi_gpu_enter_to_free(import->gpu, &guard)) {
        (void)GPMPI_CU(cuIpcCloseMemHandle, import->address);
        gpmpi_gpu_leave(&guard);
    } else if (if_idle) {
        return false;
    }
    *import = (gpmpi_import){0};
    mapped--;
    return true;
}

/* Unmaps what `owner` has withdrawn and what was not to be kept, or with NOW all its allocations.
 * Held mappings stay until a later sweep. Returns false if a busy context has kept one open. */
static bool sweep(peer *owner, urgency when)
{
    const uint64_t withdrawals =
        atomic_load_explicit(&owner->table->withdrawals, memory_order_acquire);
    bool held = false, busy = false;
    if (!owner->imports || (when != NOW && withdrawals == owner->withdrawals))
        return true;
    for (uint32_t index = 0; index < GPMPI_EXPORTS && !busy; index++) {
        gpmpi_import *import = &owner->imports[index];
        if (import->id == 0 || (when != NOW && import->keep &&
                                import->id == atomic_load(&owner->table->entry[index].id)))
            continue;
        held |= import->holds > 0;
        busy = import->holds == 0 && !unmap(import, when);
    }
    if (!held && !busy)
        owner->withdrawals = withdrawals;
    return !busy;
}

/* Whether to keep a mapping after the call. A mapping keeps the memory allocated even after its
 * owner frees it, and the owner may need the room again before the next sweep. So a large mapping
 * is kept only if the GPU has as much memory free. */
static bool worth_keeping(uint64_t bytes)
{
    size_t free_bytes = 0, total_bytes = 0;
    return gpmpi_config.ipc_cache &&
           (bytes < LARGE_BYTES ||
            (GPMPI_CU(cuMemGetInfo, &free_bytes, &total_bytes) == GPMPI_OK && bytes <= free_bytes));
}

static gpmpi_status map(gpmpi_import *import, gpmpi_gpu *gpu, peer *owner,
                        const struct gpmpi_export_entry *entry)
{
    CUdeviceptr address = 0;
    if (import->holds > 0) /* another thread uses it in another context */
        return gpmpi_driver_check(CUDA_ERROR_ALREADY_MAPPED, "cuIpcOpenMemHandle");
    if (import->id != 0 && !unmap(import, IF_IDLE_SOON))
        return GPMPI_PENDING;
    /* The driver refuses to map an allocation while a freed one at the same address is still
     * mapped. */
    const bool swept = sweep(owner, IF_IDLE_SOON);
    const gpmpi_status status =
        GPMPI_CU(cuIpcOpenMemHandle, &address, entry->handle, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS);
    if (status != GPMPI_OK)
        return swept ? status : GPMPI_PENDING;
    *import = (gpmpi_import){atomic_load(&entry->id), address, gpu, 0, worth_keeping(entry->bytes)};
    mapped++;
    return GPMPI_OK;
}

void gpmpi_import_lock(void)
{
    pthread_mutex_lock(&lock);
}

void gpmpi_import_unlock(void)
{
    pthread_mutex_unlock(&lock);
}

bool gpmpi_import_is_kept(const gpmpi_import *import)
{
    return import->keep;
}

bool gpmpi_import_hold_mapped(const gpmpi_gpu *gpu, uint32_t owner, uint16_t index,
                              gpmpi_import **held, uint64_t *address)
{
    const peer *from = &peers[owner];
    gpmpi_import *import = from->imports ? &from->imports[index] : NULL;
    if (!import || import->gpu != gpu ||
        import->id != atomic_load_explicit(&from->table->entry[index].id, memory_order_acquire))
        return false;
    import->holds++;
    *held = import;
    *address = import->address;
    return true;
}

gpmpi_status gpmpi_import_hold(gpmpi_gpu *gpu, uint32_t owner, uint16_t index, gpmpi_import **held,
                               uint64_t *address)
{
    peer *from = &peers[owner];
    if (gpmpi_import_hold_mapped(gpu, owner, index, held, address))
        return GPMPI_OK;
    if (!from->imports && !(from->imports = calloc(GPMPI_EXPORTS, sizeof *from->imports)))
        return GPMPI_ERR_MEMORY;
    const gpmpi_status status = map(&from->imports[index], gpu, from, &from->table->entry[index]);
    if (status != GPMPI_OK)
        return status;
    return gpmpi_import_hold_mapped(gpu, owner, index, held, address) ? GPMPI_OK : GPMPI_ERR_PEER;
}

void gpmpi_import_release(gpmpi_import *const *imports, uint32_t count)
{
    for (uint32_t i = 0; i < count; i++)
        if (--imports[i]->holds == 0 && !imports[i]->keep && !unmap(imports[i], IF_IDLE_SOON))
            for (uint32_t rank = 0; rank < peer_count; rank++)
                peers[rank].withdrawals = UINT64_MAX; /* so that the next sweep looks */
}

static bool sweep_all(urgency when)
{
    pthread_mutex_lock(&lock);
    for (uint32_t rank = 0; rank < peer_count && mapped > 0; rank++)
        (void)sweep(&peers[rank], when);
    const bool any = mapped > 0;
    pthread_mutex_unlock(&lock);
    return any;
}

bool gpmpi_import_sweep(void)
{
    return sweep_all(IF_IDLE);
}

void gpmpi_import_trim(void)
{
    (void)sweep_all(NOW);
}

void gpmpi_import_finish(void)
{
    gpmpi_import_trim();
    pthread_mutex_lock(&lock);
    while (peer_count > 0)
        free(peers[--peer_count].imports);
    free(peers);
    peers = NULL;
    pthread_mutex_unlock(&lock);
}
