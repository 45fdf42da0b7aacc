/* The importer's side of shm/ipc.h: opens other ranks' IPC handles, and caches the mappings. */
#include <stdlib.h>
#include <sys/queue.h>

#include "request/progress.h"
#include "shm/shareable.h"
#include "util/arith.h"
#include "util/settings.h"

/* A mapping below this size is kept without calling cuMemGetInfo, which takes 10 us. */
#define LARGE_BYTES (64 * GPMPI_MIB)

struct gpmpi_import {
    uint64_t id; /* of the owner's entry; 0 if nothing is mapped */
    CUdeviceptr address;
    gpmpi_gpu *gpu;
    uint32_t holds;
    bool keep;
    uint8_t kind;   /* a gpmpi_memory_kind */
    uint16_t owner; /* its rank on the host */
};

/* What else an import needs if it came by file descriptor. It is kept apart, so that an import
 * stays half a cache line. */
typedef union detail {
    struct {
        uint64_t base, bytes;
    } reservation; /* this rank's own */
    struct {
        struct gpmpi_imported_pool *pool;
        uint64_t id; /* the buffer id in this process */
    } pooled;
} detail;

/* An IPC mapping whose entry has gone to another allocation. The next sweep closes it. */
typedef struct displaced {
    gpmpi_import import;
    SLIST_ENTRY(displaced) link;
} displaced;

typedef struct peer {
    gpmpi_export_table *table;
    gpmpi_import *imports; /* one for each entry of the table, made on first need */
    uint32_t used;         /* no entry from this one on has been mapped */
    /* the table's count at the last sweep that left no withdrawn entry mapped */
    uint64_t withdrawals;
    detail *details; /* as `imports` */
    gpmpi_shareable_peer shareable;
    SLIST_HEAD(, displaced) displaced;
} peer;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static peer *peers;
static uint32_t peer_count, mapped;

gpmpi_status gpmpi_import_start(gpmpi_export_table *first, uint64_t stride, uint32_t ranks)
{
    peers = calloc(ranks, sizeof *peers);
    if (!peers)
        return GPMPI_ERR_MEMORY;
    for (uint32_t rank = 0; rank < ranks; rank++)
        peers[rank].shareable.table = peers[rank].table =
            gpmpi_pointer(gpmpi_address(first) + rank * stride);
    peer_count = ranks;
    return GPMPI_OK;
}

/* This waits for no kernel. Chunks and pools belong to no context, so they outlive one. */
static void unmap_shareable(const gpmpi_import *import)
{
    peer *owner = &peers[import->owner];
    const uint16_t index = (uint16_t)(import - owner->imports);
    const detail *own = &owner->details[index];
    gpmpi_guard guard;
    const bool entered =
        gpmpi_gpu_alive(import->gpu) && gpmpi_gpu_enter(import->gpu, &guard) == GPMPI_OK;
    if (import->kind == GPMPI_MEMORY_POOL) {
        gpmpi_pooled_unmap(&owner->shareable, own->pooled.pool, import->address, own->pooled.id);
    } else {
        gpmpi_chunks_unmap(&owner->shareable, index);
        (void)GPMPI_CU(cuMemAddressFree, own->reservation.base, own->reservation.bytes);
    }
    if (entered)
        gpmpi_gpu_leave(&guard);
}

/* Closing an IPC handle waits for the application's kernels. This says what to do if some are
 * running. */
typedef enum urgency {
    IF_IDLE,      /* leave it open */
    IF_IDLE_SOON, /* give them a moment, and then leave it open */
    NOW           /* wait for them */
} urgency;

/* Returns false if the handle is still open. If the context has been destroyed, the driver has
 * closed it already. */
static bool close_handle(const gpmpi_import *import, urgency when)
{
    gpmpi_guard guard;
    const gpmpi_idle_wait wait = when == IF_IDLE ? GPMPI_IDLE_POLL : GPMPI_IDLE_WAIT_ONCE;
    const bool if_idle = when != NOW && gpmpi_gpu_alive(import->gpu);
    if (if_idle ? !gpmpi_gpu_enter_if_idle(import->gpu, &guard, wait)
                : !gpmpi_gpu_enter_to_free(import->gpu, &guard))
        return !if_idle;
    (void)GPMPI_CU(cuIpcCloseMemHandle, import->address);
    gpmpi_gpu_leave(&guard);
    return true;
}

/* Returns false if the mapping is still open. */
static bool unmap(gpmpi_import *import, urgency when)
{
    if (import->kind != GPMPI_MEMORY_IPC)
        unmap_shareable(import);
    else if (!close_handle(import, when))
        return false;
    *import = (gpmpi_import){0};
    mapped--;
    return true;
}

