/* The owner's side of shm/ipc.h: keeps this rank's table of exported allocations. */
#include <unistd.h>

#include "cuda/share.h"
#include "shm/shareable.h"
#include "util/arith.h"
#include "util/log.h"
#include "util/settings.h"

/* Entries that a lookup tries. Buffer ids are consecutive, so this many neighbouring entries are
 * seldom all taken. */
#define PROBES 8
/* After this many failed imports in a row, a rank exports nothing more by file descriptor. A bounce
 * buffer is much faster than a failed import and the route that follows it. */
#define FAILED_IMPORTS 8
#define SWEEP_STEP 64 /* entries read under one hold of the lock */
/* Each check of an allocation is a driver call. So a sweep checks about this many, in turn, and
 * all the large ones. */
#define SWEEP_CHECKS 512
#define POOL_CHECKS 64 /* an export from a pool checks this many others, and those in its way */
#define LARGE_BYTES (64 * GPMPI_MIB)
/* The driver puts small allocations together in blocks of this size, and an importer maps the whole
 * block. */
#define BLOCK_BYTES (2 * GPMPI_MIB)

/* What this rank knows privately about an allocation or a reservation. records[i] belongs to entry
 * i of the shared table. A reservation's `base` and `bytes` are 0. */
typedef struct record {
    uint64_t id, base, bytes;
    gpmpi_gpu *gpu;
    CUmemoryPool pool; /* if it is listed, and from a pool */
    uint64_t first_call, last_use;
    uint32_t holds;
    bool listed;  /* its handle is in the shared table */
    bool refused; /* the driver gives no IPC handle for it, as for another process's memory */
} record;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static gpmpi_export_table *table;
static record records[GPMPI_EXPORTS];
static gpmpi_chunk_list chunk_lists[GPMPI_EXPORTS]; /* of the records that are reservations */
static _Atomic uint32_t listed;                     /* changed under the lock */
/* No record from this one on has been used. It only grows, under the lock. */
static _Atomic uint32_t used = GPMPI_FIRST_EXPORTS;
static uint64_t uses;

void gpmpi_export_start(gpmpi_export_table *own)
{
    table = own;
}

static bool is_reservation(const record *entry)
{
    return (entry->id & GPMPI_RESERVATION_BIT) != 0;
}

static void forget(record *entry)
{
    if (is_reservation(entry))
        gpmpi_chunks_forget(&chunk_lists[entry - records], table);
    if (entry->listed) {
        atomic_store_explicit(&table->entry[entry - records].id, 0, memory_order_release);
        atomic_fetch_add_explicit(&table->withdrawals, 1, memory_order_release);
        listed--;
    }
    *entry = (record){0};
}

/* The first PROBES places are among the first entries, and the next PROBES among the rest. */
static record *place_of(uint64_t id, uint64_t probe)
{
    return &records[probe < PROBES ? (id + probe) % GPMPI_FIRST_EXPORTS
                                   : GPMPI_FIRST_EXPORTS +
                                         (id + probe) % (GPMPI_EXPORTS - GPMPI_FIRST_EXPORTS)];
}

/* Returns the first of an allocation's places that is empty, or whose allocation has been freed.
 * Failing that, it returns the least recently used, or NULL if all are held. */
static record *find_room(uint64_t id)
{
    const uint64_t places = id & GPMPI_RESERVATION_BIT ? PROBES : 2 * PROBES;
    record *oldest = NULL;
    for (uint64_t probe = 0; probe < places; probe++) {
        record *entry = place_of(id, probe);
        if (entry->holds > 0)
            continue;
        if (entry->id == 0 ||
            (!is_reservation(entry) && gpmpi_pointer_id(entry->base) != entry->id))
            return entry;
        if (!oldest || entry->last_use < oldest->last_use)
            oldest = entry;
    }
    return oldest;
}

