/* An "exchange" is a point-to-point call that gpmpi completes itself: a send, a tracked receive, or
 * both. Unless the call is blocking, it is an own request (request/request.h).
 */
#ifndef GPMPI_P2P_EXCHANGE_H
#define GPMPI_P2P_EXCHANGE_H

#include "p2p/receive.h"
#include "p2p/send.h"
#include "request/request.h"

typedef struct gpmpi_exchange {
    gpmpi_request request;
    gpmpi_comm *comm;
    gpmpi_kind kind;
    gpmpi_form form;
    bool sends, receives;
    gpmpi_status sent, received; /* each half's outcome, or GPMPI_PENDING */
    uint64_t finished_ns;
    MPI_Status status;
    gpmpi_send send;
    gpmpi_receive receive;
    gpmpi_report_time start_time; /* of the call that started its request, under GPMPI_REPORT */
} gpmpi_exchange;

/* Returns NULL if there is no memory. */
gpmpi_exchange *gpmpi_exchange_allocate(void);
void gpmpi_exchange_free(gpmpi_exchange *exchange);

/* Describes the call's buffers. The exchange holds nothing yet, and may just be freed.
 * GPMPI_ERR_INVALID means that the library will reject the call. */
gpmpi_status gpmpi_exchange_describe(gpmpi_exchange *exchange, const gpmpi_p2p_call *call,
                                     gpmpi_comm *comm);

/* These two make the call, and return its MPI error code, already raised. The first takes the
 * exchange over. */
int gpmpi_exchange_run(gpmpi_exchange *described, const gpmpi_p2p_call *call);

/* For the receiving half of a call whose placeholder the library has received, with `status`. */
int gpmpi_exchange_run_matched(const gpmpi_p2p_call *call, gpmpi_comm *comm, gpmpi_record *record,
                               const MPI_Status *status);

/* Makes a request, with the handle `handle`, of an MPI_Irecv into host memory that the library has
 * already: see gpmpi_receive_start_posted. Returns false, with nothing done, if there is no memory.
 */
bool gpmpi_exchange_take_over(MPI_Request handle, const gpmpi_p2p_side *side, gpmpi_comm *comm,
                              MPI_Request posted, const MPI_Status *status);

#endif
