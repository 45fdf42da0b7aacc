/* The progress queue: every operation that has been started and that gpmpi has yet to finish.
 *
 * A thread of the program advances an operation when it tests or waits for it. While no thread
 * does, the progress thread takes over, so that other ranks are not held up by a rank that computes
 * or is blocked in the MPI library. That thread starts on first need, sleeps when there is no work,
 * and never calls MPI. Everything here is thread-safe. */
#ifndef GPMPI_REQUEST_PROGRESS_H
#define GPMPI_REQUEST_PROGRESS_H

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#include "util/status.h"

/* One pending operation. Its owner embeds it, and sets `progress`. */
typedef struct gpmpi_task {
    /* Does what it can without waiting. Returns GPMPI_PENDING, or the operation's outcome. */
    gpmpi_status (*progress)(struct gpmpi_task *task, bool may_call_mpi);
    /* GPMPI_PENDING until the queue stores the outcome, with release order. After that store, the
     * queue no longer refers to the task. */
    _Atomic gpmpi_status outcome;
    struct gpmpi_task *next;
} gpmpi_task;

/* Tasks that must run one after another, such as the collectives of one team. The progress queue
 * consists of the lists that have tasks. */
typedef struct gpmpi_task_list {
    pthread_mutex_t lock; /* held while a task of the list is advanced */
    gpmpi_task *head, *tail;
    atomic_uint length;
    /* Set if the program has polled the list since the progress thread last looked at it. */
    atomic_bool polled;
    /* Optional. How long the progress thread may sleep before it advances this list again. Accesses
     * to it are relaxed. */
    _Atomic uint64_t nap_ns;
    /* Set while the list is linked into the progress queue. The queue's lock guards the links. */
    atomic_bool queued;
    struct gpmpi_task_list *next, **previous;
} gpmpi_task_list;

#define GPMPI_TASK_LIST_INITIALIZER                                                                \
    {                                                                                              \
        .lock = PTHREAD_MUTEX_INITIALIZER                                                          \
    }

/* Destroys a list, which must be empty. Afterwards no thread refers to the list. */
void gpmpi_task_list_destroy(gpmpi_task_list *list);

static inline unsigned gpmpi_task_list_length(const gpmpi_task_list *list)
{
    return atomic_load(&list->length);
}

/* Call the next three functions only from threads that may call MPI. */

/* Appends a task, and advances the list once. */
void gpmpi_progress_add(gpmpi_task_list *list, gpmpi_task *task);

/* Advances the list, unless `task` is over. Returns GPMPI_PENDING, or the task's outcome. */
gpmpi_status gpmpi_progress_test(gpmpi_task_list *list, const gpmpi_task *task);

/* Waits until the list is empty. */
void gpmpi_progress_drain(gpmpi_task_list *list);

/* Makes the progress thread call `function` every 20 ms, at least until it returns false. A process
 * has at most two such functions. While the thread is already making those calls,
 * gpmpi_progress_sweep costs a few nanoseconds. */
void gpmpi_progress_sweep(bool (*function)(void));

/* Whether the caller is the progress thread. */
bool gpmpi_progress_is_this_thread(void);

/* Defers work that must not run beside the program's own code. The program's next MPI call that
 * waits for a message or a collective calls `function` as it ends (see gpmpi_request_reap). A
 * process has only one such function. */
void gpmpi_progress_defer(void (*function)(void));

/* That function, or NULL once it has been called; and how to call it. */
extern void (*_Atomic gpmpi_progress_deferred)(void);
void gpmpi_progress_run_deferred(void);

/* Stops the progress thread for good. */
void gpmpi_progress_finish(void);

#endif
