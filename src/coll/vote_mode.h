/* Which calls vote. Every rank of a call gets the same answer, and none waits for it.
 *
 * A rank with host buffers cannot know that a peer has device buffers, and a vote on every call
 * would tax host calls. So a communicator is cold, and its calls go to the MPI library, until a
 * rank shows device memory; then it is warm, and they vote. docs/architecture.md has the
 * protocol. */
#ifndef GPMPI_COLL_VOTE_MODE_H
#define GPMPI_COLL_VOTE_MODE_H

#include "runtime/call.h"
#include "runtime/comm.h"
#include "shm/vote.h"

/* The quick way through: counts a host call if it is already known to be cold. */
static inline bool gpmpi_vote_mode_skip(gpmpi_vote_mode *vote_mode)
{
    if (vote_mode->calls >= vote_mode->host_only_until)
        return false;
    vote_mode->calls++;
    return true;
}

/* Counts a blocking or nonblocking call on a communicator with a team, and says whether it is
 * warm. */
bool gpmpi_vote_mode_pass(gpmpi_comm *comm, bool device);

/* Takes back the last count if the library's error `code` says that the arguments were invalid. It
 * refuses those before it communicates, so a program may mend the call and repeat it. */
void gpmpi_vote_mode_undo(gpmpi_comm *comm, int code);

/* Without a team, whether a blocking call whose size is not known to all votes. */
bool gpmpi_vote_mode_probe(gpmpi_comm *comm, bool synchronises);

/* After a blocking call's vote: warms the communicator if voting was `useful`, or lets it cool. */
void gpmpi_vote_mode_settle(gpmpi_comm *comm, bool useful);

/* Tells the team's other ranks which GPU this one uses; 0 for none. */
void gpmpi_vote_mode_show_gpu(const gpmpi_comm *comm, uint64_t gpu);

/* The number of GPUs that have been shown, where 2 stands for more than 1; or -1 until every rank
 * has shown something. */
int gpmpi_vote_mode_gpus(const gpmpi_comm *comm);

/* The route of the warm nonblocking call just counted: the first rank to arrive has its `proposal`
 * adopted by all. It may propose `direct` only with fewer than GPMPI_DECISIONS - 1 such calls
 * open. */
gpmpi_route gpmpi_vote_mode_decide(gpmpi_comm *comm, gpmpi_route proposal);

#endif
