#include "request/progress.h"

#include "cuda/driver.h"
#include "request/progress_thread.h"
#include "runtime/wait.h"
#include "util/arith.h"

/* Guards `queue` and the links between its lists. The progress thread holds this lock while it
 * advances the lists. */
static pthread_mutex_t queue_lock = PTHREAD_MUTEX_INITIALIZER;
static gpmpi_task_list *queue;

void (*_Atomic gpmpi_progress_deferred)(void);

/* The caller holds the list's lock. */
static void advance(gpmpi_task_list *list, bool may_call_mpi)
{
    for (gpmpi_task *task; (task = list->head);) {
        const gpmpi_status status = task->progress(task, may_call_mpi);
        if (status == GPMPI_PENDING)
            return;
        list->head = task->next;
        atomic_fetch_sub(&list->length, 1);
        atomic_store_explicit(&task->outcome, status, memory_order_release);
    }
}

static void try_to_advance(gpmpi_task_list *list, bool may_call_mpi)
{
    if (pthread_mutex_trylock(&list->lock) != 0)
        return;
    advance(list, may_call_mpi);
    pthread_mutex_unlock(&list->lock);
}

static void unlink_list(const gpmpi_task_list *list)
{
    *list->previous = list->next;
    if (list->next)
        list->next->previous = list->previous;
}

/* gpmpi_progress_add increments the list's length, and then reads `queued`. This function clears
 * `queued`, and then reads the length. All four accesses are sequentially consistent, so one of the
 * two threads sees the other's write. A list that has a task therefore stays in the queue. */
static void dequeue_if_empty(gpmpi_task_list *list)
{
    atomic_store(&list->queued, false);
    if (gpmpi_task_list_length(list) > 0)
        atomic_store(&list->queued, true);
    else
        unlink_list(list);
}

static void enqueue(gpmpi_task_list *list)
{
    pthread_mutex_lock(&queue_lock);
    if (!atomic_exchange(&list->queued, true)) {
        list->next = queue;
        list->previous = &queue;
        if (queue)
            queue->previous = &list->next;
        queue = list;
    }
    pthread_mutex_unlock(&queue_lock);
}

/* The progress thread skips a list that the program is polling. The program's thread does the work
 * sooner, and has the data in its cache. */
bool gpmpi_progress_advance_all(uint64_t *nap_ns)
{
    *nap_ns = UINT64_MAX;
    pthread_mutex_lock(&queue_lock);
    for (gpmpi_task_list *list = queue; list; list = list->next) {
        if (!atomic_exchange_explicit(&list->polled, false, memory_order_relaxed)) {
            if (gpmpi_task_list_length(list) > 0)
                try_to_advance(list, false);
            else
                dequeue_if_empty(list);
        }
        *nap_ns = gpmpi_min(*nap_ns, atomic_load_explicit(&list->nap_ns, memory_order_relaxed));
    }
    const bool busy = queue != NULL;
    pthread_mutex_unlock(&queue_lock);
    return busy;
}

void gpmpi_progress_add(gpmpi_task_list *list, gpmpi_task *task)
{
    task->next = NULL;
    atomic_store_explicit(&task->outcome, GPMPI_PENDING, memory_order_relaxed);
    atomic_store_explicit(&list->polled, true, memory_order_relaxed);
    pthread_mutex_lock(&list->lock);
    *(list->head ? &list->tail->next : &list->head) = task;
    list->tail = task;
    atomic_fetch_add(&list->length, 1);
    if (!gpmpi_driver_in_host_function())
        advance(list, true);
    pthread_mutex_unlock(&list->lock);
    if (!atomic_load(&list->queued))
        enqueue(list);
    gpmpi_progress_thread_alert();
}

static void poll_list(gpmpi_task_list *list)
{
    if (gpmpi_driver_in_host_function())
        return;
    atomic_store_explicit(&list->polled, true, memory_order_relaxed);
    try_to_advance(list, true);
}

gpmpi_status gpmpi_progress_test(gpmpi_task_list *list, const gpmpi_task *task)
{
    if (atomic_load_explicit(&task->outcome, memory_order_acquire) == GPMPI_PENDING)
        poll_list(list);
    return atomic_load_explicit(&task->outcome, memory_order_acquire);
}

void gpmpi_progress_drain(gpmpi_task_list *list)
{
    for (gpmpi_wait wait = {0}; gpmpi_task_list_length(list) > 0; gpmpi_wait_pause(&wait))
        poll_list(list);
}

void gpmpi_progress_defer(void (*function)(void))
{
    atomic_store(&gpmpi_progress_deferred, function);
}

void gpmpi_progress_run_deferred(void)
{
    if (gpmpi_driver_in_host_function())
        return;
    void (*const function)(void) = atomic_exchange(&gpmpi_progress_deferred, NULL);
    if (function)
        function();
}

void gpmpi_task_list_destroy(gpmpi_task_list *list)
{
    pthread_mutex_lock(&queue_lock);
    if (atomic_exchange(&list->queued, false))
        unlink_list(list);
    pthread_mutex_unlock(&queue_lock);
    /* Wait for a thread that has finished the last task and has yet to unlock the list. */
    pthread_mutex_lock(&list->lock);
    pthread_mutex_unlock(&list->lock);
    pthread_mutex_destroy(&list->lock);
}
