/* What a rank writes in shared memory for one turn of a lane. Only that rank writes it. */
#ifndef GPMPI_CORE_POST_H
#define GPMPI_CORE_POST_H

#include <stdatomic.h>

#include "core/ballot.h"
#include "cuda/ipc.h"
#include "cuda/shape.h"

/* Whose kernels can get at one side of a rank's call. */
typedef enum gpmpi_reach {
    GPMPI_REACH_ALL, /* it is exported, or empty */
    GPMPI_REACH_OWNER,
    GPMPI_REACH_NONE /* it must pass through a window */
} gpmpi_reach;

/* How far a rank has come in one of its roles. `mark` is stored with release, after everything that
 * it announces: the turn in its upper half, so that it seldom needs a reset, and a step below. */
typedef struct gpmpi_progress {
    _Atomic uint64_t mark;
    uint8_t status;  /* a gpmpi_status; these two count only at GPMPI_STEP_LAST */
    uint8_t refusal; /* a gpmpi_reason: it declined before any buffer was written */
} gpmpi_progress;

#define GPMPI_STEP_READY 1U /* round r is step r + 2 */
#define GPMPI_STEP_LAST UINT32_MAX

/* A rank's window for this turn; valid from the owner's GPMPI_STEP_READY. */
typedef struct gpmpi_offer {
    uint64_t chunk;   /* the bytes of each block that it holds at once; 0 if it got no window */
    uint64_t address; /* in the owner's GPU; 0 for a window in the arena */
    uint64_t offset;  /* in the arena */
    gpmpi_ipc_ref ref;
} gpmpi_offer;

typedef struct gpmpi_post {
    /* Stored, sequentially consistent, after the ballot and the body. */
    _Alignas(128) _Atomic uint32_t turn;
    gpmpi_ballot ballot;
    _Alignas(64) gpmpi_progress
        owner; /* a step: its window holds that round's inputs, and is free for the outputs */
    gpmpi_progress launcher; /* a step: it has finished that round */
    union {
        gpmpi_offer offer;
        /* In a turn without windows, from the one launcher's GPMPI_STEP_READY: the work is over
         * when its bell reaches this. */
        uint64_t ticket;
    };
} gpmpi_post;

_Static_assert(sizeof(gpmpi_post) == 128, "a ballot and the progress take a cache line each");

/* The body of a post: the rank's buffers. Bytes that have not changed since the slot's last turn
 * are not written again, so that they stay in the launcher's cache. */

typedef struct gpmpi_posted_block {
    uint64_t bytes : 63;
    uint64_t shaped : 1;
    uint64_t address;  /* of its start, for its owner */
    gpmpi_ipc_ref ref; /* of its start, for the others */
    int32_t peer, tag; /* in a neighbourhood */
} gpmpi_posted_block;

typedef struct gpmpi_posted_shape {
    gpmpi_shape shape; /* with the table's address in the owner's GPU */
    gpmpi_ipc_ref table;
} gpmpi_posted_shape;

typedef struct gpmpi_posted_side {
    int64_t stride; /* between the blocks of a regular side */
    int32_t skip;   /* a block of a regular side that stays where it is, or -1 */
    uint32_t blocks : 31;
    uint32_t regular : 1; /* only the first block is posted */
} gpmpi_posted_side;

/* The posted blocks of both sides follow each other. After room for all come their shapes. */
typedef struct gpmpi_body {
    gpmpi_posted_side side[2];
    gpmpi_posted_block block[];
} gpmpi_body;

#endif
