/* Describes this rank's buffers in the team's shared memory, and exports them through CUDA IPC, so
 * that a launcher can map them. */
#include <string.h>

#include "backend/direct/link.h"
#include "backend/direct/roles.h"
#include "cuda/table.h"
#include "shm/arena.h"
#include "util/clock.h"
#include "util/hash.h"

typedef struct expose_state {
    gpmpi_transfer *transfer;
    gpmpi_export_policy exports;
    gpmpi_vote *vote;
    /* The allocation that was exported last, and its entry. Consecutive blocks are mostly in one
     * allocation. */
    uint64_t last_id;
    uint16_t last_index;
} expose_state;

/* Bytes that are not written again stay in the launcher's cache. */
static void store_if_changed(void *to, const void *from, size_t bytes)
{
    if (memcmp(to, from, bytes) != 0)
        memcpy(to, from, bytes);
}

gpmpi_export_result gpmpi_transfer_export(gpmpi_transfer *transfer, const gpmpi_memory *memory,
                                          bool eager, uint64_t address, gpmpi_ipc_ref *ref)
{
    uint16_t index = 0;
    const uint64_t call = gpmpi_address(transfer) ^ gpmpi_hash(0, transfer->team->stamp);
    const gpmpi_export_result result = gpmpi_export_hold(memory, eager, call, &index);
    if (result == GPMPI_EXPORT_HELD) {
        transfer->exports[transfer->export_count++] = index;
        *ref = gpmpi_ipc_ref_of(memory, index, address);
        gpmpi_arena_watch_mappings();
    }
    return result;
}

bool gpmpi_transfer_export_own(gpmpi_transfer *transfer, uint64_t address, gpmpi_ipc_ref *ref)
{
    gpmpi_memory memory;
    return gpmpi_pointer_classify(address, &memory) == GPMPI_OK &&
           memory.kind == GPMPI_MEMORY_IPC &&
           gpmpi_transfer_export(transfer, &memory, true, address, ref) == GPMPI_EXPORT_HELD;
}

static bool export_block(expose_state *work, const gpmpi_block *block, gpmpi_block_desc *desc)
{
    const gpmpi_memory *memory = &block->memory;
    if (!gpmpi_memory_is_mappable(memory) || work->exports == GPMPI_EXPORT_NEVER)
        return false;
    if (memory->id == work->last_id) {
        desc->ref = gpmpi_ipc_ref_of(memory, work->last_index, desc->address);
        return true;
    }
    const gpmpi_export_result result = gpmpi_transfer_export(
        work->transfer, memory, work->exports == GPMPI_EXPORT_ALWAYS, desc->address, &desc->ref);
    if (result != GPMPI_EXPORT_HELD) {
        work->vote->traits |= result == GPMPI_EXPORT_NEW ? GPMPI_HAS_NEW : GPMPI_HAS_UNMAPPABLE;
        return false;
    }
    work->last_id = memory->id;
    work->last_index = (uint16_t)desc->ref.index;
    return true;
}

static gpmpi_reach expose_block(expose_state *work, const gpmpi_block *block,
                                gpmpi_block_desc *desc, gpmpi_shape_desc *shape_desc)
{
    gpmpi_gpu *gpu = work->transfer->operands->gpu;
    gpmpi_shape_desc shaped = {0};
    desc->bytes = block->bytes & INT64_MAX;
    if (block->bytes == 0)
        return GPMPI_REACH_ALL;
    if (!gpu || block->memory.gpu != gpu || block->memory.kind == GPMPI_MEMORY_MIXED)
        return GPMPI_REACH_NONE;
    desc->address = gpmpi_block_start(block);
    desc->shaped = gpmpi_block_shape(block, &shaped.shape);
    bool shared = export_block(work, block, desc);
    if (desc->shaped && shaped.shape.runs > 0) {
        if (gpmpi_table_get(&block->layout->tables, gpu, &shaped.shape, &shaped.shape.table) !=
            GPMPI_OK)
            return GPMPI_REACH_NONE;
        shared =
            shared && gpmpi_transfer_export_own(work->transfer, shaped.shape.table, &shaped.table);
    }
    if (desc->shaped)
        store_if_changed(shape_desc, &shaped, sizeof shaped);
    return shared ? GPMPI_REACH_ALL : GPMPI_REACH_OWNER;
}

/* Writes a side's block descriptors, from index `first` on. Returns how many it wrote. */
static uint32_t expose_side(expose_state *work, gpmpi_direction dir, uint32_t first)
{
    const gpmpi_team *team = work->transfer->team;
    const gpmpi_side *side = &work->transfer->operands->side[dir];
    gpmpi_buffer_desc *buffers = gpmpi_team_buffers(team, team->rank);
    const bool regular = !side->list && !side->links;
    const uint32_t count = regular && side->blocks > 0 ? 1 : side->blocks;
    gpmpi_reach reach = GPMPI_REACH_ALL;
    store_if_changed(
        &buffers->side[dir],
        &(gpmpi_side_desc){side->stride, side->skip, side->blocks & INT32_MAX, regular},
        sizeof buffers->side[dir]);
    for (uint32_t i = 0; i < count; i++) {
        const gpmpi_block block = regular ? side->first : gpmpi_side_block(side, i);
        gpmpi_block_desc desc = {.peer = side->links ? side->links[i].peer : 0,
                                 .tag = side->links ? side->links[i].tag : 0};
        const gpmpi_reach own =
            expose_block(work, &block, &desc, &gpmpi_team_shapes(team, team->rank)[first + i]);
        reach = own > reach ? own : reach;
        store_if_changed(&buffers->block[first + i], &desc, sizeof desc);
    }
    work->vote->reach[dir] = (uint8_t)reach;
    return count;
}

/* In an in-place reduce-scatter, a rank's result may overlap its own input at an offset. */
static bool overlaps_itself(const gpmpi_operands *operands)
{
    const gpmpi_side *out = &operands->side[GPMPI_DIR_SEND];
    uint64_t before = 0;
    if (!operands->in_place || operands->kind != GPMPI_REDUCE_SCATTER || !out->list)
        return false;
    for (uint32_t i = 0; i < operands->comm->rank; i++)
        before += out->list[i].bytes;
    return before > 0 && before < operands->side[GPMPI_DIR_RECV].bytes;
}

void gpmpi_transfer_expose(gpmpi_transfer *transfer, const gpmpi_operation *operation,
                           gpmpi_export_policy exports, gpmpi_vote *vote)
{
    const gpmpi_operands *operands = &operation->operands;
    expose_state work = {transfer, transfer->team->size > 1 ? exports : GPMPI_EXPORT_NEVER, vote, 0,
                         0};
    memset(&transfer->operands, 0, sizeof *transfer - offsetof(gpmpi_transfer, operands));
    transfer->operands = operands;
    transfer->thresholds = operation->thresholds;
    transfer->uses_slow_links = operation->uses_slow_links;
    /* Take the arrival time before exporting, because an allocation's first export is slow. */
    if (operands->gpu && transfer->team->size > 1) {
        vote->arrived_ns = gpmpi_now_ns();
        vote->launched_last = atomic_load_explicit(gpmpi_arena_last_launcher(operands->gpu),
                                                   memory_order_relaxed) == gpmpi_host.rank + 1;
        gpmpi_link_offer(operands->gpu);
    }
    (void)expose_side(&work, GPMPI_DIR_RECV, expose_side(&work, GPMPI_DIR_SEND, 0));
    if (overlaps_itself(operands))
        vote->reach[GPMPI_DIR_RECV] = GPMPI_REACH_NONE;
}
