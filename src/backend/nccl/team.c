#include "backend/nccl/team.h"

#include <stdlib.h>
#include <string.h>

#include "core/real.h"
#include "core/runtime.h"
#include "core/vote.h"
#include "topo/topo.h"
#include "util/arith.h"
#include "util/hash.h"

/* What each rank tells the others. */
typedef struct seat {
    uint64_t gpu;
    uint32_t far; /* it does not run on the GPU's NUMA node */
    uint32_t rank;
    int64_t world_rank;
} seat;

gpmpi_status gpmpi_team_agree(const gpmpi_operands *operands, int64_t *values, uint32_t count)
{
    /* After a timeout the MPI library owns the buffer for good. */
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

uint32_t gpmpi_team_member(const gpmpi_team *team, uint32_t rank)
{
    uint32_t member = 0;
    while (team->members[member] != rank)
        member++;
    return member;
}

void gpmpi_team_hold(gpmpi_team *team, gpmpi_clique *clique, bool pins)
{
    if (team->clique && team->pins)
        atomic_fetch_sub(&team->clique->pins, 1);
    team->clique = clique;
    team->pins = pins;
    if (clique && pins)
        atomic_fetch_add(&clique->pins, 1);
}

static void destroy(gpmpi_part *part)
{
    gpmpi_team *team = (gpmpi_team *)part;
    if (!team)
        return;
    gpmpi_team_hold(team, NULL, false);
    gpmpi_transfer_destroy(team->transfer);
    gpmpi_lane_destroy(team->lane);
    free(team->edges);
    free(team->leaders);
    free(team->crew_of);
    free(team);
}

static gpmpi_team *allocate(uint32_t ranks, uint64_t placement)
{
    gpmpi_team *team = calloc(1, sizeof *team);
    if (!team)
        return NULL;
    team->part.destroy = destroy;
    team->placement = placement;
    team->ranks = ranks;
    team->crew_of = calloc(ranks, sizeof *team->crew_of);
    team->leaders = calloc(ranks, sizeof *team->leaders);
    if (team->crew_of && team->leaders)
        return team;
    destroy(&team->part);
    return NULL;
}

static int by_rank(const void *left, const void *right)
{
    const seat *a = left, *b = right;
    return (a->rank > b->rank) - (a->rank < b->rank);
}

/* Crew by crew, each with its leader first. */
static int by_gpu(const void *left, const void *right)
{
    const seat *a = left, *b = right;
    if (a->gpu != b->gpu)
        return a->gpu < b->gpu ? -1 : 1;
    return a->far != b->far ? (int)a->far - (int)b->far : by_rank(a, b);
}

/* Crews go in the order of their leaders' ranks: with one rank to a GPU, NCCL's ranks are MPI's. */
static void sort_into_crews(gpmpi_team *team, seat *seats, uint32_t own)
{
    uint32_t *leader_of = team->crew_of;
    qsort(seats, team->ranks, sizeof *seats, by_gpu);
    for (uint32_t i = 0, first = 0; i < team->ranks; i++) {
        first = seats[i].gpu == seats[first].gpu ? first : i;
        leader_of[seats[i].rank] = seats[first].rank;
    }
    qsort(seats, team->ranks, sizeof *seats, by_rank);
    const uint32_t leader = leader_of[own];
    for (uint32_t rank = 0; rank < team->ranks; rank++) {
        if (leader_of[rank] != rank)
            continue;
        team->first_leader = team->crews == 0 ? rank : team->first_leader;
        team->key =
            gpmpi_hash(gpmpi_hash(team->key, seats[rank].gpu), (uint64_t)seats[rank].world_rank);
        team->leaders[team->crews] = (int)seats[rank].world_rank;
        seats[rank].rank = team->crews++; /* from here on, a leader's seat has its crew */
    }
    team->crew = seats[leader].rank;
    team->leads = leader == own;
    for (uint32_t rank = 0; rank < team->ranks; rank++) {
        team->crew_of[rank] = seats[leader_of[rank]].rank;
        if (team->crew_of[rank] != team->crew)
            continue;
        team->leader = rank == leader ? team->size : team->leader;
        if (team->size < GPMPI_DIRECT_RANKS)
            team->members[team->size] = rank;
        team->size++;
    }
}

static gpmpi_status take_seats(gpmpi_team *team, const gpmpi_operands *operands, seat *seats)
{
    const gpmpi_gpu *gpu = gpmpi_vote_gpu(operands);
    int world_rank = 0;
    PMPI_Comm_rank(gpmpi_process.world, &world_rank);
    const seat own = {gpmpi_vote_name(gpu), !gpmpi_topo_runs_on(gpmpi_gpu_numa_node(gpu)),
                      operands->comm->rank, world_rank};
    if (GPMPI_REAL(Allgather)(&own, sizeof own, MPI_BYTE, seats, sizeof own, MPI_BYTE,
                              operands->comm->handle) != MPI_SUCCESS)
        return GPMPI_ERR_MPI;
    sort_into_crews(team, seats, own.rank);
    return GPMPI_OK;
}

static bool add_lane(gpmpi_team *team, MPI_Comm crew)
{
    if (!team->lane)
        team->lane = gpmpi_lane_create(crew, (int)team->widest);
    if (team->lane && !team->transfer)
        team->transfer = gpmpi_transfer_create(team->lane);
    return team->transfer != NULL;
}

bool gpmpi_team_add_lane(gpmpi_team *team)
{
    return add_lane(team, MPI_COMM_SELF);
}

/* Collective. Returns what stands in the way on this rank. */
static gpmpi_reason equip(gpmpi_team *team, const gpmpi_comm *comm, uint64_t degree)
{
    MPI_Comm crew = MPI_COMM_NULL;
    bool ready = true;
    if (team->crews == 1)
        return GPMPI_WHY_ONE_GPU;
    if (team->crews < team->ranks)
        ready =
            GPMPI_REAL(Comm_split)(comm->handle, team->size > 1 ? (int)team->crew : MPI_UNDEFINED,
                                   0, &crew) == MPI_SUCCESS;
    if (ready && crew != MPI_COMM_NULL) {
        ready = add_lane(team, crew);
        GPMPI_REAL(Comm_free)(&crew);
    }
    if (!ready)
        return team->size > GPMPI_DIRECT_RANKS ? GPMPI_WHY_TOO_MANY_RANKS
                                               : GPMPI_WHY_NO_SHARED_MEMORY;
    if (!team->leads || !comm->has_topology)
        return GPMPI_WHY_NONE;
    team->edges = calloc(2 * degree * team->size + 1, sizeof *team->edges);
    return team->edges ? GPMPI_WHY_NONE : GPMPI_WHY_NO_RESOURCES;
}

static gpmpi_status fill_in(gpmpi_team *team, const gpmpi_operands *operands, seat *seats,
                            uint64_t degree)
{
    team->widest = (uint32_t)gpmpi_max(team->ranks, degree);
    gpmpi_status status = take_seats(team, operands, seats);
    if (status != GPMPI_OK)
        return status;
    int64_t refusal = equip(team, operands->comm, degree);
    status = gpmpi_team_agree(operands, &refusal, 1);
    team->refusal = (gpmpi_reason)refusal;
    return status;
}

static gpmpi_status create(const gpmpi_operands *operands, uint64_t placement)
{
    gpmpi_comm *comm = operands->comm;
    gpmpi_team *team = allocate(comm->size, placement);
    seat *seats = calloc(comm->size, sizeof *seats);
    int64_t agreed[2] = {!team || !seats || !gpmpi_vote_gpu(operands),
                         comm->has_topology ? gpmpi_comm_degree(comm) : 0};
    gpmpi_status status = gpmpi_team_agree(operands, agreed, 2);
    const bool possible = status == GPMPI_OK && agreed[0] == 0 && team && seats;
    if (possible)
        status = fill_in(team, operands, seats, (uint64_t)agreed[1]);
    free(seats);
    if (possible && status == GPMPI_OK)
        comm->nccl = &team->part;
    else
        destroy((gpmpi_part *)team);
    return status;
}

gpmpi_status gpmpi_team_form(const gpmpi_operands *operands, uint64_t placement,
                             gpmpi_reason *refusal)
{
    gpmpi_comm *comm = operands->comm;
    if (comm->nccl && gpmpi_team_of(comm)->placement != placement) {
        destroy(comm->nccl);
        comm->nccl = NULL;
    }
    const gpmpi_status status = comm->nccl ? GPMPI_OK : create(operands, placement);
    *refusal = comm->nccl ? gpmpi_team_of(comm)->refusal : GPMPI_WHY_NO_RESOURCES;
    return status;
}
