/* Declarations that the files of src/coll share. */
#ifndef GPMPI_COLL_COLL_H
#define GPMPI_COLL_COLL_H

#include "backend/backend.h"
#include "select/select.h"

/* One collective call on its way from its entry point to a backend. */
typedef struct gpmpi_dispatch_state {
    gpmpi_comm *comm;
    const gpmpi_policy *policy; /* the communicator's, except in a trial */
    gpmpi_facts facts;
    gpmpi_route route;
    bool described;          /* the operands have been made, and must be freed */
    bool agreed;             /* this rank has joined the others' agreement on this call */
    bool skipped;            /* a rank has abstained from the vote */
    bool is_trial;           /* the call is gpmpi's own, on its own memory */
    uint32_t prepared;       /* bit b is set while backend b awaits its `withdraw` */
    gpmpi_call changed_call; /* the operation's call, if that is not quite the program's */
    gpmpi_operation operation;
} gpmpi_dispatch_state;

/* Initialises only the fields that src/coll reads before it writes them. The whole struct is too
 * large to clear in every host call. */
static inline void gpmpi_dispatch_state_init(gpmpi_dispatch_state *work, const gpmpi_call *call)
{
    gpmpi_operation *operation = &work->operation;
    work->route = (gpmpi_route){GPMPI_BACKEND_HOST, GPMPI_WHY_HOST_MEMORY};
    work->described = work->agreed = work->skipped = work->is_trial = false;
    work->prepared = 0;
    operation->call = call;
    operation->status = GPMPI_OK;
    operation->synced = operation->sync_deferred = false;
    operation->thresholds = &gpmpi_select_thresholds;
    operation->chunk_bytes = 0;
    operation->refusal = GPMPI_WHY_NONE;
    operation->code = MPI_SUCCESS;
}

/* dispatch.c. Runs the operation on the backend of `work->route`. If that refuses, the outcome is
 * GPMPI_OK and the operation's `refusal` is set. */
gpmpi_status gpmpi_coll_run(gpmpi_dispatch_state *work);

/* Describes a call, votes, and runs it. `work` must have its communicator, policy and first facts,
 * and its operands must be freed afterwards. */
gpmpi_status gpmpi_coll_vote_and_run(gpmpi_dispatch_state *work);

/* request.c. Does the same for a nonblocking or persistent call. It makes the program's request,
 * which takes over the operands. */
gpmpi_status gpmpi_coll_make_request(gpmpi_dispatch_state *work);

/* agree.c. */

/* Collective: gives a communicator on one host its team, unless that has been tried. */
void gpmpi_coll_make_team(gpmpi_comm *comm);

/* Collective: prepares the backends, votes, and replaces this rank's facts by those of all ranks.
 * It first waits for the team's earlier nonblocking calls. If a rank has abstained, it sets
 * `skipped` and leaves the facts as they are. */
gpmpi_status gpmpi_coll_vote(gpmpi_dispatch_state *work);

/* Returns whether this rank abstains from the call's vote, and if so tells the other ranks. */
bool gpmpi_coll_abstain(gpmpi_dispatch_state *work);

/* Calls `withdraw` on all prepared backends, or only on those that can no longer be selected. */
void gpmpi_coll_withdraw(gpmpi_dispatch_state *work, bool all);

/* Rules a backend out for the communicator's later calls between GPUs. All ranks must do so. */
void gpmpi_coll_veto(gpmpi_comm *comm, gpmpi_backend backend, gpmpi_reason reason);

/* Records that the selected backend has refused this call. Some refusals also hold for later
 * calls. */
void gpmpi_coll_note_refusal(gpmpi_dispatch_state *work);

/* Returns this rank's route for a nonblocking call. All ranks follow the proposal of the first one
 * to arrive. */
gpmpi_route gpmpi_coll_follow_first_rank(gpmpi_dispatch_state *work);

/* Sets the operation's `exports`. `facts` must still be this rank's own, not those of a vote. */
void gpmpi_coll_select_exports(gpmpi_operation *operation, const gpmpi_facts *facts);

#endif
