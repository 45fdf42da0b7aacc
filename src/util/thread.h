/* Threads of gpmpi's own. */
#ifndef GPMPI_UTIL_THREAD_H
#define GPMPI_UTIL_THREAD_H

#include <pthread.h>
#include <signal.h>

/* Returns 0 or an errno. The thread takes none of the application's signals. */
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
