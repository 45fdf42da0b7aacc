/* A "GPU map" says how the ranks of one communicator are spread over GPUs.
 * - A "GPU group" is the ranks that use one GPU of one host. They are its "members".
 * - The group's "leader" is the member that calls NCCL for all of them. Its rank in the NCCL
 *   communicator is the group's number.
 *
 * Every rank must hold the backend's lock (nccl.h) in the collective functions here. */
#ifndef GPMPI_BACKEND_NCCL_GPU_MAP_H
#define GPMPI_BACKEND_NCCL_GPU_MAP_H

#include "backend/direct/transfer.h"
#include "backend/nccl/cache.h"

/* The sending or the receiving end of one block of a neighbourhood collective. */
typedef struct gpmpi_edge {
    gpmpi_direction dir;
    uint32_t sender, receiver; /* ranks */
    uint32_t gpu_group;        /* the GPU group at the other end */
    int32_t tag;
    uint32_t member, block; /* the member and its block at this end */
} gpmpi_edge;

typedef struct gpmpi_gpu_map {
    gpmpi_comm_part part;

    /* The same on all ranks. */
    uint64_t placement;   /* the `placement` of the vote result for which it was made */
    uint64_t key;         /* the cache key of its NCCL communicator */
    gpmpi_reason refusal; /* why it can serve no call, or GPMPI_WHY_NONE */
    uint32_t ranks, gpu_count;
    uint32_t widest;        /* the most blocks on a side of any call */
    uint32_t *gpu_group_of; /* indexed by rank */
    int *leaders;           /* each GPU group's leader, as a rank in MPI_COMM_WORLD */
    uint32_t first_leader;  /* the rank of GPU group 0's leader */
    int64_t serial;         /* the serial number of its NCCL communicator; 0 until connected */
    /* The blocking calls that have succeeded on that communicator, by collective and by the task's
     * `whole`. Each has a bit for every power of two of the block size. */
    uint64_t sizes_run[GPMPI_COLLS][2];
    /* Set once the ranks have tried to set up nonblocking and persistent calls, which do not vote
     * when they start. */
    bool requests_set_up;
    gpmpi_reason request_refusal; /* why those calls are refused, or GPMPI_WHY_NONE */

    /* This rank's GPU group. Members are numbered in rank order, as in the group's team. `leader`
     * is a member's number. */
    uint32_t gpu_group, size, leader;
    uint32_t members[GPMPI_DIRECT_RANKS]; /* their ranks */
    bool leads;
    gpmpi_team *team; /* a group of one has none, until it needs a bounce buffer */
    gpmpi_transfer *transfer;
    /* Room for all edges of the group. Only a leader has it, and only if the communicator has a
     * topology. */
    gpmpi_edge *edges;
    gpmpi_cached_comm *cached;
    bool pins;
} gpmpi_gpu_map;

static inline gpmpi_gpu_map *gpmpi_gpu_map_of(const gpmpi_comm *comm)
{
    return (gpmpi_gpu_map *)comm->parts[GPMPI_BACKEND_NCCL];
}

/* Returns the member number of `rank`, which must be in this rank's GPU group. */
uint32_t gpmpi_gpu_map_member(const gpmpi_gpu_map *map, uint32_t rank);

/* Collective. Gives the communicator a GPU map for this placement, unless it has one. If NCCL
 * cannot serve that placement, it sets `refusal` on all ranks. */
gpmpi_status gpmpi_gpu_map_make(const gpmpi_operands *operands, uint64_t placement,
                                gpmpi_reason *refusal);

/* Gives a GPU group of one rank its team, unless it has one. Returns false if that fails. */
bool gpmpi_gpu_map_add_team(gpmpi_gpu_map *map);

/* Collective. Makes sure that the GPU map has an NCCL communicator. It does nothing if the vote
 * result shows that all leaders still have the old one. Otherwise it finds one that all leaders
 * have cached, or creates one. If it cannot, it sets `refusal` on all ranks. */
gpmpi_status gpmpi_nccl_connect(const gpmpi_operands *operands, const gpmpi_vote_result *result,
                                gpmpi_reason *refusal);

/* Sets the GPU map's cache entry, which may be NULL. With `pins`, the map keeps that entry from
 * eviction. */
void gpmpi_gpu_map_hold(gpmpi_gpu_map *map, gpmpi_cached_comm *cached, bool pins);

/* On a leader, aborts the map's NCCL communicator. It first sends an abort message to the other
 * leaders, unless it has received one. */
void gpmpi_nccl_abort(gpmpi_gpu_map *map);

/* Aborts the map's NCCL communicator, when all ranks have agreed that it has failed. Every rank
 * must call this. */
void gpmpi_nccl_disconnect(gpmpi_gpu_map *map);

/* Collective. Replaces each of `values` by its maximum over all ranks. `count` is at most
 * GPMPI_AGREE_VALUES. */
#define GPMPI_AGREE_VALUES 8
gpmpi_status gpmpi_nccl_agree(const gpmpi_operands *operands, int64_t *values, uint32_t count);

#endif
