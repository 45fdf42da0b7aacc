/* The receiver's side of a message: from the moment that a receive is known to have matched a
 * record until the data is in its buffer. */
#ifndef GPMPI_BACKEND_DIRECT_MESSAGES_INCOMING_H
#define GPMPI_BACKEND_DIRECT_MESSAGES_INCOMING_H

#include "backend/direct/messages/batch.h"
#include "backend/direct/messages/mark.h"
#include "backend/direct/messages/pieces.h"

typedef enum gpmpi_incoming_stage {
    GPMPI_INCOMING_WAITING, /* for the application's work, or for the sender's offer */
    GPMPI_INCOMING_JOB,     /* the launcher copies */
    GPMPI_INCOMING_COPY,    /* this rank's batch copies */
    GPMPI_INCOMING_UNPACK,  /* this rank copies the whole message from host memory */
    GPMPI_INCOMING_REQUESTED,
    GPMPI_INCOMING_RING
} gpmpi_incoming_stage;

/* It must stay in place from its start until its status is no longer GPMPI_PENDING. */
typedef struct gpmpi_incoming {
    /* Set by the caller before gpmpi_incoming_start. */
    const gpmpi_block *block; /* the receive's buffer, of any kind of memory */
    gpmpi_mark *mark;         /* the application's work that comes first */
    const bool *may_write;    /* optional: the buffer is left alone until this is true */
    gpmpi_export_policy exports;

    /* The results. */
    gpmpi_status status;
    gpmpi_reason reason; /* for the report */
    uint64_t bytes;      /* of the message that fit the buffer */

    TAILQ_ENTRY(gpmpi_incoming) link;
    gpmpi_record *record;
    gpmpi_incoming_stage stage;
    gpmpi_export_holds holds;
    gpmpi_pieces *pieces;
    gpmpi_copy copy; /* its `from` also maps the ring */
} gpmpi_incoming;

/* Starts to receive the record's message, which is not empty. */
void gpmpi_incoming_start(gpmpi_incoming *message, gpmpi_record *record);

/* Advances the message, and returns its status. */
gpmpi_status gpmpi_incoming_test(gpmpi_incoming *message);

/* For a message that is still pending: what it waits for. */
gpmpi_need gpmpi_incoming_need(const gpmpi_incoming *message);

/* Returns false while the sender has yet to offer its data, so that its send is not complete. */
bool gpmpi_incoming_is_due(const gpmpi_incoming *message);

/* Sees whether the ranks that the message waits for are alive. This costs a system call. */
void gpmpi_incoming_check_peers(gpmpi_incoming *message);

/* These serve the functions of like names in messages.h. */
gpmpi_status gpmpi_incoming_start_all(void);
void gpmpi_incoming_finish_all(void);
void gpmpi_incoming_progress(void);
bool gpmpi_incoming_pending(void);
bool gpmpi_incoming_in_use(void);

/* Whether a message is in the stage GPMPI_INCOMING_WAITING. */
bool gpmpi_incoming_any_waiting(void);

#endif