/* Returns the allocation's record, which it makes if need be, or NULL if there is no room. */
static record *find(const gpmpi_memory *memory, uint64_t call)
{
    for (uint64_t probe = 0; probe < 2 * (uint64_t)PROBES; probe++) {
        record *entry = place_of(memory->id, probe);
        if (entry < records + used && entry->id == memory->id)
            return entry;
    }
    record *fresh = find_room(memory->id);
    if (fresh) {
        used =
            (uint32_t)gpmpi_max(used, gpmpi_round_up((uint64_t)(fresh - records) + 1, SWEEP_STEP));
        forget(fresh);
        *fresh = (record){.id = memory->id,
                          .base = memory->base,
                          .bytes = memory->size,
                          .gpu = memory->gpu,
                          .first_call = call};
    }
    return fresh;
}

static bool is_freed(const record *entry)
{
    if (!entry->listed || entry->holds > 0)
        return false;
    return is_reservation(entry) ? chunk_lists[entry - records].count == 0
                                 : gpmpi_pointer_id(entry->base) != entry->id;
}

static void list(record *entry, gpmpi_memory_kind kind)
{
    struct gpmpi_export_entry *shared = &table->entry[entry - records];
    shared->bytes = entry->bytes & GPMPI_EXPORT_BYTES_MASK;
    shared->kind = (uint8_t)kind;
    atomic_store_explicit(&shared->id, entry->id, memory_order_release);
    entry->listed = true;
    listed++;
}

/* Puts the allocation's IPC handle in the shared table. On failure, `entry->listed` stays false. */
static void publish(record *entry, gpmpi_gpu *gpu)
{
    struct gpmpi_export_entry *shared = &table->entry[entry - records];
    gpmpi_guard guard;
    /* Withdraw freed allocations that lay in the same blocks. An importer cannot map the new
     * allocation until it has unmapped those. */
    const uint64_t low = entry->base / BLOCK_BYTES * BLOCK_BYTES;
    const uint64_t high = gpmpi_round_up(entry->base + entry->bytes, BLOCK_BYTES);
    for (record *old = records, *end = records + used; old < end; old++)
        if (old->base < high && low < old->base + old->bytes && is_freed(old))
            forget(old);
    if (gpmpi_gpu_enter(gpu, &guard) != GPMPI_OK)
        return;
    const CUresult result = gpmpi_cu.cuIpcGetMemHandle(&shared->handle, entry->base);
    gpmpi_gpu_leave(&guard);
    entry->refused = result == CUDA_ERROR_INVALID_VALUE || result == CUDA_ERROR_NOT_SUPPORTED;
    if (gpmpi_driver_check(result, "cuIpcGetMemHandle") != GPMPI_OK)
        return;
    list(entry, GPMPI_MEMORY_IPC);
}

/* Answers another rank's request for a file descriptor, on the thread of shm/descriptor.h. The
 * application may free the memory at any time, unless a call is using it. So the buffer id is
 * checked last. */
static int make_descriptor(gpmpi_descriptor_request request, gpmpi_descriptor_reply *reply)
{
    gpmpi_guard guard;
    int descriptor = -1;
    if (request.index >= GPMPI_EXPORTS)
        return -1;
    pthread_mutex_lock(&lock);
    const record entry = records[request.index];
    const gpmpi_chunk *chunk = gpmpi_chunks_find(&chunk_lists[request.index], request.tag);
    const gpmpi_chunk wanted =
        chunk ? *chunk : (gpmpi_chunk){.id = entry.id, .base = entry.base, .bytes = entry.bytes};
    pthread_mutex_unlock(&lock);
    if (!chunk && entry.id != request.tag)
        return -1;
    if (gpmpi_gpu_alive(entry.gpu) && gpmpi_gpu_enter(entry.gpu, &guard) == GPMPI_OK) {
        descriptor =
            chunk ? gpmpi_share_chunk(wanted.base) : gpmpi_share_pool(wanted.base, &reply->pointer);
        gpmpi_gpu_leave(&guard);
    }
    if (!gpmpi_pointer_is_freed(wanted.base, wanted.id)) {
        reply->base = wanted.base;
        reply->bytes = wanted.bytes;
        return descriptor;
    }
    if (descriptor >= 0)
        close(descriptor);
    return -1;
}

