/* What a rank writes in a team's shared memory for one vote, and for the data transfer that
 * follows. Only that rank writes it. A "side" is the rank's send buffer or its receive buffer, and
 * a "block" is the part of a side that goes to or comes from one peer. */
#ifndef GPMPI_SHM_SLOT_H
#define GPMPI_SHM_SLOT_H

#include <stdatomic.h>

#include "cuda/shape.h"
#include "shm/ipc.h"
#include "shm/vote.h"

/* Which ranks' kernels can access one side of a rank's call. */
typedef enum gpmpi_reach {
    GPMPI_REACH_ALL,   /* any rank's: the side is exported through CUDA IPC, or is empty */
    GPMPI_REACH_OWNER, /* only those of the rank itself */
    GPMPI_REACH_NONE   /* none: the side must pass through a bounce buffer */
} gpmpi_reach;

/* How far a rank has come, as the owner of a bounce buffer or as a launcher. The low 32 bits of
 * `mark` are the step that it has reached. The high 32 bits are the sequence number, so the flag
 * seldom needs a reset. The rank stores `mark` with release order, after everything that the step
 * announces. Other ranks poll it with acquire order. */
typedef struct gpmpi_stage_flag {
    _Atomic uint64_t mark;
    uint8_t status;  /* a gpmpi_status; this and `refusal` are valid only at GPMPI_STEP_LAST */
    uint8_t refusal; /* a gpmpi_reason: why the rank declined, before any input was overwritten */
} gpmpi_stage_flag;

#define GPMPI_STEP_READY 1U /* round r is step r + 2 */
#define GPMPI_STEP_LAST UINT32_MAX

/* Describes a rank's bounce buffer for this call. It is valid once the rank's `owner` flag has
 * reached GPMPI_STEP_READY. */
typedef struct gpmpi_bounce_desc {
    uint64_t chunk;   /* bytes of each block in a round; 0 if the rank got no bounce buffer */
    uint64_t address; /* in the owner's GPU memory; 0 if it is in the arena */
    uint64_t offset;  /* in the arena */
    gpmpi_ipc_ref ref;
} gpmpi_bounce_desc;

typedef struct gpmpi_slot {
    /* Says which vote this is: the low half is the sequence number, and the high half counts the
     * votes skipped before it. The rank stores it, sequentially consistent, after writing its vote
     * and its gpmpi_buffer_desc. Other ranks read those only after they have seen it. */
    _Alignas(128) _Atomic uint64_t stamp;
    gpmpi_vote vote;
    /* Reaches a round's step when the rank's bounce buffer holds that round's inputs, and has room
     * for its outputs. */
    _Alignas(64) gpmpi_stage_flag owner;
    /* Reaches a round's step when the rank has finished that round's kernels. */
    gpmpi_stage_flag launcher;
    union {
        gpmpi_bounce_desc bounce;
        /* Used in a call whose ranks poll the completion flags, once the `launcher` flag has
         * reached GPMPI_STEP_READY. The kernels have finished when the launcher's completion flag
         * for that stream reaches `launch_id`. */
        struct {
            uint64_t launch_id;
            uint8_t stream_kind; /* a gpmpi_stream_kind */
        };
    };
} gpmpi_slot;

_Static_assert(sizeof(gpmpi_slot) == 128, "the vote and the flags take a cache line each");

/* The types below describe a rank's buffers. The rank writes them with plain stores before it
 * stores the slot's `stamp`. It skips bytes that have not changed since it last used the slot, so
 * that they stay in the launcher's cache. */

typedef struct gpmpi_block_desc {
    uint64_t bytes : 63;
    uint64_t shaped : 1; /* it is not contiguous, and has a gpmpi_shape_desc */
    uint64_t address;    /* of its start, in the owner's address space */
    gpmpi_ipc_ref ref;   /* of its start, for other ranks */
    int32_t peer, tag;   /* in a neighbourhood collective; see gpmpi_neighbor */
} gpmpi_block_desc;

typedef struct gpmpi_shape_desc {
    gpmpi_shape shape; /* its table's address is in the owner's address space */
    gpmpi_ipc_ref table;
} gpmpi_shape_desc;

typedef struct gpmpi_side_desc {
    int64_t stride; /* between the blocks of a regular side */
    int32_t skip;   /* a block of a regular side that is not moved, or -1 */
    uint32_t blocks : 31;
    uint32_t regular : 1; /* the blocks differ only by `stride`, so only the first is described */
} gpmpi_side_desc;

/* `block` holds the send side's descriptors, and directly after them the receive side's. It has
 * room for 2 * `capacity` of them, and their gpmpi_shape_desc follow that room. */
typedef struct gpmpi_buffer_desc {
    gpmpi_side_desc side[2];
    gpmpi_block_desc block[];
} gpmpi_buffer_desc;

#endif
