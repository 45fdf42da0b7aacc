#include "backend/direct/messages/location.h"

#include "backend/direct/messages/space.h"
#include "cuda/table.h"

#define OFFSET_MASK ((UINT64_C(1) << 48) - 1)
#define INDEX_MASK 0xfffU
/* With a long index, the offset has this many bits. It is then an offset within one allocation. */
#define SHORT_OFFSET_BITS 44

/* Collectives number their calls upwards from 0 for gpmpi_export_hold. This bit keeps the numbers
 * of messages apart from theirs. */
#define MESSAGE_CALL (UINT64_C(1) << 63)

/* So many messages make an allocation worth mapping, even with no wait between them. */
#define MESSAGES_FOR_EACH_CALL 64

/* The messages that use an export share one hold on it, which spares them the table's lock. */
static struct {
    uint64_t id; /* the allocation's buffer id */
    uint64_t users;
} held_exports[GPMPI_EXPORTS];

static uint32_t lock_depth;

static uint64_t call_number(void)
{
    static uint64_t exports;
    return MESSAGE_CALL | (gpmpi_messages.waits + exports++ / MESSAGES_FOR_EACH_CALL);
}

static gpmpi_location private_location(uint64_t address)
{
    return (gpmpi_location){.offset = address & OFFSET_MASK, .place = GPMPI_PLACE_PRIVATE};
}

static gpmpi_export_result hold_export(const gpmpi_memory *memory, bool eager, uint16_t *index)
{
    *index = (uint16_t)(memory->id % GPMPI_FIRST_EXPORTS); /* its first place in the table */
    if (held_exports[*index].users == 0 || held_exports[*index].id != memory->id) {
        const gpmpi_export_result result = gpmpi_export_hold(memory, eager, call_number(), index);
        if (result != GPMPI_EXPORT_HELD)
            return result;
        gpmpi_arena_watch_mappings();
        if (held_exports[*index].users > 0)
            gpmpi_export_release(*index);
    }
    held_exports[*index].id = memory->id;
    held_exports[*index].users++;
    return GPMPI_EXPORT_HELD;
}

static gpmpi_reason export_address(const gpmpi_memory *memory, uint64_t address, bool eager,
                                   gpmpi_location *location, gpmpi_export_holds *holds)
{
    uint16_t index = 0;
    if (!gpmpi_memory_is_mappable(memory))
        return GPMPI_WHY_UNMAPPABLE;
    const gpmpi_export_result result = hold_export(memory, eager, &index);
    if (result != GPMPI_EXPORT_HELD)
        return result == GPMPI_EXPORT_NEW ? GPMPI_WHY_NEW_BUFFER : GPMPI_WHY_MAP_FAILED;
    holds->index[holds->count++] = index;
    const uint64_t high_bits = (uint64_t)(index / GPMPI_FIRST_EXPORTS) << SHORT_OFFSET_BITS;
    *location =
        (gpmpi_location){.offset = (high_bits | gpmpi_export_offset(memory, address)) & OFFSET_MASK,
                         .index = index & INDEX_MASK,
                         .place = GPMPI_PLACE_EXPORTED,
                         .long_index = high_bits != 0};
    return GPMPI_WHY_NONE;
}

bool gpmpi_location_export(uint64_t address, gpmpi_location *location, gpmpi_export_holds *holds)
{
    gpmpi_memory memory;
    return gpmpi_pointer_classify(address, &memory) == GPMPI_OK &&
           export_address(&memory, address, true, location, holds) == GPMPI_WHY_NONE;
}

void gpmpi_location_release(gpmpi_export_holds *holds)
{
    while (holds->count > 0) {
        const uint16_t index = holds->index[--holds->count];
        if (--held_exports[index].users == 0)
            gpmpi_export_release(index);
    }
}

