/* Collects this rank's copies of whole messages, and launches them together. */
#ifndef GPMPI_BACKEND_DIRECT_MESSAGES_BATCH_H
#define GPMPI_BACKEND_DIRECT_MESSAGES_BATCH_H

#include <sys/queue.h>

#include "backend/direct/messages/location.h"
#include "cuda/event.h"

/* One copy. Its owner sets the fields up to `finished`, and leaves it in place until it is over. */
typedef struct gpmpi_copy {
    gpmpi_gpu *gpu;
    gpmpi_mapping from, to; /* the batch unmaps them when the copy is over */
    uint64_t bytes;
    bool may_switch; /* a kernel for it would probably cost a context switch */
    bool urgent;     /* another rank waits for it, so it is not held back for a larger batch */
    void (*finished)(struct gpmpi_copy *copy); /* optional; called once `status` is set */

    gpmpi_status status; /* GPMPI_PENDING until the copy is over */
    STAILQ_ENTRY(gpmpi_copy) link;
    /* The last copy of a launch says how to tell that the launch is over. */
    bool ends_launch;
    gpmpi_status launch_status;
    uint64_t launch_id, queried_ns;
    gpmpi_event event;
} gpmpi_copy;

void gpmpi_batch_add(gpmpi_copy *copy);

/* Notes the copies that have finished. It launches the waiting ones if `launch` is set, or if they
 * have waited long enough. */
void gpmpi_batch_progress(bool launch);

bool gpmpi_batch_pending(void);

/* Waits for all copies. */
void gpmpi_batch_finish(void);

#endif
