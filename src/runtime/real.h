/* The MPI library's own functions, past the entry points that gpmpi exports. */
#ifndef GPMPI_RUNTIME_REAL_H
#define GPMPI_RUNTIME_REAL_H

#include <stdatomic.h>

#include <mpi.h>

/* Persistent collectives, sessions and MPI_Isendrecv. Open MPI 5 has them, but calls itself MPI 3.1
 * for want of the large-count forms. */
#if MPI_VERSION >= 4 || (defined(OMPI_MAJOR_VERSION) && OMPI_MAJOR_VERSION >= 5)
#define GPMPI_HAVE_MPI4_CALLS 1
#else
#define GPMPI_HAVE_MPI4_CALLS 0
#endif

/* The next definition of `name` after gpmpi's. Without one it stops the process, saying so. */
void *gpmpi_real_find(const char *name);

/* GPMPI_REAL(Send)(...) calls the library's PMPI_Send. Each use remembers the address. */
#define GPMPI_REAL(name)                                                                           \
    __extension__({                                                                                \
        static void *_Atomic known;                                                                \
        void *found = atomic_load_explicit(&known, memory_order_relaxed);                          \
        if (__builtin_expect(!found, 0))                                                           \
            atomic_store_explicit(&known, found = gpmpi_real_find("PMPI_" #name),                  \
                                  memory_order_relaxed);                                           \
        (__typeof__(PMPI_##name) *)found;                                                          \
    })

/* Stops the process, naming both, if it runs under another MPI than gpmpi was built for. */
void gpmpi_real_check(void);

#endif
