/* Sharing allocations with the other ranks of this host. An owner lists them in a table in shared
 * memory; an importer maps them on need, and keeps a mapping until the entry is withdrawn.
 * Everything here is thread-safe. */
#ifndef GPMPI_SHM_IPC_H
#define GPMPI_SHM_IPC_H

#include "cuda/gpu.h"
#include "cuda/pointer.h"

#define GPMPI_EXPORTS 4096

/* Written by its owner alone. */
typedef struct gpmpi_export_table {
    /* Raised, with release, after each withdrawal, so that importers know when to look. */
    _Alignas(64) _Atomic uint64_t withdrawals;
    struct gpmpi_export_entry {
        /* The buffer id, or 0; stored with release after the other two, which are read only while
         * the owner holds the entry for a call. */
        _Atomic uint64_t id;
        uint64_t bytes;
        CUipcMemHandle handle;
    } entry[GPMPI_EXPORTS];
} gpmpi_export_table;

/* A place in an exported allocation, as ranks pass it to each other. */
typedef struct gpmpi_ipc_ref {
    uint64_t offset : 48;
    uint64_t index : 16; /* in the owner's table */
} gpmpi_ipc_ref;

/* The owner's side. */

void gpmpi_export_start(gpmpi_export_table *own);

typedef enum gpmpi_export_result {
    GPMPI_EXPORT_HELD,
    GPMPI_EXPORT_NEW, /* only noted: mapping pays off for allocations that come again */
    GPMPI_EXPORT_FAILED
} gpmpi_export_result;

/* Lists the allocation, and holds its entry until gpmpi_export_release. Unless `eager`, one that no
 * earlier `call` number has offered is GPMPI_EXPORT_NEW. */
gpmpi_export_result gpmpi_export_hold(const gpmpi_memory *memory, bool eager, uint64_t call,
                                      uint16_t *index);
void gpmpi_export_release(uint16_t index);

/* Withdraws what the application has freed. Returns whether anything is still listed. */
bool gpmpi_export_sweep(void);

/* Withdraws every entry that is not held. */
void gpmpi_export_trim(void);

/* The importer's side. Rank r's table is `stride` * r bytes after `first`. */

gpmpi_status gpmpi_import_start(const gpmpi_export_table *first, uint64_t stride, uint32_t ranks);
void gpmpi_import_finish(void);

typedef struct gpmpi_import gpmpi_import;

/* Holds go between these, so that a call takes the lock once for all its ranks. */
void gpmpi_import_lock(void);
void gpmpi_import_unlock(void);

/* Whether the mapping outlasts its holds. */
bool gpmpi_import_is_kept(const gpmpi_import *import);

/* Maps an entry that `owner` holds into `gpu`, which the caller has entered, until the release. */
gpmpi_status gpmpi_import_hold(gpmpi_gpu *gpu, uint32_t owner, uint16_t index, gpmpi_import **held,
                               uint64_t *address);
void gpmpi_import_release(gpmpi_import *const *imports, uint32_t count);

/* Unmaps what has been withdrawn. Returns whether anything is still mapped. */
bool gpmpi_import_sweep(void);

/* Unmaps everything that is not held. */
void gpmpi_import_trim(void);

#endif
