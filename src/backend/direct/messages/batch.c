#include "backend/direct/messages/batch.h"

#include "cuda/retry.h"
#include "util/clock.h"

/* A kernel that faults never sets its completion flag, so the stream is asked this often. */
#define QUERY_PERIOD_NS (500 * GPMPI_US)

static gpmpi_copy_list waiting = STAILQ_HEAD_INITIALIZER(waiting);
static gpmpi_copy_list running = STAILQ_HEAD_INITIALIZER(running);
static uint64_t launch_by_ns; /* when the waiting copies must go */

void gpmpi_batch_add(gpmpi_copy *copy)
{
    if (STAILQ_EMPTY(&waiting))
        launch_by_ns = gpmpi_messages.now_ns + gpmpi_messages.thresholds->gather_ns;
    if (copy->urgent)
        launch_by_ns = 0;
    copy->status = GPMPI_PENDING;
    copy->ends_launch = false;
    gpmpi_messages.copies++;
    STAILQ_INSERT_TAIL(&waiting, copy, link);
}

static bool may_join(const gpmpi_copy *copy, const gpmpi_copy *last)
{
    return copy == last ||
           (copy->gpu == last->gpu && !gpmpi_copy_goes_alone(copy) && !gpmpi_copy_goes_alone(last));
}

/* Launches the first waiting copy, and those after it that can go with it. */
static void launch_next(void)
{
    gpmpi_copy_list copies = STAILQ_HEAD_INITIALIZER(copies);
    gpmpi_copy *last = STAILQ_FIRST(&waiting);
    for (gpmpi_copy *copy; (copy = STAILQ_FIRST(&waiting)) && may_join(copy, last); last = copy) {
        STAILQ_REMOVE_HEAD(&waiting, link);
        STAILQ_INSERT_TAIL(&copies, copy, link);
    }
    gpmpi_guard guard;
    last->ends_launch = true;
    last->launch_id = 0;
    last->queried_ns = gpmpi_messages.now_ns;
    last->event = (gpmpi_event){0};
    last->launch_status = gpmpi_gpu_enter(last->gpu, &guard);
    if (last->launch_status == GPMPI_OK) {
        last->launch_status = gpmpi_copies_start(&copies, last);
        gpmpi_gpu_leave(&guard);
    }
    STAILQ_CONCAT(&running, &copies);
}

static gpmpi_status query_stream(gpmpi_gpu *gpu)
{
    gpmpi_guard guard;
    gpmpi_status status = gpmpi_gpu_enter(gpu, &guard);
    if (status != GPMPI_OK)
        return status;
    status = gpmpi_query_status(gpmpi_cu.cuStreamQuery(gpu->stream), "cuStreamQuery");
    gpmpi_gpu_leave(&guard);
    return status;
}

/* A launcher may have nothing of its own in a launch, so its program is free to destroy the context
 * meanwhile. */
static gpmpi_status test_launch(gpmpi_copy *last)
{
    if (last->launch_status != GPMPI_OK)
        return last->launch_status;
    if (last->launch_id == 0)
        return gpmpi_gpu_alive(last->gpu) ? gpmpi_event_test(&last->event) : GPMPI_ERR_CUDA;
    if (gpmpi_launch_test(last->gpu->flag, last->launch_id))
        return GPMPI_OK;
    if (gpmpi_messages.now_ns < last->queried_ns + QUERY_PERIOD_NS)
        return GPMPI_PENDING;
    last->queried_ns = gpmpi_messages.now_ns;
    return gpmpi_gpu_alive(last->gpu) ? GPMPI_RETRY(query_stream(last->gpu)) : GPMPI_ERR_CUDA;
}

/* Mappings go first, since an owner may free its buffer as soon as it hears. */
static void finish_launch(const gpmpi_copy *last, gpmpi_status status)
{
    const gpmpi_copy *end = STAILQ_NEXT(last, link);
    gpmpi_location_lock();
    for (gpmpi_copy *copy = STAILQ_FIRST(&running); copy != end; copy = STAILQ_NEXT(copy, link)) {
        gpmpi_location_unmap(&copy->from);
        gpmpi_location_unmap(&copy->to);
    }
    gpmpi_location_unlock();
    for (gpmpi_copy *copy; (copy = STAILQ_FIRST(&running)) != end;) {
        STAILQ_REMOVE_HEAD(&running, link);
        copy->status = status;
        if (copy->finished)
            copy->finished(copy);
    }
}

static void test_launches(void)
{
    static gpmpi_copy *oldest_last; /* of the oldest launch, once it has been looked up */
    while (!STAILQ_EMPTY(&running)) {
        if (!oldest_last)
            oldest_last = STAILQ_FIRST(&running);
        while (!oldest_last->ends_launch)
            oldest_last = STAILQ_NEXT(oldest_last, link);
        const gpmpi_status status = test_launch(oldest_last);
        if (status == GPMPI_PENDING)
            return;
        finish_launch(oldest_last, status);
        oldest_last = NULL;
    }
}

void gpmpi_batch_launch(bool all)
{
    while (!STAILQ_EMPTY(&waiting) && (all || gpmpi_messages.now_ns >= launch_by_ns))
        launch_next();
}

void gpmpi_batch_progress(bool launch)
{
    gpmpi_batch_launch(launch);
    test_launches();
}

bool gpmpi_batch_pending(void)
{
    return !STAILQ_EMPTY(&waiting) || !STAILQ_EMPTY(&running);
}

void gpmpi_batch_finish(void)
{
    while (gpmpi_batch_pending()) {
        gpmpi_messages.now_ns = gpmpi_now_ns();
        gpmpi_batch_progress(true);
    }
}
