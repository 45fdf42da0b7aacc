/* One buffer of a call, and the packed copy in host memory that the MPI library gets in its place.
 * A send "loads" the host copy from the buffer. A receive "unloads" it into the buffer, which is
 * also called its delivery.
 *
 * A CUDA-aware library may get the buffer itself, or a packed copy that lies on the GPU. */
#ifndef GPMPI_BACKEND_STAGED_HOST_COPY_H
#define GPMPI_BACKEND_STAGED_HOST_COPY_H

#include <sys/queue.h>

#include "cuda/scratch.h"
#include "datatype/copier.h"
#include "util/names.h"

typedef enum gpmpi_delivery_stage {
    GPMPI_DELIVERY_NONE,    /* nothing has arrived, or it has been delivered */
    GPMPI_DELIVERY_QUEUED,  /* it is in its thread's next batch */
    GPMPI_DELIVERY_WAITING, /* it goes by itself, and the unpack has not started */
    GPMPI_DELIVERY_COPYING
} gpmpi_delivery_stage;

/* A zeroed one stands for a host buffer, for which every function here does nothing. The struct may
 * move until it is opened. One thread may use it at a time. */
typedef struct gpmpi_host_copy {
    gpmpi_block block;
    gpmpi_reason obstacle; /* why the library must not get the device buffer, if it must not */
    /* The caller may set these three before opening. */
    bool forced;       /* make a copy even of host memory */
    bool staged;       /* make a copy of device memory even if there is no obstacle */
    bool on_gpu;       /* put the copy on the GPU; opening clears this if it cannot */
    gpmpi_buffer copy; /* `copy.data` is NULL if the library uses the program's buffer */
    /* Further fields are private to this module. */
    gpmpi_event event; /* the application's work from before the receive was posted */
    bool marked;       /* gpmpi_host_copy_is_busy has just set `event` */
    gpmpi_scratch scratch;
    gpmpi_copier copier;
    gpmpi_unpack unpack; /* what to deliver */
    TAILQ_ENTRY(gpmpi_host_copy) in_batch;
    gpmpi_delivery_stage stage;
    bool retried; /* the delivery has failed once */
} gpmpi_host_copy;

/* Fills in `block` and `obstacle`. GPMPI_ERR_INVALID means that the MPI library will reject the
 * call. */
gpmpi_status gpmpi_host_copy_describe(gpmpi_host_copy *copy, const void *buffer, int64_t count,
                                      MPI_Datatype type);

static inline bool gpmpi_host_copy_on_device(const gpmpi_host_copy *copy)
{
    return copy->block.memory.kind != GPMPI_MEMORY_HOST;
}

/* Whether the library gets the program's own buffer. */
static inline bool gpmpi_host_copy_is_skipped(const gpmpi_host_copy *copy)
{
    return !copy->forced && (!gpmpi_host_copy_on_device(copy) || !copy->block.layout ||
                             (copy->obstacle == GPMPI_WHY_NONE && !copy->staged));
}

/* Before a receive is opened: returns whether the application's work may still be using the buffer.
 * It does not wait. */
bool gpmpi_host_copy_is_busy(gpmpi_host_copy *copy);

/* Gets a buffer for the copy, and replaces `buffer` and `type` by it and its packed type. It does
 * nothing if gpmpi_host_copy_is_skipped. It is cheap at
 * any size: memory is touched and pinned only once there is data to load or unload. A forced copy
 * of a datatype past the limits fails with GPMPI_ERR_LIMIT. Whatever the outcome, the host copy
 * must be closed. */
gpmpi_status gpmpi_host_copy_open(gpmpi_host_copy *copy, bool receives, void **buffer,
                                  MPI_Datatype *type);
void gpmpi_host_copy_close(gpmpi_host_copy *copy);

/* Classifies the buffer again. A persistent request needs this at each start, because the memory at
 * its address may be another allocation by then. */
gpmpi_status gpmpi_host_copy_refresh(gpmpi_host_copy *copy);

/* Before a send: waits for the application's work, and fills the copy. */
gpmpi_status gpmpi_host_copy_load(gpmpi_host_copy *copy);

/* Before a receive: marks the application's work, which may still use the buffer. The delivery
 * comes after that work. If there is no copy, this call waits for it instead. */
gpmpi_status gpmpi_host_copy_expect(gpmpi_host_copy *copy);

/* After that: returns whether the marked work is still running. It does not wait. */
bool gpmpi_host_copy_must_wait(gpmpi_host_copy *copy);

/* The bytes that a receive has put in the copy. `status->MPI_ERROR` must be set. */
uint64_t gpmpi_host_copy_received(const gpmpi_host_copy *copy, const MPI_Status *status);

/* After a receive: gpmpi_host_copy_unload queues the delivery of the copy's first `bytes`.
 * gpmpi_host_copy_wait then makes all the deliveries that its thread has queued, as one batch, and
 * returns the outcome of this one. So unload every completed receive before waiting for any, and
 * make a copy's next call from the thread that unloaded it. A delivery that fails is tried once
 * more, by itself. */
void gpmpi_host_copy_unload(gpmpi_host_copy *copy, uint64_t bytes);
gpmpi_status gpmpi_host_copy_wait(gpmpi_host_copy *copy);

/* The same for a caller that polls. gpmpi_host_copy_test returns GPMPI_PENDING, or the outcome, and
 * GPMPI_OK from then on. It makes no MPI call, and never waits for the application's work. It does
 * wait for its own copies out of pageable memory, as the driver does. */
void gpmpi_host_copy_arrived(gpmpi_host_copy *copy, uint64_t bytes);
gpmpi_status gpmpi_host_copy_test(gpmpi_host_copy *copy);

#endif
