/* Bounce buffers for messages. They come from the GPU's scratch memory, or from two "host heaps" in
 * the sender's part of the arena: a small one, which is quick to register with CUDA, and a large
 * one.
 *
 * A bounce buffer holds either a whole message that may not have been received yet, or the ring of
 * one that has. Whole messages may use only half of each kind of memory. Rings always drain, so a
 * message that has been received never waits for one that has not. */
#ifndef GPMPI_BACKEND_DIRECT_MESSAGES_SPACE_H
#define GPMPI_BACKEND_DIRECT_MESSAGES_SPACE_H

#include "backend/direct/messages/location.h"
#include "cuda/scratch.h"
#include "datatype/copier.h"

typedef enum gpmpi_space_kind {
    GPMPI_SPACE_NONE,
    GPMPI_SPACE_DEVICE,
    GPMPI_SPACE_HOST_HEAP,
    GPMPI_SPACE_PRIVATE /* host memory that no other rank can read */
} gpmpi_space_kind;

/* One bounce buffer. Zeroed, it holds nothing. It must not move while it holds memory. */
typedef struct gpmpi_space {
    gpmpi_space_kind kind;
    bool is_ring;
    uint64_t address, bytes;
    gpmpi_location location; /* for other ranks; not set for private memory */
    gpmpi_scratch scratch;
    gpmpi_export_holds holds;
    gpmpi_extent extent;
} gpmpi_space;

gpmpi_status gpmpi_space_start(void);
void gpmpi_space_finish(void);

/* Takes room for a whole message: on `gpu`, or in a host heap if that is NULL. Returns false, with
 * nothing taken, if there is none. */
bool gpmpi_space_take_whole(gpmpi_space *space, gpmpi_gpu *gpu, uint64_t bytes);

/* The same in private host memory, which has no limit. */
bool gpmpi_space_take_private(gpmpi_space *space, uint64_t bytes);

/* Takes a ring for a message of `bytes` bytes, on `gpu` if that is not NULL and has memory to
 * spare. Returns GPMPI_PENDING if other rings must drain first. */
gpmpi_status gpmpi_space_take_ring(gpmpi_space *space, gpmpi_gpu *gpu, uint64_t bytes);

void gpmpi_space_give(gpmpi_space *space);

/* Registers a host heap of rank `owner` with CUDA, unless it is registered. Returns whether kernels
 * can now reach it. */
bool gpmpi_space_pin(uint32_t owner, uint32_t heap, gpmpi_gpu *gpu);

/* Undoes those registrations. No copy may be in flight. */
void gpmpi_space_unpin(void);

#endif
