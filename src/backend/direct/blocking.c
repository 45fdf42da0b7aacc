/* Blocking calls. Once the queue is empty the calling thread has the lane to itself. */
#include "backend/direct/direct.h"
#include "backend/direct/queue.h"

static void pause_on(const gpmpi_operands *operands, gpmpi_wait *wait, gpmpi_watch *watch)
{
    gpmpi_wait_pause(wait);
    if (wait->waited_ns > GPMPI_WATCH_AFTER_NS)
        gpmpi_lane_watch(operands->comm->lane, watch,
                         gpmpi_kind_mpi_name(operands->kind, operands->form),
                         operands->comm->handle);
}

void gpmpi_direct_prefetch(const gpmpi_comm *comm)
{
    if (comm->direct && atomic_load(&((const gpmpi_queue *)comm->direct)->open) == 0)
        gpmpi_lane_prefetch(comm->lane);
}

gpmpi_status gpmpi_direct_vote(const gpmpi_operands *operands, gpmpi_ballot *ballot,
                               gpmpi_tally *tally)
{
    gpmpi_lane *lane = operands->comm->lane;
    gpmpi_queue *queue = gpmpi_queue_of(operands->comm);
    gpmpi_wait wait = {0};
    gpmpi_watch watch = {0};
    while (queue && atomic_load(&queue->open) > 0) {
        gpmpi_queue_poll(queue, &watch);
        gpmpi_wait_pause(&wait);
    }
    gpmpi_status status = gpmpi_lane_open(lane);
    if (status != GPMPI_OK)
        return status;
    if (queue)
        gpmpi_transfer_expose(queue->transfer, operands, gpmpi_queue_eagerness(operands), ballot);
    else
        ballot->status = GPMPI_ERR_MEMORY;
    gpmpi_lane_cast(lane, ballot);
    if (queue)
        gpmpi_transfer_give_way(queue->transfer, ballot);
    while ((status = gpmpi_lane_gather(lane, tally)) == GPMPI_PENDING)
        pause_on(operands, &wait, &watch);
    return status == GPMPI_OK ? gpmpi_queue_check(queue, tally, ballot) : status;
}

gpmpi_status gpmpi_direct_run(const gpmpi_operands *operands, const gpmpi_tally *tally,
                              gpmpi_reason *refusal)
{
    gpmpi_transfer *transfer = ((gpmpi_queue *)operands->comm->direct)->transfer;
    gpmpi_wait wait = {0};
    gpmpi_watch watch = {0};
    gpmpi_status status;
    gpmpi_transfer_begin(transfer, tally, (gpmpi_mode){0});
    while ((status = gpmpi_transfer_step(transfer)) == GPMPI_PENDING)
        pause_on(operands, &wait, &watch);
    *refusal = transfer->refusal;
    return status;
}

void gpmpi_direct_end(gpmpi_comm *comm)
{
    if (comm->direct)
        gpmpi_transfer_end(((gpmpi_queue *)comm->direct)->transfer);
}
