/* The state that gpmpi attaches to each communicator as an attribute. MPI lets only one thread at a
 * time make collective calls on a communicator. Only that thread touches the state, unless a
 * field's comment says otherwise. */
#ifndef GPMPI_RUNTIME_COMM_H
#define GPMPI_RUNTIME_COMM_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#include <mpi.h>

#include "runtime/members.h"
#include "util/facts.h"
#include "util/hash.h"
#include "util/rules.h"
#include "util/status.h"

/* One neighbour. A send matches the receive at `peer` that names this rank and has the same tag. */
typedef struct gpmpi_neighbor {
    int32_t peer; /* negative for MPI_PROC_NULL */
    int32_t tag;
} gpmpi_neighbor;

/* State that a higher layer keeps for a communicator begins with this member, so that this layer
 * can destroy it without knowing its type. */
typedef struct gpmpi_comm_part {
    void (*destroy)(struct gpmpi_comm_part *part);
} gpmpi_comm_part;

/* This rank's view of which calls vote; see coll/vote_mode.h. */
typedef struct gpmpi_vote_mode {
    uint64_t calls;           /* collective calls made so far */
    uint64_t host_only_until; /* calls with a lower number are known to be cold */
    uint64_t cooled;          /* the call at which it last turned cold or warm after a vote */
    uint64_t decided;         /* warm nonblocking calls so far */
    uint64_t run;             /* the number of the run of routes that the last of them is in */
    uint64_t drained_run;     /* the same, when none of them was last found pending */
    uint64_t probes;          /* cold calls that gpmpi_vote_mode_probe has considered for a vote */
    uint32_t quiet;           /* consecutive votes that turned out to be unnecessary */
    uint8_t generation;       /* counts the resets of the team's shared vote mode */
    bool run_is_direct;
    bool warm; /* calls vote; a cold communicator's calls do not */
} gpmpi_vote_mode;

typedef struct gpmpi_comm {
    /* MPI_COMM_NULL until the state is complete, and once the program has freed the communicator */
    MPI_Comm _Atomic handle;
    uint32_t rank, size;
    uint32_t peers; /* the remote group's size, or `size` */
    /* Any thread may read these two, which never change. */
    uint64_t id; /* see runtime/comm_id.h */
    gpmpi_members *members;
    uint64_t children; /* the constructor calls made on it so far */
    bool inter;
    bool one_host;
    bool nccl_over_tcp; /* see backend/nccl/tcp.h; equal on all ranks */
    bool team_tried;    /* gpmpi_team_create has been called, and may have failed */
    /* A gpmpi_reason: why `direct` has last declined a call between GPUs, if that will not change.
     * Any thread may store it, so ranks may learn of it at different calls. */
    _Atomic uint8_t direct_refusal;
    gpmpi_reason no_vote_reason; /* why its ranks never vote, or GPMPI_WHY_NONE */
    gpmpi_vote_mode vote_mode;
    gpmpi_policy policy;
    struct gpmpi_team *team; /* NULL if it has none; begins with a gpmpi_comm_part */
    struct gpmpi_gpu *gpu;   /* the GPU of this rank's last device buffer */
    bool has_topology;
    uint32_t degree[2];       /* by gpmpi_direction */
    gpmpi_neighbor *links[2]; /* the neighbours, likewise */
    /* Why a backend has declined in a way that will not change. It is equal on all ranks, and holds
     * while the vote result's `placement` equals `refused_placement`. */
    gpmpi_reason refused[GPMPI_BACKENDS];
    /* The same for trials (coll/trial.h). By class: bit b is set if backend b has been tried, and
     * if it was too slow. */
    uint8_t tried[GPMPI_TRIAL_CLASSES], too_slow[GPMPI_TRIAL_CLASSES];
    uint64_t refused_placement;
    gpmpi_comm_part *parts[GPMPI_BACKENDS]; /* each backend's state, or NULL */
    /* The next two are the buffers of a vote that is sent through MPI. They are kept here because,
     * after a timeout, the MPI library may still write to them. */
    uint64_t vote_buffer[16];
    int gave_up;
    gpmpi_status vote_failure; /* once such a vote has failed, all later ones fail too */
    atomic_uint references;
    MPI_Request _Atomic reference_in_library; /* see gpmpi_comm_defer_free; any thread takes it */
    struct gpmpi_comm *next, **previous;
} gpmpi_comm;

