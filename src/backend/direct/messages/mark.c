#include "backend/direct/messages/mark.h"

#include <stdlib.h>

#include "backend/direct/messages/jobs.h"
#include "cuda/event.h"
#include "cuda/retry.h"
#include "report/report.h"
#include "util/settings.h"

/* A GPU has this many events at first. When all are in use, the driver is asked before more are
 * made. */
#define FIRST_EVENTS 64

/* One context's marks, or under GPMPI_SYNC=per-thread those of one thread in it, since only the
 * events of one stream complete in order. They are numbered from 1, and mark n has the event n %
 * capacity. */
typedef struct gpmpi_mark_queue {
    struct gpmpi_mark_queue *next;
    gpmpi_gpu *gpu;
    uint64_t thread; /* see thread_number */
    CUevent *events; /* made on first use */
    uint64_t capacity, newest, passed;
    uint64_t failed;  /* the marks up to this one could not be queried */
    uint64_t holders; /* messages that have one of its marks */
    bool was_busy;
} mark_queue;

static mark_queue *queues;

/* Returns a number that no other thread has had, or 0 if all threads share a stream. */
static uint64_t thread_number(void)
{
    static uint64_t threads;
    static _Thread_local uint64_t own;
    if (gpmpi_config.sync != GPMPI_SYNC_PER_THREAD)
        return 0;
    if (own == 0)
        own = ++threads;
    return own;
}

static mark_queue *find_queue(const gpmpi_gpu *gpu)
{
    const uint64_t thread = thread_number();
    mark_queue *queue = queues;
    while (queue && (queue->gpu != gpu || queue->thread != thread))
        queue = queue->next;
    return queue;
}

/* Takes over another thread's queue if none of its marks is pending, since threads come and go. */
static mark_queue *add_queue(gpmpi_gpu *gpu)
{
    mark_queue *queue = queues;
    while (queue && (queue->gpu != gpu || queue->holders > 0 || queue->passed < queue->newest))
        queue = queue->next;
    if (!queue && (queue = calloc(1, sizeof *queue))) {
        *queue = (mark_queue){.next = queues, .gpu = gpu};
        queues = queue;
    }
    if (queue)
        queue->thread = thread_number();
    return queue;
}

/* If nobody holds a mark, the program may have destroyed the context, and its events with it. */
static bool is_pending(const mark_queue *queue)
{
    return queue->holders > 0 && queue->passed < queue->newest;
}

/* Returns whether the mark has been passed. */
static bool query(mark_queue *queue, uint64_t number)
{
    const gpmpi_status status = gpmpi_event_query(queue->events[number % queue->capacity]);
    if (status == GPMPI_PENDING) {
        gpmpi_report_stream_is_busy();
        queue->was_busy = true;
        return false;
    }
    queue->passed = number;
    if (status != GPMPI_OK)
        queue->failed = number;
    if (queue->was_busy) /* the context has just been running */
        gpmpi_jobs_claim(queue->gpu);
    queue->was_busy = false;
    return true;
}

static void query_all(mark_queue *queue)
{
    if (query(queue, queue->newest))
        return;
    while (queue->passed + 1 < queue->newest && query(queue, queue->passed + 1))
        continue;
}

static bool grow(mark_queue *queue)
{
    const uint64_t capacity = queue->capacity ? 2 * queue->capacity : FIRST_EVENTS;
    CUevent *events = calloc(capacity, sizeof(CUevent));
    if (!events)
        return false;
    for (uint64_t i = 0, number = queue->passed + 1; i < queue->capacity; i++, number++)
        events[number % capacity] = queue->events[number % queue->capacity];
    free(queue->events);
    queue->events = events;
    queue->capacity = capacity;
    return true;
}

static gpmpi_status add_mark(mark_queue *queue, bool ask_now)
{
    if (queue->holders == 0)
        queue->passed = queue->newest;
    if (queue->capacity > 0 && queue->newest - queue->passed == queue->capacity)
        query_all(queue);
    if (queue->newest - queue->passed >= queue->capacity && !grow(queue))
        return GPMPI_ERR_MEMORY;
    bool recorded = false;
    const gpmpi_status status = gpmpi_event_record_application(
        &queue->events[(queue->newest + 1) % queue->capacity], queue->gpu, ask_now, &recorded);
    if (status != GPMPI_OK)
        return status;
    queue->newest++;
    queue->was_busy |= ask_now && recorded;
    if (!recorded)
        queue->passed = queue->newest;
    return GPMPI_OK;
}

static void hold_newest(gpmpi_mark *mark, mark_queue *queue)
{
    *mark = (gpmpi_mark){0};
    if (queue && (queue->passed < queue->newest || queue->failed == queue->newest)) {
        *mark = (gpmpi_mark){queue, queue->newest};
        queue->holders++;
    }
}

gpmpi_status gpmpi_mark_set(gpmpi_mark *mark, gpmpi_gpu *gpu, bool ask_now)
{
    *mark = (gpmpi_mark){0};
    if (gpmpi_config.sync == GPMPI_SYNC_NONE)
        return GPMPI_OK;
    mark_queue *queue = find_queue(gpu);
    if (!queue && !(queue = add_queue(gpu)))
        return GPMPI_ERR_MEMORY;
    const gpmpi_status status = GPMPI_RETRY(add_mark(queue, ask_now));
    if (status == GPMPI_OK)
        hold_newest(mark, queue);
    return status;
}

void gpmpi_mark_repeat(gpmpi_mark *mark, const gpmpi_gpu *gpu)
{
    hold_newest(mark, find_queue(gpu));
}

gpmpi_status gpmpi_mark_test(gpmpi_mark *mark)
{
    if (!mark->queue)
        return GPMPI_OK;
    if (mark->number > mark->queue->passed)
        return GPMPI_PENDING;
    const bool failed = mark->number <= mark->queue->failed;
    gpmpi_mark_drop(mark);
    return failed ? GPMPI_ERR_CUDA : GPMPI_OK;
}

void gpmpi_mark_drop(gpmpi_mark *mark)
{
    if (mark->queue)
        mark->queue->holders--;
    mark->queue = NULL;
}

void gpmpi_marks_progress(void)
{
    for (mark_queue *queue = queues; queue; queue = queue->next)
        if (is_pending(queue))
            query_all(queue);
}

bool gpmpi_marks_pending(void)
{
    for (const mark_queue *queue = queues; queue; queue = queue->next)
        if (is_pending(queue))
            return true;
    return false;
}

void gpmpi_marks_finish(void)
{
    for (mark_queue *queue; (queue = queues); free(queue)) {
        queues = queue->next;
        const uint64_t count = gpmpi_gpu_alive(queue->gpu) ? queue->capacity : 0;
        for (uint64_t i = 0; i < count; i++)
            if (queue->events[i])
                (void)GPMPI_CU(cuEventDestroy, queue->events[i]);
        free(queue->events);
    }
}
