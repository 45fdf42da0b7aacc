/* The owner's side of shm/ipc.h: keeps this rank's table of exported allocations. */
#include "shm/ipc.h"
#include "util/arith.h"

/* Entries that a lookup tries. Buffer ids are consecutive, so this many neighbouring entries are
 * seldom all taken. */
#define PROBES 8
#define SWEEP_STEP 64 /* entries checked under one hold of the lock */
/* The driver puts small allocations together in blocks of this size, and an importer maps the whole
 * block. */
#define BLOCK_BYTES (2 * GPMPI_MIB)

/* What this rank knows privately about an allocation. records[i] belongs to entry i of the shared
 * table. */
typedef struct record {
    uint64_t id, base, bytes;
    const gpmpi_gpu *gpu;
    uint64_t first_call, last_use;
    uint32_t holds;
    bool listed;  /* its handle is in the shared table */
    bool refused; /* the driver gives no IPC handle for it, as for another process's memory */
} record;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static gpmpi_export_table *table;
static record records[GPMPI_EXPORTS];
static uint32_t listed;
static uint64_t uses;

void gpmpi_export_start(gpmpi_export_table *own)
{
    table = own;
}

static void forget(record *entry)
{
    if (entry->listed) {
        atomic_store_explicit(&table->entry[entry - records].id, 0, memory_order_release);
        atomic_fetch_add_explicit(&table->withdrawals, 1, memory_order_release);
        listed--;
    }
    *entry = (record){0};
}

/* Returns the allocation's record. If it has none, a new one replaces the least recently used
 * candidate. Returns NULL if all candidates are held. */
static record *find(const gpmpi_memory *memory, uint64_t call)
{
    record *oldest = NULL;
    for (uint64_t probe = 0; probe < PROBES; probe++) {
        record *entry = &records[(memory->id + probe) % GPMPI_EXPORTS];
        if (entry->id == memory->id)
            return entry;
        if (entry->holds == 0 && (!oldest || entry->last_use < oldest->last_use))
            oldest = entry;
    }
    if (oldest) {
        forget(oldest);
        *oldest = (record){.id = memory->id,
                           .base = memory->base,
                           .bytes = memory->size,
                           .gpu = memory->gpu,
                           .first_call = call};
    }
    return oldest;
}

static bool is_freed(const record *entry)
{
    return entry->listed && entry->holds == 0 && gpmpi_pointer_id(entry->base) != entry->id;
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
    for (record *old = records; old < records + GPMPI_EXPORTS; old++)
        if (old->base < high && low < old->base + old->bytes && is_freed(old))
            forget(old);
    if (gpmpi_gpu_enter(gpu, &guard) != GPMPI_OK)
        return;
    const CUresult result = gpmpi_cu.cuIpcGetMemHandle(&shared->handle, entry->base);
    gpmpi_gpu_leave(&guard);
    entry->refused = result == CUDA_ERROR_INVALID_VALUE || result == CUDA_ERROR_NOT_SUPPORTED;
    if (gpmpi_driver_check(result, "cuIpcGetMemHandle") != GPMPI_OK)
        return;
    shared->bytes = entry->bytes;
    atomic_store_explicit(&shared->id, entry->id, memory_order_release);
    entry->listed = true;
    listed++;
}

gpmpi_export_result gpmpi_export_hold(const gpmpi_memory *memory, bool eager, uint64_t call,
                                      uint16_t *index)
{
    gpmpi_export_result result = GPMPI_EXPORT_FAILED;
    pthread_mutex_lock(&lock);
    record *entry = table ? find(memory, call) : NULL;
    if (entry) {
        entry->last_use = ++uses;
        if (!entry->listed && !eager && entry->first_call == call)
            result = GPMPI_EXPORT_NEW;
        else if (!entry->listed && !entry->refused)
            publish(entry, memory->gpu);
        if (entry->listed) {
            entry->holds++;
            *index = (uint16_t)(entry - records);
            result = GPMPI_EXPORT_HELD;
        }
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

/* Withdraws the freed allocations, or with `everything` all that are not held. Returns whether any
 * is still exported. */
static bool withdraw(bool everything)
{
    bool any = true;
    for (record *first = records; any && first < records + GPMPI_EXPORTS; first += SWEEP_STEP) {
        pthread_mutex_lock(&lock);
        for (record *entry = first; entry < first + SWEEP_STEP; entry++)
            if (everything ? entry->listed && entry->holds == 0 : is_freed(entry))
                forget(entry);
        any = listed > 0;
        pthread_mutex_unlock(&lock);
    }
    return any;
}

bool gpmpi_export_sweep(void)
{
    return withdraw(false);
}

void gpmpi_export_trim(void)
{
    (void)withdraw(true);
}
