/* A preload for test runs with more ranks than cores. MPICH's ranks spin in UCX while they wait, so
 * each message would cost a scheduler slice; this gives up the core whenever UCX had nothing to
 * do. */
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include <dlfcn.h>
#include <sched.h>
#include <stdatomic.h>
#include <string.h>

typedef unsigned (*progress_fn)(void *worker);

__attribute__((visibility("default"))) unsigned ucp_worker_progress(void *worker);

static progress_fn find_real(void)
{
    void *symbol = dlsym(RTLD_NEXT, "ucp_worker_progress");
    if (!symbol) /* Python loads the MPI library, and UCX with it, privately */
        symbol = dlsym(dlopen("libucp.so.0", RTLD_LAZY | RTLD_NOLOAD), "ucp_worker_progress");
    progress_fn real;
    memcpy(&real, &symbol, sizeof real);
    return real;
}

unsigned ucp_worker_progress(void *worker)
{
    static _Atomic(progress_fn) cached;
    progress_fn real = atomic_load_explicit(&cached, memory_order_relaxed);
    if (!real) {
        real = find_real();
        atomic_store_explicit(&cached, real, memory_order_relaxed);
    }
    unsigned events = real(worker);
    if (events == 0)
        sched_yield();
    return events;
}
