/* The building blocks of a "plan", a function that lists the copies, reductions and NCCL calls of
 * one round of a collective.
 *
 * A plan runs once for each phase (task.h), and each of its steps acts only in its own phase. Every
 * run must take the same scratch memory in the same order, so that a piece has the same address in
 * all phases. Steps with no bytes are left out, on every leader alike. */
#ifndef GPMPI_BACKEND_NCCL_PLAN_H
#define GPMPI_BACKEND_NCCL_PLAN_H

#include "backend/nccl/task.h"

/* The part of a block that belongs to one round. */
typedef struct gpmpi_piece {
    uint64_t bytes;
    gpmpi_view view;
    /* Set if NCCL can use the piece as it is: it is contiguous, aligned and on the GPU. */
    bool plain;
} gpmpi_piece;

static inline void *gpmpi_piece_pointer(gpmpi_piece piece)
{
    return gpmpi_pointer(piece.view.address + piece.view.from);
}

/* Returns bytes [offset, offset + bytes) of a piece, or as many of them as it has. */
static inline gpmpi_piece gpmpi_piece_part(gpmpi_piece piece, uint64_t offset, uint64_t bytes)
{
    piece.bytes = gpmpi_clip(piece.bytes, offset, bytes);
    piece.view.from += offset;
    return piece;
}

/* Returns this round's piece of a member's block. Its shape stays valid until the next call for the
 * same member and direction. */
gpmpi_piece gpmpi_plan_piece(gpmpi_nccl_task *task, uint32_t member, gpmpi_direction dir,
                             uint32_t block);

/* For neighbourhood collectives, these return a member's number of blocks, and the neighbour for
 * one block. */
uint32_t gpmpi_plan_degree(const gpmpi_nccl_task *task, uint32_t member, gpmpi_direction dir);
gpmpi_neighbor gpmpi_plan_link(const gpmpi_nccl_task *task, uint32_t member, gpmpi_direction dir,
                               uint32_t block);

/* Takes `bytes` of the task's scratch memory. */
gpmpi_piece gpmpi_plan_scratch(gpmpi_nccl_task *task, uint64_t bytes);

/* Returns whether a step that belongs to `phase` must act now. */
static inline bool gpmpi_plan_now(const gpmpi_nccl_task *task, gpmpi_phase phase)
{
    return task->phase == phase && task->status == GPMPI_OK;
}

void gpmpi_plan_copy(gpmpi_nccl_task *task, gpmpi_phase phase, gpmpi_piece from, gpmpi_piece to);

/* Copies a piece to receive block `block` of every member that expects it, unless the piece is
 * already there. */
void gpmpi_plan_deliver(gpmpi_nccl_task *task, gpmpi_piece piece, uint32_t block);

/* Returns where NCCL can put the data that the members expect in receive block `block`. That is a
 * member's own buffer if one is plain, and scratch memory otherwise. */
gpmpi_piece gpmpi_plan_receive_buffer(gpmpi_nccl_task *task, uint32_t block);

/* These return a plain piece for NCCL to send from or receive into. That is `piece` itself, if it
 * is plain and `separate` is false. Otherwise it is scratch memory, which is packed from `piece`
 * before the NCCL calls, or unpacked to it afterwards. */
gpmpi_piece gpmpi_plan_outgoing(gpmpi_nccl_task *task, gpmpi_piece piece, bool separate);
gpmpi_piece gpmpi_plan_incoming(gpmpi_nccl_task *task, gpmpi_piece piece, bool separate);

/* Adds an NCCL call to the group of `phase`. */
void gpmpi_plan_call(gpmpi_nccl_task *task, gpmpi_phase phase, gpmpi_nccl_call call);

/* Within a phase, the sends and receives between two GPU groups match in the order in which they
 * are added. */
void gpmpi_plan_send(gpmpi_nccl_task *task, gpmpi_phase phase, gpmpi_piece piece,
                     uint32_t gpu_group);
void gpmpi_plan_receive(gpmpi_nccl_task *task, gpmpi_phase phase, gpmpi_piece piece,
                        uint32_t gpu_group);

/* The plans. gpmpi_plan_whole returns false if NCCL has no single call for the whole collective. */
bool gpmpi_plan_whole(gpmpi_nccl_task *task);
void gpmpi_plan_moves(gpmpi_nccl_task *task);
void gpmpi_plan_neighbors(gpmpi_nccl_task *task);
void gpmpi_plan_probe(gpmpi_nccl_task *task);
void gpmpi_plan_reductions(gpmpi_nccl_task *task);

#endif
