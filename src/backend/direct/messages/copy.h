/* Starts copies of whole messages, each by a kernel or by the driver, whichever costs less. */
#ifndef GPMPI_BACKEND_DIRECT_MESSAGES_COPY_H
#define GPMPI_BACKEND_DIRECT_MESSAGES_COPY_H

#include <sys/queue.h>

#include "backend/direct/messages/location.h"
#include "cuda/event.h"

/* One copy. Its owner sets the fields up to `finished`, and leaves it in place until it is over. */
typedef struct gpmpi_copy {
    gpmpi_gpu *gpu;
    gpmpi_mapping from, to; /* the batch unmaps them when the copy is over */
    uint64_t bytes;
    bool is_job;     /* see jobs.h */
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

typedef STAILQ_HEAD(gpmpi_copy_list, gpmpi_copy) gpmpi_copy_list;

/* Whether the copy must be the only one of its list. */
bool gpmpi_copy_goes_alone(const gpmpi_copy *copy);

/* Starts the copies, whose GPU the caller has entered. It sets the `launch_id` or the `event` of
 * `last`, the list's last copy. After a failure none of them is running. */
gpmpi_status gpmpi_copies_start(const gpmpi_copy_list *copies, gpmpi_copy *last);

#endif
