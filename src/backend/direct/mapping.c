/* Maps every rank's blocks and bounce buffers, so that the launcher's kernels can access them. */
#include <stdlib.h>

#include "backend/direct/link.h"
#include "backend/direct/roles.h"
#include "shm/mailbox.h"

typedef struct mapper {
    gpmpi_transfer *transfer;
    uint32_t rank;
    /* The export entry that was mapped last, and its address. Consecutive blocks are mostly in one
     * allocation. */
    int32_t last_index;
    uint64_t last_base;
    bool may_open, failed, busy;
} mapper;

static bool make_tables(gpmpi_transfer *transfer)
{
    const size_t ranks = transfer->team->size,
                 addresses_per_rank = 4 * (size_t)transfer->team->capacity;
    if (!transfer->peers)
        transfer->peers = malloc(ranks * sizeof *transfer->peers);
    if (!transfer->addresses)
        transfer->addresses = malloc(ranks * addresses_per_rank * sizeof *transfer->addresses);
    if (!transfer->imports)
        transfer->imports = malloc(ranks * (addresses_per_rank + 1) * sizeof(gpmpi_import *));
    if (!transfer->pinned)
        transfer->pinned = calloc(ranks, sizeof *transfer->pinned);
    return transfer->peers && transfer->addresses && transfer->imports && transfer->pinned;
}

static gpmpi_status hold(mapper *map, uint16_t index)
{
    gpmpi_transfer *transfer = map->transfer;
    gpmpi_gpu *gpu = transfer->launch.gpu;
    gpmpi_import **held = &transfer->imports[transfer->import_count];
    const uint32_t owner = transfer->team->host_rank[map->rank];
    if (map->may_open)
        return gpmpi_import_hold(gpu, owner, index, held, &map->last_base);
    return gpmpi_import_hold_mapped(gpu, owner, index, held, &map->last_base) ? GPMPI_OK
                                                                              : GPMPI_PENDING;
}

/* Returns the launcher's address for the memory that `map->rank` has at `address`. */
static uint64_t map_address(mapper *map, uint64_t address, gpmpi_ipc_ref ref)
{
    gpmpi_transfer *transfer = map->transfer;
    if (map->rank == transfer->team->rank || map->failed)
        return address;
    if (map->last_index != (int32_t)ref.index) {
        const gpmpi_status status = hold(map, (uint16_t)ref.index);
        map->failed = status != GPMPI_OK;
        map->busy = status == GPMPI_PENDING;
        if (!map->failed)
            transfer->transient |=
                !gpmpi_import_is_kept(transfer->imports[transfer->import_count++]);
        map->last_index = (int32_t)ref.index;
    }
    return map->last_base + ref.offset;
}

static uint64_t map_bounce(mapper *map)
{
    gpmpi_transfer *transfer = map->transfer;
    const gpmpi_bounce_desc *bounce = &gpmpi_team_slot(transfer->team, map->rank)->bounce;
    if (bounce->address != 0)
        return map_address(map, bounce->address, bounce->ref);
    if (transfer->launch.gpu && !transfer->pinned[map->rank]) {
        transfer->pinned[map->rank] =
            gpmpi_arena_pin_bounce(transfer->team->host_rank[map->rank], transfer->launch.gpu);
        transfer->any_pinned = true;
        map->failed |= !transfer->pinned[map->rank];
    }
    return gpmpi_address(gpmpi_host.base + bounce->offset);
}

/* Maps one side of `map->rank`. Returns how many elements of `addresses` it has filled. */
static size_t map_side(mapper *map, gpmpi_direction dir, uint64_t *addresses)
{
    gpmpi_transfer *transfer = map->transfer;
    gpmpi_peer_buffer *peer = &transfer->peers[map->rank][dir];
    *peer = gpmpi_peer_buffer_of(transfer->team, map->rank, dir);
    if (transfer->any_bounce && gpmpi_transfer_bounced(transfer, map->rank, dir)) {
        peer->bounce = map_bounce(map);
        peer->first_slot =
            dir == GPMPI_DIR_RECV ? gpmpi_transfer_receive_offset(transfer, map->rank) : 0;
        return 0;
    }
    const size_t count = peer->side.regular && peer->side.blocks > 0 ? 1 : peer->side.blocks;
    peer->addresses = addresses;
    for (size_t i = 0; i < count; i++) {
        const gpmpi_block_desc *block = &peer->blocks[i];
        const gpmpi_shape_desc *shape = &peer->shapes[i];
        addresses[2 * i] = block->bytes > 0 ? map_address(map, block->address, block->ref) : 0;
        addresses[2 * i + 1] = block->shaped && shape->shape.runs > 0
                                   ? map_address(map, shape->shape.table, shape->table)
                                   : 0;
    }
    return 2 * count;
}

