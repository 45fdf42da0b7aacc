/* The MPI library's locks on a device window that may have host memory too.
 *
 * A library's lock may wait until its target calls MPI, which an operation on device memory must
 * not do. So a rank takes it only at its first operation on that target's host memory. gpmpi's own
 * lock keeps other ranks out by then, so the library's is shared and unchecked. */
#include "rma/window.h"
#include "runtime/real.h"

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

/* A rank locks itself at once, since it may go on to load and store its own memory. */
int gpmpi_rma_pass_on_passive(gpmpi_window *window, const gpmpi_rma_sync *sync)
{
    const gpmpi_rma_scope scope = {sync->rank, 0};
    const int own = (int)window->shared->rank;
    int code = MPI_SUCCESS;
    if (sync->step == GPMPI_RMA_LOCK)
        return gpmpi_rma_covers(scope, own, 0) ? gpmpi_rma_lock_in_library(window, own) : code;
    for (int rank = 0; rank < (int)window->shared->size && code == MPI_SUCCESS; rank++) {
        atomic_bool *locked = &window->peers[rank].locked_in_library;
        if (!gpmpi_rma_covers(scope, rank, 0) || !atomic_load(locked))
            continue;
        if (sync->step != GPMPI_RMA_UNLOCK)
            return sync->issue(sync);
        atomic_store(locked, false);
        code = GPMPI_REAL(Win_unlock)(rank, window->handle);
    }
    return code;
}
