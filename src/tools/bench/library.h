/* MPI's functions with and without gpmpi, and gpmpi's API if the process has it. */
#ifndef BENCH_LIBRARY_H
#define BENCH_LIBRARY_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include <mpi.h>

#ifdef OPEN_MPI
#include <mpi-ext.h>
#endif

/* Open MPI 5 has persistent collectives though it claims MPI 3; Open MPI 4 has them as MPIX_. */
#if MPI_VERSION >= 4 || (defined(OMPI_MAJOR_VERSION) && OMPI_MAJOR_VERSION >= 5)
#define BENCH_HAS_INIT 1
#define BENCH_INIT(X, Name) X(MPI_, Name##_init)
#elif defined(OMPI_HAVE_MPI_EXT_PCOLLREQ)
#define BENCH_HAS_INIT 1
#define BENCH_INIT(X, Name) X(MPIX_, Name##_init)
#else
#define BENCH_HAS_INIT 0
#define BENCH_INIT(X, Name)
#endif

#define BENCH_ALL_FORMS(X, Name, name) X(MPI_, Name) X(MPI_, I##name) BENCH_INIT(X, Name)

#define BENCH_MPI_LIST(X)                                                                          \
    BENCH_ALL_FORMS(X, Bcast, bcast)                                                               \
    BENCH_ALL_FORMS(X, Reduce, reduce)                                                             \
    BENCH_ALL_FORMS(X, Allreduce, allreduce)                                                       \
    BENCH_ALL_FORMS(X, Gather, gather)                                                             \
    BENCH_ALL_FORMS(X, Gatherv, gatherv)                                                           \
    BENCH_ALL_FORMS(X, Scatter, scatter)                                                           \
    BENCH_ALL_FORMS(X, Scatterv, scatterv)                                                         \
    BENCH_ALL_FORMS(X, Allgather, allgather)                                                       \
    BENCH_ALL_FORMS(X, Allgatherv, allgatherv)                                                     \
    BENCH_ALL_FORMS(X, Alltoall, alltoall)                                                         \
    BENCH_ALL_FORMS(X, Alltoallv, alltoallv)                                                       \
    BENCH_ALL_FORMS(X, Alltoallw, alltoallw)                                                       \
    BENCH_ALL_FORMS(X, Reduce_scatter, reduce_scatter)                                             \
    BENCH_ALL_FORMS(X, Reduce_scatter_block, reduce_scatter_block)                                 \
    BENCH_ALL_FORMS(X, Scan, scan)                                                                 \
    BENCH_ALL_FORMS(X, Exscan, exscan)                                                             \
    BENCH_ALL_FORMS(X, Neighbor_allgather, neighbor_allgather)                                     \
    BENCH_ALL_FORMS(X, Neighbor_allgatherv, neighbor_allgatherv)                                   \
    BENCH_ALL_FORMS(X, Neighbor_alltoall, neighbor_alltoall)                                       \
    BENCH_ALL_FORMS(X, Neighbor_alltoallv, neighbor_alltoallv)                                     \
    BENCH_ALL_FORMS(X, Neighbor_alltoallw, neighbor_alltoallw)                                     \
    X(MPI_, Reduce_local)                                                                          \
    X(MPI_, Barrier)                                                                               \
    X(MPI_, Send)                                                                                  \
    X(MPI_, Recv)                                                                                  \
    X(MPI_, Isend)                                                                                 \
    X(MPI_, Irecv)                                                                                 \
    X(MPI_, Send_init)                                                                             \
    X(MPI_, Recv_init)                                                                             \
    X(MPI_, Start)                                                                                 \
    X(MPI_, Startall)                                                                              \
    X(MPI_, Request_free)                                                                          \
    X(MPI_, Iprobe)                                                                                \
    X(MPI_, Waitall)                                                                               \
    X(MPI_, Wait)                                                                                  \
    X(MPI_, Put)                                                                                   \
    X(MPI_, Win_flush)                                                                             \
    X(MPI_, File_write_at_all)                                                                     \
    X(MPI_, Comm_split_type)                                                                       \
    X(MPI_, Comm_free)

typedef struct bench_mpi {
#define X(prefix, name) __typeof__(prefix##name) *(name);
    BENCH_MPI_LIST(X)
#undef X
} bench_mpi;

/* What a program calls: gpmpi's functions where it is loaded. */
extern const bench_mpi bench_public;

/* The MPI library's own functions, which bypass gpmpi. Baselines use them to carry none of gpmpi's
 * cost. The benchmark's bookkeeping uses them so that it cannot change gpmpi's routes. Valid after
 * bench_library_load. */
extern bench_mpi bench_pmpi;

typedef struct bench_route {
    const char *backend, *reason; /* both NULL if gpmpi had no part in the call */
} bench_route;

void bench_library_load(void);

/* The MPI library's name and version, as "MPICH 4.0.2". */
const char *bench_library_name(void);

/* NULL if gpmpi is not loaded. */
const char *bench_library_gpmpi_version(void);

/* How many calls gpmpi has counted so far. */
uint64_t bench_library_calls(void);

/* How many of those the native backend has served. gpmpi must be loaded. */
uint64_t bench_library_native_calls(void);

/* The route of the last call, if gpmpi has counted more than `calls`. */
bench_route bench_library_route_since(uint64_t calls);

#endif
