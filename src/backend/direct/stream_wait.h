/* How a nonblocking or persistent collective waits for the GPU work that the program queued before
 * its start. Normally a rank votes once an event shows that this work is over. The rank that
 * expects to be the launcher may instead "defer" the wait, and vote at once. If it does launch, the
 * GPU waits for the event, which spares the host a slow query. Otherwise the rank waits after the
 * vote.
 *
 * No function here blocks, unless the GPU is too full for an event. */
#ifndef GPMPI_BACKEND_DIRECT_STREAM_WAIT_H
#define GPMPI_BACKEND_DIRECT_STREAM_WAIT_H

#include "backend/direct/transfer.h"

/* Zero it first. */
typedef struct gpmpi_stream_wait {
    gpmpi_event event;  /* completes after the GPU work that was queued before the start */
    gpmpi_gpu *claimed; /* the GPU whose event stream this rank has claimed in order to defer */
    /* After the vote: the rank that has deferred, and whether the others wait for it. */
    uint32_t deferring_rank;
    bool all_wait;
} gpmpi_stream_wait;

/* Call this in the MPI call that starts the request. It defers only if `team` has no pending call,
 * and then sets `claimed`. The vote must then have GPMPI_HAS_DEFERRED_SYNC. */
gpmpi_status gpmpi_stream_wait_begin(gpmpi_stream_wait *wait, const gpmpi_operation *operation,
                                     gpmpi_team *team, bool team_is_idle);

/* Returns GPMPI_PENDING until this rank may vote. */
gpmpi_status gpmpi_stream_wait_before_vote(gpmpi_stream_wait *wait);

/* Every rank calls this after gpmpi_transfer_begin, if `rank` has deferred. If it returns true, the
 * transfer's first step must wait until gpmpi_stream_wait_after_vote has returned GPMPI_OK. */
bool gpmpi_stream_wait_expect(gpmpi_stream_wait *wait, const gpmpi_transfer *transfer,
                              uint32_t rank);
gpmpi_status gpmpi_stream_wait_after_vote(gpmpi_stream_wait *wait, gpmpi_transfer *transfer,
                                          gpmpi_vote *vote);

/* Releases the event and the event stream, once the call is over. */
void gpmpi_stream_wait_end(gpmpi_stream_wait *wait);

#endif
