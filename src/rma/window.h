/* What gpmpi keeps for a window, and the declarations that the files of src/rma share. A window of
 * the library's gets a record only when a device buffer is first used with it. */
#ifndef GPMPI_RMA_WINDOW_H
#define GPMPI_RMA_WINDOW_H

#include <pthread.h>

#include "backend/direct/window/proxy.h"
#include "rma/rma.h"

typedef enum gpmpi_held_lock {
    GPMPI_HELD_NONE,
    GPMPI_HELD_UNCHECKED, /* with MPI_MODE_NOCHECK, so nothing was taken */
    GPMPI_HELD_SHARED,
    GPMPI_HELD_EXCLUSIVE
} gpmpi_held_lock;

/* What this rank keeps about one rank of a device window. */
typedef struct gpmpi_window_peer {
    _Atomic uint8_t lock; /* a gpmpi_held_lock */
    atomic_bool locked_in_library;
    bool started;         /* it is in the group of this rank's MPI_Win_start */
    uint32_t posts;       /* the posts of it that this rank's starts need */
    gpmpi_import *import; /* keeps its memory mapped, unless the window is dynamic */
} gpmpi_window_peer;

typedef struct gpmpi_window {
    struct gpmpi_window *next;
    MPI_Win handle;
    atomic_uint references; /* the handle's, and those of requests */
    gpmpi_policy policy;
    atomic_bool native; /* it has device memory, which a CUDA-aware library serves */
    /* Set if the library has managed or device memory of this rank in the window. */
    gpmpi_gpu *_Atomic library_gpu;
    bool fences_twice; /* that holds for some rank, or may come to in a dynamic window */

    /* The mutex guards the next six. It is never held while the rank waits for another rank's MPI
     * call. */
    pthread_mutex_t mutex;
    uint64_t operations; /* the number of the latest */
    TAILQ_HEAD(, gpmpi_staged_access) staged;
    gpmpi_access_list accesses;
    LIST_HEAD(, gpmpi_lock_use) lock_uses;
    /* The numbers between which lie all accesses that have failed, and the latest cause. One call
     * runs the accesses of several requests, and each of those must report the failure. */
    struct {
        uint64_t first, last;
        gpmpi_status status;
    } failed;
    gpmpi_gpu *gpu; /* into which this rank maps; NULL until it needs one */

    /* The rest is for a device window. */
    gpmpi_shared_window *shared; /* NULL for any other window */
    gpmpi_proxy *proxy; /* set if this rank has had a region, and some rank may have no GPU */
    bool dynamic;
    bool uses_library; /* it may have host memory too, so the library must also synchronise */
    /* If its ranks share one GPU without MPS: half that GPU's key. Otherwise 0. */
    uint64_t time_sliced_gpu;
    /* This rank's memory, if the library has not been told of it. */
    bool hides_memory;
    void *base;
    MPI_Aint size;
    /* Only the calls that open and close epochs write these. */
    atomic_bool fenced, started;
    bool posted;
    uint64_t completions; /* those that this rank's posts need */
    gpmpi_window_peer *peers;
    pthread_mutex_t library_mutex; /* held while this rank takes a lock of the library's */
} gpmpi_window;

/* window.c. */

/* Returns NULL if memory is short. A new record is found only once it has been added. */
gpmpi_window *gpmpi_window_create(const gpmpi_policy *policy);
void gpmpi_window_add(gpmpi_window *window, MPI_Win handle);
void gpmpi_window_remove(gpmpi_window *window);
void gpmpi_window_release(gpmpi_window *window);

extern atomic_uint gpmpi_window_count;
gpmpi_window *gpmpi_window_look_up(MPI_Win handle);

/* Returns a window's record, or NULL. */
static inline gpmpi_window *gpmpi_window_find(MPI_Win handle)
{
    return atomic_load_explicit(&gpmpi_window_count, memory_order_acquire) > 0
               ? gpmpi_window_look_up(handle)
               : NULL;
}

/* Gives a window of the library's a record, if it has none. Returns NULL if memory is short. */
gpmpi_window *gpmpi_window_find_or_add(MPI_Win handle);

/* Call this, with the mutex held, before a device window's operation or attachment. `preferred` is
 * the GPU of its buffer, or NULL. The first such call in a dynamic window settles `window->gpu`,
 * since the program may have changed devices after making the window. */
void gpmpi_window_choose_gpu(gpmpi_window *window, gpmpi_gpu *preferred);

