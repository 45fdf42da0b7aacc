/* The request of one deferred post (p2p/deferred.h), from the program's call to its completion. */
#ifndef GPMPI_P2P_DEFERRED_POST_H
#define GPMPI_P2P_DEFERRED_POST_H

#include "backend/staged/host_copy.h"
#include "p2p/message.h"
#include "request/request.h"
#include "runtime/comm.h"

typedef struct gpmpi_deferred_post {
    gpmpi_request request;
    gpmpi_p2p_call call;
    gpmpi_block block;
    gpmpi_event event; /* completes after the application's work from before the post */
    gpmpi_route route;
    gpmpi_reason obstacle;      /* why `direct` does not serve the call */
    const gpmpi_policy *policy; /* valid until it starts, since freeing a communicator flushes */
    gpmpi_host_copy *copy;      /* only for a receive whose buffer was busy as it started */
    struct gpmpi_deferred_post *next;
} gpmpi_deferred_post;

/* Gives the program a request for an MPI_Isend or MPI_Irecv of a predefined type. Returns NULL,
 * with nothing done, if the route is not `native` or anything fails. `hint` is as for
 * gpmpi_block_classify. With `ask_first`, it records no event if the default stream is idle. */
gpmpi_deferred_post *gpmpi_deferred_post_make(const gpmpi_p2p_call *call, const gpmpi_comm *comm,
                                              gpmpi_reason obstacle, const gpmpi_memory *hint,
                                              bool ask_first);

/* Gives the post to the library, without waiting. A send's event must no longer be pending.
 * `has_context` is false if the program has destroyed the buffer's context. */
void gpmpi_deferred_post_start(gpmpi_deferred_post *post, bool has_context);

#endif
