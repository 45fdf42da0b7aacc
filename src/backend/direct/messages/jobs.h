/* Copies on a GPU that several ranks share by time slicing.
 *
 * Such a GPU runs one process at a time, and a switch costs far more than a small copy. So the
 * receiver does not launch its copy. It queues the record as a "job", and one rank, the launcher,
 * launches the jobs of all ranks together. The launcher is the rank whose context ran last, as far
 * as gpmpi can tell. If it does not come, a rank that is waiting takes its place. */
#ifndef GPMPI_BACKEND_DIRECT_MESSAGES_JOBS_H
#define GPMPI_BACKEND_DIRECT_MESSAGES_JOBS_H

#include "backend/direct/messages/messages.h"

/* Notes that the program has passed a buffer on `gpu`, and returns the number of that GPU's queue,
 * or GPMPI_NO_GPU. */
uint8_t gpmpi_jobs_use(gpmpi_gpu *gpu);

/* Makes this rank the launcher, because its context has probably just run. */
void gpmpi_jobs_claim(const gpmpi_gpu *gpu);

/* Whether rank `peer` takes turns with this one on `gpu`. */
bool gpmpi_jobs_time_sliced(gpmpi_gpu *gpu, uint32_t peer);

/* Whether this rank can queue a job whose target is on `gpu`. */
bool gpmpi_jobs_accepted(const gpmpi_gpu *gpu);

/* Queues a record that this rank has taken, and whose source and target any rank can map. When its
 * state has become COPIED or RETURNED, the caller must call gpmpi_jobs_done. */
void gpmpi_jobs_add(gpmpi_record *record);
void gpmpi_jobs_done(void);

/* Lets the launcher see the jobs that have been added. gpmpi_jobs_progress does so too. */
void gpmpi_jobs_push(void);

/* `wanted`: the caller waits for nothing but copies. `expects_more`: it has a message for which it
 * may soon add a job. Returns whether this rank has taken jobs, and added them to its batch. */
bool gpmpi_jobs_progress(bool wanted, bool expects_more);

/* Whether jobs that this rank has taken are still running. */
bool gpmpi_jobs_running(void);

#endif
