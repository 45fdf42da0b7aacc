#include "backend/nccl/gpu_map.h"

#include <stdlib.h>
#include <string.h>

#include "backend/vote.h"
#include "runtime/real.h"
#include "runtime/runtime.h"
#include "topo/topo.h"
#include "util/arith.h"
#include "util/hash.h"

/* What each rank tells the others. */
typedef struct rank_info {
    uint64_t gpu;
    uint32_t far; /* it does not run on the GPU's NUMA node */
    uint32_t rank;
    int64_t world_rank;
} rank_info;

gpmpi_status gpmpi_nccl_agree(const gpmpi_operands *operands, int64_t *values, uint32_t count)
{
    /* The buffer is static because after a timeout the MPI library may write to it at any time. It
     * is then never used again. */
    static int64_t buffer[GPMPI_AGREE_VALUES];
    static bool lost;
    MPI_Comm comm = operands->comm->handle;
    MPI_Request request = MPI_REQUEST_NULL;
    if (lost)
        return GPMPI_ERR_TIMEOUT;
    memcpy(buffer, values, count * sizeof *values);
    if (GPMPI_REAL(Iallreduce)(MPI_IN_PLACE, buffer, (int)count, MPI_INT64_T, MPI_MAX, comm,
                               &request) != MPI_SUCCESS)
        return GPMPI_ERR_MPI;
    const gpmpi_status status =
        gpmpi_wait_request(&request, gpmpi_kind_mpi_name(operands->kind, operands->form), comm,
                           "other ranks to get ready for NCCL");
    lost = status == GPMPI_ERR_TIMEOUT;
    if (status == GPMPI_OK)
        memcpy(values, buffer, count * sizeof *values);
    return status;
}

uint32_t gpmpi_gpu_map_member(const gpmpi_gpu_map *map, uint32_t rank)
{
    uint32_t member = 0;
    while (map->members[member] != rank)
        member++;
    return member;
}

void gpmpi_gpu_map_hold(gpmpi_gpu_map *map, gpmpi_cached_comm *cached, bool pins)
{
    if (map->cached && map->pins)
        atomic_fetch_sub(&map->cached->pins, 1);
    map->cached = cached;
    map->pins = pins;
    if (cached && pins)
        atomic_fetch_add(&cached->pins, 1);
}

static void destroy(gpmpi_comm_part *part)
{
    gpmpi_gpu_map *map = (gpmpi_gpu_map *)part;
    if (!map)
        return;
    gpmpi_gpu_map_hold(map, NULL, false);
    gpmpi_transfer_destroy(map->transfer);
    gpmpi_team_destroy(map->team);
    free(map->edges);
    free(map->leaders);
    free(map->gpu_group_of);
    free(map);
}

static gpmpi_gpu_map *allocate(uint32_t ranks, uint64_t placement)
{
    gpmpi_gpu_map *map = calloc(1, sizeof *map);
    if (!map)
        return NULL;
    map->part.destroy = destroy;
    map->placement = placement;
    map->ranks = ranks;
    map->gpu_group_of = calloc(ranks, sizeof *map->gpu_group_of);
    map->leaders = calloc(ranks, sizeof *map->leaders);
    if (map->gpu_group_of && map->leaders)
        return map;
    destroy(&map->part);
    return NULL;
}

static int by_rank(const void *left, const void *right)
{
    const rank_info *a = left, *b = right;
    return (a->rank > b->rank) - (a->rank < b->rank);
}

/* Sorts ranks by GPU, with each GPU's leader first. That is the lowest rank on the GPU's NUMA node,
 * or else the lowest. */
static int by_gpu(const void *left, const void *right)
{
    const rank_info *a = left, *b = right;
    if (a->gpu != b->gpu)
        return a->gpu < b->gpu ? -1 : 1;
    return a->far != b->far ? (int)a->far - (int)b->far : by_rank(a, b);
}

/* GPU groups are numbered in the order of their leaders' ranks. So with one rank on each GPU,
 * NCCL's ranks equal MPI's. */
static void sort_into_gpu_groups(gpmpi_gpu_map *map, rank_info *infos, uint32_t own)
{
    uint32_t *leader_of = map->gpu_group_of;
    qsort(infos, map->ranks, sizeof *infos, by_gpu);
    for (uint32_t i = 0, first = 0; i < map->ranks; i++) {
        first = infos[i].gpu == infos[first].gpu ? first : i;
        leader_of[infos[i].rank] = infos[first].rank;
    }
    qsort(infos, map->ranks, sizeof *infos, by_rank);
    const uint32_t leader = leader_of[own];
    for (uint32_t rank = 0; rank < map->ranks; rank++) {
        if (leader_of[rank] != rank)
            continue;
        map->first_leader = map->gpu_count == 0 ? rank : map->first_leader;
        map->key =
            gpmpi_hash(gpmpi_hash(map->key, infos[rank].gpu), (uint64_t)infos[rank].world_rank);
        map->leaders[map->gpu_count] = (int)infos[rank].world_rank;
        /* From here on, a leader's `rank` field holds the number of its GPU group. */
        infos[rank].rank = map->gpu_count++;
    }
    map->gpu_group = infos[leader].rank;
    map->leads = leader == own;
    for (uint32_t rank = 0; rank < map->ranks; rank++) {
        map->gpu_group_of[rank] = infos[leader_of[rank]].rank;
        if (map->gpu_group_of[rank] != map->gpu_group)
            continue;
        map->leader = rank == leader ? map->size : map->leader;
        if (map->size < GPMPI_DIRECT_RANKS)
            map->members[map->size] = rank;
        map->size++;
    }
}

