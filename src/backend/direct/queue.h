/* The calls that a rank has started on one team. They run in order, on whichever thread asks. */
#ifndef GPMPI_BACKEND_DIRECT_QUEUE_H
#define GPMPI_BACKEND_DIRECT_QUEUE_H

#include <pthread.h>

#include "backend/direct/transfer.h"
#include "request/progress_thread.h"

typedef enum gpmpi_stage {
    GPMPI_STAGE_EVENT,
    GPMPI_STAGE_VOTE,
    GPMPI_STAGE_TRANSFER
} gpmpi_stage;

/* A nonblocking call, or one start of a persistent one. */
typedef struct gpmpi_job {
    struct gpmpi_job *next;
    gpmpi_operands operands;
    gpmpi_eagerness eagerness;
    gpmpi_event event; /* the application's work before the call */
    gpmpi_vote vote;
    gpmpi_stage stage;
    bool on_host;
    /* GPMPI_PENDING, until the outcome is stored with release; then the queue has let go of the
     * job. */
    _Atomic gpmpi_status outcome;
} gpmpi_job;

typedef struct gpmpi_queue {
    gpmpi_comm_part part;
    gpmpi_chore chore;
    bool enlisted;        /* with the progress thread */
    pthread_mutex_t lock; /* guards the list, and while that has jobs, the team and the transfer */
    gpmpi_job *head, **tail;
    atomic_uint open;   /* jobs in the list */
    atomic_bool tended; /* a thread of the program has polled since the helper last looked */
    gpmpi_transfer *transfer;
} gpmpi_queue;

/* NULL if memory is short. The team must outlive it. */
gpmpi_queue *gpmpi_queue_create(gpmpi_team *team);
void gpmpi_queue_destroy(gpmpi_queue *queue);

/* The communicator's own, made on first need; it must have a team. */
gpmpi_queue *gpmpi_queue_of(gpmpi_comm *comm);

/* Whether this rank should export an allocation that it has not shown before. */
gpmpi_eagerness gpmpi_queue_eagerness(const gpmpi_operands *operands);

/* Adds a job whose operands are set, on behalf of a rank that has come this far with `status`. */
void gpmpi_queue_add(gpmpi_queue *queue, gpmpi_job *job, gpmpi_status status);

/* Advances the jobs without waiting, under `watch`. It calls MPI only to name a stall. */
void gpmpi_queue_poll(gpmpi_queue *queue, gpmpi_watchdog *watchdog);

/* gpmpi_vote_check, with the pair named where sizes disagree. */
gpmpi_status gpmpi_queue_check(const gpmpi_queue *queue, const gpmpi_vote_result *result,
                               const gpmpi_vote *own);

#endif
