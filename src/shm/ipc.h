/* Shares device allocations between the ranks of a host through CUDA IPC.
 *
 * The rank that owns an allocation "exports" it: it puts the IPC handle in its table in shared
 * memory. Another rank "imports" it: it opens that handle on first use, and keeps the mapping for
 * later calls. When the application has freed the allocation, or the table needs the room, the
 * owner "withdraws" the entry, and importers then unmap it. A call "holds" the entries and mappings
 * that it uses, so that none goes away meanwhile. Everything here is thread-safe.
 *
 * Memory from cuMemCreate or from a pool has a file descriptor in place of the handle. See
 * shm/shareable.h. */
#ifndef GPMPI_SHM_IPC_H
#define GPMPI_SHM_IPC_H

#include "cuda/gpu.h"
#include "cuda/pointer.h"
#include "shm/descriptor.h"

/* The entries of a table. Most programs touch only the pages of the first GPMPI_FIRST_EXPORTS: the
 * rest are for allocations that find their places there taken by others that still exist. A
 * reservation is always among the first. */
#define GPMPI_EXPORTS 65536
#define GPMPI_FIRST_EXPORTS 4096
#define GPMPI_EXPORTED_CHUNKS 8192
#define GPMPI_EXPORT_BYTES_MASK ((UINT64_C(1) << 56) - 1)

/* One rank's exported allocations, in shared memory. Only that rank writes it, but for
 * `failed_imports`. */
typedef struct gpmpi_export_table {
    /* The owner increments this, with release order, after each withdrawal. Importers load it with
     * acquire order, and scan the entries only if it has changed. */
    _Alignas(64) _Atomic uint64_t withdrawals;
    struct gpmpi_export_entry {
        /* CUDA's buffer id of the allocation, the id of a reservation, or 0 for an empty entry. The
         * owner stores it last, with release order. Importers read the other fields only while the
         * owner holds the entry for a call. */
        _Atomic uint64_t id;
        uint64_t bytes : 56;
        uint64_t kind : 8; /* a gpmpi_memory_kind, which selects from the union */
        union {
            CUipcMemHandle handle;
            uint64_t reservation; /* its address in the owner */
            uint64_t pool;        /* a number that stands for one pool only */
        };
    } entry[GPMPI_EXPORTS];
    /* Written before the first entry that needs a file descriptor. */
    gpmpi_descriptor_socket socket;
    /* How many imports by file descriptor have failed in a row. Importers write it. It guards no
     * other data. */
    _Atomic uint32_t failed_imports;
    /* The tags of the exported chunks, in no order, and otherwise 0. The owner stores a tag with
     * release order, before the new id of its entry. */
    _Atomic uint64_t chunk_tag[GPMPI_EXPORTED_CHUNKS];
} gpmpi_export_table;

/* An address within an exported allocation, in the form in which ranks pass it to each other. */
typedef struct gpmpi_ipc_ref {
    uint64_t offset : 48;
    uint64_t index : 16; /* in the owner's table */
} gpmpi_ipc_ref;

/* The `offset` of an address. Among chunks it is the address itself, and the "start" that the
 * functions below give is where address 0 would be. */
static inline uint64_t gpmpi_export_offset(const gpmpi_memory *memory, uint64_t address)
{
    return memory->kind == GPMPI_MEMORY_VMM ? address : address - memory->base;
}

/* Returns the reference to `address`, which lies in the allocation that has entry `index`. */
static inline gpmpi_ipc_ref gpmpi_ipc_ref_of(const gpmpi_memory *memory, uint16_t index,
                                             uint64_t address)
{
    return (gpmpi_ipc_ref){gpmpi_export_offset(memory, address) & ((UINT64_C(1) << 48) - 1), index};
}

/* The owner's side. */

/* The first sets this rank's table. Before it, and after the second, every export fails. */
void gpmpi_export_start(gpmpi_export_table *own);
void gpmpi_export_finish(void);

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
gpmpi_status gpmpi_import_start(gpmpi_export_table *first, uint64_t stride, uint32_t ranks);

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
 * is busy. The progress thread defers those from pools. Returns whether anything is still mapped.
 */
bool gpmpi_import_sweep(void);

/* Unmaps everything that is not held, which waits for the application's kernels. */
void gpmpi_import_trim(void);

#endif
