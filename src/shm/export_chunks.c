/* Keeps track of the chunks of cuMemCreate memory that this rank has exported. */
#include <stdlib.h>
#include <string.h>

#include "shm/shareable.h"
#include "util/log.h"

typedef struct gpmpi_listed_chunk {
    gpmpi_chunk chunk;
    uint64_t first_call;
    uint64_t tag; /* 0 unless it is in the shared table */
    uint32_t slot;
} listed_chunk;

static uint64_t serial;
static uint32_t tags_in_use, next_slot;

static uint64_t end_of(const gpmpi_chunk *chunk)
{
    return chunk->base + chunk->bytes;
}

/* Returns the position of the first chunk that ends above `address`. */
static uint32_t first_above(const gpmpi_chunk_list *list, uint64_t address)
{
    uint32_t low = 0, high = list->count;
    while (low < high) {
        const uint32_t middle = (low + high) / 2;
        if (end_of(&list->chunks[middle].chunk) > address)
            high = middle;
        else
            low = middle + 1;
    }
    return low;
}

static void withdraw(listed_chunk *listed, gpmpi_export_table *table)
{
    if (listed->tag == 0)
        return;
    atomic_store_explicit(&table->chunk_tag[listed->slot], 0, memory_order_release);
    atomic_fetch_add_explicit(&table->withdrawals, 1, memory_order_release);
    listed->tag = 0;
    tags_in_use--;
}

static void remove_at(gpmpi_chunk_list *list, gpmpi_export_table *table, uint32_t at)
{
    withdraw(&list->chunks[at], table);
    list->count--;
    memmove(&list->chunks[at], &list->chunks[at + 1], (list->count - at) * sizeof *list->chunks);
}

/* Adds a chunk, unless the list has it. Any others at its addresses have been unmapped. */
static bool remember(gpmpi_chunk_list *list, gpmpi_export_table *table, const gpmpi_chunk *chunk,
                     uint64_t call)
{
    const uint32_t at = first_above(list, chunk->base);
    if (at < list->count && list->chunks[at].chunk.id == chunk->id &&
        list->chunks[at].chunk.base == chunk->base)
        return true;
    while (at < list->count && list->chunks[at].chunk.base < end_of(chunk))
        remove_at(list, table, at);
    if (list->count == list->capacity) {
        listed_chunk *grown = reallocarray(list->chunks, 2 * list->capacity + 1, sizeof *grown);
        if (!grown)
            return false;
        list->chunks = grown;
        list->capacity = 2 * list->capacity + 1;
    }
    memmove(&list->chunks[at + 1], &list->chunks[at], (list->count - at) * sizeof *list->chunks);
    list->chunks[at] = (listed_chunk){.chunk = *chunk, .first_call = call};
    list->count++;
    return true;
}

static bool is_exported(const gpmpi_chunk_list *list, const gpmpi_memory *memory)
{
    uint64_t id = 0;
    for (uint32_t at = first_above(list, memory->base);
         at < list->count && list->chunks[at].chunk.base < memory->base + memory->size; at++) {
        if (list->chunks[at].tag == 0)
            return false;
        id = gpmpi_chunks_id(id, &list->chunks[at].chunk);
    }
    return id == memory->id;
}

/* Whether an earlier call has used some chunk that is still mapped. */
static bool was_used(gpmpi_chunk_list *list, gpmpi_export_table *table, uint64_t call)
{
    for (uint32_t at = 0; at < list->count;) {
        const listed_chunk *listed = &list->chunks[at];
        if (listed->tag == 0 && listed->first_call == call)
            at++;
        else if (gpmpi_pointer_is_freed(listed->chunk.base, listed->chunk.id))
            remove_at(list, table, at);
        else
            return true;
    }
    return false;
}

