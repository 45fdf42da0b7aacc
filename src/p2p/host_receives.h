/* The fast path for MPI_Irecv into host memory, in a process that has one thread in MPI at a time.
 *
 * gpmpi must see the result of such a receive, in case it matches an empty message. A request of
 * gpmpi's would cost more than a short message does. So the receive goes straight to the MPI
 * library, and is only put in a short list. The common completion calls work on that list
 * (p2p/complete.h). Any other call that must know of the receives first "converts" them into
 * requests: wrapped ones if they are untracked, and exchanges if they are tracked.
 *
 * While tracked receives are listed, p2p/match.h has no receive. So they keep their place in the
 * order of posting, provided that they are converted before another receive or probe starts. */
#ifndef GPMPI_P2P_HOST_RECEIVES_H
#define GPMPI_P2P_HOST_RECEIVES_H

#include "p2p/engine.h"
#include "util/hash.h"

#define GPMPI_HOST_RECEIVES 64
#define GPMPI_HOST_RECEIVE_HASH_BITS 10

typedef struct gpmpi_host_receive {
    gpmpi_comm *comm; /* held */
    /* Set while a completion call works on it. A callback of the program's may call MPI meanwhile,
     * and such a call leaves the receive alone. */
    bool claimed;
    _Atomic uint32_t *count; /* if it is untracked: see p2p/untracked.h */
    /* If it is tracked. The program then has a handle of gpmpi's, since the request may outlast the
     * library's. */
    gpmpi_p2p_side side;
    MPI_Request request; /* the library's */
    bool complete;       /* in the library; `status` is then set, with its MPI_ERROR field */
    MPI_Status status;
} gpmpi_host_receive;

/* The receives from `first` up to `end`, in the order of posting. A finished one among them has the
 * handle MPI_REQUEST_NULL. Both bounds are 0 if there is none. */
typedef struct gpmpi_host_receive_list {
    uint32_t first, end;
    bool tracked; /* all are, or none is */
    MPI_Request handles[GPMPI_HOST_RECEIVES];
    gpmpi_host_receive receives[GPMPI_HOST_RECEIVES];
    /* By a hash of the handle: how many receives have it, and the place of the last that was added.
     * This spares nearly every search. */
    struct gpmpi_host_receive_hash {
        uint8_t count, place;
    } hashes[1 << GPMPI_HOST_RECEIVE_HASH_BITS];
} gpmpi_host_receive_list;

extern gpmpi_host_receive_list gpmpi_host_receives;

static inline bool gpmpi_host_receives_any(void)
{
    return gpmpi_host_receives.end > 0;
}

static inline bool gpmpi_host_receives_any_tracked(void)
{
    return gpmpi_host_receives_any() && gpmpi_host_receives.tracked;
}

/* Makes an MPI_Irecv, and sets `code` to its MPI error code, already raised. Returns false, with
 * nothing done, if the call must go through gpmpi_p2p_run. */
bool gpmpi_host_receives_post(void *buffer, int count, MPI_Datatype type, int peer, int tag,
                              MPI_Comm comm, MPI_Request *request, int *code);

static inline struct gpmpi_host_receive_hash *gpmpi_host_receives_hash(MPI_Request handle)
{
    return &gpmpi_host_receives
                .hashes[gpmpi_hash_to_bits((uintptr_t)handle, GPMPI_HOST_RECEIVE_HASH_BITS)];
}

/* Returns the place of the unclaimed receive with this handle, or -1. */
static inline int32_t gpmpi_host_receives_find(MPI_Request handle)
{
    const gpmpi_host_receive_list *list = &gpmpi_host_receives;
    const struct gpmpi_host_receive_hash *hash = gpmpi_host_receives_hash(handle);
    if (hash->count == 0 || handle == MPI_REQUEST_NULL)
        return -1;
    if (list->handles[hash->place] == handle && !list->receives[hash->place].claimed)
        return hash->place;
    for (uint32_t place = list->first; place < list->end; place++)
        if (list->handles[place] == handle && !list->receives[place].claimed)
            return (int32_t)place;
    return -1;
}

static inline void gpmpi_host_receives_remove(uint32_t place)
{
    gpmpi_host_receive_list *list = &gpmpi_host_receives;
    gpmpi_comm *comm = list->receives[place].comm;
    gpmpi_host_receives_hash(list->handles[place])->count--;
    list->handles[place] = MPI_REQUEST_NULL;
    while (list->first < list->end && list->handles[list->first] == MPI_REQUEST_NULL)
        list->first++;
    if (list->first == list->end)
        list->first = list->end = 0;
    while (list->end > 0 && list->handles[list->end - 1] == MPI_REQUEST_NULL)
        list->end--;
    gpmpi_comm_release(comm);
}

/* Converts every unclaimed receive. The program's handles stay valid. Without memory, it waits for
 * some. */
void gpmpi_host_receives_convert(void);

static inline void gpmpi_host_receives_convert_tracked(void)
{
    if (gpmpi_host_receives_any_tracked())
        gpmpi_host_receives_convert();
}

#endif
