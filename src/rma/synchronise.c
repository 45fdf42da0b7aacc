/* The synchronisation calls. On a device window, gpmpi synchronises in shared memory, and the MPI
 * library does so too if the window may have host memory. Whenever the library has completed
 * operations, their results are copied to the device. */
#include <stdlib.h>

#include "rma/window.h"
#include "runtime/error.h"
#include "runtime/real.h"

/* Each step below returns an error class that has not been raised, and then sets `why`. */
typedef struct step {
    gpmpi_window *window;
    const gpmpi_rma_sync *sync;
    gpmpi_rma_scope scope;
    const char *why;
    /* Set if the call was wrong, and so has changed nothing. After any other failure the epoch has
     * still been opened or closed. */
    bool rejected;
} step;

static int reject(step *work, int class, const char *why)
{
    work->why = why;
    work->rejected = true;
    return class;
}

static int outcome(step *work, gpmpi_status status)
{
    work->why = gpmpi_error_text(status);
    return gpmpi_error_class(status);
}

static gpmpi_status first_failure(gpmpi_status first, gpmpi_status second)
{
    return first != GPMPI_OK ? first : second;
}

/* Other ranks may access this rank's memory after the call, so its kernels must be done with that.
 */
static gpmpi_status await_own_memory(gpmpi_window *window)
{
    return gpmpi_window_has_regions(window->shared, window->shared->rank)
               ? gpmpi_wait_application(window->gpu)
               : GPMPI_OK;
}

/* Returns the window's ranks of the call's group, or NULL. The caller frees them. */
static int *ranks_of_group(const step *work, int *count)
{
    MPI_Group all = MPI_GROUP_NULL;
    if (work->sync->group == MPI_GROUP_NULL ||
        PMPI_Group_size(work->sync->group, count) != MPI_SUCCESS)
        return NULL;
    int *ranks = malloc((2 * (size_t)*count + 1) * sizeof *ranks);
    if (!ranks || *count == 0)
        return ranks;
    for (int i = 0; i < *count; i++)
        ranks[*count + i] = i;
    PMPI_Win_get_group(work->sync->win, &all);
    bool valid = PMPI_Group_translate_ranks(work->sync->group, *count, ranks + *count, all,
                                            ranks) == MPI_SUCCESS;
    PMPI_Group_free(&all);
    for (int i = 0; i < *count; i++)
        valid = valid && ranks[i] != MPI_UNDEFINED;
    if (!valid)
        free(ranks);
    return valid ? ranks : NULL;
}

/* MPI_Win_post and MPI_Win_start. A start does not wait, since its accesses run only at the end of
 * the epoch. */
static int open_for_group(step *work)
{
    gpmpi_window *window = work->window;
    const bool posts = work->sync->step == GPMPI_RMA_POST;
    int count = 0;
    if (posts ? window->posted : window->started)
        return reject(work, MPI_ERR_RMA_SYNC, "the last such epoch is still open");
    int *ranks = ranks_of_group(work, &count);
    if (!ranks)
        return reject(work, MPI_ERR_GROUP, "the group is not made of the window's ranks");
    const gpmpi_status status = posts ? await_own_memory(window) : GPMPI_OK;
    gpmpi_window_member *own = gpmpi_window_member_of(window->shared, window->shared->rank);
    for (int i = 0; i < count; i++) {
        if (posts) {
            atomic_fetch_add_explicit(&own->posts[ranks[i]], 1, memory_order_release);
            window->completions++;
        } else {
            window->peers[ranks[i]].started = true;
            window->peers[ranks[i]].posts++;
        }
    }
    free(ranks);
    if (posts)
        window->posted = true;
    else
        window->started = true;
    atomic_store(&window->fenced, false);
    return outcome(work, status);
}

