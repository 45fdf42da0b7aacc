/* The progress thread does what a busy rank cannot: it advances nonblocking calls,
 * and unmaps memory that its owner has freed. It starts on need, sleeps when idle, and never calls
 * MPI. */
#ifndef GPMPI_REQUEST_PROGRESS_THREAD_H
#define GPMPI_REQUEST_PROGRESS_THREAD_H

#include <stdbool.h>

typedef struct gpmpi_chore {
    /* Does what it can without waiting, and returns whether work remains. */
    bool (*advance)(struct gpmpi_chore *chore);
    struct gpmpi_chore *next;
} gpmpi_chore;

/* After removal, the chore is not running and will not run again. */
void gpmpi_progress_thread_add(gpmpi_chore *chore);
void gpmpi_progress_thread_remove(gpmpi_chore *chore);

/* Some chore has new work. It costs a few nanoseconds while such work keeps coming. */
void gpmpi_progress_thread_alert(void);

/* Allocations have been exported or mapped, and need watching. It costs as little. */
void gpmpi_progress_thread_watch_mappings(void);

void gpmpi_progress_thread_finish(void);

#endif
