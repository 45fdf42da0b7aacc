/* Point-to-point and packing calls on buffers that may be device memory. Each function returns an
 * MPI error code, already raised. */
#ifndef GPMPI_P2P_MESSAGE_H
#define GPMPI_P2P_MESSAGE_H

#include <stdbool.h>
#include <stdint.h>

#include <mpi.h>

#include "util/names.h"

/* A direction that the call lacks is all zero. */
typedef struct gpmpi_p2p_side {
    void *buffer;
    int64_t count;
    MPI_Datatype type;
    int peer, tag;
} gpmpi_p2p_side;

typedef struct gpmpi_p2p_call gpmpi_p2p_call;
struct gpmpi_p2p_call {
    const char *name;
    int (*issue)(const gpmpi_p2p_call *call); /* makes the same call to the library */
    gpmpi_kind kind;
    gpmpi_form form;
    gpmpi_p2p_side send, recv;
    bool replace; /* both sides name one buffer */
    MPI_Comm comm;
    MPI_Message *message;
    MPI_Status *status;
    MPI_Request *request;
};

int gpmpi_p2p_run(gpmpi_p2p_call *call);

/* MPI_Pack, MPI_Unpack, and their external forms, which have a `representation` and no `comm`. */
typedef struct gpmpi_pack_call gpmpi_pack_call;
struct gpmpi_pack_call {
    const char *name;
    int (*issue)(gpmpi_pack_call *call); /* makes the same call to the library */
    gpmpi_kind kind;
    const char *representation;
    void *buffer;
    int64_t count;
    MPI_Datatype type;
    void *packed;
    int64_t size, position;
    MPI_Comm comm;
};

/* On success it has advanced `position`. */
int gpmpi_p2p_pack(gpmpi_pack_call *call);

/* For calls that gpmpi does not stage: whether the library would fault on this buffer. */
bool gpmpi_p2p_unreachable(const void *buffer, int64_t count, MPI_Datatype type);

#endif
