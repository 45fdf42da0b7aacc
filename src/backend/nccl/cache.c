#include "backend/nccl/cache.h"

#include <stdlib.h>

#include "runtime/wait.h"
#include "util/clock.h"
#include "util/log.h"
#include "util/thread.h"

/* Ending a communicator can wait for its other ranks on the host, which may keep theirs for long
 * yet. So a thread does it, and is left to it after this time. */
#define PATIENCE_NS (5 * GPMPI_SECOND)

typedef struct burial {
    gpmpi_nccl_comm *line;
    bool abort;
    atomic_bool parted; /* set by the thread and by its starter; the second frees this */
} burial;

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

void gpmpi_comm_cache_condemn(int64_t serial)
{
    for (gpmpi_cached_comm *slot = cache; slot < cache + GPMPI_CACHED_COMMS; slot++)
        slot->broken |= slot->serial == serial;
}

static void *bury(void *argument)
{
    burial *work = argument;
    gpmpi_nccl_comm_close(work->line, work->abort);
    if (atomic_exchange(&work->parted, true))
        free(work);
    return NULL;
}

static void end_patiently(const gpmpi_cached_comm *cached)
{
    burial *work = malloc(sizeof *work);
    pthread_t thread;
    gpmpi_wait wait = {0};
    if (work)
        *work = (burial){.line = cached->line, .abort = cached->broken};
    if (!work || gpmpi_thread_start(&thread, "gpmpi-nccl-end", bury, work) != 0) {
        free(work);
        gpmpi_nccl_comm_close(cached->line, cached->broken);
        return;
    }
    while (!atomic_load(&work->parted) && wait.waited_ns < PATIENCE_NS)
        gpmpi_wait_pause(&wait);
    if (atomic_exchange(&work->parted, true)) {
        pthread_join(thread, NULL);
        free(work);
    } else {
        GPMPI_INFO("an NCCL communicator is slow to end, and does so in the background");
        pthread_detach(thread);
    }
}

void gpmpi_comm_cache_drop(gpmpi_cached_comm *cached)
{
    if (cached->line)
        end_patiently(cached);
    cached->line = NULL;
    cached->serial = 0;
    cached->used = 0;
    cached->broken = false;
}

/* By serial, so that leaders that wait for each other go in one order. */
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
