/* The parts of shm/ipc.h that serve memory which is shared by file descriptor. Only export.c and
 * import.c call these functions, each under its lock.
 *
 * For cuMemCreate memory, an entry of the export table stands for an address reservation. The
 * importer makes a reservation of the same size, and maps the owner's chunks at the same offsets.
 * So when the application maps or unmaps a chunk, only that chunk changes in the importer. */
#ifndef GPMPI_SHM_SHAREABLE_H
#define GPMPI_SHM_SHAREABLE_H

#include "shm/ipc.h"

/* A chunk's tag is a serial number, followed by the index of its reservation's entry. */
#define GPMPI_TAG_INDEX_BITS 16

/* The id of a reservation's entry has this bit, which no buffer id has, and a serial number. Its
 * low bits are a version, which the owner increments whenever it has added chunks. */
#define GPMPI_RESERVATION_BIT (UINT64_C(1) << 63)
#define GPMPI_VERSION_MASK UINT64_C(0xffffffff)

/* export_chunks.c */

/* The chunks of one reservation that calls have used, in the order of their addresses. Zeroed, it
 * has none. */
typedef struct gpmpi_chunk_list {
    struct gpmpi_listed_chunk *chunks;
    uint32_t count, capacity;
} gpmpi_chunk_list;

/* Exports the chunks of `memory` in entry `index`. The other arguments, and the result, are as for
 * gpmpi_export_hold. If they are exported already, this makes no driver call. */
gpmpi_export_result gpmpi_chunks_export(gpmpi_chunk_list *list, gpmpi_export_table *table,
                                        uint16_t index, const gpmpi_memory *memory, bool eager,
                                        uint64_t call);

/* Withdraws the chunks that the application has unmapped, among `most` from position `first` on.
 * Returns the position at which to go on. */
uint32_t gpmpi_chunks_sweep(gpmpi_chunk_list *list, gpmpi_export_table *table, uint32_t first,
                            uint32_t most);

/* Withdraws all the chunks. The first still remembers that they have been used. */
void gpmpi_chunks_withdraw(gpmpi_chunk_list *list, gpmpi_export_table *table);
void gpmpi_chunks_forget(gpmpi_chunk_list *list, gpmpi_export_table *table);

/* Returns the exported chunk with this tag, or NULL. */
const gpmpi_chunk *gpmpi_chunks_find(const gpmpi_chunk_list *list, uint64_t tag);

/* import_shareable.c. To map, the caller must have entered `gpu`. */

/* What this rank has imported from one owner by file descriptor. */
typedef struct gpmpi_shareable_peer {
    const gpmpi_export_table *table;
    struct gpmpi_mapped_chunk *chunks; /* one for each tag of the table, made on first need */
    struct gpmpi_imported_pool *pools;
} gpmpi_shareable_peer;

/* Maps those chunks of entry `index` that are not mapped yet, each at its address in the owner plus
 * `shift`. After a failure some of them may be mapped. */
gpmpi_status gpmpi_chunks_map(gpmpi_shareable_peer *owner, uint16_t index, uint64_t shift,
                              const gpmpi_gpu *gpu);

/* The first unmaps the chunks of one entry. The second unmaps all that the owner has withdrawn,
 * which no call can be using. */
void gpmpi_chunks_unmap(gpmpi_shareable_peer *owner, uint16_t index);
void gpmpi_chunks_unmap_withdrawn(gpmpi_shareable_peer *owner);

/* Maps the allocation of entry `index`, and holds its imported pool until gpmpi_pooled_unmap. After
 * a failure nothing is held. `id` is the mapping's buffer id in this process. */
gpmpi_status gpmpi_pooled_map(gpmpi_shareable_peer *owner, uint16_t index, const gpmpi_gpu *gpu,
                              struct gpmpi_imported_pool **pool, CUdeviceptr *address);
void gpmpi_pooled_unmap(gpmpi_shareable_peer *owner, struct gpmpi_imported_pool *pool,
                        CUdeviceptr address, uint64_t id);

#endif
