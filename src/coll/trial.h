/* Tries a route between GPUs on the user's own machine, before a collective first takes it.
 *
 * A "trial" is a few collectives on gpmpi's own memory, in one of the classes that
 * gpmpi_select_trial gives. It can only rule a route out: one that fails or gives wrong bytes, or
 * one that is far slower than the route that would be taken in its place. The process keeps each
 * verdict for its set of GPUs, so another communicator on the same GPUs only looks it up. Calls
 * that have not voted go by `gpmpi_process.failed_trials`. */
#ifndef GPMPI_COLL_TRIAL_H
#define GPMPI_COLL_TRIAL_H

#include "coll/coll.h"

/* Called after a vote and gpmpi_select. Returns whether the route must be tried first. The answer
 * is equal on all ranks. */
bool gpmpi_trial_is_due(const gpmpi_dispatch_state *work);

/* Collective: tries the route, and notes the verdict in the communicator's state. If the program's
 * kernels are in the way, it refuses the route for this call only. No backend may be prepared. It
 * fails only if the ranks can no longer work together. */
gpmpi_status gpmpi_trial_run(gpmpi_dispatch_state *outer);

/* Notes in `facts` which backends have been too slow for such a call on the communicator. */
void gpmpi_trial_recall_slow(const gpmpi_comm *comm, gpmpi_facts *facts);

/* Forgets all verdicts. */
void gpmpi_trial_finish(void);

#endif
