/* gpmpi's life in a process: from the first MPI_Init or MPI_Session_init to the last finalize. */
#ifndef GPMPI_RUNTIME_RUNTIME_H
#define GPMPI_RUNTIME_RUNTIME_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#include <mpi.h>

#include "runtime/real.h"
#include "util/status.h"

typedef struct gpmpi_runtime {
    atomic_bool active; /* MPI has started and GPMPI_DISABLE is off; otherwise calls pass through */
    bool mpi_is_aware;  /* the MPI library takes device memory itself */
    bool any_timeout;   /* some rank has GPMPI_TIMEOUT */
    /* A private duplicate of MPI_COMM_WORLD that returns errors, or MPI_COMM_NULL if the program
     * has only sessions. */
    MPI_Comm world;
    MPI_Group world_group;
    MPI_Group host_group; /* the ranks that share this one's arena, which sets these two */
    uint32_t host_size;
} gpmpi_runtime;

extern gpmpi_runtime gpmpi_process;

static inline bool gpmpi_runtime_active(void)
{
    return atomic_load_explicit(&gpmpi_process.active, memory_order_acquire);
}

/* How the layers above this one start and finish. A process runs from its first MPI_Init or
 * MPI_Session_init to its last finalize. The world's two functions are collective. */
typedef struct gpmpi_lifecycle {
    gpmpi_status (*start_process)(MPI_Comm self);
    gpmpi_status (*start_world)(MPI_Comm world);
    void (*finish_world)(void);
    void (*finish_last_session)(void); /* in place of finish_world, if a session ends last */
    void (*finish_process)(void);
} gpmpi_lifecycle;

/* Collective, after the library's MPI_Init. What the user must put right (a bad setting, settings
 * that differ) stops the job here. MPI_Finalize undoes it by itself. */
void gpmpi_runtime_start_world(const gpmpi_lifecycle *layers);

#if GPMPI_HAVE_MPI4_CALLS
/* After the library's MPI_Session_init, and before its MPI_Session_finalize. */
void gpmpi_runtime_start_session(const gpmpi_lifecycle *layers, MPI_Session session);
void gpmpi_runtime_finish_session(void);
#endif

#endif
