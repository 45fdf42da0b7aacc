/* One buffer of a call, and the host copy that the library is given in its place. */
#ifndef GPMPI_BACKEND_STAGED_P2P_PARCEL_H
#define GPMPI_BACKEND_STAGED_P2P_PARCEL_H

#include "core/mover.h"
#include "util/names.h"

/* All zero, it is host memory, for which every function here does nothing. It may be moved until it
 * is opened. */
typedef struct gpmpi_parcel {
    gpmpi_block block;
    gpmpi_buffer copy;
    gpmpi_fence fence; /* the application's work from before the receive was posted */
    gpmpi_mover mover;
    uint64_t arrived; /* bytes on their way from `copy` */
} gpmpi_parcel;

/* Fills in `block`. GPMPI_ERR_INVALID means that the call is the library's to reject. */
gpmpi_status gpmpi_parcel_describe(gpmpi_parcel *parcel, const void *buffer, int64_t count,
                                   MPI_Datatype type);

static inline bool gpmpi_parcel_on_device(const gpmpi_parcel *parcel)
{
    return parcel->block.memory.kind != GPMPI_MEMORY_HOST;
}

/* The route of every call that has a parcel on a device. */
gpmpi_route gpmpi_parcel_route(void);

/* Makes room for the copy, unless the library takes device memory, and puts it and its packed type
 * in place of the arguments. Whatever the outcome, the parcel must be closed. */
gpmpi_status gpmpi_parcel_open(gpmpi_parcel *parcel, bool receives, void **buffer,
                               MPI_Datatype *type);
void gpmpi_parcel_close(gpmpi_parcel *parcel);

/* Before each use of a long-lived parcel: the memory at its address may be another allocation. */
gpmpi_status gpmpi_parcel_refresh(gpmpi_parcel *parcel);

/* Before a send: waits for the application's work, and fills the copy. */
gpmpi_status gpmpi_parcel_load(gpmpi_parcel *parcel);

/* Before a receive: marks the application's work, which may still use the buffer. */
gpmpi_status gpmpi_parcel_expect(gpmpi_parcel *parcel);

/* The bytes that a receive has put in the copy. `status->MPI_ERROR` must be set. */
uint64_t gpmpi_parcel_received(const gpmpi_parcel *parcel, const MPI_Status *status);

/* After a receive: starts to deliver the copy's first `bytes`, then waits until they are there. */
void gpmpi_parcel_unload(gpmpi_parcel *parcel, uint64_t bytes);
gpmpi_status gpmpi_parcel_wait(gpmpi_parcel *parcel);

#endif