static gpmpi_status gather_rank_info(gpmpi_gpu_map *map, const gpmpi_operands *operands,
                                     rank_info *infos)
{
    const gpmpi_gpu *gpu = gpmpi_vote_gpu(operands);
    int world_rank = 0;
    PMPI_Comm_rank(gpmpi_process.world, &world_rank);
    const rank_info own = {gpmpi_vote_gpu_id(gpu), !gpmpi_topo_runs_on(gpmpi_gpu_numa_node(gpu)),
                           operands->comm->rank, world_rank};
    if (GPMPI_REAL(Allgather)(&own, sizeof own, MPI_BYTE, infos, sizeof own, MPI_BYTE,
                              operands->comm->handle) != MPI_SUCCESS)
        return GPMPI_ERR_MPI;
    sort_into_gpu_groups(map, infos, own.rank);
    return GPMPI_OK;
}

static bool add_team(gpmpi_gpu_map *map, MPI_Comm gpu_group)
{
    if (!map->team)
        map->team = gpmpi_team_create(gpu_group, (int)map->widest);
    if (map->team && !map->transfer)
        map->transfer = gpmpi_transfer_create(map->team);
    return map->transfer != NULL;
}

bool gpmpi_gpu_map_add_team(gpmpi_gpu_map *map)
{
    return add_team(map, MPI_COMM_SELF);
}

/* Collective. Creates the GPU group's team and the leader's array of edges. Returns why this rank
 * cannot use NCCL, or GPMPI_WHY_NONE. */
static gpmpi_reason set_up_gpu_group(gpmpi_gpu_map *map, const gpmpi_comm *comm, uint64_t degree)
{
    MPI_Comm gpu_group = MPI_COMM_NULL;
    bool ready = true;
    if (map->gpu_count == 1)
        return GPMPI_WHY_ONE_GPU;
    if (map->gpu_count < map->ranks)
        ready = GPMPI_REAL(Comm_split)(comm->handle,
                                       map->size > 1 ? (int)map->gpu_group : MPI_UNDEFINED, 0,
                                       &gpu_group) == MPI_SUCCESS;
    if (ready && gpu_group != MPI_COMM_NULL) {
        ready = add_team(map, gpu_group);
        GPMPI_REAL(Comm_free)(&gpu_group);
    }
    if (!ready)
        return map->size > GPMPI_DIRECT_RANKS ? GPMPI_WHY_TOO_MANY_RANKS
                                              : GPMPI_WHY_NO_SHARED_MEMORY;
    if (!map->leads || !comm->has_topology)
        return GPMPI_WHY_NONE;
    map->edges = calloc(2 * degree * map->size + 1, sizeof *map->edges);
    return map->edges ? GPMPI_WHY_NONE : GPMPI_WHY_NO_RESOURCES;
}

static gpmpi_status fill_in(gpmpi_gpu_map *map, const gpmpi_operands *operands, rank_info *infos,
                            uint64_t degree)
{
    map->widest = (uint32_t)gpmpi_max(map->ranks, degree);
    gpmpi_status status = gather_rank_info(map, operands, infos);
    if (status != GPMPI_OK)
        return status;
    int64_t refusal = set_up_gpu_group(map, operands->comm, degree);
    status = gpmpi_nccl_agree(operands, &refusal, 1);
    map->refusal = (gpmpi_reason)refusal;
    return status;
}

static gpmpi_status create(const gpmpi_operands *operands, uint64_t placement)
{
    gpmpi_comm *comm = operands->comm;
    gpmpi_gpu_map *map = allocate(comm->size, placement);
    rank_info *infos = calloc(comm->size, sizeof *infos);
    int64_t agreed[2] = {!map || !infos || !gpmpi_vote_gpu(operands),
                         comm->has_topology ? gpmpi_comm_degree(comm) : 0};
    gpmpi_status status = gpmpi_nccl_agree(operands, agreed, 2);
    const bool possible = status == GPMPI_OK && agreed[0] == 0 && map && infos;
    if (possible)
        status = fill_in(map, operands, infos, (uint64_t)agreed[1]);
    free(infos);
    if (possible && status == GPMPI_OK)
        comm->parts[GPMPI_BACKEND_NCCL] = &map->part;
    else
        destroy((gpmpi_comm_part *)map);
    return status;
}

gpmpi_status gpmpi_gpu_map_make(const gpmpi_operands *operands, uint64_t placement,
                                gpmpi_reason *refusal)
{
    gpmpi_comm *comm = operands->comm;
    if (comm->parts[GPMPI_BACKEND_NCCL] && gpmpi_gpu_map_of(comm)->placement != placement) {
        destroy(comm->parts[GPMPI_BACKEND_NCCL]);
        comm->parts[GPMPI_BACKEND_NCCL] = NULL;
    }
    const gpmpi_status status =
        comm->parts[GPMPI_BACKEND_NCCL] ? GPMPI_OK : create(operands, placement);
    *refusal =
        comm->parts[GPMPI_BACKEND_NCCL] ? gpmpi_gpu_map_of(comm)->refusal : GPMPI_WHY_NO_RESOURCES;
    return status;
}
