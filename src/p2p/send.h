/* The sending half of an exchange (p2p/exchange.h). Its data goes by `direct`, behind a
 * placeholder, or else through the MPI library. */
#ifndef GPMPI_P2P_SEND_H
#define GPMPI_P2P_SEND_H

#include "backend/direct/messages/outgoing.h"
#include "backend/staged/host_copy.h"
#include "p2p/engine.h"
#include "p2p/irregular.h"

/* Zero it before gpmpi_send_describe. It must stay in place from then on. */
typedef struct gpmpi_send {
    gpmpi_p2p_side side; /* as the library gets it: with the host copy, once that is open */
    gpmpi_send_mode mode;
    MPI_Comm handle;
    const gpmpi_comm *comm;
    int32_t receiver; /* its rank on the host, or -1 if it can get no placeholder */
    bool persistent, replace, opened;
    gpmpi_host_copy data;
    MPI_Datatype type_reference;
    gpmpi_irregular *irregular; /* or NULL */

    /* The library's requests for the placeholder and for the data, and the one that is active. */
    MPI_Request empty, full, *active;
    int code; /* the library's, already raised */
    gpmpi_route route;
    gpmpi_outgoing *message;
    const gpmpi_outgoing_state *state;
    uint64_t untaken_since_ns, check_ns;
} gpmpi_send;

/* Finds out about the call's buffer and its receiver. GPMPI_ERR_INVALID means that the library will
 * reject the call. Nothing is held until gpmpi_send_open. */
gpmpi_status gpmpi_send_describe(gpmpi_send *send, const gpmpi_p2p_call *call,
                                 const gpmpi_comm *comm);

/* Sets `route` for a send of device memory, and returns whether that is `direct`. */
bool gpmpi_send_select(gpmpi_send *send, bool may_wait);

/* These return gpmpi's status. If that is GPMPI_OK, `code` says whether the library has failed. */

/* Takes what the send keeps until it is closed. Whatever the outcome, it must be closed. */
gpmpi_status gpmpi_send_open(gpmpi_send *send);

/* Starts the send. A persistent one selects its route anew; any other has done so already. */
gpmpi_status gpmpi_send_start(gpmpi_send *send);

/* GPMPI_PENDING, or the outcome. The caller holds the lock. */
gpmpi_status gpmpi_send_test(gpmpi_send *send);

/* Once the outcome has been taken. The caller holds the lock. */
void gpmpi_send_end(gpmpi_send *send);

void gpmpi_send_close(gpmpi_send *send);

#endif