/* Returns whether this rank has opened an epoch of a device window, other than by a fence. */
bool gpmpi_window_is_in_epoch(const gpmpi_window *window);

/* Returns any record, or NULL. */
gpmpi_window *gpmpi_window_first(void);

/* Log that `call` has failed, call the window's error handler, and return the error's class. The
 * second returns MPI_SUCCESS for GPMPI_OK. */
int gpmpi_window_error(MPI_Win handle, const char *call, int class, const char *why);
int gpmpi_window_raise(MPI_Win handle, const char *call, gpmpi_status status);

/* Which operations a call completes: those for `rank`, or GPMPI_RMA_ALL, up to number `last`. */
typedef struct gpmpi_rma_scope {
    int rank;
    uint64_t last;
} gpmpi_rma_scope;

static inline bool gpmpi_rma_covers(gpmpi_rma_scope scope, int target, uint64_t number)
{
    return number <= scope.last && (scope.rank == GPMPI_RMA_ALL || scope.rank == target);
}

/* Open MPI's `rdma` component leaves the targets of MPI_Win_lock out of MPI_Win_flush_all and
 * MPI_Win_flush_local_all. So after those calls, gpmpi has the library flush the targets one by
 * one. MPI_Win_flush_local is enough, since that component makes it a full flush. */
static inline bool gpmpi_rma_flushes_all(const gpmpi_rma_sync *sync)
{
    return sync->step == GPMPI_RMA_FLUSH && sync->rank == GPMPI_RMA_ALL;
}

/* staged.c. */

/* Has the library make a call, on host copies of any device buffers. `window` may be NULL. */
int gpmpi_rma_stage(gpmpi_window *window, gpmpi_rma_call *call);

/* For operations that the library has completed: copies their results to the device, and frees
 * their host copies. */
gpmpi_status gpmpi_rma_deliver(gpmpi_window *window, gpmpi_rma_scope scope);

/* Returns whether any operation in `scope` still has its host copies. */
bool gpmpi_rma_has_staged(gpmpi_window *window, gpmpi_rma_scope scope);

/* Has the library complete those operations at the origin, by MPI_Win_flush_local for each of their
 * targets. Returns the library's code. */
int gpmpi_rma_flush_staged(gpmpi_window *window, gpmpi_rma_scope scope);

/* library_locks.c. */

/* A thread's call to the library that needs the lock of `rank`, or gives it up. gpmpi flushes
 * targets that the program has not named, and another thread may be unlocking those. */
typedef struct gpmpi_lock_use {
    int rank; /* an unlock may have GPMPI_RMA_ALL */
    bool unlocks;
    LIST_ENTRY(gpmpi_lock_use) link;
} gpmpi_lock_use;

/* Between these two, no other thread is in a use of the other sort for the same rank. */
void gpmpi_rma_begin_use(gpmpi_window *window, gpmpi_lock_use *use);
void gpmpi_rma_end_use(gpmpi_window *window, gpmpi_lock_use *use);

/* The next two are for a device window that uses the library, and return the library's code. */

/* Call this before the library gets an operation for `target`, which may be invalid. */
int gpmpi_rma_lock_in_library(gpmpi_window *window, int target);

/* Does the library's part of a lock, an unlock, a flush or MPI_Win_sync. */
int gpmpi_rma_pass_on_passive(gpmpi_window *window, const gpmpi_rma_sync *sync);

/* direct.c. */

/* Returns whether a call on a device window is for `direct`, and not for the library. */
bool gpmpi_rma_is_direct(const gpmpi_window *window, const gpmpi_rma_call *call);
int gpmpi_rma_add_access(gpmpi_window *window, const gpmpi_rma_call *call);

/* Waits for the application's GPU work, and carries out the accesses. With `fence`, it is
 * collective. */
gpmpi_status gpmpi_rma_run_accesses(gpmpi_window *window, gpmpi_rma_scope scope, bool fence,
                                    const char *call);

/* Maps a region of rank `owner` for `context->gpu`. Returns why it cannot, or GPMPI_WHY_NONE. */
gpmpi_reason gpmpi_rma_map(const gpmpi_access_context *context, uint32_t owner,
                           const gpmpi_window_region *region, gpmpi_import **import,
                           uint64_t *address);

/* Drops the accesses that a program has left pending. */
void gpmpi_rma_drop_accesses(gpmpi_window *window);

#endif
