/* The "vote mode" of a communicator decides which of its calls vote. Every rank gets the same
 * answer for a call, and none waits for another to get it.
 *
 * A rank with host buffers cannot know that a peer has device buffers, but a vote on every call
 * would slow host calls down. So a communicator starts "cold", and its calls go to the MPI library.
 * Once a rank passes device memory, it turns "warm", and its calls vote. docs/architecture.md
 * describes the protocol. */
#ifndef GPMPI_COLL_VOTE_MODE_H
#define GPMPI_COLL_VOTE_MODE_H

#include "runtime/call.h"
#include "runtime/comm.h"
#include "shm/vote.h"

/* The fast case, for a call on host buffers. If the call is already known to be cold, this counts
 * it and returns true. */
static inline bool gpmpi_vote_mode_skip(gpmpi_vote_mode *vote_mode)
{
    if (vote_mode->calls >= vote_mode->host_only_until)
        return false;
    vote_mode->calls++;
    return true;
}

/* Counts a blocking or nonblocking call on a communicator with a team, and returns whether the call
 * is warm. `device` says that this rank has passed device memory. */
bool gpmpi_vote_mode_pass(gpmpi_comm *comm, bool device);

/* Takes back the count of the last call, if the MPI library's error `code` says that its arguments
 * were invalid. The library rejects those before it communicates, so a program may correct the call
 * and repeat it. */
void gpmpi_vote_mode_undo(gpmpi_comm *comm, int code);

/* For a communicator without a team, returns whether a blocking call of unknown size votes. */
bool gpmpi_vote_mode_probe(gpmpi_comm *comm, bool synchronises);

/* Called after a blocking call's vote. The communicator turns warm if the vote was `useful`, and
 * cold after GPMPI_USELESS_VOTES in a row that were not. */
void gpmpi_vote_mode_settle(gpmpi_comm *comm, bool useful);

/* Tells the team's other ranks which GPU this rank uses. `gpu` is from gpmpi_vote_gpu_id, or 0 for
 * none. */
void gpmpi_vote_mode_show_gpu(const gpmpi_comm *comm, uint64_t gpu);

/* Returns 2 if the ranks have shown more than one GPU. Otherwise it returns -1 until every rank has
 * called gpmpi_vote_mode_show_gpu, and then 0 or 1. */
int gpmpi_vote_mode_gpus(const gpmpi_comm *comm);

/* Returns whether this rank must not propose `direct` for the next nonblocking call. Only a change
 * of route takes room, so any number of calls in a row may go to `direct`. */
bool gpmpi_vote_mode_is_full(gpmpi_comm *comm);

/* Returns the route of a warm nonblocking call. All ranks adopt the `proposal` of the first one to
 * arrive, which is `direct` or `staged`. */
gpmpi_route gpmpi_vote_mode_decide(gpmpi_comm *comm, gpmpi_route proposal);

#endif