gpmpi_reason gpmpi_location_describe(gpmpi_record *record, gpmpi_buffer_role role,
                                     const gpmpi_block *block, gpmpi_export_policy exports,
                                     gpmpi_export_holds *holds)
{
    struct gpmpi_shared_shape *shared = &record->shapes[role];
    const uint64_t start = gpmpi_block_start(block);
    const bool shaped = gpmpi_block_shape(block, &shared->shape);
    const bool has_table = shaped && shared->shape.runs > 0;
    uint64_t table = 0;
    if (block->memory.kind == GPMPI_MEMORY_MIXED || start > OFFSET_MASK ||
        (has_table && gpmpi_table_get(&block->layout->tables, block->memory.gpu, &shared->shape,
                                      &table) != GPMPI_OK))
        return GPMPI_WHY_NO_RESOURCES;

    gpmpi_location location = private_location(start);
    gpmpi_reason reason = exports == GPMPI_EXPORT_NEVER
                              ? GPMPI_WHY_UNMAPPABLE
                              : export_address(&block->memory, start,
                                               exports == GPMPI_EXPORT_ALWAYS, &location, holds);
    if (has_table) {
        shared->table = private_location(table);
        if (reason == GPMPI_WHY_NONE && !gpmpi_location_export(table, &shared->table, holds)) {
            gpmpi_location_release(holds);
            location = private_location(start);
            reason = GPMPI_WHY_MAP_FAILED;
        }
    }
    location.shaped = shaped;
    record->location[role] = location;
    return reason;
}

void gpmpi_location_lock(void)
{
    if (lock_depth++ == 0)
        gpmpi_import_lock();
}

void gpmpi_location_unlock(void)
{
    if (--lock_depth == 0)
        gpmpi_import_unlock();
}

static bool import_allocation(gpmpi_mapping *mapping, gpmpi_gpu *gpu, uint32_t owner,
                              uint16_t index, uint64_t *base)
{
    gpmpi_import **import = &mapping->imports[mapping->import_count];
    gpmpi_guard guard;
    gpmpi_location_lock();
    bool held = gpmpi_import_hold_mapped(gpu, owner, index, import, base);
    if (!held && gpmpi_gpu_enter(gpu, &guard) == GPMPI_OK) {
        const gpmpi_status status = gpmpi_import_hold(gpu, owner, index, import, base);
        held = status == GPMPI_OK;
        mapping->busy = status == GPMPI_PENDING;
        gpmpi_gpu_leave(&guard);
        gpmpi_arena_watch_mappings();
    }
    gpmpi_location_unlock();
    mapping->import_count = (uint8_t)(mapping->import_count + held);
    return held;
}

static bool find_address(gpmpi_mapping *mapping, gpmpi_gpu *gpu, uint32_t owner,
                         gpmpi_location location, uint64_t *address)
{
    const uint64_t high_bits =
        location.long_index ? (uint64_t)location.offset >> SHORT_OFFSET_BITS : 0;
    const uint16_t index = (uint16_t)(high_bits * GPMPI_FIRST_EXPORTS + location.index);
    uint64_t base = 0;
    bool found = true;
    if (location.place == GPMPI_PLACE_ARENA) {
        base = gpmpi_address(gpmpi_host.base);
        found = gpmpi_space_pin(owner, location.index, gpu);
    } else if (location.place == GPMPI_PLACE_PRIVATE) {
        found = owner == gpmpi_host.rank;
    } else if (owner == gpmpi_host.rank) { /* a process cannot open its own IPC handles */
        found = gpmpi_export_find(index, gpu, &base);
    } else {
        found = import_allocation(mapping, gpu, owner, index, &base);
    }
    *address = base + (uint64_t)location.offset - (high_bits << SHORT_OFFSET_BITS);
    return found;
}

bool gpmpi_location_map(gpmpi_mapping *mapping, gpmpi_gpu *gpu, uint32_t owner,
                        gpmpi_location location, const struct gpmpi_shared_shape *shape)
{
    *mapping = (gpmpi_mapping){.on_host = location.place == GPMPI_PLACE_ARENA};
    bool mapped = find_address(mapping, gpu, owner, location, &mapping->view.address);
    if (mapped && location.shaped) {
        mapping->view.shape = &shape->shape;
        if (shape->shape.runs > 0)
            mapped = find_address(mapping, gpu, owner, shape->table, &mapping->view.table);
    }
    if (!mapped)
        gpmpi_location_unmap(mapping);
    return mapped;
}

bool gpmpi_location_map_buffer(gpmpi_mapping *mapping, gpmpi_gpu *gpu, const gpmpi_record *record,
                               gpmpi_buffer_role role)
{
    return gpmpi_location_map(mapping, gpu,
                              role == GPMPI_SOURCE ? record->sender : record->receiver,
                              record->location[role], &record->shapes[role]);
}

void gpmpi_location_unmap(gpmpi_mapping *mapping)
{
    if (mapping->import_count == 0)
        return;
    gpmpi_location_lock();
    gpmpi_import_release(mapping->imports, mapping->import_count);
    gpmpi_location_unlock();
    mapping->import_count = 0;
}
