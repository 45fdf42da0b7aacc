/* Starts and finishes the parts of the backend's messages, and advances them in turn. */
#include "backend/direct/messages/messages.h"

#include <stdlib.h>

#include "backend/direct/messages/batch.h"
#include "backend/direct/messages/incoming.h"
#include "backend/direct/messages/jobs.h"
#include "backend/direct/messages/mark.h"
#include "backend/direct/messages/outgoing.h"
#include "backend/direct/messages/space.h"

gpmpi_messages_state gpmpi_messages;

gpmpi_status gpmpi_messages_start(const gpmpi_thresholds *thresholds)
{
    gpmpi_messages =
        (gpmpi_messages_state){.thresholds = thresholds,
                               .mailbox = gpmpi_mailbox_of(gpmpi_host.rank),
                               .peers = calloc(gpmpi_host.size, sizeof *gpmpi_messages.peers)};
    const gpmpi_status status = gpmpi_messages.peers ? gpmpi_space_start() : GPMPI_ERR_MEMORY;
    return status == GPMPI_OK ? gpmpi_incoming_start_all() : status;
}

void gpmpi_messages_finish(void)
{
    gpmpi_batch_finish();
    gpmpi_outgoing_finish();
    gpmpi_incoming_finish_all();
    gpmpi_marks_finish();
    gpmpi_space_finish();
    free(gpmpi_messages.peers);
    gpmpi_messages.peers = NULL;
}

void gpmpi_messages_trim(void)
{
    if (!gpmpi_messages_pending())
        gpmpi_space_unpin();
}

void gpmpi_messages_offer_new(void)
{
    gpmpi_marks_progress();
    gpmpi_outgoing_progress();
    gpmpi_batch_launch(false);
}

void gpmpi_messages_launch_if_gathered(void)
{
    if (gpmpi_messages.device_receives > 0 || gpmpi_incoming_any_waiting())
        return;
    gpmpi_jobs_push();
    gpmpi_batch_launch(true);
}

/* While the caller still expects other messages, launching would not let it return any sooner, and
 * one later launch can take them all. */
void gpmpi_messages_progress(uint32_t needs)
{
    gpmpi_marks_progress();
    gpmpi_outgoing_progress();
    gpmpi_incoming_progress();
    const bool awaits_offer = gpmpi_incoming_any_waiting();
    if (!awaits_offer && (needs & GPMPI_NEEDS_OFFER)) /* the last one has just come */
        needs = (needs & ~(uint32_t)GPMPI_NEEDS_OFFER) | GPMPI_NEEDS_COPY;
    const bool has_jobs = gpmpi_jobs_progress(needs == GPMPI_NEEDS_COPY, awaits_offer);
    gpmpi_batch_progress(has_jobs || !(needs & (GPMPI_NEEDS_SENDER | GPMPI_NEEDS_OFFER)));
}

bool gpmpi_messages_pending(void)
{
    return gpmpi_outgoing_pending() || gpmpi_incoming_pending() || gpmpi_batch_pending() ||
           gpmpi_marks_pending();
}

bool gpmpi_messages_in_use(void)
{
    return gpmpi_outgoing_in_use() || gpmpi_incoming_in_use() || gpmpi_messages.device_receives > 0;
}
