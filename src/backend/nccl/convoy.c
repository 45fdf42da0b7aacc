#include "backend/nccl/convoy.h"

#include "request/progress_thread.h"
#include "util/clock.h"

/* Other calls give their scratch back within this time, unless there is none to be had. */
#define PATIENCE_NS (5 * GPMPI_SECOND)

static bool help(gpmpi_chore *chore);

/* It guards the list, and while that has trips, the cliques and the notices. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static gpmpi_trip *head, **tail = &head;
static atomic_uint open_trips;
static atomic_bool enlisted;
static atomic_bool tended; /* a thread of the program has polled since the helper last looked */
static gpmpi_chore helping = {.advance = help};

static gpmpi_status take_scratch(gpmpi_trip *trip)
{
    gpmpi_nccl_task *task = &trip->task;
    const uint64_t need = gpmpi_nccl_task_measure(task);
    if (task->status != GPMPI_OK || need == 0 ||
        gpmpi_scratch_get(&task->scratch, task->gpu, need, need))
        return task->status;
    if (trip->short_since_ns == 0)
        trip->short_since_ns = gpmpi_now_ns();
    return gpmpi_now_ns() - trip->short_since_ns < PATIENCE_NS ? GPMPI_PENDING : GPMPI_ERR_CUDA;
}

static gpmpi_status step(gpmpi_trip *trip, bool may_call_mpi)
{
    gpmpi_nccl_task *task = &trip->task;
    if (task->status == GPMPI_OK && task->phase == GPMPI_PHASE_MEASURE) {
        gpmpi_status status = gpmpi_event_test(&trip->event);
        if (status == GPMPI_OK)
            status = take_scratch(trip);
        if (status == GPMPI_PENDING)
            return status;
        task->status = status;
        gpmpi_nccl_task_begin(task, 0, trip->bytes);
    }
    return may_call_mpi ? gpmpi_nccl_task_poll(task) : gpmpi_nccl_task_step(task);
}

/* A failed trip stays first until a thread comes that can tell the other ranks. */
static void advance(bool may_call_mpi)
{
    for (gpmpi_trip *trip; (trip = head);) {
        const gpmpi_status status = step(trip, may_call_mpi);
        if (status == GPMPI_PENDING || (status != GPMPI_OK && !may_call_mpi))
            return;
        if (status != GPMPI_OK)
            gpmpi_nccl_task_abandon(&trip->task);
        gpmpi_scratch_put(&trip->task.scratch);
        head = trip->next;
        if (!head)
            tail = &head;
        atomic_fetch_sub(&open_trips, 1);
        atomic_store_explicit(&trip->outcome, status, memory_order_release);
    }
}

static bool help(gpmpi_chore *chore)
{
    const bool watched = atomic_exchange_explicit(&tended, false, memory_order_relaxed);
    (void)chore;
    if (atomic_load(&open_trips) == 0)
        return watched;
    if (!watched && pthread_mutex_trylock(&lock) == 0) {
        advance(false);
        pthread_mutex_unlock(&lock);
    }
    return true;
}

void gpmpi_convoy_add(gpmpi_trip *trip)
{
    trip->next = NULL;
    trip->short_since_ns = 0;
    atomic_store_explicit(&trip->outcome, GPMPI_PENDING, memory_order_relaxed);
    if (!atomic_exchange(&enlisted, true))
        gpmpi_progress_thread_add(&helping);
    pthread_mutex_lock(&lock);
    *tail = trip;
    tail = &trip->next;
    atomic_fetch_add(&open_trips, 1);
    advance(true);
    pthread_mutex_unlock(&lock);
    gpmpi_progress_thread_alert();
}

void gpmpi_convoy_poll(void)
{
    atomic_store_explicit(&tended, true, memory_order_relaxed);
    if (pthread_mutex_trylock(&lock) != 0)
        return;
    advance(true);
    pthread_mutex_unlock(&lock);
}

void gpmpi_convoy_drain(void)
{
    for (gpmpi_wait wait = {0}; atomic_load(&open_trips) > 0; gpmpi_wait_pause(&wait))
        gpmpi_convoy_poll();
}

bool gpmpi_convoy_serves(const gpmpi_gpu_map *map, const gpmpi_gpu *gpu)
{
    pthread_mutex_lock(&lock);
    const bool serves = gpmpi_comm_cache_serves(map->cached, map->serial, gpu);
    pthread_mutex_unlock(&lock);
    return serves;
}

void gpmpi_convoy_finish(void)
{
    if (atomic_exchange(&enlisted, false))
        gpmpi_progress_thread_remove(&helping);
}