static int complete(step *work)
{
    gpmpi_window *window = work->window;
    const gpmpi_shared_window *shared = window->shared;
    gpmpi_window_wait wait = {.shared = shared, .call = work->sync->name};
    gpmpi_status status = GPMPI_OK;
    if (!window->started)
        return reject(work, MPI_ERR_RMA_SYNC, "MPI_Win_start has not been called");
    for (uint32_t rank = 0; rank < shared->size; rank++) {
        const _Atomic uint32_t *posts = &gpmpi_window_member_of(shared, rank)->posts[shared->rank];
        while (status == GPMPI_OK && window->peers[rank].started &&
               atomic_load_explicit(posts, memory_order_acquire) != window->peers[rank].posts)
            status = gpmpi_window_pause(&wait);
    }
    if (status != GPMPI_OK)
        return reject(work, gpmpi_error_class(status), gpmpi_error_text(status));
    status = gpmpi_rma_run_accesses(window, work->scope, false, work->sync->name);
    for (uint32_t rank = 0; rank < shared->size; rank++) {
        if (window->peers[rank].started)
            atomic_fetch_add_explicit(&gpmpi_window_member_of(shared, rank)->completions, 1,
                                      memory_order_release);
        window->peers[rank].started = false;
    }
    window->started = false;
    return outcome(work, status);
}

/* For MPI_Win_test, it sets the flag if gpmpi's part is over. The caller ends the epoch. */
static int await_completions(step *work)
{
    const gpmpi_window *window = work->window;
    const gpmpi_window_member *own = gpmpi_window_member_of(window->shared, window->shared->rank);
    gpmpi_window_wait wait = {.shared = window->shared, .call = work->sync->name};
    gpmpi_status status = GPMPI_OK;
    bool over = false;
    if (!window->posted || (work->sync->tests && !work->sync->flag))
        return reject(work, window->posted ? MPI_ERR_ARG : MPI_ERR_RMA_SYNC,
                      window->posted ? "the flag is NULL" : "MPI_Win_post has not been called");
    while (!(over = atomic_load_explicit(&own->completions, memory_order_acquire) ==
                    window->completions) &&
           !work->sync->tests && status == GPMPI_OK)
        status = gpmpi_window_pause(&wait);
    if (status != GPMPI_OK)
        return reject(work, gpmpi_error_class(status), gpmpi_error_text(status));
    if (work->sync->tests)
        *work->sync->flag = over;
    return MPI_SUCCESS;
}

/* Sets the range of the ranks that a passive-target call names. Returns false for an invalid rank.
 */
static bool find_ranks(const step *work, uint32_t *first, uint32_t *end)
{
    const int rank = work->sync->rank;
    *first = rank >= 0 ? (uint32_t)rank : 0;
    *end = rank == GPMPI_RMA_ALL ? work->window->shared->size : *first + (rank != MPI_PROC_NULL);
    return rank == GPMPI_RMA_ALL || rank == MPI_PROC_NULL ||
           (rank >= 0 && *first < work->window->shared->size);
}

static uint32_t count_locked(const gpmpi_window *window, uint32_t first, uint32_t end)
{
    uint32_t count = 0;
    for (uint32_t rank = first; rank < end; rank++)
        count += atomic_load(&window->peers[rank].lock) != GPMPI_HELD_NONE;
    return count;
}

static int lock(step *work, uint32_t first, uint32_t end)
{
    gpmpi_window *window = work->window;
    const gpmpi_rma_sync *sync = work->sync;
    const bool exclusive = sync->lock_type == MPI_LOCK_EXCLUSIVE;
    gpmpi_held_lock held = exclusive ? GPMPI_HELD_EXCLUSIVE : GPMPI_HELD_SHARED;
    gpmpi_status status = GPMPI_OK;
    if (!exclusive && sync->lock_type != MPI_LOCK_SHARED)
        return reject(work, MPI_ERR_LOCKTYPE, "the lock type is invalid");
    if (count_locked(window, first, end) > 0)
        return reject(work, MPI_ERR_RMA_SYNC, "this rank already holds that lock");
    if (sync->assertion & MPI_MODE_NOCHECK)
        held = GPMPI_HELD_UNCHECKED;
    else if (sync->rank == GPMPI_RMA_ALL)
        status = gpmpi_window_lock_all(window->shared, sync->name);
    else if (first < end)
        status = gpmpi_window_acquire(window->shared,
                                      &gpmpi_window_member_of(window->shared, first)->lock,
                                      exclusive, sync->name);
    if (status != GPMPI_OK)
        return reject(work, gpmpi_error_class(status), gpmpi_error_text(status));
    for (uint32_t rank = first; rank < end; rank++)
        atomic_store(&window->peers[rank].lock, (uint8_t)held);
    atomic_store(&window->fenced, false);
    return MPI_SUCCESS;
}

