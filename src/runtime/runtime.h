/* Starts gpmpi at the process's first MPI_Init or MPI_Session_init, and finishes it at the last
 * MPI_Finalize or MPI_Session_finalize. */
#ifndef GPMPI_RUNTIME_RUNTIME_H
#define GPMPI_RUNTIME_RUNTIME_H

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#include <mpi.h>

#include "runtime/real.h"
#include "util/facts.h"
#include "util/status.h"

typedef struct gpmpi_runtime {
    atomic_bool active; /* MPI has started and GPMPI_DISABLE is off; otherwise calls pass through */
    /* What the MPI library claims in this process, and the most that it claims in any rank of
     * MPI_COMM_WORLD. */
    gpmpi_mpi_support mpi, world_mpi;
    bool has_ucc; /* UCC is loaded here, whatever the library claims */
    /* Bit b is set once backend b has failed a trial (coll/trial.h) on any of this process's
     * communicators. A call that has not voted cannot tell whether it is on the same GPUs. */
    atomic_uint failed_trials;
    atomic_bool serial; /* the program's threads call MPI one at a time */
    bool funneled;      /* MPI_Init has allowed only the main thread to call MPI */
    bool any_timeout;   /* some rank has GPMPI_TIMEOUT */
    bool any_posed_gpu; /* some rank has GPMPI_POSE_GPU */
    /* A private duplicate of MPI_COMM_WORLD that returns errors, or MPI_COMM_NULL if the program
     * has only sessions. */
    MPI_Comm world;
    MPI_Group world_group;
    MPI_Group host_group; /* the ranks that share this rank's arena; set by shm/arena.c */
    uint32_t host_size;   /* the size of that group */
} gpmpi_runtime;

extern gpmpi_runtime gpmpi_process;

static inline bool gpmpi_runtime_active(void)
{
    return atomic_load_explicit(&gpmpi_process.active, memory_order_acquire);
}

static inline bool gpmpi_runtime_has_failed_trial(gpmpi_backend backend)
{
    return atomic_load_explicit(&gpmpi_process.failed_trials, memory_order_relaxed) >> backend & 1;
}

/* If so, state that only the program's threads touch needs no lock or atomic operation. */
static inline bool gpmpi_runtime_is_serial(void)
{
    return atomic_load_explicit(&gpmpi_process.serial, memory_order_relaxed);
}

/* For a mutex that guards such state, and is never held across an MPI call. */
static inline void gpmpi_runtime_lock(pthread_mutex_t *mutex)
{
    if (!gpmpi_runtime_is_serial())
        pthread_mutex_lock(mutex);
}

static inline void gpmpi_runtime_unlock(pthread_mutex_t *mutex)
{
    if (!gpmpi_runtime_is_serial())
        pthread_mutex_unlock(mutex);
}

/* Callbacks that start and finish the layers above this one. The two for the process run at its
 * first init and its last finalize, of either the world or a session. The two for the world run in
 * MPI_Init and MPI_Finalize, and are collective. */
typedef struct gpmpi_lifecycle {
    gpmpi_status (*start_process)(MPI_Comm self);
    gpmpi_status (*start_world)(MPI_Comm world);
    void (*finish_world)(void);
    void (*finish_last_session)(void); /* in place of finish_world, if a session ends last */
    void (*finish_process)(void);
} gpmpi_lifecycle;

/* Collective. Call it after the MPI library's MPI_Init. It aborts the job if a setting is invalid
 * or differs between ranks. MPI_Finalize undoes it through an attribute callback. */
void gpmpi_runtime_start_world(const gpmpi_lifecycle *layers);

#if GPMPI_HAVE_MPI4_CALLS
/* Call the first after the MPI library's MPI_Session_init, and the second before its
 * MPI_Session_finalize. */
void gpmpi_runtime_start_session(const gpmpi_lifecycle *layers, MPI_Session session);
void gpmpi_runtime_finish_session(void);
#endif

#endif
