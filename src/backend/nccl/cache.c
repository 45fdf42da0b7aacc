#include "backend/nccl/cache.h"

#include <stdlib.h>

#include "runtime/wait.h"
#include "util/clock.h"
#include "util/log.h"
#include "util/thread.h"

/* Destroying an NCCL communicator can wait for its other ranks on the host, which may keep theirs
 * for much longer. So a separate thread destroys it, and after this time the caller stops waiting
 * for that thread. */
#define CLOSE_TIMEOUT_NS (5 * GPMPI_SECOND)

typedef struct close_job {
    gpmpi_nccl_comm *comm;
    bool abort;
    /* The thread sets this when it has finished, and the caller when it stops waiting. Whichever
     * comes second frees the job. */
    atomic_bool finished;
} close_job;

static gpmpi_cached_comm cache[GPMPI_CACHED_COMMS];
static uint64_t uses;

gpmpi_cached_comm *gpmpi_comm_cache_slot(uint64_t key)
{
    gpmpi_cached_comm *best = NULL;
    for (gpmpi_cached_comm *slot = cache; slot < cache + GPMPI_CACHED_COMMS; slot++) {
        if (slot->serial != 0 && slot->key == key)
            return slot;
        if ((slot->serial == 0 || atomic_load(&slot->pins) == 0) &&
            (!best || slot->used < best->used))
            best = slot;
    }
    return best;
}

void gpmpi_comm_cache_touch(gpmpi_cached_comm *cached)
{
    cached->used = ++uses;
}

void gpmpi_comm_cache_mark_broken(int64_t serial)
{
    for (gpmpi_cached_comm *slot = cache; slot < cache + GPMPI_CACHED_COMMS; slot++)
        slot->broken |= slot->serial == serial;
}

static void *close_thread_main(void *argument)
{
    close_job *work = argument;
    gpmpi_nccl_comm_close(work->comm, work->abort);
    if (atomic_exchange(&work->finished, true))
        free(work);
    return NULL;
}

static void close_with_timeout(const gpmpi_cached_comm *cached)
{
    close_job *work = malloc(sizeof *work);
    pthread_t thread;
    gpmpi_wait wait = {0};
    if (work)
        *work = (close_job){.comm = cached->comm, .abort = cached->broken};
    if (!work || gpmpi_thread_start(&thread, "gpmpi-nccl-end", close_thread_main, work) != 0) {
        free(work);
        gpmpi_nccl_comm_close(cached->comm, cached->broken);
        return;
    }
    while (!atomic_load(&work->finished) && wait.waited_ns < CLOSE_TIMEOUT_NS)
        gpmpi_wait_pause(&wait);
    if (atomic_exchange(&work->finished, true)) {
        pthread_join(thread, NULL);
        free(work);
    } else {
        GPMPI_INFO("an NCCL communicator is slow to end, and does so in the background");
        pthread_detach(thread);
    }
}

void gpmpi_comm_cache_drop(gpmpi_cached_comm *cached)
{
    if (cached->comm)
        close_with_timeout(cached);
    cached->comm = NULL;
    cached->serial = 0;
    cached->used = 0;
    cached->broken = false;
}

/* Destroying a communicator can wait for its other leaders. So all leaders go in the same order,
 * that of the serial numbers. */
void gpmpi_comm_cache_drop_all(void)
{
    for (;;) {
        gpmpi_cached_comm *next = cache;
        for (gpmpi_cached_comm *slot = cache; slot < cache + GPMPI_CACHED_COMMS; slot++)
            next = slot->serial > next->serial ? slot : next;
        if (next->serial == 0)
            return;
        gpmpi_comm_cache_drop(next);
    }
}