gpmpi_status gpmpi_comm_start(void);

/* Stops voting on every communicator, and destroys their teams and backend state. With `all`, no
 * communicator gets a state afterwards either. */
void gpmpi_comm_finish(bool all);

/* Finds the state of a communicator, and creates it on first use, without communication. Returns
 * GPMPI_ERR_INVALID if the handle is not a communicator. */
gpmpi_status gpmpi_comm_find(MPI_Comm handle, gpmpi_comm **comm);

#define GPMPI_COMM_SLOT_BITS 8
extern gpmpi_comm *_Atomic gpmpi_comm_slots[1 << GPMPI_COMM_SLOT_BITS];

static inline gpmpi_comm *_Atomic *gpmpi_comm_slot(MPI_Comm handle)
{
    return &gpmpi_comm_slots[gpmpi_hash_to_bits((uintptr_t)handle, GPMPI_COMM_SLOT_BITS)];
}

/* Returns the state of a communicator if it is in the cache, or else NULL. It does not call MPI. */
static inline gpmpi_comm *gpmpi_comm_recent(MPI_Comm handle)
{
    gpmpi_comm *comm = atomic_load_explicit(gpmpi_comm_slot(handle), memory_order_acquire);
    return comm && handle != MPI_COMM_NULL &&
                   atomic_load_explicit(&comm->handle, memory_order_acquire) == handle
               ? comm
               : NULL;
}

/* How a blocking constructor has made a communicator. */
typedef struct gpmpi_origin {
    MPI_Comm parent; /* MPI_COMM_NULL if it was made from a session's group */
    bool duplicate;  /* it has the parent's ranks, in their order */
    MPI_Info info;   /* its key "gpmpi_backend" overrides GPMPI_BACKEND */
} gpmpi_origin;

/* Creates the state of a communicator that a blocking constructor has just returned. It is
 * collective over the ranks of `handle` that are in MPI_COMM_WORLD. `origin` is NULL for
 * MPI_COMM_WORLD itself. */
gpmpi_status gpmpi_comm_adopt(MPI_Comm handle, const gpmpi_origin *origin, gpmpi_comm **adopted);

/* This rank's largest number of neighbours, or -1 without a topology. */
static inline int gpmpi_comm_degree(const gpmpi_comm *comm)
{
    return comm->has_topology
               ? (int)(comm->degree[0] > comm->degree[1] ? comm->degree[0] : comm->degree[1])
               : -1;
}

/* A pending call holds a reference to the state, since the program may free the communicator
 * first. */
void gpmpi_comm_hold(gpmpi_comm *comm);
void gpmpi_comm_release(gpmpi_comm *comm);

/* These go around the library's MPI_Comm_free. The delete callback of one of the program's
 * attributes may still use the communicator after the library has deleted gpmpi's attribute. So the
 * state lasts, for this thread, until the call is over. They nest. */
typedef struct gpmpi_comm_freeing {
    gpmpi_comm *comm; /* or NULL */
    bool deleted;     /* its attribute is gone */
    struct gpmpi_comm_freeing *outer;
} gpmpi_comm_freeing;

void gpmpi_comm_begin_free(gpmpi_comm_freeing *freeing, MPI_Comm handle);
void gpmpi_comm_end_free(const gpmpi_comm_freeing *freeing);
bool gpmpi_comm_any_freeing(void); /* whether this thread is between those two */

/* Intel MPI frees a communicator even if a receive is pending on it, and crashes when a synchronous
 * send then matches that receive. gpmpi's placeholders may be synchronous where the program's sends
 * are not. So on that library this keeps the communicator alive, through a persistent request,
 * until no pending call holds its state. Call it after gpmpi_comm_begin_free, but not for
 * MPI_Comm_disconnect, which would wait for that request. */
void gpmpi_comm_defer_free(const gpmpi_comm_freeing *freeing);

/* Fills in the neighbours of a communicator that has a topology. */
gpmpi_status gpmpi_comm_read_topology(gpmpi_comm *comm, MPI_Comm handle);

#endif
