#include "backend/direct/queue.h"

#include <stdlib.h>

#include "backend/vote.h"
#include "util/arith.h"
#include "util/log.h"

gpmpi_eagerness gpmpi_queue_eagerness(const gpmpi_operands *operands)
{
    const uint64_t bytes =
        gpmpi_max(operands->side[GPMPI_DIR_SEND].bytes, operands->side[GPMPI_DIR_RECV].bytes);
    const gpmpi_backend requested =
        gpmpi_select_requested(&operands->comm->policy, operands->kind, bytes).backend;
    if (requested == GPMPI_BACKEND_DIRECT)
        return GPMPI_EXPORT_ALWAYS;
    if (requested == GPMPI_BACKEND_STAGED ||
        (operands->traits & (GPMPI_HAS_HOST_OP | GPMPI_HAS_IRREGULAR)) ||
        atomic_load_explicit(&operands->comm->many_gpus, memory_order_relaxed))
        return GPMPI_EXPORT_NEVER;
    return bytes >= GPMPI_EAGER_BYTES || operands->form == GPMPI_PERSISTENT ? GPMPI_EXPORT_ALWAYS
                                                                            : GPMPI_EXPORT_REUSED;
}

gpmpi_status gpmpi_queue_check(const gpmpi_queue *queue, const gpmpi_vote_result *result,
                               const gpmpi_vote *own)
{
    const gpmpi_status status = gpmpi_vote_check(result, own);
    if (status == GPMPI_ERR_SIZES_DIFFER && gpmpi_vote_unbalanced(result))
        gpmpi_transfer_explain(queue->transfer, own);
    return status;
}

static gpmpi_status cast(gpmpi_queue *queue, gpmpi_job *job)
{
    gpmpi_status status = gpmpi_event_test(&job->event);
    if (status == GPMPI_PENDING)
        return status;
    if (status != GPMPI_OK)
        job->vote.status = (uint8_t)status;
    status = gpmpi_team_begin(queue->transfer->team);
    if (status != GPMPI_OK)
        return status;
    gpmpi_transfer_expose(queue->transfer, &job->operands,
                          job->on_host ? GPMPI_EXPORT_NEVER : job->eagerness, &job->vote);
    gpmpi_team_publish(queue->transfer->team, &job->vote);
    gpmpi_transfer_delay_polling(queue->transfer, &job->vote);
    job->stage = GPMPI_STAGE_VOTE;
    return GPMPI_OK;
}

static gpmpi_status count_votes(gpmpi_queue *queue, gpmpi_job *job)
{
    gpmpi_vote_result result;
    gpmpi_status status = gpmpi_team_collect(queue->transfer->team, &result);
    if (status == GPMPI_OK)
        status = gpmpi_queue_check(queue, &result, &job->vote);
    if (status != GPMPI_OK)
        return status;
    if (result.traits & GPMPI_HAS_IRREGULAR) /* too late to hand it to the MPI library */
        return job->operands.opaque ? GPMPI_ERR_LIMIT
                                    : (job->operands.aliased ? GPMPI_ERR_BUFFER : GPMPI_ERR_PEER);
    job->on_host |= !(result.traits & GPMPI_HAS_DEVICE);
    gpmpi_transfer_begin(queue->transfer, &result, (gpmpi_mode){.on_host = job->on_host});
    job->stage = GPMPI_STAGE_TRANSFER;
    return GPMPI_OK;
}

/* A refusal cannot send the call to the MPI library any more, so all ranks take another turn in
 * which nothing is mapped or launched. */
static gpmpi_status advance_job(gpmpi_queue *queue, gpmpi_job *job)
{
    gpmpi_status status = job->stage == GPMPI_STAGE_EVENT ? cast(queue, job) : GPMPI_OK;
    if (status == GPMPI_OK && job->stage == GPMPI_STAGE_VOTE)
        status = count_votes(queue, job);
    if (status == GPMPI_OK)
        status = gpmpi_transfer_step(queue->transfer);
    if (status == GPMPI_PENDING || job->stage == GPMPI_STAGE_EVENT)
        return status;
    const gpmpi_reason refusal = queue->transfer->refusal;
    gpmpi_transfer_end(queue->transfer);
    if (status != GPMPI_OK || refusal == GPMPI_WHY_NONE)
        return status;
    if (job->on_host)
        return GPMPI_ERR_MEMORY;
    GPMPI_WARN_ONCE("%s goes through host memory, without kernels: %s",
                    gpmpi_kind_mpi_name(job->operands.kind, job->operands.form),
                    gpmpi_reason_meaning(refusal));
    job->on_host = true;
    job->stage = GPMPI_STAGE_EVENT;
    return GPMPI_PENDING;
}