static bool give_tag(listed_chunk *listed, gpmpi_export_table *table, uint16_t index)
{
    if (tags_in_use == GPMPI_EXPORTED_CHUNKS) {
        GPMPI_WARN_ONCE("calls have used over %d chunks of cuMemCreate memory that are still "
                        "mapped; data in further chunks is copied twice",
                        GPMPI_EXPORTED_CHUNKS);
        return false;
    }
    while (atomic_load_explicit(&table->chunk_tag[next_slot], memory_order_relaxed) != 0)
        next_slot = (next_slot + 1) % GPMPI_EXPORTED_CHUNKS;
    listed->slot = next_slot;
    listed->tag = ++serial << GPMPI_TAG_INDEX_BITS | index;
    atomic_store_explicit(&table->chunk_tag[listed->slot], listed->tag, memory_order_release);
    tags_in_use++;
    return true;
}

/* Exports the chunks at the positions [first, end), and announces them with a new version. */
static bool publish(gpmpi_chunk_list *list, gpmpi_export_table *table, uint16_t index,
                    uint32_t first, uint32_t end)
{
    struct gpmpi_export_entry *shared = &table->entry[index];
    uint64_t id = atomic_load_explicit(&shared->id, memory_order_relaxed);
    bool complete = true;
    for (uint32_t at = first; at < end && complete; at++)
        complete = list->chunks[at].tag != 0 || give_tag(&list->chunks[at], table, index);
    if (id == 0) {
        const gpmpi_chunk *last = &list->chunks[end - 1].chunk;
        shared->kind = GPMPI_MEMORY_VMM;
        shared->reservation = list->chunks[first].chunk.reserved_base;
        shared->bytes = (last->reserved_base + last->reserved_bytes - shared->reservation) &
                        GPMPI_EXPORT_BYTES_MASK;
        id = GPMPI_RESERVATION_BIT | ++serial * (GPMPI_VERSION_MASK + 1);
    }
    atomic_store_explicit(&shared->id, (id & ~GPMPI_VERSION_MASK) | ((id + 1) & GPMPI_VERSION_MASK),
                          memory_order_release);
    return complete;
}

gpmpi_export_result gpmpi_chunks_export(gpmpi_chunk_list *list, gpmpi_export_table *table,
                                        uint16_t index, const gpmpi_memory *memory, bool eager,
                                        uint64_t call)
{
    gpmpi_chunk chunk;
    if (is_exported(list, memory))
        return GPMPI_EXPORT_HELD;
    for (uint64_t at = memory->base; at < memory->base + memory->size; at = end_of(&chunk))
        if (!gpmpi_pointer_chunk(at, &chunk) || !remember(list, table, &chunk, call))
            return GPMPI_EXPORT_FAILED;
    if (!eager && !was_used(list, table, call))
        return GPMPI_EXPORT_NEW;
    const uint32_t first = first_above(list, memory->base);
    const uint32_t end = first_above(list, memory->base + memory->size - 1) + 1;
    return publish(list, table, index, first, end) ? GPMPI_EXPORT_HELD : GPMPI_EXPORT_FAILED;
}

uint32_t gpmpi_chunks_sweep(gpmpi_chunk_list *list, gpmpi_export_table *table, uint32_t first,
                            uint32_t most)
{
    for (; first < list->count && most > 0; most--) {
        const gpmpi_chunk *chunk = &list->chunks[first].chunk;
        if (gpmpi_pointer_is_freed(chunk->base, chunk->id))
            remove_at(list, table, first);
        else
            first++;
    }
    return first;
}

void gpmpi_chunks_withdraw(gpmpi_chunk_list *list, gpmpi_export_table *table)
{
    for (uint32_t at = 0; at < list->count; at++)
        withdraw(&list->chunks[at], table);
}

void gpmpi_chunks_forget(gpmpi_chunk_list *list, gpmpi_export_table *table)
{
    gpmpi_chunks_withdraw(list, table);
    free(list->chunks);
    *list = (gpmpi_chunk_list){0};
}

const gpmpi_chunk *gpmpi_chunks_find(const gpmpi_chunk_list *list, uint64_t tag)
{
    for (uint32_t at = 0; at < list->count; at++)
        if (list->chunks[at].tag == tag)
            return &list->chunks[at].chunk;
    return NULL;
}