/* A flush, or the first part of an unlock. */
static int flush(step *work, uint32_t first, uint32_t end)
{
    gpmpi_window *window = work->window;
    const bool unlocks = work->sync->step == GPMPI_RMA_UNLOCK;
    const uint32_t locked = count_locked(window, first, end), own = window->shared->rank;
    if (first < end && (unlocks ? locked < end - first : locked == 0))
        return reject(work, MPI_ERR_RMA_SYNC, "this rank does not hold that lock");
    const gpmpi_status status =
        unlocks && first <= own && own < end ? await_own_memory(window) : GPMPI_OK;
    return outcome(work, first_failure(status, gpmpi_rma_run_accesses(window, work->scope, false,
                                                                      work->sync->name)));
}

static void unlock(const step *work)
{
    uint32_t first = 0, end = 0;
    (void)find_ranks(work, &first, &end);
    for (uint32_t rank = first; rank < end; rank++) {
        const uint8_t held = atomic_exchange(&work->window->peers[rank].lock, GPMPI_HELD_NONE);
        if (held >= GPMPI_HELD_SHARED)
            gpmpi_window_unlock(&gpmpi_window_member_of(work->window->shared, rank)->lock,
                                held == GPMPI_HELD_EXCLUSIVE);
    }
}

/* gpmpi's part of any call but a fence, which comes before the library's. */
static int take_step(step *work)
{
    uint32_t first = 0, end = 0;
    switch (work->sync->step) {
    case GPMPI_RMA_POST:
    case GPMPI_RMA_START:
        return open_for_group(work);
    case GPMPI_RMA_COMPLETE:
        return complete(work);
    case GPMPI_RMA_WAIT:
        return await_completions(work);
    case GPMPI_RMA_SYNC:
        atomic_thread_fence(memory_order_seq_cst);
        return outcome(work, await_own_memory(work->window));
    default:
        if (!find_ranks(work, &first, &end))
            return reject(work, MPI_ERR_RANK, "that is not a rank of the window");
        return work->sync->step == GPMPI_RMA_LOCK ? lock(work, first, end)
                                                  : flush(work, first, end);
    }
}

static bool completes_operations(gpmpi_rma_step kind)
{
    return kind == GPMPI_RMA_FENCE || kind == GPMPI_RMA_COMPLETE || kind == GPMPI_RMA_UNLOCK ||
           kind == GPMPI_RMA_FLUSH;
}

/* A result may lie in this rank's memory of the window. It must be there before the library's
 * unlock lets other ranks read it. If the flush fails, the delivery is left to the unlock.
 * MPI_Win_flush_local would hang in Open MPI's `pt2pt` component while another target has a get. */
static gpmpi_status deliver_before_unlock(const step *work)
{
    gpmpi_window *window = work->window;
    if (window->shared || !window->library_gpu || !gpmpi_rma_has_staged(window, work->scope))
        return GPMPI_OK;
    const int code = work->scope.rank == GPMPI_RMA_ALL
                         ? GPMPI_REAL(Win_flush_local_all)(window->handle)
                         : GPMPI_REAL(Win_flush)(work->scope.rank, window->handle);
    return code == MPI_SUCCESS ? gpmpi_rma_deliver(window, work->scope) : GPMPI_OK;
}

/* Makes the library's call, and returns its code. `status` is set to gpmpi's own. The library knows
 * nothing of the application's streams, so gpmpi waits for them before it exposes GPU memory. */
