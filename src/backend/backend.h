/* What every backend implements for collectives, and the operation object that it works on.
 * Messages do not use this table: src/p2p calls the `direct` and `staged` backends by name.
 *
 * To add a backend, follow "Where new things go" in docs/architecture.md. */
#ifndef GPMPI_BACKEND_BACKEND_H
#define GPMPI_BACKEND_BACKEND_H

#include <stddef.h>

#include "backend/operands.h"
#include "backend/thresholds.h"
#include "shm/team.h"

#define GPMPI_BACKEND_LIST(X) X(DIRECT, direct) X(NCCL, nccl) X(STAGED, staged) X(NATIVE, native)

#define GPMPI_OPERATION_STATE_BYTES 640

/* One collective call on one rank. A blocking call keeps it on the stack. For the other two forms,
 * coll/request.c keeps it behind an MPI request. */
typedef struct gpmpi_operation {
    /* Set by src/coll. */
    const gpmpi_call *call; /* the program's arguments; valid only until the MPI call returns */
    gpmpi_operands operands;
    /* The outcome of this rank's preparations. A rank that has failed still takes part in the call,
     * so that the others fail too instead of waiting. */
    gpmpi_status status;
    gpmpi_vote vote;          /* this rank's vote, if the call has voted */
    gpmpi_vote_result result; /* all ranks' votes merged, if the call has voted */
    /* Set once this rank has waited for the GPU work that GPMPI_SYNC names, or has deferred that
     * wait. */
    bool synced;
    /* Set if the rank that launched the team's last kernel has deferred that wait. It is equal on
     * all ranks. */
    bool sync_deferred;

    /* Chosen by src/select. */
    const gpmpi_thresholds *thresholds;
    uint32_t candidates; /* before a vote: bit b is set if backend b may be selected after it */
    gpmpi_export_policy exports;
    bool uses_slow_links; /* `direct` must not refuse the call for a link's speed */
    uint64_t chunk_bytes; /* how much of each block is staged at once; 0 for all of it */

    /* Set by the backend. */
    /* Why the backend declines the call. If it is set, it is equal on all ranks, and no input has
     * been overwritten. */
    gpmpi_reason refusal;
    /* The MPI library's return code. The library has already called the error handler for it. */
    int code;
    bool finished; /* set if `init` has completed the call, so that there is nothing to start */
    /* The task list (request/progress.h) in which a nonblocking or persistent call runs. If it is
     * NULL, the backend has put the MPI library's own request in `*call->request`, and `test` is
     * called when that request completes. */
    gpmpi_task_list *tasks;
    _Alignas(max_align_t) unsigned char state[GPMPI_OPERATION_STATE_BYTES];
} gpmpi_operation;

/* A call runs `init`, then `start` and `test` (once for each MPI_Start, if it is persistent), then
 * `release`. Only those four are required. A backend declines a call by setting `refusal` and
 * returning GPMPI_OK: from `init`, or in a blocking call from `start` or `test` too. */
typedef struct gpmpi_backend_ops {
    /* Called on every backend before a vote. It adds to `operation->vote`, and acquires what the
     * backend will need if it is selected. */
    void (*prepare)(gpmpi_operation *operation);
    /* Releases what `prepare` has acquired. It is called as soon as the backend has finished, or
     * can no longer be selected. */
    void (*withdraw)(gpmpi_operation *operation);

    /* Sets up `state`. It may be collective. `release` follows, whatever the outcome. */
    gpmpi_status (*init)(gpmpi_operation *operation);
    /* Returns the outcome, or GPMPI_PENDING if `test` will return it. In a blocking call it may
     * wait. It must not touch a buffer before the GPU work that GPMPI_SYNC names has finished (see
     * gpmpi_operation_sync). */
    gpmpi_status (*start)(gpmpi_operation *operation);
    /* Advances the operation, and returns GPMPI_PENDING or the outcome. If the operation has
     * `tasks`, this must never wait, and the progress thread calls it too. */
    gpmpi_status (*test)(gpmpi_operation *operation, bool may_call_mpi);
    void (*release)(gpmpi_operation *operation);

    /* Makes the call fail on the other ranks. It is called after `init`, if this rank cannot make
     * its request. */
    void (*abort)(gpmpi_operation *operation);
    /* Called in MPI_Finalize, after the state of every communicator has been freed. It is
     * collective over MPI_COMM_WORLD. */
    void (*finish)(void);
} gpmpi_backend_ops;

/* Returns why the backend cannot serve such a call, or GPMPI_WHY_NONE if it can. This pure function
 * has a file of its own and is not in the table above, so that gpmpi-info can link it without
 * MPI. */
typedef gpmpi_reason gpmpi_supports(const gpmpi_policy *policy, const gpmpi_facts *facts);

#define X(id, name)                                                                                \
    gpmpi_supports gpmpi_##name##_supports;                                                        \
    extern const gpmpi_backend_ops gpmpi_##name##_ops;
GPMPI_BACKEND_LIST(X)
#undef X

/* Indexed by gpmpi_backend. GPMPI_BACKEND_HOST is the MPI library itself, so its entry is NULL. */
extern const gpmpi_backend_ops *const gpmpi_backends[GPMPI_BACKENDS];

/* Calls every backend's `finish`. */
void gpmpi_backends_finish(void);

/* Waits for the application's GPU work that GPMPI_SYNC names, unless that has been done. If a rank
 * has deferred its wait, that rank waits now, and the others wait for it. So every rank must call
 * this. */
gpmpi_status gpmpi_operation_sync(gpmpi_operation *operation);

/* Returns whether this rank defers its wait for the default stream. Querying that stream is slow in
 * a process that has run kernels. So a rank that expects to be the launcher votes without a query,
 * and leaves the waiting to the GPU. `team` must have no pending call. */
bool gpmpi_operation_defers_sync(const gpmpi_operands *operands, const gpmpi_team *team);

/* Carries out the wait that `rank` has deferred. Every rank must call this. If the wait fails, the
 * other ranks return GPMPI_ERR_PEER. */
gpmpi_status gpmpi_operation_sync_deferred(gpmpi_operation *operation, uint32_t rank);

/* Call this between polls while waiting for the other ranks of `team`. It keeps MPI progressing,
 * and runs the team's watchdog once the wait has grown long. */
void gpmpi_operation_pause(const gpmpi_operands *operands, gpmpi_team *team, gpmpi_wait *wait,
                           gpmpi_watchdog *watchdog);

#endif