/* Empties an import for another mapping. It waits for no kernel. */
static gpmpi_status make_room(peer *owner, gpmpi_import *import)
{
    if (import->kind != GPMPI_MEMORY_IPC) {
        (void)unmap(import, NOW);
        return GPMPI_OK;
    }
    displaced *old = malloc(sizeof *old);
    if (!old)
        return GPMPI_ERR_MEMORY;
    old->import = *import;
    *import = (gpmpi_import){0};
    SLIST_INSERT_HEAD(&owner->displaced, old, link);
    owner->withdrawals = UINT64_MAX; /* so that the next sweep looks */
    return GPMPI_OK;
}

/* Returns false if a busy context has kept one open. */
static bool close_displaced(peer *owner, urgency when)
{
    for (displaced *old; (old = SLIST_FIRST(&owner->displaced)); free(old)) {
        if (!unmap(&old->import, when))
            return false;
        SLIST_REMOVE_HEAD(&owner->displaced, link);
    }
    return true;
}

static void sweep_in_mpi_call(void)
{
    (void)gpmpi_import_sweep();
}

/* Driver 580 may crash if one thread frees memory of an imported pool while another thread's pool
 * grows. So the progress thread leaves such a mapping to the program's next MPI call. Returns
 * whether it has. */
static bool defer_unmap(const gpmpi_import *import)
{
    if (import->kind != GPMPI_MEMORY_POOL || !gpmpi_progress_is_this_thread())
        return false;
    gpmpi_progress_defer(sweep_in_mpi_call);
    return true;
}

/* Whether the owner's entry still stands for what is mapped. A reservation may have more chunks by
 * now. */
static bool is_exported(const gpmpi_import *import, const struct gpmpi_export_entry *entry)
{
    const uint64_t ignored = import->kind == GPMPI_MEMORY_VMM ? GPMPI_VERSION_MASK : 0;
    return import->id != 0 && ((import->id ^ atomic_load(&entry->id)) & ~ignored) == 0;
}

/* Unmaps what `owner` has withdrawn and what was not to be kept, or with NOW all its allocations.
 * Held mappings stay until a later sweep, and so may a pool's, unless `pools_now` is set. Returns
 * false if a busy context has kept one open. */
