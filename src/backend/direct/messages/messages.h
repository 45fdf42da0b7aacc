/* The `direct` backend's messages: it moves the data of a record (shm/mailbox.h) from its sender to
 * its receiver. src/p2p does the matching, and calls this with one lock held. Nothing here calls
 * MPI or waits for another rank. */
#ifndef GPMPI_BACKEND_DIRECT_MESSAGES_MESSAGES_H
#define GPMPI_BACKEND_DIRECT_MESSAGES_MESSAGES_H

#include "backend/thresholds.h"
#include "cuda/gpu.h"
#include "shm/mailbox.h"
#include "util/names.h"

/* What this rank has learnt about sending to one rank of its host. */
typedef struct gpmpi_message_peer {
    gpmpi_reason unreachable; /* why it cannot map this rank's GPU, once that is known */
    atomic_bool waited_for;   /* a send has waited for it to start CUDA; needs no lock */
    uint32_t buffered;        /* messages that wait for it in host memory */
} gpmpi_message_peer;

typedef struct gpmpi_messages_state {
    const gpmpi_thresholds *thresholds;
    gpmpi_mailbox *mailbox; /* this rank's */
    gpmpi_message_peer *peers;
    uint64_t now_ns; /* when the caller last read the clock */
    /* Counts the program's waits. An allocation counts as reused once it has been in messages on
     * both sides of one, so that the faces of a single halo exchange do not make it so. */
    uint64_t waits;
    uint64_t copies; /* counts the copies and pieces that this rank has started */
    uint64_t
        device_receives; /* the caller's receives into device memory that have no message yet */
} gpmpi_messages_state;

extern gpmpi_messages_state gpmpi_messages;

/* What a send or receive that has been tested is waiting for. These are bits. */
typedef enum gpmpi_need {
    GPMPI_NEEDS_COPY = 1,     /* a launch, or the end of one */
    GPMPI_NEEDS_SENDER = 2,   /* a message */
    GPMPI_NEEDS_RECEIVER = 4, /* a receive, without which this send cannot complete */
    GPMPI_NEEDS_BUFFER = 8,   /* a receive, or else a bounce buffer */
    GPMPI_NEEDS_OFFER = 16    /* the data of a known message, or the GPU work before its copy */
} gpmpi_need;

gpmpi_status gpmpi_messages_start(const gpmpi_thresholds *thresholds);

/* Every rank of the host must have stopped using its messages. */
void gpmpi_messages_finish(void);

/* Gives back pinned memory, unless a message is under way. */
void gpmpi_messages_trim(void);

/* Offers the data of new sends, if the application's GPU work is over. Their receivers can then
 * take it as soon as they know their messages. */
void gpmpi_messages_offer_new(void);

/* Launches this rank's copies, or queues its jobs, if no receive is left that could add one. */
void gpmpi_messages_launch_if_gathered(void);

/* Advances a bounded number of messages, and launches the copies that should not wait for more.
 * `needs` holds what a caller is waiting for that returns only once all of that has come. A caller
 * that any one message could satisfy passes GPMPI_NEEDS_COPY alone. */
void gpmpi_messages_progress(uint32_t needs);

/* Whether gpmpi_messages_progress has any message or copy left to finish. */
bool gpmpi_messages_pending(void);

/* Whether the program still has a send or receive of device memory to complete. It may
 * not destroy its context until then. */
bool gpmpi_messages_in_use(void);

#endif
