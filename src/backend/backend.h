/* What every backend implements, and the operation object that it works on.
 *
 * To add a backend: give it a value and a name (gpmpi.h, util/names.c), a folder with its
 * gpmpi_NAME_supports and gpmpi_NAME_ops, and a row in GPMPI_BACKEND_LIST. Then say in
 * select/select.c when it is preferred. */
#ifndef GPMPI_BACKEND_BACKEND_H
#define GPMPI_BACKEND_BACKEND_H

#include <stddef.h>

#include "backend/operands.h"
#include "backend/thresholds.h"
#include "shm/team.h"

#define GPMPI_BACKEND_LIST(X) X(DIRECT, direct) X(NCCL, nccl) X(STAGED, staged)

#define GPMPI_OPERATION_STATE_BYTES 640

/* One collective call on one rank. A blocking call keeps it on the stack. For the other two forms,
 * coll/request.c keeps it behind an MPI request. */
typedef struct gpmpi_operation {
    /* Set by src/coll. */
    const gpmpi_call *call; /* the program's arguments; valid only until that call returns */
    gpmpi_operands operands;
    /* How this rank's preparations went. A rank that has failed still takes part, so that the
     * others fail too instead of waiting. */
    gpmpi_status status;
    gpmpi_vote vote;          /* this rank's, if the call has voted */
    gpmpi_vote_result result; /* likewise */
    bool synced;              /* the wait that GPMPI_SYNC asks for is over, or has been deferred */
    bool sync_deferred;       /* by the team's last launcher; equal on all ranks */

    /* Chosen by src/select. */
    const gpmpi_thresholds *thresholds;
    uint32_t candidates; /* before a vote: bit b is set if backend b may be selected after it */
    gpmpi_export_policy exports;
    uint64_t chunk_bytes; /* of each block that is staged at once, or 0 for all of it */

    /* Set by the backend. */
    gpmpi_reason refusal; /* why it declines; equal on all ranks, and no buffer has been written */
    int code;             /* from the MPI library, which has called the error handler itself */
    bool finished;        /* `init` has made the whole call, so that there is nothing to start */
    /* The list of the progress queue in which a request runs. If it is NULL, the backend has put
     * the MPI library's own request in `*call->request`, and `test` follows its completion. */
    gpmpi_task_list *tasks;
    _Alignas(max_align_t) unsigned char state[GPMPI_OPERATION_STATE_BYTES];
} gpmpi_operation;

/* A call runs `init`, then `start` and `test` (once for each MPI_Start, if it is persistent), then
 * `release`. Only those four are required. A backend declines a call by setting `refusal` and
 * returning GPMPI_OK: from `init`, or in a blocking call from `start` or `test` too. */
typedef struct gpmpi_backend_ops {
    /* Before a vote, on every backend: adds to `operation->vote`, and takes what it will need if it
     * is selected. `withdraw` follows, as soon as the backend is done or out of the running. */
    void (*prepare)(gpmpi_operation *operation);
    void (*withdraw)(gpmpi_operation *operation);

    /* Sets up `state`. It may be collective. `release` follows, whatever the outcome. */
    gpmpi_status (*init)(gpmpi_operation *operation);
    /* Returns the outcome, or GPMPI_PENDING if `test` is to give it. In a blocking call it may
     * wait. Before it touches a buffer, it must see to the wait of gpmpi_operation_sync. */
    gpmpi_status (*start)(gpmpi_operation *operation);
    /* Advances the operation. If it has `tasks`, this never waits, and the progress thread calls it
     * too. */
    gpmpi_status (*test)(gpmpi_operation *operation, bool may_call_mpi);
    void (*release)(gpmpi_operation *operation);

    /* After `init`, if this rank cannot make its request: makes the call fail on the others. */
    void (*abort)(gpmpi_operation *operation);
    /* Collective over MPI_COMM_WORLD, in MPI_Finalize, once no communicator has any state left. */
    void (*finish)(void);
} gpmpi_backend_ops;

/* Returns why the backend cannot serve such a call, or GPMPI_WHY_NONE. It is a pure function in a
 * file of its own, apart from the table above, so that gpmpi-info links it without MPI. */
typedef gpmpi_reason gpmpi_supports(const gpmpi_policy *policy, const gpmpi_facts *facts);

#define X(id, name)                                                                                \
    gpmpi_supports gpmpi_##name##_supports;                                                        \
    extern const gpmpi_backend_ops gpmpi_##name##_ops;
GPMPI_BACKEND_LIST(X)
#undef X

/* By gpmpi_backend. GPMPI_BACKEND_HOST is the MPI library itself, and has no entry. */
extern const gpmpi_backend_ops *const gpmpi_backends[GPMPI_BACKENDS];

void gpmpi_backends_finish(void);

/* Waits for the application's GPU work that GPMPI_SYNC names, unless that has been done. If a rank
 * has deferred its wait, that rank waits now and the others wait for it, so all must call this. */
gpmpi_status gpmpi_operation_sync(gpmpi_operation *operation);

/* The same for a deferred wait alone, where `rank` is the one that deferred it. */
gpmpi_status gpmpi_operation_sync_deferred(gpmpi_operation *operation, uint32_t rank);

/* Goes between the polls of a blocking wait for the other ranks of `team`. */
void gpmpi_operation_pause(const gpmpi_operands *operands, gpmpi_team *team, gpmpi_wait *wait,
                           gpmpi_watchdog *watchdog);

#endif
