#include "backend/nccl/clique.h"

#include <stdlib.h>

#include "core/wait.h"
#include "util/clock.h"
#include "util/log.h"
#include "util/thread.h"

/* Ending a communicator can wait for its other ranks on the host, which may keep theirs for long
 * yet. So a thread does it, and is left to it after this time. */
#define PATIENCE_NS (5 * GPMPI_SECOND)

typedef struct burial {
    gpmpi_line *line;
    bool abort;
    atomic_bool parted; /* set by the thread and by its starter; the second frees this */
} burial;

static gpmpi_clique cache[GPMPI_CLIQUES];
static uint64_t uses;

gpmpi_clique *gpmpi_clique_slot(uint64_t key)
{
    gpmpi_clique *best = NULL;
    for (gpmpi_clique *slot = cache; slot < cache + GPMPI_CLIQUES; slot++) {
        if (slot->serial != 0 && slot->key == key)
            return slot;
        if ((slot->serial == 0 || atomic_load(&slot->pins) == 0) &&
            (!best || slot->used < best->used))
            best = slot;
    }
    return best;
}

void gpmpi_clique_touch(gpmpi_clique *clique)
{
    clique->used = ++uses;
}

void gpmpi_clique_condemn(int64_t serial)
{
    for (gpmpi_clique *slot = cache; slot < cache + GPMPI_CLIQUES; slot++)
        slot->broken |= slot->serial == serial;
}

static void *bury(void *argument)
{
    burial *work = argument;
    gpmpi_line_close(work->line, work->abort);
    if (atomic_exchange(&work->parted, true))
        free(work);
    return NULL;
}

static void end_patiently(const gpmpi_clique *clique)
{
    burial *work = malloc(sizeof *work);
    pthread_t thread;
    gpmpi_wait wait = {0};
    if (work)
        *work = (burial){.line = clique->line, .abort = clique->broken};
    if (!work || gpmpi_thread_start(&thread, "gpmpi-nccl-end", bury, work) != 0) {
        free(work);
        gpmpi_line_close(clique->line, clique->broken);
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

void gpmpi_clique_drop(gpmpi_clique *clique)
{
    if (clique->line)
        end_patiently(clique);
    clique->line = NULL;
    clique->serial = 0;
    clique->used = 0;
    clique->broken = false;
}

/* By serial, so that leaders that wait for each other go in one order. */
void gpmpi_clique_drop_all(void)
{
    for (;;) {
        gpmpi_clique *next = cache;
        for (gpmpi_clique *slot = cache; slot < cache + GPMPI_CLIQUES; slot++)
            next = slot->serial > next->serial ? slot : next;
        if (next->serial == 0)
            return;
        gpmpi_clique_drop(next);
    }
}
