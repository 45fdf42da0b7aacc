/* The MPI library's locks on a window.
 *
 * A library's lock may wait until its target calls MPI, which an operation on device memory must
 * not do. So in a device window, a rank takes it only at its first operation on that target's host
 * memory. gpmpi's own lock keeps other ranks out by then, so the library's is shared and unchecked.
 */
#include "rma/window.h"
#include "runtime/real.h"

static bool try_use(gpmpi_window *window, gpmpi_lock_use *use)
{
    bool conflicts = false;
    const gpmpi_lock_use *other = NULL;
    pthread_mutex_lock(&window->mutex);
    LIST_FOREACH (other, &window->lock_uses, link)
        conflicts |= other->unlocks != use->unlocks &&
                     (other->rank == use->rank || other->rank == GPMPI_RMA_ALL ||
                      use->rank == GPMPI_RMA_ALL);
    if (!conflicts)
        LIST_INSERT_HEAD(&window->lock_uses, use, link);
    pthread_mutex_unlock(&window->mutex);
    return !conflicts;
}

void gpmpi_rma_begin_use(gpmpi_window *window, gpmpi_lock_use *use)
{
    for (gpmpi_wait wait = {0}; !try_use(window, use);)
        gpmpi_wait_pause(&wait);
}

void gpmpi_rma_end_use(gpmpi_window *window, gpmpi_lock_use *use)
{
    pthread_mutex_lock(&window->mutex);
    LIST_REMOVE(use, link);
    pthread_mutex_unlock(&window->mutex);
}

int gpmpi_rma_lock_in_library(gpmpi_window *window, int target)
{
    int code = MPI_SUCCESS;
    if (target < 0 || (uint32_t)target >= window->shared->size)
        return code;
    gpmpi_window_peer *peer = &window->peers[target];
    if (atomic_load(&peer->lock) == GPMPI_HELD_NONE || atomic_load(&peer->locked_in_library))
        return code;
    pthread_mutex_lock(&window->library_mutex);
    if (!atomic_load(&peer->locked_in_library))
        code = GPMPI_REAL(Win_lock)(MPI_LOCK_SHARED, target, MPI_MODE_NOCHECK, window->handle);
    atomic_store(&peer->locked_in_library, code == MPI_SUCCESS);
    pthread_mutex_unlock(&window->library_mutex);
    return code;
}

/* The library takes a flush or MPI_Win_sync only while it has a lock, so the program's call is made
 * with the first rank that it has locked. */
static int flush_or_sync(gpmpi_window *window, const gpmpi_rma_sync *sync, int rank, bool *issued)
{
    gpmpi_lock_use use = {.rank = rank};
    int code = MPI_SUCCESS;
    gpmpi_rma_begin_use(window, &use);
    if (atomic_load(&window->peers[rank].locked_in_library)) {
        code = *issued ? code : sync->issue(sync);
        *issued = true;
        if (code == MPI_SUCCESS && gpmpi_rma_flushes_all(sync))
            code = GPMPI_REAL(Win_flush_local)(rank, window->handle);
    }
    gpmpi_rma_end_use(window, &use);
    return code;
}

/* A rank locks itself at once, since it may go on to load and store its own memory. */
int gpmpi_rma_pass_on_passive(gpmpi_window *window, const gpmpi_rma_sync *sync)
{
    const gpmpi_rma_scope scope = {sync->rank, 0};
    const int own = (int)window->shared->rank;
    bool issued = false;
    int code = MPI_SUCCESS;
    if (sync->step == GPMPI_RMA_LOCK)
        return gpmpi_rma_covers(scope, own, 0) ? gpmpi_rma_lock_in_library(window, own) : code;
    for (int rank = 0; rank < (int)window->shared->size && code == MPI_SUCCESS; rank++) {
        atomic_bool *locked = &window->peers[rank].locked_in_library;
        if (!gpmpi_rma_covers(scope, rank, 0) || !atomic_load(locked))
            continue;
        if (sync->step == GPMPI_RMA_UNLOCK) {
            code = GPMPI_REAL(Win_unlock)(rank, window->handle);
            atomic_store(locked, false);
        } else if (!issued || gpmpi_rma_flushes_all(sync)) {
            code = flush_or_sync(window, sync, rank, &issued);
        }
    }
    return code;
}