static bool sweep(peer *owner, urgency when, bool pools_now)
{
    const uint64_t withdrawals =
        atomic_load_explicit(&owner->table->withdrawals, memory_order_acquire);
    if (!owner->imports || (when != NOW && withdrawals == owner->withdrawals))
        return true;
    bool left = false, busy = !close_displaced(owner, when);
    for (uint32_t index = 0; index < owner->used; index++) {
        gpmpi_import *import = &owner->imports[index];
        if (import->id == 0 || (busy && import->kind == GPMPI_MEMORY_IPC) ||
            (when != NOW && import->keep && is_exported(import, &owner->table->entry[index])))
            continue;
        if (import->holds > 0 || (!pools_now && defer_unmap(import)))
            left = true;
        else
            busy |= !unmap(import, when);
    }
    gpmpi_chunks_unmap_withdrawn(&owner->shareable);
    if (!left && !busy)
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

static gpmpi_status open_handle(gpmpi_import *import, const struct gpmpi_export_entry *entry)
{
    const gpmpi_status status = GPMPI_CU(cuIpcOpenMemHandle, &import->address, entry->handle,
                                         CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS);
    import->keep = status == GPMPI_OK && worth_keeping(entry->bytes);
    return status;
}

static gpmpi_status reserve(gpmpi_import *import, const struct gpmpi_export_entry *entry,
                            detail *own)
{
    CUdeviceptr base = 0;
    const gpmpi_status status = GPMPI_CU(cuMemAddressReserve, &base, entry->bytes, 0, 0, 0);
    *own = (detail){.reservation = {base, entry->bytes}};
    import->address = base - entry->reservation;
    return status;
}

/* The driver would give the address of a freed allocation that is still imported. */
static gpmpi_status open_pooled(gpmpi_import *import, peer *owner, uint16_t index)
{
    detail *own = &owner->details[index];
    for (uint32_t i = 0; i < owner->used; i++)
        if (owner->imports[i].kind == GPMPI_MEMORY_POOL &&
            !is_exported(&owner->imports[i], &owner->table->entry[i]) &&
            owner->imports[i].holds > 0)
            return gpmpi_driver_check(CUDA_ERROR_ALREADY_MAPPED, "cuMemPoolImportPointer");
    const gpmpi_status status = gpmpi_pooled_map(&owner->shareable, index, import->gpu,
                                                 &own->pooled.pool, &import->address);
    own->pooled.id = status == GPMPI_OK ? gpmpi_pointer_id(import->address) : 0;
    return status;
}

/* Memory that came by file descriptor is kept however large it is. Allocators hand out pieces of a
 * chunk or a pool, and seldom free it. */
static gpmpi_status map(gpmpi_gpu *gpu, peer *owner, uint16_t index)
{
    const struct gpmpi_export_entry *entry = &owner->table->entry[index];
    gpmpi_import *import = &owner->imports[index];
    gpmpi_import made = {.id = atomic_load(&entry->id),
                         .gpu = gpu,
                         .keep = gpmpi_config.ipc_cache,
                         .kind = entry->kind,
                         .owner = (uint16_t)(owner - peers)};
    gpmpi_status status = GPMPI_OK;
    if (import->holds > 0) /* another thread uses it in another context */
        return gpmpi_driver_check(CUDA_ERROR_ALREADY_MAPPED, "cuIpcOpenMemHandle");
    if (import->id != 0 && (status = make_room(owner, import)) != GPMPI_OK)
        return status;
    /* The driver refuses to map an allocation while a freed one at the same address is still
     * mapped. */
    const bool swept = sweep(owner, made.kind == GPMPI_MEMORY_IPC ? IF_IDLE_SOON : IF_IDLE,
                             made.kind == GPMPI_MEMORY_POOL);
    if (made.kind == GPMPI_MEMORY_IPC)
        status = open_handle(&made, entry);
    else if (!owner->details && !(owner->details = calloc(GPMPI_EXPORTS, sizeof *owner->details)))
        status = GPMPI_ERR_MEMORY;
    else if (made.kind == GPMPI_MEMORY_VMM)
        status = reserve(&made, entry, &owner->details[index]);
    else
        status = open_pooled(&made, owner, index);
    if (status != GPMPI_OK)
        return swept || made.kind != GPMPI_MEMORY_IPC ? status : GPMPI_PENDING;
    *import = made;
    mapped++;
    return GPMPI_OK;
}

/* Brings a reservation up to the owner's version. Other calls may be using it meanwhile. */
static gpmpi_status map_new_chunks(gpmpi_import *import, peer *owner, uint16_t index)
{
    const uint64_t id = atomic_load(&owner->table->entry[index].id);
    const gpmpi_status status =
        gpmpi_chunks_map(&owner->shareable, index, import->address, import->gpu);
    if (status == GPMPI_OK)
        import->id = id;
    else if (import->holds == 0)
        (void)unmap(import, NOW);
    return status;
}

/* If the application imports a pool's allocation too, it gets the same address, and may free it. */
static bool is_freed_here(const gpmpi_import *import, const peer *owner, uint16_t index)
{
    return import->kind == GPMPI_MEMORY_POOL &&
           gpmpi_pointer_is_freed(import->address, owner->details[index].pooled.id);
}

static void count_outcome(const peer *owner, gpmpi_status status)
{
    if (status == GPMPI_OK)
        atomic_store(&owner->table->failed_imports, 0);
    else
        atomic_fetch_add(&owner->table->failed_imports, 1);
}

static void hold(gpmpi_import *import, gpmpi_import **held, uint64_t *address)
{
    import->holds++;
    *held = import;
    *address = import->address;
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
        import->id != atomic_load_explicit(&from->table->entry[index].id, memory_order_acquire) ||
        is_freed_here(import, from, index))
        return false;
    hold(import, held, address);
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
    from->used = (uint32_t)gpmpi_max(from->used, index + 1U);
    gpmpi_import *import = &from->imports[index];
    const bool has_grown = import->kind == GPMPI_MEMORY_VMM && import->gpu == gpu &&
                           is_exported(import, &from->table->entry[index]);
    gpmpi_status status = has_grown ? GPMPI_OK : map(gpu, from, index);
    if (status == GPMPI_OK && import->kind == GPMPI_MEMORY_VMM)
        status = map_new_chunks(import, from, index);
    if (from->table->entry[index].kind != GPMPI_MEMORY_IPC && status != GPMPI_PENDING)
        count_outcome(from, status);
    if (status == GPMPI_OK)
        hold(import, held, address);
    return status;
}

void gpmpi_import_release(gpmpi_import *const *imports, uint32_t count)
{
    for (uint32_t i = 0; i < count; i++)
        if (--imports[i]->holds == 0 && !imports[i]->keep &&
            (defer_unmap(imports[i]) || !unmap(imports[i], IF_IDLE_SOON)))
            for (uint32_t rank = 0; rank < peer_count; rank++)
                peers[rank].withdrawals = UINT64_MAX; /* so that the next sweep looks */
}

static bool sweep_all(urgency when)
{
    pthread_mutex_lock(&lock);
    for (uint32_t rank = 0; rank < peer_count && mapped > 0; rank++)
        (void)sweep(&peers[rank], when, false);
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
    while (peer_count > 0) {
        const peer *owner = &peers[--peer_count];
        free(owner->imports);
        free(owner->details);
        free(owner->shareable.chunks);
    }
    free(peers);
    peers = NULL;
    pthread_mutex_unlock(&lock);
}
