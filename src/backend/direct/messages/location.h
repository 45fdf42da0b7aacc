/* Turns a buffer into a location that other ranks can read in a record, and a location into an
 * address that this rank's GPU can use. */
#ifndef GPMPI_BACKEND_DIRECT_MESSAGES_LOCATION_H
#define GPMPI_BACKEND_DIRECT_MESSAGES_LOCATION_H

#include "backend/direct/messages/messages.h"
#include "cuda/launch.h"
#include "datatype/block.h"
#include "shm/ipc.h"

/* The export entries that keep a location valid: its data's, and its table's. Zeroed, it has none.
 */
typedef struct gpmpi_export_holds {
    uint16_t index[2];
    uint8_t count;
} gpmpi_export_holds;

/* Writes `block`, which is in one GPU's memory, into the record as its source or target. It exports
 * the block if `exports` allows that; the location is private otherwise. Returns why it is private,
 * or GPMPI_WHY_NONE, or GPMPI_WHY_NO_RESOURCES if no kernel can use the block at all. */
gpmpi_reason gpmpi_location_describe(gpmpi_record *record, gpmpi_buffer_role role,
                                     const gpmpi_block *block, gpmpi_export_policy exports,
                                     gpmpi_export_holds *holds);

/* Exports the allocation at `address`, which is gpmpi's own. After a failure nothing is held. */
bool gpmpi_location_export(uint64_t address, gpmpi_location *location, gpmpi_export_holds *holds);

void gpmpi_location_release(gpmpi_export_holds *holds);

/* A location as this rank sees it. Zeroed, it holds nothing. */
typedef struct gpmpi_mapping {
    gpmpi_view view;
    gpmpi_import *imports[2];
    uint8_t import_count;
    bool on_host;
    bool busy; /* it failed because the context was too busy to close an older mapping */
} gpmpi_mapping;

/* Makes a location of rank `owner` usable by `gpu`'s kernels and copies. `shape` counts only if the
 * location is shaped, and must outlive the mapping. After a failure nothing is held. */
bool gpmpi_location_map(gpmpi_mapping *mapping, gpmpi_gpu *gpu, uint32_t owner,
                        gpmpi_location location, const struct gpmpi_shared_shape *shape);

/* The same for a record's source or target. */
bool gpmpi_location_map_buffer(gpmpi_mapping *mapping, gpmpi_gpu *gpu, const gpmpi_record *record,
                               gpmpi_buffer_role role);

void gpmpi_location_unmap(gpmpi_mapping *mapping);

/* Mapping and unmapping take a lock, which first waits for this rank's stores to shared memory. A
 * caller that maps or unmaps many locations can take it once for them all. These calls nest. */
void gpmpi_location_lock(void);
void gpmpi_location_unlock(void);

#endif
