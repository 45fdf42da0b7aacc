/* A GPU map: how the ranks of one communicator are spread over GPUs. The ranks on one GPU of one
 * host are a crew, and its leader speaks for them in NCCL, where its rank is the crew's number.
 * Everything collective here needs the backend's lock on every rank. */
#ifndef GPMPI_BACKEND_NCCL_GPU_MAP_H
#define GPMPI_BACKEND_NCCL_GPU_MAP_H

#include "backend/direct/transfer.h"
#include "backend/nccl/cache.h"

/* One block of a neighbourhood collective, at one of its ends. */
typedef struct gpmpi_edge {
    gpmpi_direction dir;
    uint32_t sender, receiver; /* ranks */
    uint32_t gpu_group;        /* at the other end */
    int32_t tag;
    uint32_t member, block; /* at this end */
} gpmpi_edge;

typedef struct gpmpi_gpu_map {
    gpmpi_comm_part part;

    /* The same on all ranks. */
    uint64_t placement;   /* as in a vote result */
    uint64_t key;         /* of its clique */
    gpmpi_reason refusal; /* why it can serve no call */
    uint32_t ranks, gpu_count;
    uint32_t widest;        /* the most blocks on a side of any call */
    uint32_t *gpu_group_of; /* by rank */
    int *leaders;           /* by crew: the rank in MPI_COMM_WORLD */
    uint32_t first_leader;  /* a rank */
    int64_t serial;         /* of its clique; 0 until it has connected */
    bool enrolled;          /* it has been asked to serve calls that do not vote, */
    gpmpi_reason answer;    /* and this is why it does not */

    /* This rank's crew. Members are numbered in rank order, as on the team. */
    uint32_t gpu_group, size, leader;
    uint32_t members[GPMPI_DIRECT_RANKS]; /* their ranks */
    bool leads;
    gpmpi_team *team; /* a crew of one has none, until it needs a bounce buffer */
    gpmpi_transfer *transfer;
    gpmpi_edge *edges; /* room for the crew's, on the leader of a communicator with a topology */
    gpmpi_cached_comm *cached;
    bool pins;
} gpmpi_gpu_map;

static inline gpmpi_gpu_map *gpmpi_gpu_map_of(const gpmpi_comm *comm)
{
    return (gpmpi_gpu_map *)comm->parts[GPMPI_BACKEND_NCCL];
}

/* The number of a rank that is in this crew. */
uint32_t gpmpi_gpu_map_member(const gpmpi_gpu_map *map, uint32_t rank);

/* Collective: gives the communicator a GPU map for this placement, unless it has one; or sets
 * `refusal` on all ranks. */
gpmpi_status gpmpi_gpu_map_make(const gpmpi_operands *operands, uint64_t placement,
                                gpmpi_reason *refusal);

/* Gives a crew of one its team, unless it has one. */
bool gpmpi_gpu_map_add_team(gpmpi_gpu_map *map);

/* Collective: unless the vote result shows that the GPU map still has its clique, finds one that
 * all leaders have, or makes one; or sets `refusal` on all ranks. */
gpmpi_status gpmpi_nccl_connect(const gpmpi_operands *operands, const gpmpi_vote_result *result,
                                gpmpi_reason *refusal);

/* Sets the clique, which may be NULL, and whether the GPU map keeps it from eviction. */
void gpmpi_gpu_map_hold(gpmpi_gpu_map *map, gpmpi_cached_comm *cached, bool pins);

/* On a leader: tells the others, unless one of them has told it, and aborts the clique. */
void gpmpi_nccl_abort(gpmpi_gpu_map *map);

/* Collective: each value becomes the greatest that any rank has. */
#define GPMPI_AGREE_VALUES 8
gpmpi_status gpmpi_nccl_agree(const gpmpi_operands *operands, int64_t *values, uint32_t count);

#endif
