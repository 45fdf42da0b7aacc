/* The words in which a round is planned. Each walk must take the same scratch in the same order, so
 * that a piece has one address in all phases. What has no bytes is left out, on every leader. */
#ifndef GPMPI_BACKEND_NCCL_PLAN_H
#define GPMPI_BACKEND_NCCL_PLAN_H

#include "backend/nccl/task.h"

/* A block's share of a round. */
typedef struct gpmpi_piece {
    uint64_t bytes;
    gpmpi_view view;
    bool plain; /* NCCL can take it: it is contiguous, aligned and on the GPU */
} gpmpi_piece;

static inline void *gpmpi_piece_pointer(gpmpi_piece piece)
{
    return gpmpi_pointer(piece.view.address + piece.view.from);
}

/* What there is of [offset, offset + bytes) in a piece. */
static inline gpmpi_piece gpmpi_piece_part(gpmpi_piece piece, uint64_t offset, uint64_t bytes)
{
    piece.bytes = gpmpi_clip(piece.bytes, offset, bytes);
    piece.view.from += offset;
    return piece;
}

/* Its shape lasts until the next piece of that way is asked of the same member. */
gpmpi_piece gpmpi_plan_piece(gpmpi_nccl_task *task, uint32_t member, gpmpi_direction dir,
                             uint32_t block);

/* In a neighbourhood: a member's blocks, and the neighbour of each. */
uint32_t gpmpi_plan_degree(const gpmpi_nccl_task *task, uint32_t member, gpmpi_direction dir);
gpmpi_neighbor gpmpi_plan_link(const gpmpi_nccl_task *task, uint32_t member, gpmpi_direction dir,
                               uint32_t block);

gpmpi_piece gpmpi_plan_spare(gpmpi_nccl_task *task, uint64_t bytes);

/* Whether a kernel of `phase` is to be added now. */
static inline bool gpmpi_plan_now(const gpmpi_nccl_task *task, gpmpi_phase phase)
{
    return task->phase == phase && task->status == GPMPI_OK;
}

void gpmpi_plan_copy(gpmpi_nccl_task *task, gpmpi_phase phase, gpmpi_piece from, gpmpi_piece to);

/* Delivers a piece to `block` of every member that expects it and does not have it there. */
void gpmpi_plan_spread(gpmpi_nccl_task *task, gpmpi_piece piece, uint32_t block);

/* Where NCCL can put what the members expect in `block`: in a member's own buffer, if one will
 * do. */
gpmpi_piece gpmpi_plan_landing(gpmpi_nccl_task *task, uint32_t block);

/* A plain piece that stands for `piece`: packed from it first, or unpacked to it last. That is the
 * piece itself if it is plain, unless it must be kept `apart`. */
gpmpi_piece gpmpi_plan_outgoing(gpmpi_nccl_task *task, gpmpi_piece piece, bool separate);
gpmpi_piece gpmpi_plan_incoming(gpmpi_nccl_task *task, gpmpi_piece piece, bool separate);

/* Adds an NCCL call to the group of `phase`. */
void gpmpi_plan_call(gpmpi_nccl_task *task, gpmpi_phase phase, gpmpi_nccl_call order);

/* Between two crews, sends and receives of a phase match in their order. */
void gpmpi_plan_send(gpmpi_nccl_task *task, gpmpi_phase phase, gpmpi_piece piece,
                     uint32_t gpu_group);
void gpmpi_plan_receive(gpmpi_nccl_task *task, gpmpi_phase phase, gpmpi_piece piece,
                        uint32_t gpu_group);

/* The plans. The first is false if NCCL has no one call for the whole collective. */
bool gpmpi_plan_whole(gpmpi_nccl_task *task);
void gpmpi_plan_moves(gpmpi_nccl_task *task);
void gpmpi_plan_neighbors(gpmpi_nccl_task *task);
void gpmpi_plan_reductions(gpmpi_nccl_task *task);

#endif
