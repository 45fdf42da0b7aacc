/* Starts gpmpi's own threads. */
#ifndef GPMPI_UTIL_THREAD_H
#define GPMPI_UTIL_THREAD_H

#include <pthread.h>
#include <signal.h>

/* Starts a named thread with all signals blocked, so that it receives none of the application's.
 * Returns 0, or pthread_create's error number. */
static inline int gpmpi_thread_start(pthread_t *thread, const char *name, void *(*work)(void *),
                                     void *argument)
{
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    const int error = pthread_create(thread, NULL, work, argument);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (error == 0)
        (void)pthread_setname_np(*thread, name);
    return error;
}

#endif
