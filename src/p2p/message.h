/* Point-to-point and packing calls on buffers that may be device memory. Each function returns an
 * MPI error code, already raised. */
#ifndef GPMPI_P2P_MESSAGE_H
#define GPMPI_P2P_MESSAGE_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#include <mpi.h>

#include "cuda/driver.h"
#include "util/names.h"

typedef struct gpmpi_p2p_state {
    atomic_bool enabled;  /* the process has a CUDA driver and a mailbox */
    atomic_bool tracking; /* see p2p/engine.h */
    atomic_bool watched;  /* the progress thread has p2p's task; written with the lock held */
    int tag_limit;        /* MPI_TAG_UB */
} gpmpi_p2p_state;

extern gpmpi_p2p_state gpmpi_p2p;

/* After the arena has started. The other two are for MPI_Finalize: gpmpi_p2p_drain is collective
 * over MPI_COMM_WORLD, and gpmpi_p2p_finish follows once the progress thread has stopped. */
gpmpi_status gpmpi_p2p_start(void);
void gpmpi_p2p_drain(void);
void gpmpi_p2p_finish(void);

/* For gpmpi_release_caches. */
void gpmpi_p2p_trim(void);

void gpmpi_p2p_start_tracking(void);

/* Lets this rank receive by `direct` from now on, if the program has started CUDA. It comes first
 * in every call after which a peer is likely to send. */
static inline void gpmpi_p2p_notice_cuda(void)
{
    if (!atomic_load_explicit(&gpmpi_p2p.tracking, memory_order_relaxed) &&
        atomic_load_explicit(&gpmpi_p2p.enabled, memory_order_relaxed) && gpmpi_driver_started())
        gpmpi_p2p_start_tracking();
}

/* Whether `count` elements of `type` are no bytes at all. */
bool gpmpi_p2p_has_no_bytes(int64_t count, MPI_Datatype type);

/* These go around the posting of messages by one MPI call. The application cannot launch work
 * meanwhile, so the messages share one mark (backend/direct/messages/mark.h). They nest. */
void gpmpi_p2p_begin_posts(void);
void gpmpi_p2p_end_posts(void);

typedef enum gpmpi_send_mode {
    GPMPI_SEND_STANDARD,
    GPMPI_SEND_BUFFERED,
    GPMPI_SEND_SYNCHRONOUS,
    GPMPI_SEND_READY
} gpmpi_send_mode;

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
    gpmpi_send_mode mode;
    gpmpi_p2p_side send, recv;
    bool replace; /* both sides name one buffer */
    MPI_Comm comm;
    MPI_Message *message;
    MPI_Status *status;
    MPI_Request *request;
};

/* The side that a send or a receive uses. An MPI_Sendrecv uses both. */
static inline const gpmpi_p2p_side *gpmpi_p2p_side_of(const gpmpi_p2p_call *call)
{
    return call->kind == GPMPI_SEND ? &call->send : &call->recv;
}

int gpmpi_p2p_run(gpmpi_p2p_call *call);

/* MPI_Mrecv and MPI_Imrecv. */
int gpmpi_p2p_receive_matched(gpmpi_p2p_call *call);

/* MPI_Probe and MPI_Iprobe; if `matched`, MPI_Mprobe and MPI_Improbe. */
typedef struct gpmpi_probe_call {
    bool blocking, matched;
    int peer, tag;
    MPI_Comm comm;
    int *found; /* unless it is blocking */
    MPI_Message *message;
    MPI_Status *status;
} gpmpi_probe_call;

int gpmpi_p2p_probe(gpmpi_probe_call *call);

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

#endif
