/* What gpmpi keeps for each communicator, as an attribute. MPI lets one thread at a time make
 * collective calls on a communicator, and only that thread touches this, unless a field says
 * more. */
#ifndef GPMPI_RUNTIME_COMM_H
#define GPMPI_RUNTIME_COMM_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#include <mpi.h>

#include "util/rules.h"
#include "util/status.h"

/* One neighbour. A send matches the receive at `peer` that names this rank and has the same tag. */
typedef struct gpmpi_neighbor {
    int32_t peer; /* negative for MPI_PROC_NULL */
    int32_t tag;
} gpmpi_neighbor;

/* The first member of what a higher layer keeps for a communicator. */
typedef struct gpmpi_comm_part {
    void (*destroy)(struct gpmpi_comm_part *part);
} gpmpi_comm_part;

/* This rank's view of which calls vote; see coll/vote_mode.h. */
typedef struct gpmpi_vote_mode {
    uint64_t calls;           /* made so far */
    uint64_t host_only_until; /* the calls before this are known to be cold */
    uint64_t cooled;          /* the call at which it last cooled */
    uint64_t decided;         /* nonblocking calls that went to `direct` */
    uint64_t probes;
    uint32_t quiet; /* votes in a row that found no use for voting */
    uint8_t generation;
    bool warm;
} gpmpi_vote_mode;

typedef struct gpmpi_comm {
    MPI_Comm _Atomic handle; /* MPI_COMM_NULL once the program has freed it */
    uint32_t rank, size;
    uint32_t peers; /* the remote group's size, or `size` */
    bool inter;
    bool from_session;
    bool one_host;
    bool team_tried;
    atomic_bool many_gpus; /* as of the last vote, which the progress thread may have counted */
    gpmpi_reason no_vote_reason; /* why its ranks never vote, or GPMPI_WHY_NONE */
    gpmpi_vote_mode vote_mode;
    gpmpi_policy policy;
    struct gpmpi_team *team; /* it begins with a gpmpi_comm_part */
    struct gpmpi_gpu *gpu;   /* that of this rank's last device buffer */
    bool has_topology;
    uint32_t degree[2]; /* by gpmpi_direction */
    gpmpi_neighbor *links[2];
    gpmpi_reason refused[GPMPI_BACKENDS];   /* lasting refusals, which all ranks have heard */
    uint64_t refused_placement;             /* under which they were made */
    gpmpi_comm_part *parts[GPMPI_BACKENDS]; /* each backend's state, or NULL */
    /* The buffers of a vote through MPI. After a timeout the library still owns them. */
    uint64_t vote_buffer[16];
    int gave_up;
    gpmpi_status vote_failure; /* once one has failed, all later ones do */
    atomic_uint references;
    struct gpmpi_comm *next, **previous;
} gpmpi_comm;

gpmpi_status gpmpi_comm_start(void);

/* Ends all voting; with `all`, no state is made afterwards either. */
void gpmpi_comm_finish(bool all);

/* The state of a communicator, made on first need, with no communication. GPMPI_ERR_INVALID if the
 * handle is not a communicator. */
gpmpi_status gpmpi_comm_find(MPI_Comm handle, gpmpi_comm **comm);

#define GPMPI_COMM_SLOT_BITS 8
extern gpmpi_comm *_Atomic gpmpi_comm_slots[1 << GPMPI_COMM_SLOT_BITS];

static inline gpmpi_comm *_Atomic *gpmpi_comm_slot(MPI_Comm handle)
{
    return &gpmpi_comm_slots[(uint64_t)(uintptr_t)handle * UINT64_C(0x9e3779b97f4a7c15) >>
                             (64 - GPMPI_COMM_SLOT_BITS)];
}

/* The state of a communicator if it is at hand without asking MPI, else NULL. */
static inline gpmpi_comm *gpmpi_comm_recent(MPI_Comm handle)
{
    gpmpi_comm *comm = atomic_load_explicit(gpmpi_comm_slot(handle), memory_order_acquire);
    return comm && handle != MPI_COMM_NULL &&
                   atomic_load_explicit(&comm->handle, memory_order_acquire) == handle
               ? comm
               : NULL;
}

/* Makes the state of a communicator that a blocking constructor has just returned. `outside` says
 * that it comes from a session. The info key "gpmpi_backend" overrides GPMPI_BACKEND. */
gpmpi_status gpmpi_comm_adopt(MPI_Comm handle, bool outside, MPI_Info info, gpmpi_comm **adopted);

/* Whether a communicator was adopted as coming from a session. */
bool gpmpi_comm_is_outside(MPI_Comm handle);

/* This rank's largest number of neighbours, or -1 without a topology. */
static inline int gpmpi_comm_degree(const gpmpi_comm *comm)
{
    return comm->has_topology
               ? (int)(comm->degree[0] > comm->degree[1] ? comm->degree[0] : comm->degree[1])
               : -1;
}

/* A pending call holds the state, since the program may free the communicator. */
void gpmpi_comm_hold(gpmpi_comm *comm);
void gpmpi_comm_release(gpmpi_comm *comm);

/* Fills in the neighbours of a communicator that has a topology. */
gpmpi_status gpmpi_comm_read_topology(gpmpi_comm *comm);

#endif
