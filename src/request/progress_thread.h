/* What the progress queue and its thread ask of each other. */
#ifndef GPMPI_REQUEST_PROGRESS_THREAD_H
#define GPMPI_REQUEST_PROGRESS_THREAD_H

#include <stdbool.h>
#include <stdint.h>

/* Tells the thread that the queue has new work. While work keeps coming, this costs a few
 * nanoseconds. */
void gpmpi_progress_thread_alert(void);

/* The progress thread calls this to advance each list that the program is not polling. Returns
 * whether any list has tasks or was polled recently. If so, `*nap_ns` is the shortest `nap_ns` of
 * those lists. */
bool gpmpi_progress_advance_all(uint64_t *nap_ns);

#endif