static int synchronise_in_library(const step *work, gpmpi_status *status)
{
    gpmpi_window *window = work->window;
    const gpmpi_rma_step kind = work->sync->step;
    if (kind == GPMPI_RMA_FENCE || kind == GPMPI_RMA_POST || kind == GPMPI_RMA_UNLOCK ||
        kind == GPMPI_RMA_SYNC)
        *status = gpmpi_wait_application(window->library_gpu);
    gpmpi_lock_use use = {.rank = work->sync->rank, .unlocks = true};
    if (kind == GPMPI_RMA_UNLOCK) {
        *status = first_failure(*status, deliver_before_unlock(work));
        gpmpi_rma_begin_use(window, &use);
    }
    int code = window->shared && kind >= GPMPI_RMA_LOCK
                   ? gpmpi_rma_pass_on_passive(window, work->sync)
                   : work->sync->issue(work->sync);
    if (code == MPI_SUCCESS && !window->shared && gpmpi_rma_flushes_all(work->sync))
        code = gpmpi_rma_flush_staged(window, work->scope);
    if (code == MPI_SUCCESS && completes_operations(kind))
        *status = first_failure(*status, gpmpi_rma_deliver(window, work->scope));
    if (kind == GPMPI_RMA_UNLOCK)
        gpmpi_rma_end_use(window, &use);
    return code;
}

/* A result that gpmpi copies to the device may lie in the window, where other ranks may read it in
 * the next epoch. So something that synchronises comes after those copies: gpmpi's barrier, or
 * a second fence of the library's. MPI makes both assertions that are tested equal on all ranks. */
static int fence(const step *work)
{
    gpmpi_window *window = work->window;
    const gpmpi_rma_sync *sync = work->sync;
    gpmpi_status status = GPMPI_OK;
    int code = MPI_SUCCESS;
    if (window->shared && gpmpi_window_is_in_epoch(window))
        return gpmpi_window_error(sync->win, sync->name, MPI_ERR_RMA_SYNC,
                                  "an epoch of another kind is still open");
    if (!window->shared || window->uses_library)
        code = synchronise_in_library(work, &status);
    if (code == MPI_SUCCESS && window->fences_twice &&
        !(sync->assertion & (MPI_MODE_NOPRECEDE | MPI_MODE_NOSUCCEED)))
        code = GPMPI_REAL(Win_fence)(0, sync->win);
    if (window->shared) {
        atomic_store(&window->fenced, !(sync->assertion & MPI_MODE_NOSUCCEED));
        status =
            first_failure(status, gpmpi_rma_run_accesses(window, work->scope, true, sync->name));
    }
    return code != MPI_SUCCESS ? code : gpmpi_window_raise(sync->win, sync->name, status);
}

int gpmpi_rma_synchronise(const gpmpi_rma_sync *sync)
{
    gpmpi_window *window = gpmpi_window_find(sync->win);
    if (!window)
        return sync->issue(sync);
    pthread_mutex_lock(&window->mutex);
    step work = {.window = window, .sync = sync, .scope = {sync->rank, window->operations}};
    pthread_mutex_unlock(&window->mutex);
    if (sync->step == GPMPI_RMA_FENCE)
        return fence(&work);
    gpmpi_status status = GPMPI_OK;
    int code = MPI_SUCCESS;
    const int class = window->shared ? take_step(&work) : MPI_SUCCESS;
    if (work.rejected)
        return gpmpi_window_error(sync->win, sync->name, class, work.why);
    if (!window->shared || (window->uses_library && !(sync->tests && !*sync->flag)))
        code = synchronise_in_library(&work, &status);
    /* A program may poll a window while another rank waits for its messages. */
    if (window->shared)
        gpmpi_wait_progress();
    if (window->shared &&
        (sync->step == GPMPI_RMA_UNLOCK || (sync->step == GPMPI_RMA_LOCK && code != MPI_SUCCESS)))
        unlock(&work);
    if (window->shared && sync->step == GPMPI_RMA_WAIT && (!sync->tests || *sync->flag))
        window->posted = false;
    if (code != MPI_SUCCESS)
        return code;
    return class != MPI_SUCCESS ? gpmpi_window_error(sync->win, sync->name, class, work.why)
                                : gpmpi_window_raise(sync->win, sync->name, status);
}
