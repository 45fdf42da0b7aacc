/* What a rank writes in shared memory for one turn of a team. Only that rank writes it. */
#ifndef GPMPI_SHM_SLOT_H
#define GPMPI_SHM_SLOT_H

#include <stdatomic.h>

#include "cuda/shape.h"
#include "shm/ipc.h"
#include "shm/vote.h"

/* Whose kernels can get at one side of a rank's call. */
typedef enum gpmpi_reach {
    GPMPI_REACH_ALL, /* it is exported, or empty */
    GPMPI_REACH_OWNER,
    GPMPI_REACH_NONE /* it must pass through a bounce buffer */
} gpmpi_reach;

/* How far a rank has come in one of its roles. `mark` is stored with release, after everything that
 * it announces: the turn in its upper half, so that it seldom needs a reset, and a step below. */
typedef struct gpmpi_stage_flag {
    _Atomic uint64_t mark;
    uint8_t status;  /* a gpmpi_status; these two count only at GPMPI_STEP_LAST */
    uint8_t refusal; /* a gpmpi_reason: it declined before any buffer was written */
} gpmpi_stage_flag;

#define GPMPI_STEP_READY 1U /* round r is step r + 2 */
#define GPMPI_STEP_LAST UINT32_MAX

/* A rank's bounce buffer for this turn; valid from the owner's GPMPI_STEP_READY. */
typedef struct gpmpi_bounce_desc {
    uint64_t
        chunk; /* the bytes of each block that it holds at once; 0 if it got no bounce buffer */
    uint64_t address; /* in the owner's GPU; 0 for a bounce buffer in the arena */
    uint64_t offset;  /* in the arena */
    gpmpi_ipc_ref ref;
} gpmpi_bounce_desc;

typedef struct gpmpi_slot {
    /* Stored, sequentially consistent, after the vote and the body. */
    _Alignas(128) _Atomic uint32_t seq;
    gpmpi_vote vote;
    _Alignas(64) gpmpi_stage_flag owner; /* a step: its bounce buffer holds that round's inputs, and
                                            is free for the outputs */
    gpmpi_stage_flag launcher;           /* a step: it has finished that round */
    union {
        gpmpi_bounce_desc bounce;
        /* In a turn without bounce buffers, from the one launcher's GPMPI_STEP_READY: the work is
         * over when its bell reaches this. */
        uint64_t launch_id;
    };
} gpmpi_slot;

_Static_assert(sizeof(gpmpi_slot) == 128, "the vote and the flags take a cache line each");

/* The body of a post: the rank's buffers. Bytes that have not changed since the slot's last turn
 * are not written again, so that they stay in the launcher's cache. */

typedef struct gpmpi_block_desc {
    uint64_t bytes : 63;
    uint64_t shaped : 1;
    uint64_t address;  /* of its start, for its owner */
    gpmpi_ipc_ref ref; /* of its start, for the others */
    int32_t peer, tag; /* in a neighbourhood */
} gpmpi_block_desc;

typedef struct gpmpi_shape_desc {
    gpmpi_shape shape; /* with the table's address in the owner's GPU */
    gpmpi_ipc_ref table;
} gpmpi_shape_desc;

typedef struct gpmpi_side_desc {
    int64_t stride; /* between the blocks of a regular side */
    int32_t skip;   /* a block of a regular side that stays where it is, or -1 */
    uint32_t blocks : 31;
    uint32_t regular : 1; /* only the first block is posted */
} gpmpi_side_desc;

/* The posted blocks of both sides follow each other. After room for all come their shapes. */
typedef struct gpmpi_buffer_desc {
    gpmpi_side_desc side[2];
    gpmpi_block_desc block[];
} gpmpi_buffer_desc;

#endif
