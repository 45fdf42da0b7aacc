/* Collects this rank's copies of whole messages, and launches them together. */
#ifndef GPMPI_BACKEND_DIRECT_MESSAGES_BATCH_H
#define GPMPI_BACKEND_DIRECT_MESSAGES_BATCH_H

#include "backend/direct/messages/copy.h"

void gpmpi_batch_add(gpmpi_copy *copy);

/* Launches the waiting copies if `all` is set, or if they have waited long enough. */
void gpmpi_batch_launch(bool all);

/* The same, and then notes the copies that have finished. */
void gpmpi_batch_progress(bool launch);

bool gpmpi_batch_pending(void);

/* Waits for all copies. */
void gpmpi_batch_finish(void);

#endif
