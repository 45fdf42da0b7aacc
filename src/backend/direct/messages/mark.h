/* Orders messages after the application's GPU work, as GPMPI_SYNC says, without waiting for it.
 *
 * Once a process has run a kernel, asking the driver whether work has finished takes several times
 * as long as recording an event. So each message only records one, its "mark". A GPU's marks are
 * passed in order, so a single query of the newest usually settles them all. */
#ifndef GPMPI_BACKEND_DIRECT_MESSAGES_MARK_H
#define GPMPI_BACKEND_DIRECT_MESSAGES_MARK_H

#include "backend/direct/messages/messages.h"

/* Zeroed, it has been passed. */
typedef struct gpmpi_mark {
    struct gpmpi_mark_queue *queue;
    uint64_t number;
} gpmpi_mark;

/* Marks the application's work on `gpu`. With `ask_now` it first asks the driver, and leaves the
 * mark passed if there is none. So it does after a failure. */
gpmpi_status gpmpi_mark_set(gpmpi_mark *mark, gpmpi_gpu *gpu, bool ask_now);

/* The same without a driver call, if the application cannot have added work since the last mark on
 * `gpu` was set. */
void gpmpi_mark_repeat(gpmpi_mark *mark, const gpmpi_gpu *gpu);

/* GPMPI_PENDING, or the outcome of the marked work, after which the mark counts as passed. It makes
 * no driver call: gpmpi_marks_progress does. */
gpmpi_status gpmpi_mark_test(gpmpi_mark *mark);

/* Gives up on a mark, passed or not. */
void gpmpi_mark_drop(gpmpi_mark *mark);

void gpmpi_marks_progress(void);
bool gpmpi_marks_pending(void);
void gpmpi_marks_finish(void);

#endif
