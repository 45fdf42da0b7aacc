/* This rank's share of a collective, as blocks that it sends and receives. MPI_IN_PLACE is
 * resolved: the send side says where the data is. Nothing here refers to the caller's arrays or
 * handles. */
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
    int32_t skip;      /* a block that MPI_IN_PLACE leaves where it is, or -1 */
    gpmpi_block *list; /* NULL for a regular side: `first`, repeated at `stride` */
    gpmpi_block first; /* on a regular side its memory stands for all blocks */
    int64_t stride;
    const gpmpi_neighbor *links; /* in a neighbourhood, one for each block */
    uint64_t bytes, largest;     /* in all, and of one block */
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
    bool aliased;          /* both sides are one buffer, without MPI_IN_PLACE */
    bool opaque;           /* host memory with a type past the limits: the sides mean nothing */
    uint32_t traits;       /* GPMPI_HAS_* */
    struct gpmpi_gpu *gpu; /* of the first block that has one */
    bool many_gpus;
    gpmpi_side side[2];
} gpmpi_operands;

/* GPMPI_ERR_INVALID for arguments that the MPI library will reject. After any outcome the operands
 * can cast a vote, and must be freed. */
gpmpi_status gpmpi_operands_make(gpmpi_operands *operands, const gpmpi_call *call,
                                 gpmpi_comm *comm);
void gpmpi_operands_free(gpmpi_operands *operands);

/* Moves operands to where they outlive their call. They then hold their layouts and the
 * communicator's state until the release, which also frees them. */
void gpmpi_operands_keep(gpmpi_operands *kept, gpmpi_operands *operands);
void gpmpi_operands_release(gpmpi_operands *operands);

/* Looks at the memory again, for a persistent request's next start. */
gpmpi_status gpmpi_operands_classify(gpmpi_operands *operands);

/* Waits for the application's work on the operands' GPUs; except on `gpu`, if `others_only`. */
gpmpi_status gpmpi_operands_await(const gpmpi_operands *operands, bool others_only);

/* Whether a side's arguments mean anything on this rank, MPI_IN_PLACE aside. */
static inline bool gpmpi_side_counts(const gpmpi_call *call, const gpmpi_comm *comm,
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

/* The packed size of this rank's larger buffer. */
static inline uint64_t gpmpi_operands_bytes(const gpmpi_operands *operands)
{
    return gpmpi_max(operands->side[GPMPI_DIR_SEND].bytes, operands->side[GPMPI_DIR_RECV].bytes);
}

/* A block that does not move (skipped, or for MPI_PROC_NULL) has its count but no bytes. */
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
