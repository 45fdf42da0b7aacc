/* One buffer of a call, and the host copy that the library is given in its place. */
#ifndef GPMPI_BACKEND_STAGED_HOST_COPY_H
#define GPMPI_BACKEND_STAGED_HOST_COPY_H

#include "datatype/copier.h"
#include "util/names.h"

/* All zero, it is host memory, for which every function here does nothing. It may be moved until it
 * is opened. */
typedef struct gpmpi_host_copy {
    gpmpi_block block;
    gpmpi_buffer copy;
    gpmpi_event event; /* the application's work from before the receive was posted */
    gpmpi_copier copier;
    uint64_t arrived; /* bytes on their way from `copy` */
} gpmpi_host_copy;

/* Fills in `block`. GPMPI_ERR_INVALID means that the call is the library's to reject. */
gpmpi_status gpmpi_host_copy_describe(gpmpi_host_copy *copy, const void *buffer, int64_t count,
                                      MPI_Datatype type);

static inline bool gpmpi_host_copy_on_device(const gpmpi_host_copy *copy)
{
    return copy->block.memory.kind != GPMPI_MEMORY_HOST;
}

/* The route of every call that has a host copy on a device. */
gpmpi_route gpmpi_host_copy_route(void);

/* Makes room for the copy, unless the library takes device memory, and puts it and its packed type
 * in place of the arguments. Whatever the outcome, the host copy must be closed. */
gpmpi_status gpmpi_host_copy_open(gpmpi_host_copy *copy, bool receives, void **buffer,
                                  MPI_Datatype *type);
void gpmpi_host_copy_close(gpmpi_host_copy *copy);

/* Before each use of a long-lived host copy: the memory at its address may be another allocation.
 */
gpmpi_status gpmpi_host_copy_refresh(gpmpi_host_copy *copy);

/* Before a send: waits for the application's work, and fills the copy. */
gpmpi_status gpmpi_host_copy_load(gpmpi_host_copy *copy);

/* Before a receive: marks the application's work, which may still use the buffer. */
gpmpi_status gpmpi_host_copy_expect(gpmpi_host_copy *copy);

/* The bytes that a receive has put in the copy. `status->MPI_ERROR` must be set. */
uint64_t gpmpi_host_copy_received(const gpmpi_host_copy *copy, const MPI_Status *status);

/* After a receive: starts to deliver the copy's first `bytes`, then waits until they are there. */
void gpmpi_host_copy_unload(gpmpi_host_copy *copy, uint64_t bytes);
gpmpi_status gpmpi_host_copy_wait(gpmpi_host_copy *copy);

#endif
