#include "backend/direct/messages/jobs.h"

#include <stdlib.h>

#include "backend/direct/messages/batch.h"

/* A job that this rank has taken as the launcher. */
typedef struct job {
    gpmpi_copy copy;
    gpmpi_record *record;
    struct job *next_spare;
} job;

/* A rank takes part in one queue at a time. On any other GPU it launches its own copies. */
static gpmpi_gpu *own_gpu;
static gpmpi_gpu_queue *queue;
static uint8_t queue_number = GPMPI_NO_GPU;

static gpmpi_record *newest, *oldest; /* this rank's jobs that have yet to be pushed */
static uint32_t own_jobs;             /* added, and not yet done */
static uint64_t queued_ns;            /* when the first of those was added */
static uint32_t taken_jobs;
static job *spare_jobs;

/* Since when this rank has been asking for launch number `asked_for`. */
static uint64_t asked_for, asked_ns;

uint8_t gpmpi_jobs_use(gpmpi_gpu *gpu)
{
    if (gpu == own_gpu)
        return queue_number;
    const uint8_t number = gpmpi_gpu_queue_find(gpu->key);
    gpmpi_guard guard;
    if (own_jobs == 0 && gpmpi_gpu_enter(gpu, &guard) == GPMPI_OK) { /* for gpmpi_gpu_alive */
        gpmpi_gpu_leave(&guard);
        own_gpu = gpu;
        queue_number = number;
        queue = number == GPMPI_NO_GPU || gpu->mps ? NULL : gpmpi_gpu_queue_at(number);
        atomic_store_explicit(&gpmpi_messages.mailbox->gpu, (uint8_t)(number + 1),
                              memory_order_relaxed);
    }
    return number;
}

static bool is_launcher(const gpmpi_gpu *gpu, bool if_none)
{
    const uint32_t launcher =
        atomic_load_explicit(gpmpi_arena_last_launcher(gpu), memory_order_relaxed);
    return launcher == gpmpi_host.rank + 1 || (if_none && launcher == 0);
}

void gpmpi_jobs_claim(const gpmpi_gpu *gpu)
{
    if (!gpu->mps && !is_launcher(gpu, false))
        atomic_store_explicit(gpmpi_arena_last_launcher(gpu), gpmpi_host.rank + 1,
                              memory_order_relaxed);
}

bool gpmpi_jobs_time_sliced(gpmpi_gpu *gpu, uint32_t peer)
{
    const uint8_t theirs = atomic_load_explicit(&gpmpi_mailbox_of(peer)->gpu, memory_order_relaxed);
    /* A peer that has not named its GPU yet may well be on this one. */
    return !gpu->mps && (theirs == 0 || theirs - 1 == gpmpi_jobs_use(gpu));
}

bool gpmpi_jobs_accepted(const gpmpi_gpu *gpu)
{
    return gpu == own_gpu && queue;
}

void gpmpi_jobs_add(gpmpi_record *record)
{
    record->next = gpmpi_record_offset(newest);
    newest = record;
    if (!oldest)
        oldest = record;
    if (own_jobs++ == 0)
        queued_ns = gpmpi_messages.now_ns;
}

void gpmpi_jobs_done(void)
{
    own_jobs--;
}

static void finish_job(gpmpi_copy *copy)
{
    job *finished = (job *)copy;
    gpmpi_record_enter(finished->record,
                       copy->status == GPMPI_OK ? GPMPI_RECORD_COPIED : GPMPI_RECORD_RETURNED);
    finished->next_spare = spare_jobs;
    spare_jobs = finished;
    taken_jobs--;
}

static void take_job(gpmpi_record *record)
{
    job *taken = spare_jobs ? spare_jobs : calloc(1, sizeof *taken);
    if (!taken) {
        gpmpi_record_enter(record, GPMPI_RECORD_RETURNED);
        return;
    }
    spare_jobs = taken->next_spare;
    taken_jobs++;
    taken->record = record;
    gpmpi_copy *copy = &taken->copy;
    copy->gpu = own_gpu;
    copy->bytes = record->bytes;
    copy->finished = finish_job;
    atomic_store_explicit(&record->launcher, (uint16_t)(gpmpi_host.rank + 1), memory_order_relaxed);
    if (gpmpi_location_map_buffer(&copy->from, own_gpu, record, GPMPI_SOURCE) &&
        gpmpi_location_map_buffer(&copy->to, own_gpu, record, GPMPI_TARGET)) {
        gpmpi_batch_add(copy);
        return;
    }
    gpmpi_location_unmap(&copy->from);
    copy->status = GPMPI_ERR_CUDA;
    finish_job(copy);
}

static bool take_jobs(void)
{
    if (!gpmpi_gpu_alive(own_gpu))
        return false;
    gpmpi_jobs_claim(own_gpu);
    gpmpi_record *record = gpmpi_record_stack_take(&queue->jobs);
    atomic_fetch_add_explicit(&queue->launches, 1, memory_order_relaxed);
    while (record) {
        gpmpi_record *next = gpmpi_record_at(record->next);
        __builtin_prefetch(next, 1);
        take_job(record);
        record = next;
    }
    return true;
}

/* Asks the launcher for launch number `launch`. Returns whether it has left this rank waiting. */
static bool ask_launcher(uint64_t launch)
{
    if (atomic_load_explicit(&queue->wanted, memory_order_relaxed) != launch)
        atomic_store_explicit(&queue->wanted, launch, memory_order_relaxed);
    if (asked_for != launch) {
        asked_for = launch;
        asked_ns = gpmpi_messages.now_ns;
    }
    return gpmpi_messages.now_ns >= asked_ns + gpmpi_messages.thresholds->takeover_ns;
}

bool gpmpi_jobs_progress(bool wanted)
{
    if (!queue)
        return false;
    if (newest)
        gpmpi_record_stack_push(&queue->jobs, newest, oldest);
    newest = oldest = NULL;
    /* Only while it has messages of its own can a rank be sure that its context stays. */
    if (!gpmpi_messages_in_use())
        return false;
    const uint64_t launch = atomic_load_explicit(&queue->launches, memory_order_relaxed) + 1;
    if (gpmpi_record_stack_is_empty(&queue->jobs))
        return false;
    if (own_jobs > 0 &&
        gpmpi_messages.now_ns >= queued_ns + gpmpi_messages.thresholds->job_patience_ns)
        wanted = true;
    if (!is_launcher(own_gpu, true))
        return wanted && ask_launcher(launch) && take_jobs();
    return (wanted || atomic_load_explicit(&queue->wanted, memory_order_relaxed) == launch) &&
           take_jobs();
}

bool gpmpi_jobs_running(void)
{
    return taken_jobs > 0;
}
