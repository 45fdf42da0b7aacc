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
static uint32_t unpushed;             /* their number */
static bool expecting;                /* this rank is counted in the queue's `expecting` */
static uint32_t seen_jobs;            /* the queue's `queued` when this rank last took the jobs */
static uint64_t gather_until_ns;      /* while the launcher waits for those ranks, or 0 */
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
    if (own_jobs == 0 && !expecting &&
        gpmpi_gpu_enter(gpu, &guard) == GPMPI_OK) { /* for gpmpi_gpu_alive */
        gpmpi_gpu_leave(&guard);
        /* Inside the program's first call, this thread cannot start a kernel or a capture, as it
         * could while the progress thread loads. */
        (void)gpmpi_module_obstacle(gpu, GPMPI_IDLE_POLL);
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
    unpushed++;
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

/* A strided copy needs a kernel. Loading it could wait for this rank's application, which other
 * ranks' messages must not do. */
static bool can_launch(const gpmpi_record *record)
{
    return (!record->location[GPMPI_SOURCE].shaped && !record->location[GPMPI_TARGET].shaped) ||
           gpmpi_module_obstacle(own_gpu, GPMPI_IDLE_POLL) == GPMPI_WHY_NONE;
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
    copy->is_job = true;
    copy->finished = finish_job;
    if (can_launch(record) &&
        gpmpi_location_map_buffer(&copy->from, own_gpu, record, GPMPI_SOURCE) &&
        gpmpi_location_map_buffer(&copy->to, own_gpu, record, GPMPI_TARGET)) {
        gpmpi_batch_add(copy);
        return;
    }
    gpmpi_location_unmap(&copy->from);
    copy->status = GPMPI_ERR_CUDA;
    finish_job(copy);
}

void gpmpi_jobs_push(void)
{
    if (!newest)
        return;
    uint32_t number = atomic_fetch_add_explicit(&queue->queued, unpushed, memory_order_relaxed);
    for (const gpmpi_record *record = newest; unpushed > 0; unpushed--) {
        atomic_store_explicit(&queue->recent[number++ % GPMPI_JOB_HINTS],
                              gpmpi_record_offset(record), memory_order_relaxed);
        record = gpmpi_record_at(record->next);
    }
    gpmpi_record_stack_push(&queue->jobs, newest, oldest);
    newest = oldest = NULL;
}

static void prefetch_jobs(void)
{
    const uint32_t queued = atomic_load_explicit(&queue->queued, memory_order_relaxed);
    for (uint32_t age = (uint32_t)gpmpi_min(queued - seen_jobs, GPMPI_JOB_HINTS); age > 0; age--)
        __builtin_prefetch(gpmpi_record_at(atomic_load_explicit(
            &queue->recent[(queued - age) % GPMPI_JOB_HINTS], memory_order_relaxed)));
    seen_jobs = queued;
}

/* Every record gets the launcher's name first, so that its receiver notices if this rank dies. */
static bool take_jobs(void)
{
    prefetch_jobs();
    if (!gpmpi_gpu_alive(own_gpu))
        return false;
    gpmpi_jobs_claim(own_gpu);
    gpmpi_record *first = gpmpi_record_stack_take(&queue->jobs);
    atomic_fetch_add_explicit(&queue->launches, 1, memory_order_relaxed);
    gpmpi_location_lock();
    for (gpmpi_record *record = first; record; record = gpmpi_record_at(record->next))
        atomic_store_explicit(&record->launcher, (uint16_t)(gpmpi_host.rank + 1),
                              memory_order_relaxed);
    for (gpmpi_record *record = first, *next; record; record = next) {
        next = gpmpi_record_at(record->next);
        take_job(record);
    }
    gpmpi_location_unlock();
    return true;
}

/* Whether the launcher should wait a little for jobs that are about to come. */
static bool is_gathering(void)
{
    if (gather_until_ns == 0)
        gather_until_ns = gpmpi_messages.now_ns + gpmpi_messages.thresholds->gather_ns;
    if (atomic_load_explicit(&queue->expecting, memory_order_relaxed) > 0 &&
        gpmpi_messages.now_ns < gather_until_ns)
        return true;
    gather_until_ns = 0;
    return false;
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

bool gpmpi_jobs_progress(bool wanted, bool expects_more)
{
    if (!queue)
        return false;
    gpmpi_jobs_push();
    if (expects_more != expecting)
        atomic_fetch_add_explicit(&queue->expecting, expects_more ? 1 : UINT32_MAX,
                                  memory_order_relaxed);
    expecting = expects_more;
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
           !is_gathering() && take_jobs();
}

bool gpmpi_jobs_running(void)
{
    return taken_jobs > 0;
}
