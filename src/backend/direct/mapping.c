/* Bringing every rank's blocks and windows within reach of the launcher's kernels. */
#include <stdlib.h>

#include "backend/direct/roles.h"
#include "core/arena.h"
#include "core/helper.h"

typedef struct mapper {
    gpmpi_transfer *transfer;
    uint32_t rank;
    int32_t last_index; /* consecutive blocks are mostly in one allocation */
    uint64_t last_base;
    bool failed;
} mapper;

static bool make_tables(gpmpi_transfer *transfer)
{
    const size_t ranks = transfer->lane->size, ends = 4 * (size_t)transfer->lane->capacity;
    if (!transfer->parties)
        transfer->parties = malloc(ranks * sizeof *transfer->parties);
    if (!transfer->addresses)
        transfer->addresses = malloc(ranks * ends * sizeof *transfer->addresses);
    if (!transfer->imports)
        transfer->imports = malloc(ranks * (ends + 1) * sizeof(gpmpi_import *));
    if (!transfer->pinned)
        transfer->pinned = calloc(ranks, sizeof *transfer->pinned);
    return transfer->parties && transfer->addresses && transfer->imports && transfer->pinned;
}

/* The launcher's address for what the rank knows as `address`. */
static uint64_t reach(mapper *map, uint64_t address, gpmpi_ipc_ref ref)
{
    gpmpi_transfer *transfer = map->transfer;
    if (map->rank == transfer->lane->rank || map->failed)
        return address;
    if (map->last_index != (int32_t)ref.index) {
        map->failed =
            gpmpi_import_hold(transfer->launch.gpu, transfer->lane->host_rank[map->rank],
                              (uint16_t)ref.index, &transfer->imports[transfer->import_count],
                              &map->last_base) != GPMPI_OK;
        if (!map->failed)
            transfer->transient |=
                !gpmpi_import_is_kept(transfer->imports[transfer->import_count++]);
        map->last_index = (int32_t)ref.index;
    }
    return map->last_base + ref.offset;
}

static uint64_t reach_window(mapper *map)
{
    gpmpi_transfer *transfer = map->transfer;
    const gpmpi_offer *offer = &gpmpi_lane_post(transfer->lane, map->rank)->offer;
    if (offer->address != 0)
        return reach(map, offer->address, offer->ref);
    if (transfer->launch.gpu && !transfer->pinned[map->rank]) {
        transfer->pinned[map->rank] =
            gpmpi_arena_pin_window(transfer->lane->host_rank[map->rank], transfer->launch.gpu);
        transfer->any_pinned = true;
        map->failed |= !transfer->pinned[map->rank];
    }
    return gpmpi_address(gpmpi_host.base + offer->offset);
}

/* Returns the number of addresses that it used. */
static size_t map_side(mapper *map, gpmpi_way way, uint64_t *addresses)
{
    gpmpi_transfer *transfer = map->transfer;
    gpmpi_party *party = &transfer->parties[map->rank][way];
    *party = gpmpi_party_posted(transfer->lane, map->rank, way);
    if (transfer->any_window && gpmpi_transfer_windowed(transfer, map->rank, way)) {
        party->window = reach_window(map);
        party->first_slot = way == GPMPI_IN ? gpmpi_transfer_inbox(transfer, map->rank) : 0;
        return 0;
    }
    const size_t count = party->side.regular && party->side.blocks > 0 ? 1 : party->side.blocks;
    party->addresses = addresses;
    for (size_t i = 0; i < count; i++) {
        const gpmpi_posted_block *block = &party->blocks[i];
        const gpmpi_posted_shape *shape = &party->shapes[i];
        addresses[2 * i] = block->bytes > 0 ? reach(map, block->address, block->ref) : 0;
        addresses[2 * i + 1] = block->shaped && shape->shape.runs > 0
                                   ? reach(map, shape->shape.table, shape->table)
                                   : 0;
    }
    return 2 * count;
}

static gpmpi_reason map_all(gpmpi_transfer *transfer)
{
    uint64_t *addresses = transfer->addresses;
    for (uint32_t rank = 0; rank < transfer->lane->size; rank++) { /* overlaps the cache misses */
        __builtin_prefetch(gpmpi_lane_body(transfer->lane, rank));
        __builtin_prefetch(&gpmpi_lane_body(transfer->lane, rank)->block[1]);
    }
    for (uint32_t rank = 0; rank < transfer->lane->size; rank++) {
        mapper map = {transfer, rank, -1, 0, false};
        addresses += map_side(&map, GPMPI_OUT, addresses);
        addresses += map_side(&map, GPMPI_IN, addresses);
        if (map.failed)
            return GPMPI_WHY_MAP_FAILED;
    }
    return GPMPI_WHY_NONE;
}

static bool reaches_all_gpus(const gpmpi_transfer *transfer)
{
    for (uint32_t i = 0; transfer->launchers > 1 && i < transfer->launchers; i++)
        if (!gpmpi_gpu_reaches(transfer->launch.gpu,
                               gpmpi_lane_post(transfer->lane, transfer->launcher[i])->ballot.gpu ^
                                   gpmpi_host.id))
            return false;
    return true;
}

gpmpi_reason gpmpi_launcher_map(gpmpi_transfer *transfer)
{
    gpmpi_guard guard;
    if (!make_tables(transfer))
        return GPMPI_WHY_NO_RESOURCES;
    if (transfer->mode.on_host)
        return map_all(transfer);
    gpmpi_gpu *gpu = transfer->launch.gpu =
        transfer->mode.executor ? transfer->mode.gpu : transfer->operands->gpu;
    if (!reaches_all_gpus(transfer))
        return GPMPI_WHY_NO_PEER_ACCESS;
    if (gpmpi_gpu_enter(gpu, &guard) != GPMPI_OK)
        return GPMPI_WHY_NO_RESOURCES;
    gpmpi_reason refusal = GPMPI_WHY_NO_RESOURCES;
    if (gpmpi_launch_prepare(gpu) == GPMPI_OK) {
        gpmpi_import_lock();
        refusal = map_all(transfer);
        gpmpi_import_unlock();
    }
    gpmpi_gpu_leave(&guard);
    if (transfer->import_count > 0)
        gpmpi_helper_watch_mappings();
    return refusal;
}

void gpmpi_launcher_unmap(gpmpi_transfer *transfer)
{
    if (transfer->import_count > 0)
        gpmpi_import_release(transfer->imports, transfer->import_count);
    for (uint32_t rank = 0; transfer->any_pinned && rank < transfer->lane->size; rank++) {
        if (transfer->pinned[rank])
            gpmpi_arena_release_window(transfer->lane->host_rank[rank]);
        transfer->pinned[rank] = false;
    }
    transfer->import_count = 0;
    transfer->any_pinned = false;
}
