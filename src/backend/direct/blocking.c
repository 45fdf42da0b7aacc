/* Blocking calls. Once the queue is empty the calling thread has the lane to itself. */
#include "backend/direct/direct.h"
#include "backend/direct/queue.h"
#include "core/runtime.h"
#include "util/settings.h"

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

/* After a timeout, a kernel that is still held back would write to buffers that have been left. */
bool gpmpi_direct_puts_off_fence(const gpmpi_operands *operands)
{
    const gpmpi_queue *queue = (const gpmpi_queue *)operands->comm->direct;
    return queue && atomic_load(&queue->open) == 0 && queue->transfer->streak > 0 &&
           queue->transfer->last_launcher == operands->comm->rank && operands->gpu &&
           !operands->many_gpus && gpmpi_config.sync == GPMPI_SYNC_DEFAULT_STREAM &&
           !gpmpi_process.any_timeout;
}

/* The word changes again only after another vote, so every rank has read it by then. */
static gpmpi_status make_up_fence(const gpmpi_operands *operands, gpmpi_transfer *transfer,
                                  uint32_t rank)
{
    gpmpi_lane *lane = transfer->lane;
    gpmpi_wait wait = {0};
    gpmpi_watch watch = {0};
    const uint64_t count = ++transfer->fences;
    transfer->unfenced = false;
    transfer->streak = 0;
    if (rank == lane->rank) {
        const gpmpi_status status = gpmpi_operands_await(operands, false);
        atomic_store_explicit(&lane->board->fences, count << 8 | status, memory_order_release);
        return status;
    }
    lane->awaited = (int32_t)rank;
    for (;; pause_on(operands, &wait, &watch)) {
        const uint64_t word = atomic_load_explicit(&lane->board->fences, memory_order_acquire);
        if (word >> 8 == count)
            return (uint8_t)word == GPMPI_OK ? GPMPI_OK : GPMPI_ERR_PEER;
        const gpmpi_status health = gpmpi_lane_health(lane);
        if (health != GPMPI_OK)
            return health;
    }
}

gpmpi_status gpmpi_direct_fence(const gpmpi_operands *operands)
{
    const gpmpi_queue *queue = (const gpmpi_queue *)operands->comm->direct;
    return queue && queue->transfer->unfenced
               ? make_up_fence(operands, queue->transfer, queue->transfer->last_launcher)
               : GPMPI_OK;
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
    if (status == GPMPI_OK)
        status = gpmpi_queue_check(queue, tally, ballot);
    if (status == GPMPI_OK && queue)
        queue->transfer->unfenced = (tally->traits & GPMPI_HAS_UNFENCED) != 0;
    return status;
}

gpmpi_status gpmpi_direct_run(const gpmpi_operands *operands, const gpmpi_tally *tally,
                              gpmpi_reason *refusal)
{
    gpmpi_transfer *transfer = ((gpmpi_queue *)operands->comm->direct)->transfer;
    gpmpi_wait wait = {0};
    gpmpi_watch watch = {0};
    const uint32_t previous = transfer->last_launcher;
    gpmpi_transfer_begin(transfer, tally, (gpmpi_mode){0});
    gpmpi_status status = transfer->unfenced && !gpmpi_transfer_rests_on(transfer, previous)
                              ? make_up_fence(operands, transfer, previous)
                              : GPMPI_OK;
    if (status != GPMPI_OK)
        return status;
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
