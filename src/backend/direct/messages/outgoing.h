/* The sender's side of a message: from the delivery of its record until the receiver is done.
 *
 * The sender offers its buffer in place if other ranks can map it. Otherwise it copies the whole
 * message to a bounce buffer and offers that, or, if there is no room, passes it through a ring
 * once the receiver asks. A message may outlive its MPI request, so this module owns it. */
#ifndef GPMPI_BACKEND_DIRECT_MESSAGES_OUTGOING_H
#define GPMPI_BACKEND_DIRECT_MESSAGES_OUTGOING_H

#include "backend/direct/messages/mark.h"
#include "datatype/block.h"

typedef struct gpmpi_outgoing gpmpi_outgoing;

/* What the MPI library matches a message by, and where it goes. */
typedef struct gpmpi_envelope {
    uint64_t comm_id;
    int32_t source, tag;
    uint32_t receiver; /* its rank on the host */
} gpmpi_envelope;

typedef struct gpmpi_outgoing_setup {
    gpmpi_envelope envelope;
    const gpmpi_block *block; /* device memory; its layout must live until the send is complete */
    gpmpi_mark mark; /* the application's work that comes first; the message takes it over */
    gpmpi_export_policy exports;
    gpmpi_reason reason; /* for the report, if a setting or a rule has chosen this backend */
    bool must_copy;      /* a receive is about to overwrite the buffer */
} gpmpi_outgoing_setup;

/* What the sender's MPI request needs to know. */
typedef struct gpmpi_outgoing_state {
    gpmpi_status
        status; /* GPMPI_PENDING until the send can complete, whatever the program does next */
    gpmpi_reason reason; /* for the report, once it can */
    bool buffer_is_free; /* the program's buffer will not be read again */
} gpmpi_outgoing_state;

/* Delivers the record of a message. The caller must send its placeholder next. Returns NULL, with
 * nothing done, if there is no memory for a record. */
gpmpi_outgoing *gpmpi_outgoing_start(const gpmpi_outgoing_setup *setup);

/* The same for a message that really is empty. That one needs no release. */
gpmpi_outgoing *gpmpi_outgoing_log_empty(const gpmpi_envelope *envelope);

/* Straight after either: the MPI library has refused to send the empty message. */
void gpmpi_outgoing_refused(gpmpi_outgoing *message);

/* The message's state, which stays at that address until the release. */
const gpmpi_outgoing_state *gpmpi_outgoing_state_of(const gpmpi_outgoing *message);

/* The GPU that has the data of a record of this rank's own, or NULL if that is on the host. */
const gpmpi_gpu *gpmpi_outgoing_gpu(const gpmpi_record *record);

void gpmpi_outgoing_advance(gpmpi_outgoing *message);

/* For a message that is still pending: what it waits for. GPMPI_NEEDS_BUFFER means that the data is
 * ready, but the receiver has not taken it. */
gpmpi_need gpmpi_outgoing_need(const gpmpi_outgoing *message);

/* Tells the receiver that the placeholder has been matched, so that its progress thread may find
 * the receive. Returns whether the receiver knows the receive already. */
bool gpmpi_outgoing_announce_match(gpmpi_outgoing *message);

/* Copies the data to host memory, unless the receiver takes it first, so that the send can complete
 * without the receiver. */
void gpmpi_outgoing_buffer(gpmpi_outgoing *message);

/* Makes the send fail, because the receiver has died, or the placeholder could not be sent. Returns
 * false, with nothing done, while a copy of this rank's is in flight, or if the send is over. */
bool gpmpi_outgoing_abandon(gpmpi_outgoing *message, gpmpi_status status);

/* The caller has no more use for a message that is no longer pending. */
void gpmpi_outgoing_release(gpmpi_outgoing *message);

/* These serve the functions of the same names in messages.h. */
void gpmpi_outgoing_progress(void);
bool gpmpi_outgoing_pending(void);
bool gpmpi_outgoing_in_use(void);
void gpmpi_outgoing_finish(void);

#endif
