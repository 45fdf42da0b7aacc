/* Passes file descriptors of GPU memory between the ranks of a host, through Unix sockets.
 *
 * A thread of the owner answers requests, so the owner need not be in an MPI call. It makes each
 * descriptor when it is asked for, and closes it once it is sent. An open descriptor would keep the
 * memory allocated, and a process may have thousands of chunks. */
#ifndef GPMPI_SHM_DESCRIPTOR_H
#define GPMPI_SHM_DESCRIPTOR_H

#include <stdint.h>

#include "cuda/driver.h"

/* Where a rank answers. Any process of the host can see the socket's name, so the rank answers only
 * requests that have the secret, which only the arena holds. */
typedef struct gpmpi_descriptor_socket {
    uint64_t name;
    uint64_t secret[2];
} gpmpi_descriptor_socket;

typedef struct gpmpi_descriptor_request {
    uint64_t index; /* in the owner's table of exports */
    uint64_t tag;   /* a chunk's tag, or the buffer id of a pool's allocation */
} gpmpi_descriptor_request;

typedef struct gpmpi_descriptor_reply {
    uint64_t base, bytes; /* in the owner's address space; 0 if the memory has been freed */
    CUmemPoolPtrExportData pointer;
} gpmpi_descriptor_reply;

/* Fills in a zeroed reply. Returns the descriptor to send with it, or -1. */
typedef int gpmpi_descriptor_source(gpmpi_descriptor_request request,
                                    gpmpi_descriptor_reply *reply);

/* Starts the thread and sets `where`, unless it is running. Returns whether it is. Only one thread
 * at a time may call this. */
bool gpmpi_descriptor_serve(gpmpi_descriptor_socket *where, gpmpi_descriptor_source *source);

/* Stops the thread. The caller must hold no lock that `source` takes. */
void gpmpi_descriptor_finish(void);

/* Asks another rank, and waits for the reply. On success the caller must close `descriptor`, unless
 * the memory has been freed, in which case it is -1. */
gpmpi_status gpmpi_descriptor_fetch(const gpmpi_descriptor_socket *where,
                                    gpmpi_descriptor_request request, gpmpi_descriptor_reply *reply,
                                    int *descriptor);

#endif
