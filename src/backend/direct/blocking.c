/* Blocking calls. Once the queue is empty the calling thread has the team to itself. */
#include "backend/direct/direct.h"
#include "backend/direct/queue.h"
#include "runtime/runtime.h"
#include "util/settings.h"

static void pause_on(const gpmpi_operands *operands, gpmpi_wait *wait, gpmpi_watchdog *watchdog)
{
    gpmpi_wait_pause(wait);
    if (wait->waited_ns > GPMPI_WATCH_AFTER_NS)
        gpmpi_team_watchdog(operands->comm->team, watchdog,
                            gpmpi_kind_mpi_name(operands->kind, operands->form),
                            operands->comm->handle);
}

void gpmpi_direct_prefetch(const gpmpi_comm *comm)
{
    if (comm->direct && atomic_load(&((const gpmpi_queue *)comm->direct)->open) == 0)
        gpmpi_team_prefetch(comm->team);
}

/* After a timeout, a kernel that is still held back would write to buffers that have been left. */
bool gpmpi_direct_puts_off_event(const gpmpi_operands *operands)
{
    const gpmpi_queue *queue = (const gpmpi_queue *)operands->comm->direct;
    return queue && atomic_load(&queue->open) == 0 && queue->transfer->streak > 0 &&
           queue->transfer->last_launcher == operands->comm->rank && operands->gpu &&
           !operands->many_gpus && gpmpi_config.sync == GPMPI_SYNC_DEFAULT_STREAM &&
           !gpmpi_process.any_timeout;
}

/* The word changes again only after another vote, so every rank has read it by then. */
static gpmpi_status make_up_event(const gpmpi_operands *operands, gpmpi_transfer *transfer,
                                  uint32_t rank)
{
    gpmpi_team *team = transfer->team;
    gpmpi_wait wait = {0};
    gpmpi_watchdog watchdog = {0};
    const uint64_t count = ++transfer->deferred_syncs;
    transfer->sync_deferred = false;
    transfer->streak = 0;
    if (rank == team->rank) {
        const gpmpi_status status = gpmpi_operands_await(operands, false);
        atomic_store_explicit(&team->control->deferred_syncs, count << 8 | status,
                              memory_order_release);
        return status;
    }
    team->awaited = (int32_t)rank;
    for (;; pause_on(operands, &wait, &watchdog)) {
        const uint64_t word =
            atomic_load_explicit(&team->control->deferred_syncs, memory_order_acquire);
        if (word >> 8 == count)
            return (uint8_t)word == GPMPI_OK ? GPMPI_OK : GPMPI_ERR_PEER;
        const gpmpi_status health = gpmpi_team_status(team);
        if (health != GPMPI_OK)
            return health;
    }
}

gpmpi_status gpmpi_direct_event(const gpmpi_operands *operands)
{
    const gpmpi_queue *queue = (const gpmpi_queue *)operands->comm->direct;
    return queue && queue->transfer->sync_deferred
               ? make_up_event(operands, queue->transfer, queue->transfer->last_launcher)
               : GPMPI_OK;
}

gpmpi_status gpmpi_direct_vote(const gpmpi_operands *operands, gpmpi_vote *vote,
                               gpmpi_vote_result *result)
{
    gpmpi_team *team = operands->comm->team;
    gpmpi_queue *queue = gpmpi_queue_of(operands->comm);
    gpmpi_wait wait = {0};
    gpmpi_watchdog watchdog = {0};
    while (queue && atomic_load(&queue->open) > 0) {
        gpmpi_queue_poll(queue, &watchdog);
        gpmpi_wait_pause(&wait);
    }
    gpmpi_status status = gpmpi_team_begin(team);
    if (status != GPMPI_OK)
        return status;
    if (queue)
        gpmpi_transfer_expose(queue->transfer, operands, gpmpi_queue_eagerness(operands), vote);
    else
        vote->status = GPMPI_ERR_MEMORY;
    gpmpi_team_publish(team, vote);
    if (queue)
        gpmpi_transfer_delay_polling(queue->transfer, vote);
    while ((status = gpmpi_team_collect(team, result)) == GPMPI_PENDING)
        pause_on(operands, &wait, &watchdog);
    if (status == GPMPI_OK)
        status = gpmpi_queue_check(queue, result, vote);
    if (status == GPMPI_OK && queue)
        queue->transfer->sync_deferred = (result->traits & GPMPI_HAS_DEFERRED_SYNC) != 0;
    return status;
}

gpmpi_status gpmpi_direct_run(const gpmpi_operands *operands, const gpmpi_vote_result *result,
                              gpmpi_reason *refusal)
{
    gpmpi_transfer *transfer = ((gpmpi_queue *)operands->comm->direct)->transfer;
    gpmpi_wait wait = {0};
    gpmpi_watchdog watchdog = {0};
    const uint32_t previous = transfer->last_launcher;
    gpmpi_transfer_begin(transfer, result, (gpmpi_mode){0});
    gpmpi_status status =
        transfer->sync_deferred && !gpmpi_transfer_launches_alone(transfer, previous)
            ? make_up_event(operands, transfer, previous)
            : GPMPI_OK;
    if (status != GPMPI_OK)
        return status;
    while ((status = gpmpi_transfer_step(transfer)) == GPMPI_PENDING)
        pause_on(operands, &wait, &watchdog);
    *refusal = transfer->refusal;
    return status;
}

void gpmpi_direct_end(gpmpi_comm *comm)
{
    if (comm->direct)
        gpmpi_transfer_end(((gpmpi_queue *)comm->direct)->transfer);
}