/* make_descriptor needs a context that has been entered before. */
static bool can_pass_descriptors(gpmpi_gpu *gpu)
{
    gpmpi_guard guard;
    if (gpmpi_gpu_enter(gpu, &guard) != GPMPI_OK)
        return false;
    gpmpi_gpu_leave(&guard);
    return gpmpi_descriptor_serve(&table->socket, make_descriptor);
}

/* The driver confuses an imported allocation with a freed one at the same place that is still
 * imported, so this first withdraws freed allocations of pools. A pool's handle may be reused, but
 * not while it has an allocation. So any that still exists with this handle gives the number. */
static void publish_pooled(record *entry)
{
    CUmemoryPool pool = gpmpi_pointer_pool(entry->base);
    uint64_t number = entry->id;
    if (!pool || !can_pass_descriptors(entry->gpu))
        return;
    uint32_t seen = 0;
    for (record *other = records, *end = records + used; other < end; other++) {
        if (!other->pool)
            continue;
        const bool overlaps =
            other->base < entry->base + entry->bytes && entry->base < other->base + other->bytes;
        const bool gives_number = other->pool == pool && number == entry->id;
        if (++seen > POOL_CHECKS && !overlaps && !gives_number)
            continue;
        if (gpmpi_pointer_id(other->base) == other->id) {
            if (gives_number)
                number = table->entry[other - records].pool;
        } else if (other->holds == 0) {
            forget(other);
        } else {
            return;
        }
    }
    entry->pool = pool;
    table->entry[entry - records].pool = number;
    list(entry, GPMPI_MEMORY_POOL);
}

static gpmpi_export_result export_allocation(record *entry, const gpmpi_memory *memory, bool eager,
                                             uint64_t call)
{
    if (entry->listed)
        return GPMPI_EXPORT_HELD;
    if (!eager && entry->first_call == call)
        return GPMPI_EXPORT_NEW;
    if (memory->kind == GPMPI_MEMORY_POOL)
        publish_pooled(entry);
    else if (!entry->refused)
        publish(entry, memory->gpu);
    return entry->listed ? GPMPI_EXPORT_HELD : GPMPI_EXPORT_FAILED;
}

/* An importer maps all the exported chunks of a reservation. If it keeps no mappings, those should
 * be only the chunks that calls are using. */
static gpmpi_export_result export_chunks(record *entry, const gpmpi_memory *memory, bool eager,
                                         uint64_t call)
{
    const uint16_t index = (uint16_t)(entry - records);
    if (!entry->listed && !can_pass_descriptors(entry->gpu))
        return GPMPI_EXPORT_FAILED;
    if (!gpmpi_config.ipc_cache && entry->holds == 0)
        gpmpi_chunks_withdraw(&chunk_lists[index], table);
    const gpmpi_export_result result =
        gpmpi_chunks_export(&chunk_lists[index], table, index, memory, eager, call);
    if (!entry->listed && atomic_load(&table->entry[index].id) != 0) {
        entry->listed = true;
        listed++;
    }
    return result;
}

static bool importers_fail(void)
{
    if (atomic_load_explicit(&table->failed_imports, memory_order_relaxed) < FAILED_IMPORTS)
        return false;
    GPMPI_WARN_ONCE(
        "other ranks cannot import this rank's memory from cuMemCreate or from pools, so "
        "it is copied twice from now on; GPMPI_LOG=info shows the error");
    return true;
}

static record *find_reservation(const gpmpi_memory *memory, uint64_t call)
{
    const uint64_t id = gpmpi_hash(memory->reservation, memory->gpu->id) | GPMPI_RESERVATION_BIT;
    return find(&(gpmpi_memory){.gpu = memory->gpu, .id = id}, call);
}