static gpmpi_reason map_all(gpmpi_transfer *transfer, bool may_open)
{
    /* The first loop prefetches all ranks' descriptors, so that their cache misses overlap. */
    uint64_t *addresses = transfer->addresses;
    for (uint32_t rank = 0; rank < transfer->team->size; rank++) {
        __builtin_prefetch(gpmpi_team_buffers(transfer->team, rank));
        __builtin_prefetch(&gpmpi_team_buffers(transfer->team, rank)->block[1]);
    }
    for (uint32_t rank = 0; rank < transfer->team->size; rank++) {
        mapper map = {.transfer = transfer, .rank = rank, .last_index = -1, .may_open = may_open};
        addresses += map_side(&map, GPMPI_DIR_SEND, addresses);
        addresses += map_side(&map, GPMPI_DIR_RECV, addresses);
        if (map.failed)
            return map.busy ? GPMPI_WHY_GPU_BUSY : GPMPI_WHY_MAP_FAILED;
    }
    return GPMPI_WHY_NONE;
}

static gpmpi_reason check_links(const gpmpi_transfer *transfer)
{
    const gpmpi_team *team = transfer->team;
    gpmpi_reason obstacle = GPMPI_WHY_NONE;
    for (uint32_t rank = 0; transfer->many_gpus && rank < team->size && obstacle == GPMPI_WHY_NONE;
         rank++) {
        const gpmpi_vote *vote = &gpmpi_team_slot(team, rank)->vote;
        if (rank != team->rank && (vote->traits & GPMPI_HAS_DEVICE))
            obstacle = gpmpi_link_obstacle(transfer->launch.gpu, team->host_rank[rank],
                                           gpmpi_gpu_queue_find(vote->gpu ^ gpmpi_host.id),
                                           transfer->thresholds);
        if (obstacle == GPMPI_WHY_TRIAL_SLOW && transfer->uses_slow_links)
            obstacle = GPMPI_WHY_NONE;
    }
    return obstacle;
}

gpmpi_reason gpmpi_launcher_map(gpmpi_transfer *transfer, bool may_open)
{
    gpmpi_guard guard;
    if (!make_tables(transfer))
        return GPMPI_WHY_NO_RESOURCES;
    if (transfer->mode.on_host)
        return map_all(transfer, may_open);
    gpmpi_gpu *gpu = transfer->launch.gpu =
        transfer->mode.executor ? transfer->mode.gpu : transfer->operands->gpu;
    const gpmpi_reason obstacle = may_open ? check_links(transfer) : GPMPI_WHY_NONE;
    if (obstacle != GPMPI_WHY_NONE)
        return obstacle;
    if (gpmpi_gpu_enter(gpu, &guard) != GPMPI_OK)
        return GPMPI_WHY_NO_RESOURCES;
    gpmpi_reason refusal = gpmpi_module_obstacle(gpu, GPMPI_IDLE_WAIT_ONCE);
    if (refusal == GPMPI_WHY_NONE) {
        gpmpi_import_lock();
        refusal = map_all(transfer, may_open);
        gpmpi_import_unlock();
    }
    gpmpi_gpu_leave(&guard);
    if (transfer->import_count > 0)
        gpmpi_arena_watch_mappings();
    /* A link's trial opens a mapping. The links to buffers that are mapped have had theirs. */
    return may_open || refusal != GPMPI_WHY_NONE ? refusal : check_links(transfer);
}

void gpmpi_launcher_unmap(gpmpi_transfer *transfer)
{
    if (transfer->import_count > 0) {
        gpmpi_import_lock();
        gpmpi_import_release(transfer->imports, transfer->import_count);
        gpmpi_import_unlock();
    }
    for (uint32_t rank = 0; transfer->any_pinned && rank < transfer->team->size; rank++) {
        if (transfer->pinned[rank])
            gpmpi_arena_release_bounce(transfer->team->host_rank[rank]);
        transfer->pinned[rank] = false;
    }
    transfer->import_count = 0;
    transfer->any_pinned = false;
}
