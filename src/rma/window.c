/* Keeps the records of windows. */
#include "rma/window.h"

#include <stdlib.h>

#include "runtime/error.h"
#include "runtime/runtime.h"
#include "util/hash.h"
#include "util/log.h"
#include "util/settings.h"

#define BUCKETS 256

atomic_uint gpmpi_window_count;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static gpmpi_window *buckets[BUCKETS];

/* Returns the link to a window's record, or the NULL at the end of its bucket. */
static gpmpi_window **link_of(MPI_Win handle)
{
    gpmpi_window **link = &buckets[gpmpi_hash(0, (uint64_t)(uintptr_t)handle) % BUCKETS];
    while (*link && (*link)->handle != handle)
        link = &(*link)->next;
    return link;
}

gpmpi_window *gpmpi_window_create(const gpmpi_policy *policy)
{
    gpmpi_window *window = calloc(1, sizeof *window);
    if (!window)
        return NULL;
    window->references = 1;
    window->policy = *policy;
    pthread_mutex_init(&window->mutex, NULL);
    pthread_mutex_init(&window->library_mutex, NULL);
    TAILQ_INIT(&window->staged);
    TAILQ_INIT(&window->accesses);
    return window;
}

/* The caller holds the lock. */
static void insert(gpmpi_window *window, MPI_Win handle)
{
    window->handle = handle;
    window->next = NULL;
    *link_of(handle) = window;
    atomic_fetch_add(&gpmpi_window_count, 1);
}

void gpmpi_window_add(gpmpi_window *window, MPI_Win handle)
{
    gpmpi_runtime_lock(&lock);
    insert(window, handle);
    gpmpi_runtime_unlock(&lock);
}

void gpmpi_window_remove(gpmpi_window *window)
{
    gpmpi_runtime_lock(&lock);
    *link_of(window->handle) = window->next;
    atomic_fetch_sub(&gpmpi_window_count, 1);
    gpmpi_runtime_unlock(&lock);
}

void gpmpi_window_release(gpmpi_window *window)
{
    if (atomic_fetch_sub(&window->references, 1) > 1)
        return;
    pthread_mutex_destroy(&window->mutex);
    pthread_mutex_destroy(&window->library_mutex);
    free(window->peers);
    free(window);
}

gpmpi_window *gpmpi_window_look_up(MPI_Win handle)
{
    gpmpi_runtime_lock(&lock);
    gpmpi_window *window = *link_of(handle);
    gpmpi_runtime_unlock(&lock);
    return window;
}

gpmpi_window *gpmpi_window_find_or_add(MPI_Win handle)
{
    gpmpi_runtime_lock(&lock);
    gpmpi_window *window = *link_of(handle);
    if (!window && (window = gpmpi_window_create(&gpmpi_config.policy)))
        insert(window, handle);
    gpmpi_runtime_unlock(&lock);
    return window;
}

void gpmpi_window_choose_gpu(gpmpi_window *window, gpmpi_gpu *preferred)
{
    const bool unused = window->dynamic && window->operations == 0 &&
                        !gpmpi_window_has_regions(window->shared, window->shared->rank);
    if (window->gpu && !unused)
        return;
    gpmpi_gpu *gpu = preferred ? preferred : gpmpi_gpu_current();
    window->gpu = gpu ? gpu : window->gpu;
}

bool gpmpi_window_is_in_epoch(const gpmpi_window *window)
{
    bool open = window->started || window->posted;
    for (uint32_t rank = 0; rank < window->shared->size; rank++)
        open |= atomic_load(&window->peers[rank].lock) != GPMPI_HELD_NONE;
    return open;
}

gpmpi_window *gpmpi_window_first(void)
{
    for (uint32_t bucket = 0; bucket < BUCKETS; bucket++)
        if (buckets[bucket])
            return buckets[bucket];
    return NULL;
}

int gpmpi_window_error(MPI_Win handle, const char *call, int class, const char *why)
{
    GPMPI_ERROR("%s: %s", call, why);
    PMPI_Win_call_errhandler(handle, class);
    return class;
}

int gpmpi_window_raise(MPI_Win handle, const char *call, gpmpi_status status)
{
    if (status == GPMPI_OK)
        return MPI_SUCCESS;
    gpmpi_error_log(call, status);
    PMPI_Win_call_errhandler(handle, gpmpi_error_class(status));
    return gpmpi_error_class(status);
}
