/* Shares device allocations between the ranks of a host through CUDA IPC.
 *
 * The rank that owns an allocation "exports" it: it puts the IPC handle in its table in shared
 * memory. Another rank "imports" it: it opens that handle on first use, and keeps the mapping for
 * later calls. When the application has freed the allocation, or the table needs the room, the
 * owner "withdraws" the entry, and importers then unmap it. A call "holds" the entries and mappings
 * that it uses, so that none goes away meanwhile. Everything here is thread-safe. */
#ifndef GPMPI_SHM_IPC_H
#define GPMPI_SHM_IPC_H

#include "cuda/gpu.h"
#include "cuda/pointer.h"

#define GPMPI_EXPORTS 4096

/* One rank's exported allocations, in shared memory. Only that rank writes it. */
typedef struct gpmpi_export_table {
    /* The owner increments this, with release order, after each withdrawal. Importers load it with
     * acquire order, and scan the entries only if it has changed. */
    _Alignas(64) _Atomic uint64_t withdrawals;
    struct gpmpi_export_entry {
        /* CUDA's buffer id of the allocation, or 0 for an empty entry. The owner stores it last,
         * with release order. Importers read `bytes` and `handle` only while the owner holds the
         * entry for a call. */
        _Atomic uint64_t id;
        uint64_t bytes;
        CUipcMemHandle handle;
    } entry[GPMPI_EXPORTS];
} gpmpi_export_table;

/* An address within an exported allocation, in the form in which ranks pass it to each other. */
typedef struct gpmpi_ipc_ref {
    uint64_t offset : 48;
    uint64_t index : 16; /* in the owner's table */
} gpmpi_ipc_ref;

/* Returns the reference to `address`, which lies in the allocation that has entry `index`. */
static inline gpmpi_ipc_ref gpmpi_ipc_ref_of(const gpmpi_memory *memory, uint16_t index,
                                             uint64_t address)
{
    return (gpmpi_ipc_ref){(address - memory->base) & ((UINT64_C(1) << 48) - 1), index};
}

/* The owner's side. */

/* Sets this rank's table. Until then, every export fails. */
void gpmpi_export_start(gpmpi_export_table *own);

typedef enum gpmpi_export_result {
    GPMPI_EXPORT_HELD,
    GPMPI_EXPORT_NEW, /* not exported yet: mapping pays off only if the allocation is used again */
    GPMPI_EXPORT_FAILED
} gpmpi_export_result;

/* Exports the allocation, sets `index` to its entry, and holds that entry until
 * gpmpi_export_release. `call` is a number that identifies the MPI call. Unless `eager` is set, an
 * allocation that no earlier call has used is only remembered, and the result is GPMPI_EXPORT_NEW.
 * With any result but GPMPI_EXPORT_HELD, nothing is held and `index` is unchanged. */
gpmpi_export_result gpmpi_export_hold(const gpmpi_memory *memory, bool eager, uint64_t call,
                                      uint16_t *index);
void gpmpi_export_release(uint16_t index);

/* Sets `base` to the start of the allocation in an entry that is held. Returns whether it belongs
 * to `gpu`'s context. */
bool gpmpi_export_find(uint16_t index, const gpmpi_gpu *gpu, uint64_t *base);

/* Withdraws the allocations that the application has freed. Returns whether any is still
 * exported. */
bool gpmpi_export_sweep(void);

/* Withdraws every entry that is not held. */
void gpmpi_export_trim(void);

/* The importer's side. */

/* Tells this rank where the tables of the host's `ranks` ranks are: rank r's is `stride` * r bytes
 * after `first`. Fails only with GPMPI_ERR_MEMORY. */
gpmpi_status gpmpi_import_start(const gpmpi_export_table *first, uint64_t stride, uint32_t ranks);

/* Unmaps everything that is not held, and frees what gpmpi_import_start allocated. */
void gpmpi_import_finish(void);

/* This rank's mapping of one allocation of another rank. */
typedef struct gpmpi_import gpmpi_import;

/* The caller must hold this lock around gpmpi_import_hold. A collective can then take it once for
 * all its ranks. */
void gpmpi_import_lock(void);
void gpmpi_import_unlock(void);

/* Returns whether the mapping stays open after its last hold is released. */
bool gpmpi_import_is_kept(const gpmpi_import *import);

/* Maps entry `index` of rank `owner` into `gpu`, unless it is mapped already, and holds the
 * mapping. Sets `held` to the mapping and `address` to the allocation's start. The owner must be
 * holding the entry, and the caller must have entered `gpu`. After a failure nothing is held.
 * GPMPI_PENDING is a failure too: an older mapping is in the way, and the context is too busy to
 * close it. */
gpmpi_status gpmpi_import_hold(gpmpi_gpu *gpu, uint32_t owner, uint16_t index, gpmpi_import **held,
                               uint64_t *address);

/* The same if the entry is mapped already, for which `gpu` need not be entered. Returns whether it
 * is. */
bool gpmpi_import_hold_mapped(const gpmpi_gpu *gpu, uint32_t owner, uint16_t index,
                              gpmpi_import **held, uint64_t *address);

/* Releases one hold on each mapping, and unmaps those that are neither held nor kept. The caller
 * holds the lock. */
void gpmpi_import_release(gpmpi_import *const *imports, uint32_t count);

/* Unmaps the allocations that their owners have withdrawn, unless they are held or their context
 * is busy. Returns whether anything is still mapped. */
bool gpmpi_import_sweep(void);

/* Unmaps everything that is not held, which waits for the application's kernels. */
void gpmpi_import_trim(void);

#endif
