/* Calls the MPI library's own functions, bypassing the entry points that gpmpi exports under the
 * same names. */
#ifndef GPMPI_RUNTIME_REAL_H
#define GPMPI_RUNTIME_REAL_H

#include <stdatomic.h>
#include <stdbool.h>

#include <mpi.h>

/* Whether the MPI library has persistent collectives, sessions and MPI_Isendrecv. Open MPI 5 has
 * them, but reports MPI 3.1 because it lacks the large-count forms. */
#if MPI_VERSION >= 4 || (defined(OMPI_MAJOR_VERSION) && OMPI_MAJOR_VERSION >= 5)
#define GPMPI_HAVE_MPI4_CALLS 1
#else
#define GPMPI_HAVE_MPI4_CALLS 0
#endif

/* Whether the MPI library may be MPICH or a derivative, and so have its faults. A build for the
 * standard ABI does not know which library it will run on. */
#ifdef OPEN_MPI
#define GPMPI_MAY_BE_MPICH 0
#else
#define GPMPI_MAY_BE_MPICH 1
#endif

/* GPMPI_PERSISTENT_PREFIX starts the names of the persistent collectives, if the library has them.
 * Open MPI 4 has them as an extension, such as MPIX_Bcast_init. */
#if GPMPI_HAVE_MPI4_CALLS
#define GPMPI_PERSISTENT_PREFIX MPI_
#elif defined(OPEN_MPI)
#include <mpi-ext.h>
#ifdef OMPI_HAVE_MPI_EXT_PCOLLREQ
#define GPMPI_PERSISTENT_PREFIX MPIX_
#endif
#endif

/* Returns the next definition of `name` after gpmpi's. If there is none, it logs that and exits. */
void *gpmpi_real_find(const char *name);

/* GPMPI_REAL(Send)(...) calls the library's PMPI_Send. Each use remembers the address.
 * GPMPI_REAL_IN(MPIX_, Bcast_init) does the same for another prefix. */
#define GPMPI_REAL(name) GPMPI_REAL_IN_(MPI_, name)
#define GPMPI_REAL_IN(prefix, name) GPMPI_REAL_IN_(prefix, name)
#define GPMPI_REAL_IN_(prefix, name)                                                               \
    __extension__({                                                                                \
        static void *_Atomic known;                                                                \
        void *found = atomic_load_explicit(&known, memory_order_relaxed);                          \
        if (__builtin_expect(!found, 0))                                                           \
            atomic_store_explicit(&known, found = gpmpi_real_find("P" #prefix #name),              \
                                  memory_order_relaxed);                                           \
        (__typeof__(P##prefix##name) *)found;                                                      \
    })

/* Exits if the program has loaded a different MPI from the one that gpmpi was built for. The
 * message names both. */
void gpmpi_real_check(void);

/* Whether the version string of the MPI library that is loaded contains `text`. */
bool gpmpi_real_version_has(const char *text);

#endif
