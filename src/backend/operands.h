/* Describes this rank's part of a collective in one form for all collectives.
 * - A "side" is what the rank sends, or what it receives.
 * - A "block" is the data of a side for one peer, or the whole side in a call such as
 *   MPI_Allreduce.
 *
 * MPI_IN_PLACE is resolved, so the send side always says where the data is. Nothing here refers to
 * the caller's arrays or handles. */
#ifndef GPMPI_BACKEND_OPERANDS_H
#define GPMPI_BACKEND_OPERANDS_H

#include "datatype/block.h"
#include "datatype/op.h"
#include "runtime/call.h"
#include "runtime/comm.h"
#include "util/arith.h"
#include "util/facts.h"

typedef struct gpmpi_side {
    uint32_t blocks;
    int32_t skip; /* the index of a block that MPI_IN_PLACE leaves where it is, or -1 */
    /* Every block, or NULL if the side is "regular". The blocks of a regular side are copies of
     * `first`, `stride` bytes apart. */
    gpmpi_block *list;
    gpmpi_block first; /* on a regular side, its `memory` describes all the blocks */
    int64_t stride;
    const gpmpi_neighbor *links; /* in a neighbourhood collective, the peer of each block */
    uint64_t bytes, largest;     /* the packed size of the side, and of its largest block */
    bool device;                 /* some block is not host memory */
} gpmpi_side;

typedef struct gpmpi_operands {
    gpmpi_kind kind;
    gpmpi_form form;
    const gpmpi_collective *coll;
    gpmpi_comm *comm;
    int root;
    gpmpi_op op;
    gpmpi_kernel kernel;
    const gpmpi_layout *reduced_type; /* the type of a reduction */
    bool in_place;
    /* Set if the send and receive buffers are the same, without MPI_IN_PLACE. */
    bool aliased;
    /* Set if a host buffer has a datatype that exceeds gpmpi's limits. The sides are then
     * invalid. */
    bool opaque;
    uint32_t traits;       /* GPMPI_HAS_* */
    struct gpmpi_gpu *gpu; /* the GPU of the first block that is on one */
    bool many_gpus;
    bool managed; /* some block has been found to be managed memory */
    /* If not 0, gpmpi_operands_classify passes this to gpmpi_block_leave_on_cpu. */
    uint32_t managed_on_cpu_bytes;
    gpmpi_side side[2];
} gpmpi_operands;

/* Describes a call. Returns GPMPI_ERR_INVALID for arguments that the MPI library will reject.
 * Whatever the outcome, the operands are valid for gpmpi_vote_make, and must be freed. */
gpmpi_status gpmpi_operands_make(gpmpi_operands *operands, const gpmpi_call *call,
                                 gpmpi_comm *comm);
void gpmpi_operands_free(gpmpi_operands *operands);

/* Moves `operands` to `kept`, for a request that outlives its MPI call. `kept` holds references to
 * its layouts and to the communicator's state. gpmpi_operands_release drops those and frees it. */
void gpmpi_operands_keep(gpmpi_operands *kept, gpmpi_operands *operands);
void gpmpi_operands_release(gpmpi_operands *operands);

/* Finds out again which kind of memory each block is in, for a persistent request's next start. */
gpmpi_status gpmpi_operands_classify(gpmpi_operands *operands);

/* Waits for the application's work on every GPU that holds a block. With `others_only`, it leaves
 * out `operands->gpu`. */
gpmpi_status gpmpi_operands_await(const gpmpi_operands *operands, bool others_only);

/* Returns whether a side's arguments are significant on this rank, in the MPI standard's sense. It
 * does not consider MPI_IN_PLACE. */
static inline bool gpmpi_side_is_significant(const gpmpi_call *call, const gpmpi_comm *comm,
                                             gpmpi_direction dir)
{
    const gpmpi_collective *coll = &gpmpi_collectives[call->kind];
    if (comm->inter && gpmpi_coll_rooted(coll))
        return coll->who[dir] == GPMPI_ON_ROOT ? call->root == MPI_ROOT : call->root >= 0;
    switch (coll->who[dir]) {
    case GPMPI_ON_ROOT:
        return call->root == (int)comm->rank;
    case GPMPI_ON_OTHERS:
        return call->root != (int)comm->rank;
    case GPMPI_AFTER_FIRST:
        return comm->rank > 0;
    default:
        return true;
    }
}

/* Returns the packed size of the larger of this rank's two sides. */
static inline uint64_t gpmpi_operands_bytes(const gpmpi_operands *operands)
{
    return gpmpi_max(operands->side[GPMPI_DIR_SEND].bytes, operands->side[GPMPI_DIR_RECV].bytes);
}

/* Returns one block of a side. A block that stays in place, or whose peer is MPI_PROC_NULL, keeps
 * its count but has 0 bytes. */
static inline gpmpi_block gpmpi_side_block(const gpmpi_side *side, uint32_t index)
{
    gpmpi_block block = side->list ? side->list[index] : side->first;
    if (!side->list)
        block.buffer += (uint64_t)side->stride * index;
    if ((int32_t)index == side->skip || (side->links && side->links[index].peer < 0))
        block.bytes = 0;
    return block;
}

#endif