gpmpi_export_result gpmpi_export_hold(const gpmpi_memory *memory, bool eager, uint64_t call,
                                      uint16_t *index)
{
    const bool chunks = memory->kind == GPMPI_MEMORY_VMM;
    gpmpi_export_result result = GPMPI_EXPORT_FAILED;
    record *entry = NULL;
    pthread_mutex_lock(&lock);
    if (table && (memory->kind == GPMPI_MEMORY_IPC || !importers_fail()))
        entry = chunks ? find_reservation(memory, call) : find(memory, call);
    if (entry) {
        entry->last_use = ++uses;
        result = chunks ? export_chunks(entry, memory, eager, call)
                        : export_allocation(entry, memory, eager, call);
    }
    if (result == GPMPI_EXPORT_HELD) {
        entry->holds++;
        *index = (uint16_t)(entry - records);
    }
    pthread_mutex_unlock(&lock);
    return result;
}

/* These fields do not change while the entry is held, so no lock is needed. */
bool gpmpi_export_find(uint16_t index, const gpmpi_gpu *gpu, uint64_t *base)
{
    *base = records[index].base;
    return records[index].gpu == gpu;
}

void gpmpi_export_release(uint16_t index)
{
    pthread_mutex_lock(&lock);
    records[index].holds--;
    pthread_mutex_unlock(&lock);
}

/* A reservation loses its unmapped chunks even while it is held. This lets go of the lock between
 * steps; a chunk that it then misses is found by the next sweep. */
static void sweep_chunks(const record *entry)
{
    gpmpi_chunk_list *chunks = &chunk_lists[entry - records];
    for (uint32_t at = 0; entry->listed && is_reservation(entry) && at < chunks->count;) {
        at = gpmpi_chunks_sweep(chunks, table, at, SWEEP_STEP);
        pthread_mutex_unlock(&lock);
        pthread_mutex_lock(&lock);
    }
}

/* Withdraws the freed allocations among SWEEP_STEP records: all of them, or only the large ones.
 * The driver is asked without the lock, because a call that waited for it would arrive late, and
 * its rank would become the launcher and have to map every buffer. */
static void sweep_step(record *first, bool all)
{
    struct {
        uint64_t id, base;
    } due[SWEEP_STEP] = {0};
    pthread_mutex_lock(&lock);
    for (uint32_t i = 0; i < SWEEP_STEP; i++) {
        record *entry = &first[i];
        sweep_chunks(entry);
        if (is_reservation(entry) && is_freed(entry)) {
            forget(entry);
        } else if (!is_reservation(entry) && entry->listed && entry->holds == 0 &&
                   (all || entry->bytes >= LARGE_BYTES)) {
            due[i].id = entry->id;
            due[i].base = entry->base;
        }
    }
    pthread_mutex_unlock(&lock);
    for (uint32_t i = 0; i < SWEEP_STEP; i++) {
        if (due[i].id == 0 || gpmpi_pointer_id(due[i].base) == due[i].id)
            continue;
        pthread_mutex_lock(&lock);
        if (first[i].id == due[i].id && first[i].holds == 0)
            forget(&first[i]);
        pthread_mutex_unlock(&lock);
    }
}

bool gpmpi_export_sweep(void)
{
    static _Atomic uint64_t sweeps;
    const uint64_t sweep = sweeps++, turns = gpmpi_divide_up(listed, SWEEP_CHECKS);
    for (uint64_t step = 0; turns > 0 && step < used / SWEEP_STEP; step++)
        sweep_step(&records[step * SWEEP_STEP], (step + sweep) % turns == 0);
    return listed > 0;
}

void gpmpi_export_trim(void)
{
    pthread_mutex_lock(&lock);
    for (record *entry = records; listed > 0 && entry < records + used; entry++) {
        sweep_chunks(entry);
        if (entry->listed && entry->holds == 0)
            forget(entry);
    }
    pthread_mutex_unlock(&lock);
}

void gpmpi_export_finish(void)
{
    gpmpi_descriptor_finish();
    pthread_mutex_lock(&lock);
    for (record *entry = records; entry < records + GPMPI_FIRST_EXPORTS; entry++)
        if (is_reservation(entry))
            forget(entry);
    table = NULL;
    pthread_mutex_unlock(&lock);
}
