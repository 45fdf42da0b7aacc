/* When the progress thread runs, and when it sleeps. */
#include "request/progress_thread.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "request/progress.h"
#include "util/arith.h"
#include "util/clock.h"
#include "util/log.h"
#include "util/thread.h"

/* Waking a sleeping thread costs the caller microseconds. So for ALERT_SPAN after any work, the
 * progress thread stays "alert": it takes short naps, and finds new work without being woken. */
#define BUSY_NAP (20 * GPMPI_US)
#define ALERT_NAP (200 * GPMPI_US)
#define ALERT_SPAN (50 * GPMPI_MS)

/* Mapped device memory that the program frees returns to the GPU within two periods. In the first
 * its owner notices the free, and in the second the importing rank unmaps it. */
#define SWEEP_PERIOD (20 * GPMPI_MS)

#define SWEEPERS 2

typedef bool sweeper(void);
static sweeper *_Atomic sweepers[SWEEPERS];

/* Guards the variables below, except the atomic ones. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t wakeup = PTHREAD_COND_INITIALIZER;
static pthread_t thread;
/* The process in which the thread runs, or 0. A forked child has no progress thread. */
static pid_t process;
static bool woken, stopping;
static _Thread_local bool is_this_thread;

/* `alert` and `sweeping` say that the progress thread will advance the queue, or call `sweepers`,
 * without being woken. The thread clears a flag, and then looks for work one last time. A caller
 * adds work, and then reads the flag. All these accesses are sequentially consistent, so either the
 * thread sees the work or the caller wakes the thread. */
static atomic_bool alert, sweeping;

/* Calls `sweepers`, and returns whether any needs to be called again. */
static bool sweep_once(void)
{
    bool again = false;
    for (int i = 0; i < SWEEPERS; i++) {
        sweeper *function = atomic_load(&sweepers[i]);
        again |= function && function();
    }
    return again;
}

/* After it has cleared `sweeping`, the thread sweeps a second time. That second sweep must not
 * clear the flag, because a caller may have set it in between. */
static void sweep(void)
{
    const bool any = sweep_once();
    atomic_store(&sweeping, any);
    if (!any && sweep_once())
        atomic_store(&sweeping, true);
}

/* Sleeps for `ns`, or without a limit if `ns` is 0. A caller can wake the thread early. Returns
 * false if the thread must stop. */
static bool nap(uint64_t ns, uint64_t *last_work)
{
    const uint64_t end = gpmpi_now_ns() + ns;
    const struct timespec until = {(time_t)(end / GPMPI_SECOND), (long)(end % GPMPI_SECOND)};
    pthread_mutex_lock(&lock);
    if (!woken && !stopping && ns > 0)
        (void)pthread_cond_timedwait(&wakeup, &lock, &until);
    while (!woken && !stopping && ns == 0)
        pthread_cond_wait(&wakeup, &lock);
    if (woken && atomic_load(&alert))
        *last_work = gpmpi_now_ns();
    woken = false;
    const bool go_on = !stopping;
    pthread_mutex_unlock(&lock);
    return go_on;
}

static void *serve(void *unused)
{
    uint64_t last_work = 0, last_sweep = 0, ns = 1;
    is_this_thread = true;
    while (nap(ns, &last_work)) {
        const uint64_t now = gpmpi_now_ns();
        if (now - last_work >= ALERT_SPAN)
            atomic_store(&alert, false);
        uint64_t asked_ns = 0;
        const bool busy = gpmpi_progress_advance_all(&asked_ns);
        if (busy) {
            last_work = now;
            atomic_store(&alert, true);
        }
        if (now - last_sweep >= SWEEP_PERIOD) {
            last_sweep = now;
            sweep();
        }
        if (atomic_load(&alert))
            ns = busy ? gpmpi_max(asked_ns, BUSY_NAP) : ALERT_NAP;
        else
            ns = atomic_load(&sweeping) ? SWEEP_PERIOD : 0;
    }
    return unused;
}

bool gpmpi_progress_is_this_thread(void)
{
    return is_this_thread;
}

void gpmpi_progress_finish(void)
{
    if (process != 0 && process != getpid())
        return;
    pthread_mutex_lock(&lock);
    const bool running = process != 0 && !stopping;
    stopping = true;
    pthread_cond_signal(&wakeup);
    pthread_mutex_unlock(&lock);
    if (running)
        pthread_join(thread, NULL);
}

/* Starts the progress thread. An exit handler stops it, because it must stop before CUDA shuts
 * down. */
static void start(void)
{
    pthread_condattr_t clock;
    pthread_condattr_init(&clock);
    pthread_condattr_setclock(&clock, CLOCK_MONOTONIC);
    pthread_cond_init(&wakeup, &clock);
    pthread_condattr_destroy(&clock);
    const int error = gpmpi_thread_start(&thread, "gpmpi", serve, NULL);
    if (error != 0) {
        GPMPI_WARN_ONCE(
            "cannot start the progress thread (%s): until that succeeds, nonblocking calls "
            "advance only while they are tested, and freed memory returns late",
            strerror(error));
        return;
    }
    process = getpid();
    (void)atexit(gpmpi_progress_finish);
}

static void wake(atomic_bool *mode)
{
    if (atomic_load(mode))
        return;
    pthread_mutex_lock(&lock);
    if (process == 0 && !stopping)
        start();
    atomic_store(mode, process != 0);
    woken = true;
    pthread_cond_signal(&wakeup);
    pthread_mutex_unlock(&lock);
}

void gpmpi_progress_thread_alert(void)
{
    wake(&alert);
}

void gpmpi_progress_sweep(bool (*function)(void))
{
    for (int i = 0; i < SWEEPERS; i++) {
        sweeper *found = atomic_load(&sweepers[i]);
        if ((!found && atomic_compare_exchange_strong(&sweepers[i], &found, function)) ||
            found == function)
            break;
    }
    wake(&sweeping);
}
