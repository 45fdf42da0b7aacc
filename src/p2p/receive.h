/* The receiving half of an exchange (p2p/exchange.h): a tracked receive, into any kind of memory.
 *
 * The MPI library gets the program's buffer if it can write there, and otherwise a host copy, in
 * case a message with data comes. If an empty message comes instead, its record says whether that
 * is a placeholder. */
#ifndef GPMPI_P2P_RECEIVE_H
#define GPMPI_P2P_RECEIVE_H

#include "backend/direct/messages/incoming.h"
#include "backend/staged/host_copy.h"
#include "p2p/irregular.h"
#include "p2p/match.h"

typedef enum gpmpi_receive_stage {
    /* A blocking receive probes until its message has come. So it needs no host copy for a
     * placeholder, and the library reports truncation as it does from MPI_Recv. */
    GPMPI_RECEIVE_PROBING,
    GPMPI_RECEIVE_POSTED,
    GPMPI_RECEIVE_EMPTY,   /* it has an empty message, but earlier receives come first */
    GPMPI_RECEIVE_DIRECT,  /* it has a record */
    GPMPI_RECEIVE_ARRIVED, /* the library has the data, or an error */
    GPMPI_RECEIVE_DELIVERING
} gpmpi_receive_stage;

/* Zero it, up to `incoming`, before gpmpi_receive_describe. It must stay in place from then on. */
typedef struct gpmpi_receive {
    gpmpi_posted posted;
    gpmpi_p2p_side side; /* as the library gets it: with the host copy, once that is open */
    MPI_Comm handle;
    const gpmpi_comm *comm;
    gpmpi_form form;
    bool replace, opened;
    bool watched; /* it has no message yet, and is worth the progress thread's attention */
    gpmpi_host_copy data;
    MPI_Datatype type_reference;
    gpmpi_irregular *irregular; /* or NULL */

    gpmpi_receive_stage stage;
    MPI_Request request;
    bool active, cancelled, tested;
    MPI_Status status; /* its MPI_ERROR is the library's code, already raised */
    gpmpi_status failure;
    gpmpi_mark mark;
    const bool *may_write; /* optional: the buffer is left alone until this is true */
    uint64_t sent_bytes, check_ns;
    gpmpi_route route;
    gpmpi_incoming incoming;
} gpmpi_receive;

/* Finds out about the call's buffer. GPMPI_ERR_INVALID means that the library will reject the call.
 * Nothing is held until gpmpi_receive_open. */
gpmpi_status gpmpi_receive_describe(gpmpi_receive *receive, const gpmpi_p2p_call *call,
                                    const gpmpi_comm *comm);

/* The same for a buffer that is known to be host memory of a predefined type. */
void gpmpi_receive_describe_host(gpmpi_receive *receive, const gpmpi_p2p_call *call,
                                 const gpmpi_comm *comm);

/* These two return gpmpi's status. If that is GPMPI_OK, `status.MPI_ERROR` says whether the
 * library has failed. Whatever the outcome of opening, the receive must be closed. A receive that
 * has started gives GPMPI_PENDING, and from then on other threads may write its status. */
gpmpi_status gpmpi_receive_open(gpmpi_receive *receive);
gpmpi_status gpmpi_receive_start(gpmpi_receive *receive);

/* Starts a receive whose placeholder the library has already received, with `status`. */
void gpmpi_receive_start_matched(gpmpi_receive *receive, gpmpi_record *record,
                                 const MPI_Status *status);

/* Starts a receive into host memory that the library has already, as `request`, and puts it last in
 * the order of posting. If the library has completed it, `status` is the result, with its MPI_ERROR
 * field; otherwise NULL. Returns false, with nothing done, if there is no memory. */
bool gpmpi_receive_start_posted(gpmpi_receive *receive, MPI_Request request,
                                const MPI_Status *status);

void gpmpi_receive_close(gpmpi_receive *receive);

/* The rest need the lock. */

/* GPMPI_PENDING, or the outcome. */
gpmpi_status gpmpi_receive_test(gpmpi_receive *receive);

/* Cancels the receive, unless it has been matched. It must still be tested. */
void gpmpi_receive_cancel(gpmpi_receive *receive);

/* Whether the receive has been matched, and its send may have completed. */
static inline bool gpmpi_receive_is_due(const gpmpi_receive *receive)
{
    return receive->stage == GPMPI_RECEIVE_DIRECT ? gpmpi_incoming_is_due(&receive->incoming)
                                                  : receive->stage > GPMPI_RECEIVE_POSTED;
}

/* For an empty message with this key that a probe has found: gives the receives posted before it
 * their records. Returns whether the first record with the key, if any, is then the message's. If
 * not, the caller must try again later. */
bool gpmpi_receive_settle(gpmpi_match_key key);

/* For an empty message that has been received, and settled: returns its record if it is a
 * placeholder, and NULL if it really is empty. */
gpmpi_record *gpmpi_receive_claim(const gpmpi_comm *comm, const MPI_Status *status);

/* Looks for the messages of receives that the program is not testing. The second is for the
 * progress thread, and makes no MPI call. */
void gpmpi_receive_progress(void);
void gpmpi_receive_deduce(void);

bool gpmpi_receive_any_watched(void);

#endif
