#include "backend/direct/stream_wait.h"

static void release_event_stream(gpmpi_stream_wait *wait)
{
    if (wait->claimed)
        gpmpi_gpu_release_event_stream(wait->claimed);
    wait->claimed = NULL;
}

/* A rank that defers votes before its GPU work is over, so ranks that wait for theirs would seem
 * late, and take over the launching. It therefore does not if its stream was busy the last time.
 * Nor does it before its kernels are loaded, since loading them needs an idle GPU. */
static bool may_defer(const gpmpi_operation *operation, const gpmpi_team *team)
{
    return gpmpi_operation_defers_sync(&operation->operands, team) && !team->stream_was_busy &&
           team->size * team->capacity <= operation->thresholds->deferred_request_blocks &&
           atomic_load_explicit(&operation->operands.gpu->kernels_ready, memory_order_acquire) &&
           !gpmpi_driver_in_host_function();
}

/* Unlike a blocking call, a request cannot leave its wait to the blocking stream. That would tie
 * its kernel to what the program queues after the start. */
gpmpi_status gpmpi_stream_wait_begin(gpmpi_stream_wait *wait, const gpmpi_operation *operation,
                                     gpmpi_team *team, bool team_is_idle)
{
    gpmpi_gpu *gpu = operation->operands.gpu;
    if (team_is_idle && may_defer(operation, team) && gpmpi_gpu_claim_event_stream(gpu)) {
        wait->claimed = gpu;
        if (gpmpi_event_mark_application(&wait->event, gpu) == GPMPI_OK && wait->event.handle)
            return GPMPI_OK;
        release_event_stream(wait);
    }
    const gpmpi_status status = gpmpi_event_after_application(&wait->event, gpu);
    team->stream_was_busy = wait->event.handle != NULL;
    return status;
}

gpmpi_status gpmpi_stream_wait_before_vote(gpmpi_stream_wait *wait)
{
    return wait->claimed ? GPMPI_OK : gpmpi_event_test(&wait->event);
}

/* If `rank` launches alone, the others need not wait for it to say that its GPU work is over. They
 * still do if any needs a bounce buffer. That work may be waiting for another request, which would
 * never get the bounce buffer while this one held it. */
bool gpmpi_stream_wait_expect(gpmpi_stream_wait *wait, const gpmpi_transfer *transfer,
                              uint32_t rank)
{
    const bool launches_alone = gpmpi_transfer_launches_alone(transfer, rank);
    wait->deferring_rank = rank;
    wait->all_wait = !launches_alone || transfer->any_bounce;
    if (!launches_alone)
        transfer->team->streak = 0;
    if (wait->all_wait)
        gpmpi_team_expect_sync(transfer->team);
    return wait->all_wait || rank == transfer->team->rank;
}

gpmpi_status gpmpi_stream_wait_after_vote(gpmpi_stream_wait *wait, gpmpi_transfer *transfer,
                                          gpmpi_vote *vote)
{
    if (wait->deferring_rank != transfer->team->rank)
        return gpmpi_team_test_sync(transfer->team, wait->deferring_rank);
    if (wait->claimed && !wait->all_wait &&
        gpmpi_transfer_launch_after(transfer, wait->event.handle))
        return GPMPI_OK;
    release_event_stream(wait);
    const gpmpi_status status = gpmpi_event_test(&wait->event);
    if (status == GPMPI_PENDING)
        return status;
    if (wait->all_wait) {
        gpmpi_team_announce_sync(transfer->team, status);
        return status;
    }
    /* A failure reaches the others through the transfer, or through the vote after a refusal. */
    transfer->status = status;
    vote->status = (uint8_t)status;
    return GPMPI_OK;
}

void gpmpi_stream_wait_end(gpmpi_stream_wait *wait)
{
    gpmpi_event_drop(&wait->event);
    release_event_stream(wait);
}