static void advance(gpmpi_queue *queue)
{
    for (gpmpi_job *job; (job = queue->head);) {
        const gpmpi_status status = advance_job(queue, job);
        if (status == GPMPI_PENDING)
            return;
        queue->head = job->next;
        if (!queue->head)
            queue->tail = &queue->head;
        atomic_fetch_sub(&queue->open, 1);
        atomic_store_explicit(&job->outcome, status, memory_order_release);
    }
}

/* A thread that polls does the work sooner, and with a warmer cache. */
static bool help(gpmpi_chore *chore)
{
    gpmpi_queue *queue = (gpmpi_queue *)((char *)chore - offsetof(gpmpi_queue, chore));
    const bool tended = atomic_exchange_explicit(&queue->tended, false, memory_order_relaxed);
    if (atomic_load(&queue->open) == 0)
        return tended;
    if (!tended && pthread_mutex_trylock(&queue->lock) == 0) {
        advance(queue);
        pthread_mutex_unlock(&queue->lock);
    }
    return true;
}

void gpmpi_queue_poll(gpmpi_queue *queue, gpmpi_watchdog *watchdog)
{
    atomic_store_explicit(&queue->tended, true, memory_order_relaxed);
    if (pthread_mutex_trylock(&queue->lock) != 0)
        return;
    advance(queue);
    const gpmpi_job *job = queue->head;
    if (job && job->stage != GPMPI_STAGE_EVENT)
        gpmpi_team_watchdog(queue->transfer->team, watchdog,
                            gpmpi_kind_mpi_name(job->operands.kind, job->operands.form),
                            job->operands.comm->handle);
    pthread_mutex_unlock(&queue->lock);
}

void gpmpi_queue_add(gpmpi_queue *queue, gpmpi_job *job, gpmpi_status status)
{
    job->event = (gpmpi_event){0};
    if (atomic_load(&queue->open) == 0)
        gpmpi_team_prefetch(queue->transfer->team);
    if (status == GPMPI_OK)
        status = gpmpi_operands_await(&job->operands, true);
    if (status == GPMPI_OK)
        status = gpmpi_event_after_application(&job->event, job->operands.gpu);
    job->vote = gpmpi_vote_make(&job->operands, status);
    job->eagerness = gpmpi_queue_eagerness(&job->operands);
    job->next = NULL;
    job->stage = GPMPI_STAGE_EVENT;
    job->on_host = false;
    atomic_store_explicit(&job->outcome, GPMPI_PENDING, memory_order_relaxed);
    if (!queue->enlisted)
        gpmpi_progress_thread_add(&queue->chore);
    queue->enlisted = true;
    atomic_store_explicit(&queue->tended, true, memory_order_relaxed);
    pthread_mutex_lock(&queue->lock);
    *queue->tail = job;
    queue->tail = &job->next;
    atomic_fetch_add(&queue->open, 1);
    advance(queue);
    pthread_mutex_unlock(&queue->lock);
    gpmpi_progress_thread_alert();
}

static void destroy_part(gpmpi_comm_part *part)
{
    gpmpi_queue_destroy((gpmpi_queue *)part);
}

gpmpi_queue *gpmpi_queue_create(gpmpi_team *team)
{
    gpmpi_queue *queue = calloc(1, sizeof *queue);
    gpmpi_transfer *transfer = gpmpi_transfer_create(team);
    if (!queue || !transfer) {
        free(queue);
        gpmpi_transfer_destroy(transfer);
        return NULL;
    }
    queue->part.destroy = destroy_part;
    queue->chore.advance = help;
    queue->tail = &queue->head;
    queue->transfer = transfer;
    pthread_mutex_init(&queue->lock, NULL);
    return queue;
}

void gpmpi_queue_destroy(gpmpi_queue *queue)
{
    if (!queue)
        return;
    if (queue->enlisted)
        gpmpi_progress_thread_remove(&queue->chore);
    pthread_mutex_lock(&queue->lock); /* another thread may be about to unlock it */
    pthread_mutex_unlock(&queue->lock);
    pthread_mutex_destroy(&queue->lock);
    gpmpi_transfer_destroy(queue->transfer);
    free(queue);
}

gpmpi_queue *gpmpi_queue_of(gpmpi_comm *comm)
{
    if (!comm->direct)
        comm->direct = (gpmpi_comm_part *)gpmpi_queue_create(comm->team);
    return (gpmpi_queue *)comm->direct;
}
