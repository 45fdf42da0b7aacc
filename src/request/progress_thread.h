/* What the progress queue and its thread ask of each other. */
#ifndef GPMPI_REQUEST_PROGRESS_THREAD_H
#define GPMPI_REQUEST_PROGRESS_THREAD_H

#include <stdbool.h>
#include <stdint.h>

/* Tells the thread that the queue has new work. While work keeps coming, this costs a few
 * nanoseconds. */
void gpmpi_progress_thread_alert(void);

/* For the thread: advances each list that the program is not polling. Returns whether any list has
 * tasks or has lately been polled, and then sets `nap_ns` to the shortest nap that any asks for. */
bool gpmpi_progress_advance_all(uint64_t *nap_ns);

#endif
